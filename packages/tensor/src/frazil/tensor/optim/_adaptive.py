"""`RMSprop`, `Adagrad` and `Adafactor`, which divide by the size of past gradients."""

from typing import Any

from .._arguments import replaced
from .._array import _elementwise as E
from .._array._creation import zeros, zeros_like
from .._array._dtypes import finfo
from .._native import Tensor
from ._optimizer import Optimizer, Options, Parameters, not_negative
from ._rules import decoupled_docs, rule_docs, shrunk
from ._slots import Slots


@rule_docs
class RMSprop(Optimizer):
    """Divides the gradient by the root of a running mean of its square.

    Args:
        alpha: The decay rate of that mean.
        eps: What is added to the root.
        momentum: The share of the last update's direction that is kept.
        centered: Whether to use the gradient's variance in place of its mean square.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            dict(
                lr=lr,
                alpha=alpha,
                eps=eps,
                weight_decay=weight_decay,
                momentum=momentum,
                centered=centered,
                maximize=maximize,
            ),
        )

    @classmethod
    def check_options(cls, options: Options) -> None:
        not_negative(cls, options, "eps", "weight_decay", "momentum")
        if not 0 <= options["alpha"] <= 1:
            raise ValueError(f"RMSprop: alpha must be from 0 to 1, got {options['alpha']}")

    def init_state(self, param: Tensor, options: Options) -> Slots:
        kept = dict(square_avg=1, momentum_buffer=options["momentum"], grad_avg=options["centered"])
        return {name: zeros_like(param) for name, is_kept in kept.items() if is_kept}

    def update(self, param: Tensor, grad: Tensor, state: Slots, options: Options) -> Tensor:
        alpha = options["alpha"]
        if decay := options["weight_decay"]:
            grad = grad + decay * param
        square = state["square_avg"] = alpha * state["square_avg"] + (1 - alpha) * (grad * grad)
        if options["centered"]:
            mean = state["grad_avg"] = alpha * state["grad_avg"] + (1 - alpha) * grad
            # Rounding takes the variance of a steady gradient below zero.
            square = E.maximum(square - mean * mean, 0.0)
        direction = grad / (E.sqrt(square) + options["eps"])
        if momentum := options["momentum"]:
            direction = state["momentum_buffer"] = momentum * state["momentum_buffer"] + direction
        return E.subtract(param, options["lr"] * direction)


@rule_docs
class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of its squares so far (Duchi et al. 2011).

    Args:
        lr_decay: Step number n divides the rate by `1 + (n - 1) * lr_decay`.
        initial_accumulator_value: What the sum starts from.
        eps: What is added to the root.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            dict(
                lr=lr,
                lr_decay=lr_decay,
                weight_decay=weight_decay,
                initial_accumulator_value=initial_accumulator_value,
                eps=eps,
                maximize=maximize,
            ),
        )

    @classmethod
    def check_options(cls, options: Options) -> None:
        not_negative(cls, options, "lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def init_state(self, param: Tensor, options: Options) -> Slots:
        return {"sum": zeros_like(param) + options["initial_accumulator_value"]}

    def prepare(self, options: Options) -> dict[str, Any]:
        return {"step_size": options["lr"] / (1 + (options["step"] - 1) * options["lr_decay"])}

    def update(self, param: Tensor, grad: Tensor, state: Slots, options: Options) -> Tensor:
        if decay := options["weight_decay"]:
            grad = grad + decay * param
        total = state["sum"] = state["sum"] + grad * grad
        return E.subtract(param, options["step_size"] * (grad / (E.sqrt(total) + options["eps"])))


def _root_mean_square(x: Tensor) -> Tensor:
    return E.sqrt((x * x).mean())


@rule_docs
@decoupled_docs
class Adafactor(Optimizer):
    """Keeps a matrix's squared gradient as just a row and a column (Shazeer and Stern 2018).

    A step's size is relative to the root mean square of its parameter.

    Args:
        lr: The largest relative size of a step. Step number n is also at most `1 / sqrt(n)`.
        beta2_decay: Step number n has the weight `n ** beta2_decay` in the running means.
        eps: The least divisor, and the least size that a parameter is taken to have. None as the
            first means the epsilon of float32, or for a float64 parameter of float64.
        d: The largest root mean square of a step's direction, which is at least 1.
    """

    _needs_whole_parameters = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            dict(
                lr=lr,
                beta2_decay=beta2_decay,
                eps=tuple(eps),
                d=d,
                weight_decay=weight_decay,
                maximize=maximize,
            ),
        )

    @classmethod
    def check_options(cls, options: Options) -> None:
        not_negative(cls, options, "weight_decay")
        eps = options["eps"]
        if not (isinstance(eps, tuple) and len(eps) == 2 and (eps[0] or 0) >= 0 and eps[1] >= 0):
            raise ValueError(f"Adafactor: eps must be two numbers that are not negative, got {eps}")
        if not options["beta2_decay"] <= 0:
            raise ValueError(
                f"Adafactor: beta2_decay must not be positive, got {options['beta2_decay']}"
            )
        if not options["d"] >= 1:
            raise ValueError(f"Adafactor: d must be at least 1, got {options['d']}")

    def init_state(self, param: Tensor, options: Options) -> Slots:
        if param.ndim < 2:
            return {"variance": zeros_like(param)}
        return {
            name: zeros(replaced(param.shape, axis, 1), dtype=param.dtype, device=param.device)
            for name, axis in (("row_var", param.ndim - 1), ("col_var", param.ndim - 2))
        }

    def prepare(self, options: Options) -> dict[str, Any]:
        step = options["step"]
        return {
            "share": step ** options["beta2_decay"],
            "step_size": E.minimum(options["lr"], E.rsqrt(step)),
        }

    def update(self, param: Tensor, grad: Tensor, state: Slots, options: Options) -> Tensor:
        def averaged(name: str, new: Tensor) -> Tensor:
            state[name] += options["share"] * (new - state[name])
            return state[name]

        floor, least_size = options["eps"]
        floor = finfo(param).eps if floor is None else floor
        square = grad * grad
        if grad.ndim < 2:
            root = E.sqrt(averaged("variance", square))
        else:
            rows = averaged("row_var", square.mean(-1, keepdims=True))
            columns = averaged("col_var", square.mean(-2, keepdims=True))
            # Roots first, since a product of two squares soon overflows or vanishes.
            root = E.sqrt(rows / E.maximum(rows.mean(-2, keepdims=True), floor)) * E.sqrt(columns)
        direction = grad / E.maximum(root, floor)
        size = options["step_size"] * E.maximum(_root_mean_square(param), least_size)
        excess = E.maximum(_root_mean_square(direction) / options["d"], 1.0)
        return E.subtract(shrunk(param, options), size / excess * direction)
