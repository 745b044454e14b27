"""Batch norm with the statistics of all ranks' batches."""

import math

from .._array import _elementwise as E
from .._array._creation import full_like
from .._array._dtypes import inexact, widen
from .._array._manipulation import stack
from .._native import DType, Tensor, is_tracing
from .._state import settle
from .._typing import DeviceLike
from ..nn import BatchNorm1d, BatchNorm2d, Module
from ..nn import functional as F
from ..nn._layer import parameter_docs
from ._collectives import gathered
from ._group import Group
from ._job import current

_OP = "SyncBatchNorm"
_KINDS = (BatchNorm1d, BatchNorm2d)


def _statistics(x: Tensor, group: Group) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's count, mean and variance over all ranks, whose batches may differ in size.

    Each rank sends its squares about its own mean. Plain squares would cancel where that is large.
    """
    axes = (0, *range(2, x.ndim))
    count = math.prod(x.shape[axis] for axis in axes)
    mean = x.mean(axis=axes, keepdims=True)
    squares = E.square(x - mean).sum(axis=axes)
    own = stack([full_like(squares, count), mean.reshape(-1), squares])
    ranks = gathered(_OP, group, own[None], 0, "reduce_scatter")
    counts, means, squares = ranks[:, 0], ranks[:, 1], ranks[:, 2]
    total = counts.sum(axis=0)
    mean = (counts * means).sum(axis=0) / total
    squares = (squares + counts * E.square(means - mean)).sum(axis=0)
    return total, mean, squares / total


@parameter_docs
class SyncBatchNorm(BatchNorm2d):
    """Normalises each channel of (N, C, ...) over the batches of all ranks.

    In training every rank must call it. The batches may differ in size. Its state dict is that of
    the batch norms in `nn`.

    Args:
        num_features: The number of channels, C.
        eps: What is added to the variance before its square root is taken.
        momentum: The weight of each batch in the running statistics. None weighs all batches so far
            equally.
        affine: Whether to learn a factor and an offset for each channel.
        track_running_stats: Whether to keep running statistics, which are used after `eval()`.
            Without them, those of the batches are always used.
        group: The ranks whose batches count. None means all.
    """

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
        group: Group | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        self.group = group

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, group: Group | None = None) -> Module:
        """Turns every batch norm of a model into this kind, in place. Their tensors stay.

        Args:
            module: The model. Convert it before `fully_shard`.
            group: The ranks whose batches count. None means all.

        Returns:
            `module`.

        Raises:
            TypeError: If a layer is of a subclass of a batch norm, whose own code would be lost.
        """
        layers = [layer for layer in module.modules() if isinstance(layer, _KINDS)]
        for layer in layers:
            if type(layer) not in (*_KINDS, cls):
                raise TypeError(
                    f"convert_sync_batchnorm: {type(layer).__name__} is a subclass of a batch "
                    "norm, or is fully sharded; derive it from SyncBatchNorm, or convert first"
                )
        for layer in layers:
            layer.__class__ = cls
            vars(layer)["group"] = group
        return module

    def forward(self, input: Tensor) -> Tensor:
        """Normalises this rank's batch. In training this also updates the running statistics.

        Args:
            input: A floating-point tensor with `num_features` channels on axis 1.

        Returns:
            A tensor of the same shape and dtype.

        Raises:
            ValueError: If the shape does not fit the layer, or training has an empty batch or only
                one value for a channel.
            RuntimeError: If it trains before `init`, or another rank makes another call.
        """
        if input.ndim < 2 or input.shape[1] != self.num_features:
            raise ValueError(
                f"{_OP}: expected {self.num_features} channels on axis 1, got shape {input.shape}"
            )
        if not self.training and self.running_mean is not None:
            running = self.running_mean, self.running_var
            return F.batch_norm(input, *running, self.weight, self.bias, eps=self.eps)
        group = current(_OP, self.group)
        # A rank with an empty batch would have no gradient to compute, and miss that exchange.
        if input.size * group._size < 2 * self.num_features:
            raise ValueError(
                f"{_OP}: training needs a sample on each rank, and more than one value a channel "
                f"in all, got shape {input.shape}; use a larger batch or eval()"
            )
        x, shape = widen(inexact(input)), (-1, *[1] * (input.ndim - 2))
        count, mean, variance = _statistics(x, group)
        scale = E.rsqrt(variance + self.eps)
        scale = scale if self.weight is None else scale * self.weight
        y = (x - mean.reshape(shape)) * scale.reshape(shape)
        if self.training and self.track_running_stats:
            self._track(count, mean, variance)
        y = y if self.bias is None else y + self.bias.reshape(shape)
        return y.astype(inexact(input).dtype)

    def _track(self, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        batches = self.num_batches_tracked
        if batches is None or self.running_mean is None or self.running_var is None:
            return
        batches += 1
        momentum = 1 / batches.astype(mean.dtype) if self.momentum is None else self.momentum
        unbiased = variance * count / (count - 1)
        for running, value in ((self.running_mean, mean), (self.running_var, unbiased)):
            running.copy_(E.stop_gradient((1 - momentum) * widen(running) + momentum * value))
        if not is_tracing():
            settle(batches, self.running_mean, self.running_var)
