"""The original Transformer, and its two stacks of layers."""

import copy
import math
from typing import Any

from .._array._creation import full
from .._array._grids import triu
from .._docs import shared_docs
from .._native import DType, Tensor
from .._typing import DeviceLike
from . import init
from ._containers import ModuleList
from ._layer import parameter_docs
from ._module import Module
from ._normalization import LayerNorm
from ._transformer_layers import (
    Activation,
    TransformerDecoderLayer,
    TransformerEncoderLayer,
    forward_docs,
    layer_docs,
)

_stack_docs = shared_docs("""
    Args:
        num_layers: How many copies of the layer there are. All start with its weights.
        norm: What is applied after the last, or None.

    Raises:
        ValueError: If `num_layers` is negative.
""")


class _Stack(Module):
    def _repeat(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        if num_layers < 0:
            raise ValueError(f"{type(self).__name__}: num_layers is negative: {num_layers}")
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        y: Tensor = x if self.norm is None else self.norm(x)
        return y


@_stack_docs
class TransformerEncoder(_Stack):
    """A stack of encoder layers.

    Args:
        encoder_layer: A `TransformerEncoderLayer`, or a module that is called like one.
        enable_nested_tensor: Ignored: padded positions are computed like the others.
        mask_check: Ignored.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        self._repeat(encoder_layer, num_layers, norm)

    @forward_docs
    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        """Applies the layers in turn."""
        return self._through(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


@_stack_docs
class TransformerDecoder(_Stack):
    """A stack of decoder layers.

    Args:
        decoder_layer: A `TransformerDecoderLayer`, or a module that is called like one.
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self._repeat(decoder_layer, num_layers, norm)

    @forward_docs
    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Applies the layers in turn."""
        return self._through(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


@parameter_docs
@layer_docs
class Transformer(Module):
    """An encoder and a decoder, without embeddings. Its matrices start as `xavier_uniform_` draws.

    Args:
        num_encoder_layers: The depth of the encoder.
        num_decoder_layers: The depth of the decoder.
        custom_encoder: A module to take the place of the `TransformerEncoder`, or None.
        custom_decoder: A module to take the place of the `TransformerDecoder`, or None.

    Examples:
        >>> model = ft.nn.Transformer(16, 2, 1, 1, dim_feedforward=32, batch_first=True)
        >>> model(ft.ones((3, 7, 16)), ft.ones((3, 5, 16)), tgt_is_causal=True).shape
        (3, 5, 16)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        sizes = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps
        options = (*sizes, batch_first, norm_first, bias, device, dtype)

        def norm() -> Module:
            return LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)

        if custom_encoder is None:
            custom_encoder = TransformerEncoder(
                TransformerEncoderLayer(*options), num_encoder_layers, norm()
            )
        if custom_decoder is None:
            custom_decoder = TransformerDecoder(
                TransformerDecoderLayer(*options), num_decoder_layers, norm()
            )
        self.encoder, self.decoder = custom_encoder, custom_decoder
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

    @forward_docs
    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Encodes the source, and decodes the target with that as its memory."""
        batches = (x.shape[:-2] if self.batch_first else x.shape[1:-1] for x in (src, tgt))
        if len(set(batches)) > 1 or {src.shape[-1:], tgt.shape[-1:]} != {(self.d_model,)}:
            raise ValueError(
                f"Transformer: src and tgt need one batch size, and d_model={self.d_model} "
                f"features; got the shapes {src.shape} and {tgt.shape}"
            )
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        output: Tensor = self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
        return output

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike = None, dtype: DType | None = None
    ) -> Tensor:
        """Makes the mask by which position i sees only 0 to i.

        Args:
            sz: The length of the sequences.
            device: The mask's device. None means the CPU.
            dtype: Its dtype. None means float32.

        Returns:
            A matrix with -inf above its diagonal, and zeros elsewhere.
        """
        return triu(full((sz, sz), -math.inf, dtype=dtype, device=device), k=1)
