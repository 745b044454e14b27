"""The lowerings, a file for each family of operators. Importing a file adds them to the table."""

from . import (  # noqa: F401
    activations,
    attention,
    convolution,
    creation,
    elementwise,
    indexing,
    losses,
    normalization,
    pooling,
    products,
    random,
    reductions,
    shapes,
)
