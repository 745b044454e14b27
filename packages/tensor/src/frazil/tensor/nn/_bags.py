"""A learned table whose rows are looked up in bags."""

from typing import Any, Self

from .._arguments import one_of
from .._array._creation import asarray
from .._native import DType, Tensor
from .._typing import DeviceLike
from . import functional as F
from ._layer import parameter_docs
from ._linear import Table
from .functional._embedding import bag_docs


@parameter_docs
@bag_docs
class EmbeddingBag(Table):
    """A learned table of vectors, which are looked up in bags and reduced to one for each.

    Args:
        num_embeddings: The number of rows.
        embedding_dim: The length of each row.
        _weight: The table to start from. None draws one.

    Attributes:
        weight: The table, of shape (num_embeddings, embedding_dim).

    Raises:
        ValueError: If `mode` is unknown, `padding_idx` is not one of the rows, or `_weight` has
            another shape.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        one_of("EmbeddingBag", "mode", mode, ("sum", "mean", "max"))
        self._allocate(num_embeddings, embedding_dim, padding_idx, _weight, device, dtype)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.mode, self.sparse = scale_grad_by_freq, mode, sparse
        self.include_last_offset = include_last_offset

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, **options: Any) -> Self:
        """Makes the layer from a table.

        Args:
            embeddings: The table, of shape (rows, features).
            freeze: Whether it is left out of training.
            **options: Further arguments of the constructor, such as `mode`.

        Returns:
            The layer.

        Raises:
            ValueError: If the table is not a matrix.
        """
        table = asarray(embeddings)
        if table.ndim != 2:
            raise ValueError(f"from_pretrained: needs a matrix, got shape {table.shape}")
        rows, width = table.shape
        return cls(rows, width, _weight=table, **options).requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Applies `nn.functional.embedding_bag`, which describes the errors.

        Args:
            input: The numbers of the rows: a matrix with a bag in each of its rows, or a vector of
                all bags one after another.
            offsets: For a vector, where in it each bag starts.
            per_sample_weights: In mode "sum", a factor for each entry of `input`.

        Returns:
            A tensor of shape (bags, embedding_dim).
        """
        return F.embedding_bag(
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )
