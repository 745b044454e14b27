"""Differential equations and Taylor series, built on the transforms."""

from ._odeint import odeint
from ._taylor import taylor_coefficients, taylor_expand

__all__ = ["odeint", "taylor_coefficients", "taylor_expand"]
