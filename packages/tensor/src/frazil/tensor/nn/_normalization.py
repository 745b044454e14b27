"""Normalisation layers."""

from typing import ClassVar

from .._arguments import as_ints
from .._array._creation import asarray, ones, zeros
from .._array._dtypes import int64, widen
from .._docs import shared_docs
from .._native import DType, Tensor
from .._state import Parameter
from .._typing import DeviceLike, Ints
from . import functional as F
from ._layer import Unary, applies, parameter_docs
from ._module import Module
from .functional._convolution import batched, unbatched
from .functional._normalization import norm_docs

_docs = shared_docs("""
    Args:
        num_features: The number of channels, C.
        momentum: The weight of each batch in the running statistics. None weighs all batches so far
            equally.
        affine: Whether to learn a factor and an offset for each channel.
        track_running_stats: Whether to keep running statistics, which are used after `eval()`.
            Without them, those of the input are always used.
        bias: Whether to learn the offset, if there is a factor.
""")
_instance_docs = shared_docs("""
    Args:
        momentum: The weight of each batch in the running statistics. None leaves them as they are.
""")
_forward_docs = shared_docs("""
    Args:
        input: A floating-point tensor whose shape ends in `normalized_shape`.

    Returns:
        A tensor of the same shape and dtype.

    Raises:
        ValueError: If the shape does not fit the layer.
""")


class _Norm(Module):
    weight: Tensor | None
    bias: Tensor | None

    def _allocate(
        self, shape: Ints, weight: bool, bias: bool, device: DeviceLike, dtype: DType | None
    ) -> None:
        self.weight = Parameter(ones(shape, dtype=dtype, device=device)) if weight else None
        self.bias = Parameter(zeros(shape, dtype=dtype, device=device)) if bias else None


class _RunningNorm(_Norm):
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._allocate(num_features, affine, affine and bias, device, dtype)
        statistics = {
            "running_mean": zeros(num_features, dtype=dtype, device=device),
            "running_var": ones(num_features, dtype=dtype, device=device),
            "num_batches_tracked": zeros((), dtype=int64, device=device),
        }
        for name, value in statistics.items():
            self.register_buffer(name, value if track_running_stats else None)


class _BatchNorm(_RunningNorm):
    _ranks: ClassVar[tuple[int, ...]]

    @_forward_docs
    def forward(self, input: Tensor) -> Tensor:
        """Normalises a batch. In training this also updates the running statistics.

        Args:
            input: A floating-point tensor with `num_features` channels on axis 1.

        Raises:
            ValueError: If the shape does not fit the layer, or training has only one value for a
                channel.
        """
        if input.ndim not in self._ranks or input.shape[1] != self.num_features:
            raise ValueError(
                f"{type(self).__name__}: expected {' or '.join(map(str, self._ranks))} axes with "
                f"{self.num_features} channels on axis 1, got shape {input.shape}"
            )
        # Switching track_running_stats off later freezes the statistics.
        frozen = self.training and not self.track_running_stats
        count = self.num_batches_tracked if self.training and not frozen else None
        momentum: float | Tensor = self.momentum or 0.0
        if count is not None and self.momentum is None and self.running_mean is not None:
            momentum = 1 / (count + 1).astype(widen(self.running_mean).dtype)
        training = self.training or self.running_mean is None
        output = F.batch_norm(
            input,
            None if frozen else self.running_mean,
            None if frozen else self.running_var,
            self.weight,
            self.bias,
            training,
            momentum,
            self.eps,
        )
        if count is not None:
            count += 1
        return output


@parameter_docs
@norm_docs
@_docs
class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (N, C) or (N, C, L) over the batch."""

    _ranks = (2, 3)


@parameter_docs
@norm_docs
@_docs
class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W) over the batch."""

    _ranks = (4,)


@parameter_docs
@norm_docs
@_docs
class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (N, C, D, H, W) over the batch."""

    _ranks = (5,)


class _InstanceNorm(_RunningNorm):
    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    @_forward_docs
    def forward(self, input: Tensor) -> Tensor:
        """Normalises each sample. In training this also updates any running statistics.

        Args:
            input: A floating-point tensor with `num_features` channels, with or without N.
        """
        x = asarray(input)
        y = F.instance_norm(
            batched(type(self).__name__, x, self._rank),
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )
        return unbatched(y, x, self._rank)


@parameter_docs
@norm_docs
@_docs
@_instance_docs
class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, L)."""

    _rank = 1


@parameter_docs
@norm_docs
@_docs
@_instance_docs
class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, H, W)."""

    _rank = 2


@parameter_docs
@norm_docs
@_docs
@_instance_docs
class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, D, H, W)."""

    _rank = 3


@parameter_docs
@norm_docs
class LayerNorm(_Norm):
    """Normalises the last axes to mean zero and variance one.

    Args:
        elementwise_affine: Whether to learn a factor for each element.
        bias: Whether to learn an offset too, if there is a factor.
    """

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = as_ints(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._allocate(
            normalized_shape, elementwise_affine, elementwise_affine and bias, device, dtype
        )

    @_forward_docs
    def forward(self, input: Tensor) -> Tensor:
        """Normalises the last axes."""
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


@parameter_docs
@norm_docs
class RMSNorm(_Norm):
    """Divides the last axes by their root mean square.

    Args:
        eps: What is added to the mean square. None means the epsilon of float32, or of float64 for
            that dtype.
        elementwise_affine: Whether to learn a factor for each element.
    """

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = as_ints(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._allocate(normalized_shape, elementwise_affine, False, device, dtype)

    @_forward_docs
    def forward(self, input: Tensor) -> Tensor:
        """Normalises the last axes."""
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


@parameter_docs
@norm_docs
@_docs
class GroupNorm(_Norm):
    """Normalises each group of channels of each sample.

    Args:
        num_channels: The number of channels.

    Raises:
        ValueError: If `num_groups` does not divide `num_channels`.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: num_groups={num_groups} must divide num_channels={num_channels}"
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self._allocate(num_channels, affine, affine, device, dtype)

    @_forward_docs
    def forward(self, input: Tensor) -> Tensor:
        """Normalises each group of channels.

        Args:
            input: A floating-point tensor of shape (N, num_channels, ...).
        """
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


@applies(F.local_response_norm)
class LocalResponseNorm(Unary):
    """Divides by a power of the mean square of `size` neighbouring channels."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
