"""`SGD`, `Adam`, `AdamW` and `Lion`, the optimisers that follow a running mean of the gradient."""

import math
from typing import Any, ClassVar

from .._array import _elementwise as E
from .._array._creation import zeros_like
from .._array._graph_cache import cached_graph
from .._docs import shared_docs
from .._native import Tensor
from ._optimizer import Optimizer, Options, Parameters, not_negative
from ._slots import Slots

rule_docs = shared_docs("""
    Args:
        params: The tensors to train, such as `model.parameters()`. Or dicts, each with "params" and
            the options that differ for that group.
        lr: The learning rate.
        betas: The decay rates of the running means of the gradient and of its square.
        eps: What is added to the root of the second mean, which divides the step.
        weight_decay: The multiple of each parameter that is added to its gradient.
        amsgrad: Whether the divisor uses the largest second mean so far.
        maximize: Whether to climb the gradient, instead of descending it.

    Raises:
        TypeError: If `params` is a module, a set or one tensor, or holds anything but real
            floating-point tensors.
        ValueError: If there is no parameter, one is listed twice, or an option is out of range.
""")
decoupled_docs = shared_docs("""
    Args:
        weight_decay: Each step first shrinks the parameters by the factor `1 - lr * weight_decay`.
""")


@rule_docs
class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum and weight decay.

    Args:
        momentum: The share of the last update's direction that is kept.
        dampening: The share of each gradient but the first that is left out of the momentum.
        nesterov: Whether to use Nesterov's momentum. This needs a momentum and no dampening.

    Examples:
        >>> weights = [ft.asarray([1.0, 2.0])]
        >>> optimizer = ft.optim.SGD(weights, lr=0.25)
        >>> grads = ft.grad(lambda weights: ft.sum(weights[0] ** 2))(weights)
        >>> optimizer.step(weights, grads)
        >>> weights[0]
        Tensor([0.5, 1. ], dtype=float32)
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            dict(
                lr=lr,
                momentum=momentum,
                dampening=dampening,
                weight_decay=weight_decay,
                nesterov=nesterov,
                maximize=maximize,
            ),
        )

    @classmethod
    def check_options(cls, options: Options) -> None:
        not_negative(cls, options, "momentum", "weight_decay")
        if options["nesterov"] and (not options["momentum"] or options["dampening"]):
            raise ValueError(
                "SGD: nesterov needs a momentum and no dampening, "
                f"got momentum={options['momentum']} and dampening={options['dampening']}"
            )

    def init_state(self, param: Tensor, options: Options) -> Slots:
        return {"momentum_buffer": zeros_like(param)} if options["momentum"] else {}

    def prepare(self, options: Options) -> dict[str, Any]:
        # The first gradient enters the buffer undamped.
        step = options["step"]
        return {"share": 1 - options["dampening"] * (step > 1).astype(step.dtype)}

    def update(self, param: Tensor, grad: Tensor, state: Slots, options: Options) -> Tensor:
        if decay := options["weight_decay"]:
            grad = grad + decay * param
        if momentum := options["momentum"]:
            damped = options["dampening"] and "momentum_buffer" in state
            added = options["share"] * grad if damped else grad
            buffer = state["momentum_buffer"] = momentum * state["momentum_buffer"] + added
            grad = grad + momentum * buffer if options["nesterov"] else buffer
        return E.subtract(param, options["lr"] * grad)


def shrunk(param: Tensor, options: Options) -> Tensor:
    """After decoupled weight decay."""
    decay = options["weight_decay"]
    return param * (1 - options["lr"] * decay) if decay else param


def _check_betas(cls: type, options: Options) -> None:
    if len(betas := options["betas"]) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise ValueError(f"{cls.__name__}: betas must be two numbers in [0, 1), got {betas}")


def _bias_correction(beta: Tensor | float, step: Tensor) -> Tensor | float:
    """1 - beta**step, without the cancellation that costs float32 four digits at beta=0.999."""
    if isinstance(beta, Tensor):
        return -E.expm1(step * E.log(beta))
    return -E.expm1(step * math.log(beta)) if beta else 1.0


_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")


@cached_graph
def _adam_scalars(lr: Tensor, decay: Any, betas: Any, step: Tensor) -> tuple[Any, ...]:
    first, second = (_bias_correction(beta, step) for beta in betas)
    return 1 - lr * decay, lr / first, 1 / second


@cached_graph
def _adam_step(
    param: Tensor,
    grad: Tensor,
    moments: list[Tensor],
    betas: Any,
    eps: Any,
    step_size: Tensor,
    unbias: Any,
) -> tuple[Tensor, ...]:
    """The new parameter and moments. A third moment is the largest second one so far."""
    (beta1, beta2), (mean, square, *largest) = betas, moments
    mean = beta1 * mean + (1 - beta1) * grad
    squares = [beta2 * square + (1 - beta2) * (grad * grad)]
    squares += [E.maximum(x, squares[0]) for x in largest]
    divisor = E.sqrt(squares[-1] * unbias) + eps
    return E.subtract(param, step_size * (mean / divisor)), mean, *squares


@rule_docs
class Adam(Optimizer):
    """The Adam optimiser of Kingma and Ba.

    Examples:
        >>> model = ft.nn.Linear(3, 1)
        >>> optimizer = ft.optim.Adam(model.parameters(), lr=0.05)
        >>> @ft.jit
        ... def step(x, y):
        ...     loss, grads = ft.value_and_grad(lambda m: ft.mean((m(x) - y) ** 2))(model)
        ...     optimizer.step(model, grads)
        ...     return loss
        >>> losses = [step(ft.eye(3), ft.full((3, 1), 5.0)).item() for _ in range(10)]
        >>> losses[-1] < losses[0]
        True
    """

    _decoupled: ClassVar[bool] = False

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            dict(
                lr=lr,
                betas=tuple(betas),
                eps=eps,
                weight_decay=weight_decay,
                amsgrad=amsgrad,
                maximize=maximize,
            ),
        )

    @classmethod
    def check_options(cls, options: Options) -> None:
        not_negative(cls, options, "eps", "weight_decay")
        _check_betas(cls, options)
        # PyTorch's AdamW says so in its saved groups.
        if options.get("decoupled_weight_decay") and options["weight_decay"] and not cls._decoupled:
            raise ValueError("Adam: the options ask for decoupled_weight_decay; use AdamW")

    def init_state(self, param: Tensor, options: Options) -> Slots:
        names = _MOMENTS[: 3 if options["amsgrad"] else 2]
        return {name: zeros_like(param) for name in names}

    def prepare(self, options: Options) -> dict[str, Any]:
        shrink, step_size, unbias = _adam_scalars(
            options["lr"], options["weight_decay"], options["betas"], options["step"]
        )
        return {"shrink": shrink, "step_size": step_size, "unbias": unbias}

    def update(self, param: Tensor, grad: Tensor, state: Slots, options: Options) -> Tensor:
        decay = options["weight_decay"]
        if decay and self._decoupled:
            param = param * options["shrink"]
        elif decay:
            grad = grad + decay * param
        names = _MOMENTS[: 3 if options["amsgrad"] else 2]
        scalars = options["betas"], options["eps"], options["step_size"], options["unbias"]
        param, *moments = _adam_step(param, grad, [state[name] for name in names], *scalars)
        for name, moment in zip(names, moments, strict=True):
            state[name] = moment
        return param


@rule_docs
@decoupled_docs
class AdamW(Adam):
    """Adam with weight decay applied to the parameter directly (Loshchilov and Hutter)."""

    _decoupled = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)


@rule_docs
@decoupled_docs
class Lion(Optimizer):
    """Moves each element by the rate, against the sign of a smoothed gradient (Chen et al. 2023).

    Args:
        betas: The weight of the running mean against the new gradient: in the direction of the
            step, and in the mean that is kept.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, dict(lr=lr, betas=tuple(betas), weight_decay=weight_decay, maximize=maximize)
        )

    @classmethod
    def check_options(cls, options: Options) -> None:
        not_negative(cls, options, "weight_decay")
        _check_betas(cls, options)

    def init_state(self, param: Tensor, options: Options) -> Slots:
        return {"exp_avg": zeros_like(param)}

    def update(self, param: Tensor, grad: Tensor, state: Slots, options: Options) -> Tensor:
        (beta1, beta2), mean = options["betas"], state["exp_avg"]
        state["exp_avg"] = beta2 * mean + (1 - beta2) * grad
        direction = E.sign(beta1 * mean + (1 - beta1) * grad)
        return E.subtract(shrunk(param, options), options["lr"] * direction)
