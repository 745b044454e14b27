"""Activations and dropout as modules."""

from .._array._creation import full
from .._array._dtypes import float32
from .._native import DType, Tensor
from .._state import Parameter
from .._typing import DeviceLike
from . import functional as F
from ._layer import Functional, Unary, applies, layer, parameter_docs
from ._module import Module


@applies(F.relu)
class ReLU(Unary):
    """Computes `max(x, 0)`."""

    inplace: bool = False


@applies(F.relu6)
class ReLU6(Unary):
    """Clips each element to [0, 6]."""

    inplace: bool = False


@applies(F.leaky_relu)
class LeakyReLU(Unary):
    """Keeps positive elements, and multiplies the others by `negative_slope`."""

    negative_slope: float = 0.01
    inplace: bool = False


@applies(F.elu)
class ELU(Unary):
    """Keeps positive elements, and maps the others to `alpha * (exp(x) - 1)`."""

    alpha: float = 1.0
    inplace: bool = False


@applies(F.celu)
class CELU(Unary):
    """Keeps positive elements, and maps the others to `alpha * (exp(x / alpha) - 1)`."""

    alpha: float = 1.0
    inplace: bool = False


@applies(F.selu)
class SELU(Unary):
    """Computes a scaled ELU, with the self-normalising constants."""

    inplace: bool = False


@applies(F.gelu)
class GELU(Unary):
    """Multiplies each element by the standard normal distribution function of it."""

    approximate: str = "none"


@applies(F.silu)
class SiLU(Unary):
    """Computes `x * sigmoid(x)`."""

    inplace: bool = False


@applies(F.mish)
class Mish(Unary):
    """Computes `x * tanh(softplus(x))`."""

    inplace: bool = False


@applies(F.sigmoid)
class Sigmoid(Unary):
    """Computes `1 / (1 + exp(-x))`."""


@applies(F.logsigmoid)
class LogSigmoid(Unary):
    """Computes `log(sigmoid(x))`."""


@applies(F.tanh)
class Tanh(Unary):
    """Computes the hyperbolic tangent."""


@applies(F.hardtanh)
class Hardtanh(Unary):
    """Clips each element to an interval."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


@applies(F.hardsigmoid)
class Hardsigmoid(Unary):
    """Computes `relu6(x + 3) / 6`."""

    inplace: bool = False


@applies(F.hardswish)
class Hardswish(Unary):
    """Computes `x * hardsigmoid(x)`."""

    inplace: bool = False


@applies(F.softplus)
class Softplus(Unary):
    """Computes `log(1 + exp(beta * x)) / beta`, a smooth ReLU."""

    beta: float = 1.0
    threshold: float = 20.0


@applies(F.softsign)
class Softsign(Unary):
    """Computes `x / (1 + abs(x))`."""


@applies(F.glu)
class GLU(Unary):
    """Multiplies the first half of an axis by the sigmoid of its second half."""

    dim: int = -1


@applies(F.softmax)
class Softmax(Unary):
    """Turns scores into probabilities along an axis."""

    dim: int


@applies(F.log_softmax)
class LogSoftmax(Unary):
    """Turns scores into log-probabilities along an axis."""

    dim: int


@parameter_docs
class PReLU(Module):
    """A leaky ReLU that learns its slope.

    Args:
        num_parameters: 1 for a single slope, or the number of channels for a slope each.
        init: The slope to start with.
    """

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
        """Applies the layer.

        Args:
            input: A tensor with its channels on axis 1.

        Returns:
            A tensor of the same shape.

        Raises:
            ValueError: If there are several slopes, but not one for each channel.
        """
        return F.prelu(input, self.weight)


@layer
class _Dropout(Functional):
    p: float = 0.5
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        """Applies the layer, which does nothing after `eval()`.

        Args:
            input: A tensor, as the layer's function in `nn.functional` takes it.

        Returns:
            A tensor of the same shape.
        """
        return self._call(input, training=self.training)


@applies(F.dropout)
class Dropout(_Dropout):
    """In training, zeroes elements with probability p and rescales the rest."""


@applies(F.dropout1d)
class Dropout1d(_Dropout):
    """In training, zeroes channels of (N, C, L) with probability p and rescales the rest."""


@applies(F.dropout2d)
class Dropout2d(_Dropout):
    """In training, zeroes channels of (N, C, H, W) with probability p and rescales the rest."""


@applies(F.dropout3d)
class Dropout3d(_Dropout):
    """In training, zeroes channels of (N, C, D, H, W) with probability p and rescales the rest."""
