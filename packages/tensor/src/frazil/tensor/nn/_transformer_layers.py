"""The layers of the original Transformer's encoder and decoder."""

from collections.abc import Callable
from typing import ClassVar

from .._arguments import one_of
from .._docs import shared_docs
from .._native import DType, Tensor
from .._typing import DeviceLike
from . import functional as F
from ._activation import Dropout
from ._attention import MultiheadAttention
from ._layer import parameter_docs
from ._linear import Linear
from ._module import Module
from ._normalization import LayerNorm

Activation = str | Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": F.relu, "gelu": F.gelu}

layer_docs = shared_docs("""
    Args:
        d_model: The number of features E of inputs and outputs.
        nhead: Into how many heads attention splits them.
        dim_feedforward: The number of hidden units of the feed-forward network.
        dropout: The probability of every dropout, in training.
        activation: That network's activation: "relu", "gelu" or any function.
        layer_norm_eps: The `eps` of the layer norms.
        batch_first: Whether sequences are (N, length, E), instead of (length, N, E).
        norm_first: Whether each part's input is normalised, instead of the sum that follows it.
        bias: Whether linear layers and norms have learned offsets.

    Raises:
        ValueError: If `nhead` does not divide `d_model`, or the activation is unknown.
""")
forward_docs = shared_docs("""
    A boolean mask is True where attention is forbidden. A mask of floats is added to the scores.

    Args:
        src: The source, of shape (S, N, E), or (N, S, E) if `batch_first`, or (S, E).
        tgt: The target, of shape (T, N, E), or (N, T, E) if `batch_first`, or (T, E).
        memory: The encoder's output, of length S.
        mask: A mask over pairs of the source, of shape (S, S) or `(N * nhead, S, S)`.
        src_mask: A mask over pairs of the source, of shape (S, S) or `(N * nhead, S, S)`.
        tgt_mask: A mask over pairs of the target, of shape (T, T) or `(N * nhead, T, T)`.
        memory_mask: A mask over pairs of target and source, of shape (T, S) or `(N * nhead, T, S)`.
        src_key_padding_mask: A mask over the source, of shape (N, S) or (S,).
        tgt_key_padding_mask: A mask over the target, of shape (N, T) or (T,).
        memory_key_padding_mask: A mask over the memory, of shape (N, S) or (S,).
        is_causal: Whether position i sees only 0 to i. This replaces the mask over pairs.
        src_is_causal: Whether position i of the source sees only 0 to i. This replaces `src_mask`.
        tgt_is_causal: Whether position i of the target sees only 0 to i. This replaces `tgt_mask`.
        memory_is_causal: Whether it sees only 0 to i of the memory. This replaces `memory_mask`.

    Returns:
        A tensor in the shape of `tgt`, or if there is none, of `src`.

    Raises:
        ValueError: If the shapes do not fit.
""")


class _Layer(Module):
    """The parts are made in PyTorch's order, which is that of the parameters."""

    _attentions: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        if not callable(activation):
            one_of(type(self).__name__, "activation", activation, _ACTIVATIONS)
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        self.norm_first = norm_first
        parts = range(1, len(self._attentions) + 2)
        for i in parts:
            self.add_module(
                f"norm{i}", LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            )
        for i in parts:
            self.add_module(f"dropout{i}", Dropout(dropout))
        self.activation = activation if callable(activation) else _ACTIVATIONS[activation]

    def _through(self, x: Tensor, *attentions: Callable[[Tensor], Tensor]) -> Tensor:
        """Adds to x what each attention makes of it, and then the feed-forward network."""
        for i, part in enumerate((*attentions, self._feed_forward), 1):
            norm, dropout = getattr(self, f"norm{i}"), getattr(self, f"dropout{i}")
            x = x + dropout(part(norm(x))) if self.norm_first else norm(x + dropout(part(x)))
        return x

    def _feed_forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.linear2(self.dropout(self.activation(self.linear1(x))))
        return y


def _attending(
    attention: Module,
    memory: Tensor | None,
    pairs: Tensor | None,
    keys: Tensor | None,
    causal: bool,
) -> Callable[[Tensor], Tensor]:
    """Without a memory, a sequence attends to itself."""

    def attend(x: Tensor) -> Tensor:
        source = x if memory is None else memory
        masks = {"attn_mask": pairs, "key_padding_mask": keys}
        y: Tensor = attention(x, source, source, **masks, need_weights=False, is_causal=causal)[0]
        return y

    return attend


@parameter_docs
@layer_docs
class TransformerEncoderLayer(_Layer):
    """Self-attention and then a feed-forward network, each with a residual sum and a layer norm."""

    _attentions = ("self_attn",)

    @forward_docs
    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """Applies the layer."""
        return self._through(
            src, _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        )


@parameter_docs
@layer_docs
class TransformerDecoderLayer(_Layer):
    """As `TransformerEncoderLayer`, with attention to a memory between its two parts."""

    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    @forward_docs
    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Applies the layer."""
        return self._through(
            tgt,
            _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal),
            _attending(
                self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
            ),
        )
