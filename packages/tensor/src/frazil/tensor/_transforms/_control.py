"""Loops and conditionals that stay loops and conditionals under every transform."""

import operator
from collections.abc import Callable
from numbers import Integral
from typing import Any

from .. import _native
from .._array._dtypes import bool_, int64, result_type
from .._native import Tensor
from .._state._once import call_once
from .._state._tree import TreeDef, tree_flatten, tree_map, tree_unflatten
from ._carry import Carry, Home, alike, home_of, is_number, leaves_like, tensor_beside, tensor_on
from ._leaves import NUMBERS, as_tensor, describe, handle_like, is_array


def _require_functions(op: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{op}: {name} must be a function, got {type(function).__name__}")


def _once(op: str, function: Callable[..., Any], may_not_run: bool = False) -> Callable[..., Any]:
    return lambda *args: call_once(op, function, args, may_not_run=may_not_run)


def _predicate(op: str, what: str, value: Any, kinds: str) -> Tensor:
    x = as_tensor(op, what, value)
    if x.ndim or x.dtype.kind not in kinds:
        raise TypeError(
            f"{op}: {what} must be one bool, got {describe(x)}; make it one with a comparison, "
            "ft.any or ft.all, or choose element by element with ft.where"
        )
    return _native.astype(x, bool_)


class _Branch:
    """A traced branch. Numbers in its result take their dtypes from the `other` one."""

    treedef: TreeDef

    def __init__(
        self, function: Callable[..., Any], operands: Any, home: Home, other: "_Branch | None"
    ) -> None:
        def trace(_: list[Tensor]) -> list[Tensor]:
            result = call_once("cond", function, tree_map(lambda x: x, operands), may_not_run=True)
            leaves, self.treedef = tree_flatten(result)
            if other is None:
                results = [tensor_on("cond", "the result", leaf, home) for leaf in leaves]
            else:
                leaves = leaves_like("cond: the result of false_fun", other.treedef, result)
                pairs = zip(leaves, other.results, strict=True)
                results = [tensor_beside("cond", "the result", *pair) for pair in pairs]
            self.numbers = list(map(is_number, leaves))
            self.results: list[Tensor] = [handle_like(y, y) for y in results]
            return results

        self.traced = _native.Traced(trace, [])


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """Runs one of two functions, as chosen by a value that may be traced.

    Both are traced, but only one runs, and the other has no part in any derivative.

    Args:
        pred: A scalar, which counts as true if it is not zero.
        true_fun: The function to call if it is true.
        false_fun: The function to call otherwise.
        *operands: The arguments of either function.

    Returns:
        What the chosen function returns.

    Raises:
        TypeError: If `pred` is not a scalar, or the two results differ in a shape, dtype or device.
        ValueError: If they differ in structure.

    Examples:
        >>> ft.cond(ft.asarray(-2.0) > 0, ft.sqrt, ft.negative, -2.0)
        Tensor(2., dtype=float32)
    """
    _require_functions("cond", true_fun=true_fun, false_fun=false_fun)
    predicate = _predicate("cond", "pred", pred, "biuf")
    home = home_of(pred, operands)

    def operand(leaf: Any) -> Any:
        converts = is_array(leaf) or isinstance(leaf, NUMBERS)
        return tensor_on("cond", "an operand", leaf, home) if converts else leaf

    given = tree_map(operand, operands)
    true = _Branch(true_fun, given, home, None)
    false = _Branch(false_fun, given, home, true)
    pairs = zip(true.results, false.results, true.numbers, strict=True)
    if any(number and not alike(a, b) for a, b, number in pairs):
        true = _Branch(true_fun, given, home, false)
    for i, (a, b) in enumerate(zip(true.results, false.results, strict=True)):
        if not alike(a, b):
            raise TypeError(
                f"cond: leaf {i} of the result is {describe(a)} from true_fun and {describe(b)} "
                "from false_fun; make them agree, with astype, broadcast_to or to_device"
            )
    found = _native.cond(predicate, true.traced, false.traced)
    return tree_unflatten(true.treedef, map(handle_like, true.results, found))


def _while_loop(
    op: str, test: Callable[[Any], Any], body: Callable[[Any], Any], carry: Carry
) -> Any:
    device = home_of(carry.values).device

    def goes_on(values: list[Tensor]) -> Tensor:
        truth = _predicate(op, "the result of cond_fun", test(carry.tree(values)), "b")
        return _native.to_device(truth, device)

    def step(variables: list[Tensor]) -> list[Tensor]:
        values = carry.leaves(body(carry.tree(variables[1:])))
        return [goes_on(values), *values]

    traced = carry.trace(step, before=[_native.full((), True, bool_, device)])
    return carry.tree(_native.while_loop(op, traced, [goes_on(carry.values), *carry.values])[1:])


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Replaces a value by `body_fun(value)` for as long as `cond_fun(value)` is true.

    Forward mode applies to it. For reverse mode use `scan` or `fori_loop`.

    Args:
        cond_fun: A function from the value to one bool.
        body_fun: A function from the value to the next, with the same structure, shapes and dtypes.
        init_val: The first value, as any pytree.

    Returns:
        The first value for which `cond_fun` is false.

    Raises:
        TypeError: If `cond_fun` returns anything but one bool, or the body changes a shape, dtype
            or device.
        ValueError: If the body changes the structure.

    Examples:
        >>> ft.while_loop(lambda n: n < 100, lambda n: 2 * n, 1)
        Tensor(128, dtype=int64)
    """
    _require_functions("while_loop", cond_fun=cond_fun, body_fun=body_fun)
    carry = Carry("while_loop", init_val, home_of(init_val))
    test, body = _once("while_loop", cond_fun), _once("while_loop", body_fun, may_not_run=True)
    return _while_loop("while_loop", test, body, carry)


def _length(length: int | None, xs: list[Tensor]) -> int:
    if any(x.ndim == 0 for x in xs):
        raise ValueError(
            "scan: xs holds a scalar, which has no axis to scan along; close over it, or if xs is "
            "a list of numbers, convert it with asarray"
        )
    if length is not None and not hasattr(length, "__index__"):
        raise TypeError(f"scan: length must be an integer, got {length!r}")
    lengths = [x.shape[0] for x in xs] + ([] if length is None else [operator.index(length)])
    if len(set(lengths)) != 1 or not 0 <= lengths[0] < 2**63:
        raise ValueError(
            "scan: the first axes of xs, and length if it is given, must agree on one number of "
            f"steps, got {lengths or 'neither'}"
        )
    return lengths[0]


def _scan(
    op: str,
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any,
    length: int | None,
    reverse: bool,
    unroll: int | bool,
) -> tuple[Any, Any]:
    home = home_of(init, xs)
    carry = Carry(op, init, home)
    count = len(carry.values)
    leaves, inputs = tree_flatten(xs)
    wholes = [tensor_on(op, "xs", leaf, home) for leaf in leaves]
    steps = _length(length, wholes)
    if unroll is not False and not (isinstance(unroll, Integral) and unroll >= 1):
        raise ValueError(f"{op}: unroll must be a bool or an integer of at least 1, got {unroll!r}")
    written: list[Callable[[Tensor], None]] = []
    outputs: list[TreeDef] = []

    def step(variables: list[Tensor]) -> list[Tensor]:
        slices = list(map(handle_like, wholes, variables[count:]))
        pair = f(carry.tree(variables[:count]), tree_unflatten(inputs, slices))
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise TypeError(
                f"{op}: f must return a pair (carry, y), got {type(pair).__name__}; "
                "return None as y if there is nothing to stack"
            )
        ys, structure = tree_flatten(pair[1])
        outputs[:] = [structure]
        _native.check_writes(slices)
        # As under vmap, what is assigned to a slice (a layer's statistics) reaches the whole.
        changed = [
            i for i, x in enumerate(slices) if not _native.same_value(x, variables[count + i])
        ]
        written[:] = [
            wholes[i]._write if slices[i]._has_unread_write else wholes[i]._assign for i in changed
        ]
        stacked = [tensor_on(op, "y", y, home) for y in ys] + [slices[i] for i in changed]
        return carry.leaves(pair[0]) + stacked

    likes = [_native.full(x.shape[1:], 0, x.dtype, x.device) for x in wholes]
    traced = carry.trace(step, after=likes)
    group = steps if unroll is True else min(unroll, steps)
    found = _native.scan(op, traced, carry.values, wholes, steps, bool(reverse), int(group))
    end = count + outputs[0].num_leaves
    for write, value in zip(written, found[end:], strict=True):
        write(value)
    return carry.tree(found[:count]), tree_unflatten(outputs[0], found[count:end])


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along the first axis of `xs`.

    Args:
        f: The body. The carry that it returns has the structure, shapes and dtypes of the one that
            it takes.
        init: The first carry, as any pytree.
        xs: A pytree of tensors with equally long first axes, or None.
        length: The number of steps, which is needed only without `xs`.
        reverse: Whether to go from the last `x` to the first. The results stay in the order of
            `xs`.
        unroll: How many steps are compiled together, or True for all.

    Returns:
        The last carry, and the `y` of all steps stacked along a new first axis.

    Raises:
        TypeError: If `f` does not return a pair, or changes a shape, dtype or device of the carry.
        ValueError: If it changes the carry's structure, or the number of steps is not clear.

    Examples:
        >>> total, sums = ft.scan(lambda total, x: (total + x, total), 0, ft.asarray([1, 2, 3]))
        >>> total.item(), sums.tolist()
        (6, [0, 1, 3])
    """
    _require_functions("scan", f=f)
    return _scan("scan", _once("scan", f), init, xs, length, reverse, unroll)


def _bound(name: str, value: Any) -> Any:
    if type(value) is int:
        return value
    x = as_tensor("fori_loop", name, value)
    if x.ndim or x.dtype.kind not in "iu":
        raise TypeError(f"fori_loop: {name} must be one integer, got {describe(x)}")
    return x


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Replaces a value by `body_fun(i, value)` for each `i` in `range(lower, upper)`.

    With bounds whose values are known it is a `scan`. With traced ones it is a `while_loop`, to
    which reverse mode does not apply.

    Args:
        lower: The first `i`, as an integer or a scalar tensor.
        upper: The bound, which is not included.
        body_fun: A function from `i` and the value to the next value, with the same structure,
            shapes and dtypes.
        init_val: The first value, as any pytree.
        unroll: As for `scan`. It needs bounds whose values are known.

    Returns:
        The last value.

    Raises:
        TypeError: If a bound is not one integer, or the body changes a shape, dtype or device.
        ValueError: If the body changes the structure, or `unroll` is given with traced bounds.

    Examples:
        >>> ft.fori_loop(1, 5, lambda i, product: product * i, 1)
        Tensor(24, dtype=int64)
    """
    _require_functions("fori_loop", body_fun=body_fun)
    bounds = [_bound("lower", lower), _bound("upper", upper)]
    tensors = [x for x in bounds if isinstance(x, Tensor)]
    dtype = result_type(*tensors) if tensors else int64
    home = home_of(init_val, tensors)
    first, end = (
        _native.astype(_native.to_device(x, home.device), dtype)
        if isinstance(x, Tensor)
        else _native.full((), x, dtype, home.device)
        for x in bounds
    )

    structure = tree_flatten(init_val)[1]

    def advance(state: tuple[Any, Tensor]) -> tuple[Any, Tensor]:
        value = call_once("fori_loop", body_fun, (Tensor(state[1]), state[0]))
        # Checked here too, lest the error show the index as part of the carry.
        leaves_like("fori_loop: the carry that the body returns", structure, value)
        return value, state[1] + 1

    init = (init_val, first)
    if not any(x._abstract for x in tensors):
        steps = max(int(bounds[1]) - int(bounds[0]), 0)
        group = 1 if unroll is None else unroll
        last, _ = _scan(
            "fori_loop", lambda c, _: (advance(c), None), init, None, steps, False, group
        )
        return last[0]
    if unroll not in (None, False):
        raise ValueError("fori_loop: unroll needs bounds that are known; pass Python integers")
    carry = Carry("fori_loop", init, home)
    return _while_loop("fori_loop", lambda state: state[1] < end, advance, carry)[0]
