"""Learning-rate schedules.

As in PyTorch, a step moves the rate that it finds, so schedules compose and follow a rate set by
hand. The step count is kept on the device, and `step()` can be part of a jitted training step.
"""

from ._combinations import ChainedScheduler, SequentialLR
from ._cycles import CosineAnnealingWarmRestarts, OneCycleLR
from ._plateau import ReduceLROnPlateau
from ._scheduler import LRScheduler
from ._schedules import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
