"""Optimisers and learning-rate schedules, with PyTorch's names and arguments."""

from . import lr_scheduler
from ._optimizer import Optimizer
from ._rules import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
