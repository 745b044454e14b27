"""Linear layers and embeddings whose weights are stored in 8 or 4 bits."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from .. import _native
from .._array import _elementwise as E
from .._array._dtypes import int8, uint8, widen
from .._native import Tensor
from . import functional as F
from ._linear import Embedding, Linear
from ._module import Module

_Model = TypeVar("_Model", bound=Module)
_BUFFERS = ("levels", "scales", "offsets")


class _Quantized(Module):
    """The buffers are in the format of csrc/kernel/quantized.h."""

    levels: Tensor
    scales: Tensor
    offsets: Tensor
    bits: int
    group_size: int

    @property
    def weight(self) -> Tensor:
        """The values, computed when they are used. `F.linear` reads the levels in their place."""
        values = _native.dequantize(self.levels, self.scales, self.offsets)
        return _native.view_of(self.levels, values, True)

    @weight.setter
    def weight(self, value: Tensor) -> None:
        self._refuse_change()

    def reset_parameters(self) -> None:
        self._refuse_change()

    def _refuse_change(self) -> NoReturn:
        raise TypeError(
            f"{type(self).__name__}: a quantised weight cannot be changed; do that before quantize"
        )


class QuantizedLinear(_Quantized, Linear):
    """What `quantize` makes of a `Linear`."""


class QuantizedEmbedding(_Quantized, Embedding):
    """What `quantize` makes of an `Embedding`."""

    def forward(self, input: Tensor) -> Tensor:
        rows = (F.embedding(input, getattr(self, name)) for name in _BUFFERS)
        return _native.dequantize(*rows)


_CLASSES: dict[type, type[_Quantized]] = {Linear: QuantizedLinear, Embedding: QuantizedEmbedding}


def _pack(weight: Tensor, bits: int, group_size: int) -> tuple[Tensor, ...]:
    """Rounds each value to the nearest of the levels that span its group's range evenly."""
    rows, width = weight.shape
    groups = widen(E.stop_gradient(weight)).reshape(rows, width // group_size, group_size)
    least, steps = (-128, 255) if bits == 8 else (0, 15)
    low, high = groups.min(axis=-1, keepdims=True), groups.max(axis=-1, keepdims=True)
    # Levels are chosen for the scales and offsets as they are stored, which may be in 16 bits.
    scales = (high / steps - low / steps).astype(weight.dtype)
    offsets = (low - least * widen(scales)).astype(weight.dtype)
    nearest = E.where(scales > 0, E.round((groups - offsets) / scales), 0)
    levels = E.clip(nearest, least, least + steps).astype(int8 if bits == 8 else uint8)
    if bits == 4:
        levels = levels[..., : group_size // 2] | levels[..., group_size // 2 :] << 4
    # Flattening makes them row major, as products read them, however the weight was stored.
    parts = levels, scales, offsets
    return tuple(Tensor(x.flatten().reshape(rows, x.shape[1] * x.shape[2])) for x in parts)


def quantize(
    model: _Model,
    bits: int = 8,
    group_size: int = 64,
    *,
    embedding_bits: int = 8,
    include: Callable[[str, Module], bool] | None = None,
) -> _Model:
    """Stores the weights of a model's `Linear` and `Embedding` layers as small integers, in place.

    Each row is cut into groups, and each value becomes the nearest of 256 or 16 levels between its
    group's least and greatest. The parameter `weight` gives way to the buffers `levels`, `scales`
    and `offsets`, and `layer.weight` is then computed from them. Biases and activations stay as
    they are, and gradients pass through the layers. Subclasses of the two are left alone.

    To load a quantised state dict, quantise a new model with the same options first.

    Args:
        model: The model, or one layer.
        bits: 8 or 4, for linear layers.
        group_size: How many values share a scale and an offset. It is a multiple of 32.
        embedding_bits: 8 or 4, for embeddings and the linear layers that are tied to them. Four can
            ruin a language model whose head is its embedding.
        include: A function of a layer's dotted name and the layer, which says whether to quantise
            it. None takes them all.

    Returns:
        The model.

    Raises:
        ValueError: If an option is out of range, `group_size` does not divide a layer's rows, or
            there is no layer to quantise. The model is then unchanged.
        TypeError: If `model` is not a module, or a weight is not real floating-point.

    Examples:
        >>> layer = ft.nn.quantize(ft.nn.Linear(128, 10), bits=4)
        >>> layer.levels.shape, layer.scales.shape, layer(ft.ones(128)).shape
        ((10, 64), (10, 2), (10,))
    """
    if not isinstance(model, Module):
        raise TypeError(f"quantize: needs an nn.Module, got a {type(model).__name__}")
    for option, value in {"bits": bits, "embedding_bits": embedding_bits}.items():
        if not isinstance(value, int) or value not in (4, 8):
            raise ValueError(f"quantize: {option} must be 8 or 4, got {value!r}")
    if not isinstance(group_size, int) or group_size <= 0 or group_size % 32:
        raise ValueError(
            f"quantize: group_size must be a positive multiple of 32, got {group_size!r}"
        )
    chosen: dict[str, Any] = {
        name: layer
        for name, layer in model.named_modules()
        if type(layer) in _CLASSES and (include is None or include(name, layer))
    }
    if not chosen:
        raise ValueError(
            f"quantize: found no nn.Linear or nn.Embedding to quantise in {type(model).__name__}"
        )
    for name, layer in chosen.items():
        place, weight = name or type(layer).__name__, layer.weight
        if weight.dtype.kind != "f":
            raise TypeError(f"quantize: {place} has a weight of {weight.dtype}, not of real floats")
        if weight.shape[1] % group_size or not weight.shape[1]:
            raise ValueError(
                f"quantize: {place} has rows of {weight.shape[1]} values, which do not make groups "
                f"of {group_size}; choose another group_size, or leave it out with include="
            )

    # Tied weights get the same buffers, and so stay tied.
    weights = {id(layer.weight): layer.weight for layer in chosen.values()}
    tables = {id(layer.weight) for layer in chosen.values() if isinstance(layer, Embedding)}
    widths = {key: embedding_bits if key in tables else bits for key in weights}
    packed = {key: _pack(weight, widths[key], group_size) for key, weight in weights.items()}
    for layer in chosen.values():
        key = id(layer.weight)
        del layer.weight
        # The layer stays the same object, for its hooks and for all that refers to it.
        layer.__class__ = _CLASSES[type(layer)]
        layer.bits, layer.group_size = widths[key], group_size
        for name, buffer in zip(_BUFFERS, packed[key], strict=True):
            layer.register_buffer(name, None)
            setattr(layer, name, buffer)
    return model
