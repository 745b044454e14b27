"""Reverse-mode and forward-mode differentiation: `grad`, `vjp` and `jvp`."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice, repeat
from operator import is_, is_not
from typing import Any, TypeVar

from .. import _native
from .._docs import shared_docs
from .._native import Session, Tensor
from .._state import Parameter
from .._state._hooks import only_tensors
from .._state._stand_ins import StandIns, handle_like, is_stateful, write_back
from .._state._tree import (
    LEAF,
    TreeDef,
    child_sizes,
    flat_tuple,
    flatten_up_to,
    tree_flatten,
    tree_unflatten,
)
from .._state._variables import constants
from ._leaves import Tensors, as_tensor, describe, matching
from ._transformed import named_after

_R = TypeVar("_R")
Argnums = int | Sequence[int]

derivative_docs = shared_docs("""
    Args:
        argnums: The position of the argument to differentiate with respect to, which may be any
            pytree, such as a module. A sequence of positions gives a tuple of derivatives.
        has_aux: Whether `fun` returns a pair `(value, aux)`, of which `aux` is passed on without
            being differentiated.
""")
_gradient_docs = shared_docs("""
    Args:
        fun: A function that returns one real floating-point scalar.

    Raises:
        TypeError: If `fun` is not a function. The new function raises it if `fun` returns anything
            but such a scalar, or a chosen argument holds nothing that has a derivative.
""")


class Call:
    """A call of `function` on variables that stand for `primals`."""

    def __init__(
        self,
        op: str,
        session: Session,
        function: Callable[..., Any],
        primals: Sequence[Any],
        has_aux: bool,
        must_vary: bool = False,
    ) -> None:
        self._op, primals = op, tuple(primals)
        self._changed: Any = None
        self.value: Any
        if _native.all_tensors(primals):
            handles = self._call_on_tensors(session, function, primals, must_vary)
        else:
            handles = self._call_on_trees(session, function, primals, must_vary)
        self.aux: tuple[Any, ...] = ()
        if has_aux:
            if not isinstance(self.value, (tuple, list)) or len(self.value) != 2:
                raise TypeError(
                    f"{op}: with has_aux=True the function must return a pair (value, aux), "
                    f"got {type(self.value).__name__}"
                )
            self.value, self.aux = self.value[0], (self.value[1],)
        if type(self.value) is Tensor:
            self.results, self.outputs = [self.value], LEAF
        else:
            leaves, self.outputs = tree_flatten(self.value)
            what = "the result" if has_aux else "the result (see has_aux)"
            self.results = [as_tensor(op, what, leaf) for leaf in leaves]
            self.value = tree_unflatten(self.outputs, self.results)
        if (original := session.original_reached(self.results)) is not None:
            raise TypeError(
                f"{op}: the function uses a parameter of shape {original.shape} from outside, and "
                "not through its argument, so the derivative might lack a part. Use the argument "
                "in place of the outer model, or stop_gradient if a constant is meant"
            )
        if session.worker_reached(self.results):
            raise TypeError(
                f"{op}: the function uses what another thread computed from the parameters, so "
                "the derivative would lack that part. Compute it in the function's own thread, or "
                "call stop_gradient there if a constant is meant"
            )
        for i, handle in enumerate(handles):
            if self.places[i] == i and handle is not self.primals[i]:
                write_back(self.primals[i], handle, self.variables[i])
        returned = self.results + (Tensors(self.aux, is_stateful).values if has_aux else [])
        _native.pass_on_views(returned, returned, handles, self.primals)

    def _call_on_tensors(
        self, session: Session, function: Callable[..., Any], primals: Any, must_vary: bool
    ) -> list[Tensor]:
        """Plain tensors hold nothing to copy, and each is a variable of its own."""
        self._leaves = self.primals = list(primals)
        self.inputs, self.places = flat_tuple(len(primals)), list(range(len(primals)))
        if must_vary:
            _require_inexact(self._op, self.primals, [False], self.inputs)
        self.variables: list[Tensor] = list(map(session.watch, primals))
        handles = list(map(Tensor, self.variables))
        self.value = function(*handles)
        return handles

    def _call_on_trees(
        self, session: Session, function: Callable[..., Any], primals: Any, must_vary: bool
    ) -> list[Tensor]:
        """Returns what the function was given in the place of each leaf."""
        op = self._op
        with only_tensors():
            leaves, self.inputs = tree_flatten(primals)
        self._leaves = leaves
        self.primals = [as_tensor(op, "an argument", leaf) for leaf in leaves]
        # A Parameter is one variable wherever it occurs. Any other tensor is one at each place.
        first: dict[int, int] = {}
        self.places = [
            first.setdefault(id(x), i) if isinstance(x, Parameter) else i
            for i, x in enumerate(self.primals)
        ]
        self.variables = []
        handles: list[Tensor] = []
        fixed = constants(leaves, self.inputs)
        if must_vary:
            _require_inexact(op, self.primals, fixed, self.inputs)
        for i, (x, place) in enumerate(zip(self.primals, self.places, strict=True)):
            # A constant is passed as it is, so nothing uses its variable, whose derivative is zero.
            is_new = place == i and not fixed[i]
            self.variables.append(
                self.variables[place]
                if place < i
                else session.watch(x if is_new else _native.absent_like(x))
            )
            handles.append(
                handle_like(x, self.variables[i]) if is_new else x if place == i else handles[place]
            )
        pairs = {
            id(h): (x, h, v)
            for x, h, v in zip(self.primals, handles, self.variables, strict=True)
            if h is not x
        }
        given = StandIns(function, primals, self.inputs, leaves, handles)
        is_replayed = _native.is_replayed()
        for x, _, variable in pairs.values():
            if id(x) in given.unreplaced:
                session.redirect(x, variable)
            elif isinstance(x, Parameter):
                session.note_original(x)
            if isinstance(x, Parameter) and not is_replayed:
                _native.set_weight(x, True)  # A model that tree_map made is now known to be one.
        self.value = given.call(op, lambda arguments: function(*arguments))
        self._changed = given.original() if given.may_have_changed else None
        return handles

    def like_inputs(self, derivatives: Sequence[Tensor]) -> Any:
        """With the structure that the arguments have now, should the function have changed it."""
        handles: list[Tensor] = []
        for i, (x, derivative) in enumerate(zip(self.primals, derivatives, strict=True)):
            place = self.places[i]
            handles.append(handle_like(x, derivative) if place == i else handles[place])
        if self._changed is None:
            return tree_unflatten(self.inputs, handles)
        with only_tensors():
            leaves, inputs = tree_flatten(self._changed)
        if len(leaves) == len(self._leaves) and all(map(is_, leaves, self._leaves)):
            return tree_unflatten(inputs, handles)
        known: defaultdict[int, list[Tensor]] = defaultdict(list)
        for leaf, handle in zip(self._leaves, handles, strict=True):
            known[id(leaf)].append(handle)
        found = []
        for leaf, fixed in zip(leaves, constants(leaves, inputs), strict=True):
            if not known[id(leaf)] and not fixed:
                raise TypeError(
                    f"{self._op}: the function adds a parameter to its argument, which would get "
                    "no derivative; make it beforehand, or call the model once outside"
                )
            found.append(
                known[id(leaf)].pop(0)
                if known[id(leaf)]
                else handle_like(leaf, _native.absent_like(leaf))
            )
        return tree_unflatten(inputs, found)


def as_step(work: Callable[[Session], _R]) -> _R:
    """`in_session`, after which a bad index leaves state such as running statistics as it was."""
    return _native.as_step(functools.partial(_native.in_session, work), _tensors_in)


def _tensors_in(result: Any) -> list[Tensor]:
    return Tensors(result).values


def partial(
    op: str,
    function: Callable[..., Any],
    argnums: Argnums,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[Callable[..., Any], list[Any]]:
    """`function` of just the chosen arguments, and those arguments."""
    chosen = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(isinstance(i, int) and -len(args) <= i < len(args) for i in chosen):
        raise TypeError(
            f"{op}: argnums={argnums!r}, but the call has {len(args)} positional arguments; "
            "pass those to differentiate by position"
        )
    chosen = [i % len(args) for i in chosen]
    if len(set(chosen)) != len(chosen):
        raise ValueError(f"{op}: argnums={argnums!r} names an argument twice")

    others = [None if i in chosen else arg for i, arg in enumerate(args)]

    def of_chosen(*values: Any) -> Any:
        given = dict(zip(chosen, values, strict=True))
        return function(*[given.get(i, arg) for i, arg in enumerate(others)], **kwargs)

    return of_chosen, [args[i] for i in chosen]


def _require_inexact(op: str, leaves: list[Tensor], fixed: list[bool], treedef: TreeDef) -> None:
    """Integers and constants get zeros beside what varies; alone they are a mistake."""
    remaining = iter(leaves)
    for count in child_sizes(treedef):
        own = list(islice(remaining, count))
        if own and not any(x.dtype.kind in "fc" for x in own):
            raise TypeError(
                f"{op}: cannot differentiate with respect to {describe(own[-1])}; "
                "convert it to a floating dtype, or choose another argument with argnums"
            )
    if fixed and all(fixed):
        raise TypeError(
            f"{op}: got only frozen parameters and buffers, which have no derivative; "
            "use nn.Parameter or requires_grad_(), or choose another argument with argnums"
        )


def _value_and_grad(
    op: str, function: Callable[..., Any], argnums: Argnums, has_aux: bool
) -> Callable[..., tuple[Tensor, tuple[Any, ...], Any]]:
    def transformed(*args: Any, **kwargs: Any) -> tuple[Tensor, tuple[Any, ...], Any]:
        of_chosen, primals = partial(op, function, argnums, args, kwargs)

        def differentiate(session: Session) -> tuple[Tensor, tuple[Any, ...], Any]:
            call = Call(op, session, of_chosen, primals, has_aux, must_vary=True)
            y = call.value
            if not isinstance(y, Tensor) or y.ndim or y.dtype.kind != "f":
                got = describe(y) if isinstance(y, Tensor) else type(y).__name__
                raise TypeError(
                    f"{op}: the function must return one real floating scalar, got {got}; "
                    "reduce it with sum or mean, return the rest by has_aux=True, or use jacrev"
                )
            one = _native.full((), 1, y.dtype, y.device)
            if not y._abstract:
                # Ties the value to the gradients: a list of losses that were never computed would
                # keep a graph alive for each step.
                one = _native.where(_native.equal(y, y), one, one)
            grads = call.like_inputs(_native.pull_back(call.variables, [y], [one]))
            return y, call.aux, grads[0] if isinstance(argnums, int) else grads

        return as_step(differentiate)

    return transformed


@derivative_docs
@_gradient_docs
def value_and_grad(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Makes a function that computes both the value and the gradient of `fun`.

    Returns:
        A function with the arguments of `fun`. It returns `(value, gradient)`, or with `has_aux`
            `((value, aux), gradient)`.

    Examples:
        >>> value, slope = ft.value_and_grad(lambda x: x**2)(3.0)
        >>> value.item(), slope.item()
        (9.0, 6.0)
    """
    both = _value_and_grad("value_and_grad", fun, argnums, has_aux)

    @named_after(fun, "value_and_grad")
    def transformed(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, aux, grads = both(*args, **kwargs)
        return (value, *aux) if has_aux else value, grads

    return transformed


@derivative_docs
@_gradient_docs
def grad(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Makes a function that computes the gradient of `fun`, by reverse mode.

    Returns:
        A function with the arguments of `fun`. It returns the gradient, which has the structure of
            the chosen argument, or with `has_aux` `(gradient, aux)`.

    Examples:
        >>> ft.grad(lambda x: ft.sum(x**2))(ft.asarray([1.0, 2.0]))
        Tensor([2., 4.], dtype=float32)
        >>> model = ft.nn.Linear(2, 1)
        >>> ft.grad(lambda model: model(ft.ones(2)).sum())(model).weight.tolist()
        [[1.0, 1.0]]
    """
    both = _value_and_grad("grad", fun, argnums, has_aux)

    @named_after(fun, "grad")
    def transformed(*args: Any, **kwargs: Any) -> Any:
        _, aux, grads = both(*args, **kwargs)
        return (grads, *aux) if has_aux else grads

    return transformed


@derivative_docs
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Evaluates a function, and prepares its vector-Jacobian product by reverse mode.

    Args:
        fun: The function, whose arguments and result are pytrees of tensors.
        *primals: The arguments at which to differentiate it.

    Returns:
        The value and a pullback, and with `has_aux` also the aux. The pullback takes a cotangent
            like the value, and returns a tuple with one for each primal. It may be called any
            number of times.

    Raises:
        TypeError: If an argument or the result holds anything but tensors, arrays and numbers.

    Examples:
        >>> value, pullback = ft.vjp(ft.square, ft.asarray([1.0, 2.0]))
        >>> pullback(ft.asarray([1.0, 10.0]))
        (Tensor([ 2., 40.], dtype=float32),)
    """

    def linearize(session: Session) -> tuple[Any, ...]:
        call = Call("vjp", session, fun, primals, has_aux)
        backward = _native.Pullback(call.variables, call.results)
        inputs, outputs, places = call.inputs, call.outputs, call.places
        # Of each argument only its class and attributes are kept, and of a plain tensor nothing.
        labels = [
            None if type(x) is Tensor else handle_like(x, _native.absent_like(x))
            for x in call.primals
        ]
        is_plain = not any(map(is_not, labels, repeat(None)))

        def pullback(cotangent: Any) -> Any:
            leaves = [cotangent] if outputs is LEAF else flatten_up_to("vjp", outputs, cotangent)
            if not backward.accepts(leaves):
                leaves = matching("vjp", "a cotangent", leaves, backward.zeros())
            found = backward(leaves)
            if not is_plain:
                found = [
                    g if x is None else handle_like(x, g)
                    for x, g in zip(labels, found, strict=True)
                ]
                found = [found[place] for place in places]
            return tree_unflatten(inputs, found)

        return call.value, pullback, *call.aux

    return as_step(linearize)


@derivative_docs
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Evaluates a function and its directional derivative, by forward mode.

    Args:
        fun: The function, whose arguments and result are pytrees of tensors.
        primals: A tuple of the arguments at which to differentiate it.
        tangents: A tuple of directions, each like its argument.

    Returns:
        The value and its derivative, and with `has_aux` also the aux.

    Raises:
        TypeError: If `primals` or `tangents` is not a tuple or list, or a tangent has another dtype
            than its argument.
        ValueError: If a tangent has another structure, shape or device.

    Examples:
        >>> ft.jvp(lambda x: x**3, (2.0,), (1.0,))
        (Tensor(8., dtype=float32), Tensor(12., dtype=float32))
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError(
            "jvp: primals and tangents must be tuples with one entry an argument, got "
            f"{type(primals).__name__} and {type(tangents).__name__}; write jvp(f, (x,), (dx,))"
        )
    leaves, treedef = tree_flatten(tuple(primals))
    values = [as_tensor("jvp", "an argument", leaf) for leaf in leaves]
    given = matching("jvp", "a tangent", flatten_up_to("jvp", treedef, tuple(tangents)), values)
    given = [Tensor(t) for t in given]  # The function might assign to one.

    def differentiate(session: Session) -> tuple[Any, ...]:
        call = Call("jvp", session, fun, primals, has_aux)
        found = _native.push_forward(call.variables, call.results, given)
        return call.value, tree_unflatten(call.outputs, found), *call.aux

    return as_step(differentiate)
