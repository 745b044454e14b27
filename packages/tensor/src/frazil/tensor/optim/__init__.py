"""Optimisers, schedules and averages of weights, with PyTorch's names and arguments."""

from . import lr_scheduler, swa_utils
from ._adaptive import Adafactor, Adagrad, RMSprop
from ._muon import Muon
from ._optimizer import Optimizer
from ._rules import SGD, Adam, AdamW, Lion

__all__ = [
    "SGD",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Lion",
    "Muon",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
    "swa_utils",
]
