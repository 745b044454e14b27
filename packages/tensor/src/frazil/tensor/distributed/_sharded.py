"""Linear layers whose weight is shared out among the ranks, as in Megatron-LM.

All ranks of the group hold the same input and compute the same loss, which counts once. So a value
that they hold alike has one cotangent, and the transposes differ from the public collectives'.
"""

from typing import ClassVar, Self

from .._docs import shared_docs
from .._native import DType, Tensor
from .._state import is_trained, settle
from .._typing import DeviceLike
from ..nn import Linear, Module, Parameter
from ..nn import functional as F
from ..nn._layer import parameter_docs
from ._collectives import broadcast, gathered, scattered
from ._group import Group
from ._job import current
from ._slices import Cut, record, slices_of

_docs = shared_docs("""
    Args:
        in_features: The size of the whole input's last axis.
        out_features: The size of the whole output's last axis.
        bias: Whether to add a learned offset.
        linear: An `nn.Linear` that is the same on all ranks.
        gather_output: Whether every rank returns all the output features. If not, each returns its
            share, which suits a `RowParallelLinear` with `input_is_parallel`.
        input_is_parallel: Whether each rank is given only its share of the input features.
        group: The ranks that share the layer, and see the same input. None means all.

    Raises:
        ValueError: If the features that are shared out are not a multiple of the number of ranks.
        RuntimeError: If `init` has not been called.
""")


class _ShardedLinear(Module):
    _axis: ClassVar[int]  # Of the weight.
    weight: Tensor
    bias: Tensor | None

    def _shard(self, linear: Linear, group: Group | None) -> None:
        op = type(self).__name__
        self.group = group = current(op, group)
        if not isinstance(linear, Linear):
            raise TypeError(f"{op}.from_linear: expected an nn.Linear, got {type(linear).__name__}")
        if any(slices_of(linear)):
            raise ValueError(f"{op}.from_linear: the layer is fully sharded; do that afterwards")
        if (features := linear.weight.shape[self._axis]) % group._size:
            name = ("out_features", "in_features")[self._axis]
            raise ValueError(
                f"{op}: {name}={features} must be a multiple of the {group._size} ranks"
            )
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self._take("weight", linear.weight, self._axis)
        self.bias = None
        if (bias := linear.bias) is not None and self._axis == 1:
            self.bias = Parameter(broadcast(bias, group=group), is_trained(bias))
        elif bias is not None:
            self._take("bias", bias, 0)
        settle(*self.parameters())

    def _take(self, name: str, whole: Tensor, axis: int) -> None:
        cut = Cut(self.group, whole.shape, axis)
        setattr(self, name, Parameter(cut.part_of(type(self).__name__, whole), is_trained(whole)))
        if self.group._size > 1:
            record(self, name, (cut,))


@parameter_docs
@_docs
class ColumnParallelLinear(_ShardedLinear):
    """An `nn.Linear` of which each rank computes its share of the output features."""

    _axis = 0

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        gather_output: bool = True,
        group: Group | None = None,
    ) -> None:
        self.gather_output = gather_output
        self._shard(Linear(in_features, out_features, bias, device, dtype), group)

    @classmethod
    @_docs
    def from_linear(
        cls, linear: Linear, *, gather_output: bool = True, group: Group | None = None
    ) -> Self:
        """Shares out an existing layer among the ranks.

        Returns:
            This rank's layer.

        Raises:
            TypeError: If `linear` is not an `nn.Linear`.
        """
        self = cls.__new__(cls)
        self.gather_output = gather_output
        self._shard(linear, group)
        return self

    def forward(self, input: Tensor) -> Tensor:
        """Applies the layer. Every rank must call it.

        Args:
            input: Shape (..., in_features), the same on all ranks.

        Returns:
            A tensor of shape (..., out_features), or this rank's share of that axis without
                `gather_output`.
        """
        op = "ColumnParallelLinear"
        y = F.linear(
            self.group._collective(op, "keep", "all_reduce", input), self.weight, self.bias
        )
        return gathered(op, self.group, y, -1, "take") if self.gather_output else y


@parameter_docs
@_docs
class RowParallelLinear(_ShardedLinear):
    """An `nn.Linear` of which each rank reads its share of the input features.

    All ranks hold the whole bias.
    """

    _axis = 1

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        input_is_parallel: bool = False,
        group: Group | None = None,
    ) -> None:
        self.input_is_parallel = input_is_parallel
        self._shard(Linear(in_features, out_features, bias, device, dtype), group)

    @classmethod
    @_docs
    def from_linear(
        cls, linear: Linear, *, input_is_parallel: bool = False, group: Group | None = None
    ) -> Self:
        """Shares out an existing layer among the ranks.

        Returns:
            This rank's layer.

        Raises:
            TypeError: If `linear` is not an `nn.Linear`.
        """
        self = cls.__new__(cls)
        self.input_is_parallel = input_is_parallel
        self._shard(linear, group)
        return self

    def forward(self, input: Tensor) -> Tensor:
        """Applies the layer. Every rank must call it.

        Args:
            input: Shape (..., in_features), or this rank's share of that axis with
                `input_is_parallel`.

        Returns:
            A tensor of shape (..., out_features), the same on all ranks.
        """
        op = "RowParallelLinear"
        x = input if self.input_is_parallel else scattered(op, self.group, input, -1, "take")
        y = self.group._collective(op, "all_reduce", "keep", F.linear(x, self.weight))
        return y if self.bias is None else y + self.bias.astype(y.dtype)
