"""Activations and dropout as modules. `inplace` is accepted and has no effect."""

from .._creation import full
from .._dtypes import float32
from .._native import DType, Tensor
from .._typing import DeviceLike
from . import functional as F
from ._module import Module, Parameter, layer


@layer
class ReLU(Module):
    """max(x, 0)."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input)


@layer
class ReLU6(Module):
    """x clipped to [0, 6]."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.relu6(input)


@layer
class LeakyReLU(Module):
    """x where positive, else negative_slope * x."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, negative_slope=self.negative_slope)


@layer
class ELU(Module):
    """x where positive, else alpha * (exp(x) - 1)."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, alpha=self.alpha)


@layer
class CELU(Module):
    """x where positive, else alpha * (exp(x / alpha) - 1)."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, alpha=self.alpha)


@layer
class SELU(Module):
    """ELU with the self-normalising constants."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input)


@layer
class GELU(Module):
    """x times the normal distribution function of x, or its 'tanh' approximation."""

    approximate: str = "none"

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, approximate=self.approximate)


@layer
class SiLU(Module):
    """x * sigmoid(x)."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input)


@layer
class Mish(Module):
    """x * tanh(softplus(x))."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input)


@layer
class Sigmoid(Module):
    """1 / (1 + exp(-x))."""

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


@layer
class LogSigmoid(Module):
    """log(sigmoid(x))."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


@layer
class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


@layer
class Hardtanh(Module):
    """x clipped to [min_val, max_val]."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, min_val=self.min_val, max_val=self.max_val)


@layer
class Hardsigmoid(Module):
    """relu6(x + 3) / 6."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input)


@layer
class Hardswish(Module):
    """x * hardsigmoid(x)."""

    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input)


@layer
class Softplus(Module):
    """log(1 + exp(beta * x)) / beta."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, beta=self.beta, threshold=self.threshold)


@layer
class Softsign(Module):
    """x / (1 + abs(x))."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


@layer
class GLU(Module):
    """The first half of `dim` times the sigmoid of the second."""

    dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, dim=self.dim)


@layer
class Softmax(Module):
    """exp(x), scaled to sum to one along `dim`."""

    dim: int

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, dim=self.dim)


@layer
class LogSoftmax(Module):
    """The logarithm of the softmax along `dim`."""

    dim: int

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, dim=self.dim)


class PReLU(Module):
    """A leaky ReLU that learns its slope, one for all or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.num_parameters = num_parameters
        self.weight = Parameter(full(num_parameters, init, dtype=dtype or float32, device=device))

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


@layer
class Dropout(Module):
    """In training, zeroes elements with probability p and rescales the rest."""

    p: float = 0.5
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training)


@layer
class Dropout1d(Module):
    """In training, zeroes channels of (N, C, L) with probability p and rescales the rest."""

    p: float = 0.5
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training)


@layer
class Dropout2d(Module):
    """In training, zeroes channels of (N, C, H, W) with probability p and rescales the rest."""

    p: float = 0.5
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training)
