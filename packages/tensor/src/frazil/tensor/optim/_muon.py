"""`Muon`, which steps a matrix along its orthogonalised momentum."""

import math

from .. import _native
from .._arguments import one_of
from .._array import _elementwise as E
from .._array._creation import zeros_like
from .._array._dtypes import bfloat16, widen
from .._native import Tensor
from ..linalg import vector_norm
from ._optimizer import Optimizer, Options, Parameters, not_negative
from ._rules import decoupled_docs, rule_docs, shrunk
from ._slots import Slots


def _product(a: Tensor, b: Tensor) -> Tensor:
    """In bfloat16, whatever `autocast` says."""
    return widen(_native.matmul(a.astype(bfloat16), b.astype(bfloat16)))


def _orthogonalized(x: Tensor, options: Options) -> Tensor:
    """Brings the singular values near 1, by a quintic Newton-Schulz iteration."""
    if x.shape[0] > x.shape[1]:
        return _orthogonalized(x.T, options).T
    a, b, c = options["ns_coefficients"]
    x = x / E.maximum(vector_norm(x), options["eps"])
    for _ in range(options["ns_steps"]):
        # Only the rounded value is then stored between the products.
        x = x.astype(bfloat16)
        gram = _product(x, x.T)
        x = a * widen(x) + _product(b * gram + c * _product(gram, gram), x)
    return x


@rule_docs
@decoupled_docs
class Muon(Optimizer):
    """Steps each matrix along its momentum, made nearly orthogonal (Jordan et al. 2024).

    It is for the matrices of hidden layers. Give the other parameters to `AdamW`. As in PyTorch,
    the iteration's products are in bfloat16.

    Args:
        momentum: The decay rate of the running mean of the gradient.
        nesterov: Whether to use Nesterov's momentum.
        ns_coefficients: Each iteration takes a singular value s to `a s + b s³ + c s⁵`.
        eps: The least norm that the momentum is divided by, before the iteration.
        ns_steps: The number of iterations, below 100.
        adjust_lr_fn: The factor on the rate, for a matrix of shape (A, B). None and "original" give
            `sqrt(max(1, A / B))`, and "match_rms_adamw" gives `0.2 * sqrt(max(A, B))`.

    Raises:
        ValueError: If there is no parameter, one is listed twice or is no matrix, or an option is
            out of range.
    """

    _needs_whole_parameters = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(
            params,
            dict(
                lr=lr,
                weight_decay=weight_decay,
                momentum=momentum,
                nesterov=nesterov,
                ns_coefficients=tuple(ns_coefficients),
                eps=eps,
                ns_steps=ns_steps,
                adjust_lr_fn=adjust_lr_fn,
            ),
        )

    @classmethod
    def check_options(cls, options: Options) -> None:
        not_negative(cls, options, "weight_decay", "momentum", "eps")
        one_of(
            "Muon", "adjust_lr_fn", options["adjust_lr_fn"], (None, "original", "match_rms_adamw")
        )
        if options["ns_steps"] not in range(100) or len(options["ns_coefficients"]) != 3:
            raise ValueError(
                "Muon: needs from 0 to 99 ns_steps and three ns_coefficients, got "
                f"{options['ns_steps']} and {options['ns_coefficients']}"
            )
        for param in options["params"]:
            if param.ndim != 2:
                raise ValueError(
                    f"Muon: takes only matrices, got a parameter of shape {param.shape}; "
                    "give the others to a second optimiser, such as AdamW"
                )

    def init_state(self, param: Tensor, options: Options) -> Slots:
        return {"momentum_buffer": zeros_like(param)}

    def update(self, param: Tensor, grad: Tensor, state: Slots, options: Options) -> Tensor:
        momentum, (rows, columns) = options["momentum"], param.shape
        mean = state["momentum_buffer"] = (
            momentum * state["momentum_buffer"] + (1 - momentum) * grad
        )
        direction = momentum * mean + (1 - momentum) * grad if options["nesterov"] else mean
        if options["adjust_lr_fn"] == "match_rms_adamw":
            factor = 0.2 * math.sqrt(max(rows, columns))
        else:
            factor = math.sqrt(max(1, rows / max(columns, 1)))
        change = options["lr"] * factor * _orthogonalized(direction, options)
        return E.subtract(shrunk(param, options), change)
