"""Distributed, differentiable FFTs, transposes and halo exchanges for JAX."""

from . import compat
from ._grid import Grid
from ._planner import Decomposition, autotune, plan

__all__ = ["Decomposition", "Grid", "autotune", "compat", "plan"]
