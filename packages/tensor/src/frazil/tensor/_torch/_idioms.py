"""Recognises hand-written RMSNorm, GELU, attention and cross entropy among PyTorch calls.

At a formula's last call, PyTorch's function for the whole is applied to the formula's sources, and
its result is returned instead. The steps before are then dead code, unless something else reads
them. Only PyTorch is called here, so this serves real, fake and wrapper tensors alike.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from . import _experts
from ._history import CASTS, History, Step, Value
from ._masks import prepared_mask

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# A score this low has no weight beside any score that is not masked.
_VERY_LOW = -1e9

# By the powers of x and of a function of x, the coefficient of each term.
_Polynomial = dict[tuple[int, int], float]
_GELU: _Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_GELU_FORMS: dict[str, tuple[str, _Polynomial]] = {
    "erf": ("none", {(1, 0): math.sqrt(0.5)}),
    "tanh": ("tanh", {(1, 0): math.sqrt(2 / math.pi), (3, 0): 0.044715 * math.sqrt(2 / math.pi)}),
}


def _is_number(x: Any) -> bool:
    return type(x) in (int, float)


def _same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Compares sizes. Symbolic ones are equal only if that takes no new guard."""
    if len(first) != len(second):
        return False
    for is_equal in (a == b for a, b in zip(first, second, strict=True)):
        if not isinstance(is_equal, bool):
            from torch.fx.experimental.symbolic_shapes import statically_known_true

            is_equal = statically_known_true(is_equal)
        if not is_equal:
            return False
    return True


def _is_same_value(a: Any, b: Value) -> bool:
    return isinstance(a, Value) and a.tensor is b.tensor and a.version == b.version


def _both_orders(operands: Sequence[Any]) -> Iterator[tuple[Value, Any]]:
    """The two operands of a sum or product, with each tensor first in turn."""
    return (pair for pair in (operands, operands[::-1]) if pair and isinstance(pair[0], Value))  # type: ignore[misc]


def _keeps_precision(dtype: torch.dtype, of: torch.dtype) -> bool:
    return dtype in _FLOATS and (dtype == of or dtype.itemsize > of.itemsize)


def _before_casts(value: Value, dtype: torch.dtype) -> Value:
    """Goes back over the casts that round no more than one to `dtype` would."""
    while (cast := value.made_by("cast")) and all(
        _keeps_precision(x.tensor.dtype, dtype) for x in (value, cast[0])
    ):
        value = cast[0]
    return value


def _is_last_axis(dim: Any, value: Value) -> bool:
    return type(dim) is int and dim in (-1, value.tensor.ndim - 1)


def _polynomial(value: Any, x: Value, function: Value | None, depth: int = 6) -> _Polynomial | None:
    """The value in terms of x and `function`, if it is made of them and of numbers alone."""
    if not isinstance(value, Value):
        return {(0, 0): value} if _is_number(value) else None
    if _is_same_value(value, x):
        return {(1, 0): 1.0}
    if function and _is_same_value(value, function):
        return {(0, 1): 1.0}
    kind, operands = value.step.kind, value.step.operands
    if kind == "pow" and _is_number(operands[1]) and operands[1] in (2, 3):
        kind, operands = "mul", operands[:1] * int(operands[1])
    elif kind == "square":
        kind, operands = "mul", operands * 2
    elif kind == "div" and _is_number(operands[1]) and operands[1]:
        kind, operands = "mul", (operands[0], 1 / operands[1])
    if kind not in ("add", "mul") or not depth:
        return None
    total: _Polynomial = {} if kind == "add" else {(0, 0): 1.0}
    for operand in operands:
        if (part := _polynomial(operand, x, function, depth - 1)) is None:
            return None
        terms = (
            [*total.items(), *part.items()]
            if kind == "add"
            else [
                ((i + k, j + m), a * b) for (i, j), a in total.items() for (k, m), b in part.items()
            ]
        )
        total = {powers: sum(c for p, c in terms if p == powers) for powers, _ in terms}
    return total


def _matches(found: _Polynomial | None, expected: _Polynomial) -> bool:
    """Whether the coefficients agree as closely as float32 can tell."""
    return (
        found is not None
        and found.keys() == expected.keys()
        and all(math.isclose(found[key], c, rel_tol=1e-7) for key, c in expected.items())
    )


def _ingredients(value: Value, depth: int) -> Iterator[Value]:
    """The value, and what it is made of by sums and products."""
    yield value
    if depth and value.step.kind in ("add", "mul", "div"):
        for operand in value.step.operands:
            if isinstance(operand, Value):
                yield from _ingredients(operand, depth - 1)


def _gelu(result: Value) -> torch.Tensor | None:
    parts = list(_ingredients(result, 3))
    for function in (part for part in parts if part.step.kind in _GELU_FORMS):
        approximate, argument = _GELU_FORMS[function.step.kind]
        for x in parts:
            if (
                _matches(_polynomial(result, x, function), _GELU)
                and _matches(_polynomial(function.step.operands[0], x, None), argument)
                and x.is_current
            ):
                return F.gelu(x.tensor.to(result.tensor.dtype), approximate=approximate)
    return None


def _normalized(value: Value) -> tuple[Value, int, float] | None:
    """For x / sqrt(mean(x²) + eps): x, how many of its last axes the mean spans, and eps."""
    pairs = [(x, root.made_by("rsqrt")) for root, x in _both_orders(value.made_by("mul"))]
    if (quotient := value.made_by("div")) and isinstance(quotient[1], Value):
        pairs = [(quotient[0], quotient[1].made_by("sqrt"))]
    for x, root in pairs:
        for average, eps in _both_orders(root[0].made_by("add") if root else ()):
            if not (isinstance(x, Value) and _is_number(eps) and average.made_by("mean")):
                continue
            squares, dims, keepdim = average.made_by("mean")
            dims, rank = dims if isinstance(dims, list | tuple) else [dims], x.tensor.ndim
            if not (keepdim and rank and dims and all(type(dim) is int for dim in dims)):
                continue
            base = next(iter(squares.step.operands), None)
            if (
                sorted(dim % rank for dim in dims) == list(range(rank - len(dims), rank))
                and base is not None
                and _matches(_polynomial(squares, base, None), {(2, 0): 1.0})
                and _is_same_value(*(_before_casts(y, x.tensor.dtype) for y in (base, x)))
            ):
                return x, len(dims), eps
    return None


def _rms_norm(result: Value) -> torch.Tensor | None:
    dtype = result.tensor.dtype
    weighted = ((_before_casts(y, dtype), w) for y, w in _both_orders(result.made_by("mul")))
    for value, weight in ((result, None), *(p for p in weighted if isinstance(p[1], Value))):
        if not (found := _normalized(value)) or not _keeps_precision(value.tensor.dtype, dtype):
            continue
        x, axes, eps = found
        # If half precision was widened just for the norm, the fused norm can read it as it is.
        narrow = _before_casts(x, dtype)
        x = narrow if narrow.tensor.dtype == dtype else x
        shape = x.tensor.shape[-axes:]
        if not x.is_current or not _keeps_precision(dtype, x.tensor.dtype):
            continue
        if weight is None:
            return F.rms_norm(x.tensor.to(dtype), shape, None, eps)
        if weight.is_current and _same(weight.tensor.shape, shape):
            return F.rms_norm(x.tensor.to(dtype), shape, weight.tensor.to(dtype), eps)
    return None


def _shared_heads(value: Value) -> torch.Tensor | None:
    """The (B, G, S, D) tensor of which a (B, H, S, D) one repeats each head."""
    shape = value.tensor.shape
    if len(shape) != 4:
        return None
    if repeat := value.made_by("repeat_interleave"):
        source, count, dim = repeat
        is_simple = type(count) is int and dim in (1, -3) and source.is_current
        return source.tensor if is_simple else None
    if not (reshape := value.made_by("reshape")) or not (expand := reshape[0].made_by("expand")):
        return None
    groups, repeated = expand[0].tensor.shape, reshape[0].tensor.shape
    fits = len(repeated) == 5 and _same(groups, (shape[0], repeated[1], 1, *shape[2:]))
    is_plain = fits and _same((repeated[0], *repeated[3:]), (shape[0], *shape[2:]))
    return expand[0].tensor.squeeze(2) if is_plain and expand[0].is_current else None


def _grouped(q: torch.Tensor, k: Value, v: Value) -> tuple[torch.Tensor, torch.Tensor] | None:
    keys, values = _shared_heads(k), _shared_heads(v)
    if keys is None or values is None or not (k.is_current and v.is_current):
        return None
    is_alike = _same(q.shape[:-2], k.tensor.shape[:-2]) and _same(keys.shape[:2], values.shape[:2])
    return (keys, values) if is_alike and _same(q.shape[:-2], v.tensor.shape[:-2]) else None


# What is done to the scores: the kind of step, its other operands, and the scores' shape there.
_Change = tuple[str, Sequence[Any], Sequence[Any]]


def _scores(value: Value, dtype: torch.dtype, depth: int = 8) -> tuple[Value, list[_Change]] | None:
    """The product of queries and keys that a value comes from, and the changes since, in order."""
    kind, operands, shape = value.step.kind, value.step.operands, value.tensor.shape
    if not depth or not _keeps_precision(value.tensor.dtype, dtype):
        return None
    if kind == "matmul":
        return value, []
    if kind not in ("add", "mul", "div", "masked_fill", "cast", "reshape"):
        return None
    for before, *others in _both_orders(operands) if kind in ("add", "mul") else [operands]:
        if not all(x.is_current if isinstance(x, Value) else _is_number(x) for x in others):
            continue
        kept = slice(-2, None) if kind == "reshape" else slice(None)
        if _same(before.tensor.shape[kept], shape[kept]) and (
            found := _scores(before, dtype, depth - 1)
        ):
            others = [x.tensor if isinstance(x, Value) else x for x in others]
            return found[0], [*found[1], (kind, others, shape)]
    return None


def _scale_and_mask(
    q: torch.Tensor, shape: Sequence[Any], changes: list[_Change]
) -> tuple[torch.Tensor, float, torch.Tensor | None] | None:
    """The queries, scale and mask for which fused attention makes the same changes."""
    scale, bias, hidden, fill = 1.0, None, None, -math.inf
    for kind, others, seen_as in changes:
        if not others:
            continue
        x = others[0]
        if isinstance(x, torch.Tensor) and x.ndim and not _same(seen_as, shape):
            x = x.expand(seen_as).reshape(shape)
        if kind in ("mul", "div") and bias is None and hidden is None:
            if _is_number(x) and x > 0:
                scale = scale * x if kind == "mul" else scale / x
            elif isinstance(x, torch.Tensor) and not x.ndim:
                q = q * x if kind == "mul" else q / x
            else:
                return None
        elif kind == "add" and fill == -math.inf and isinstance(x, torch.Tensor):
            if x.dtype not in _FLOATS or x.device != q.device:
                return None
            bias = x if bias is None else bias + x
        elif kind == "masked_fill" and hidden is None and _is_number(others[1]):
            if not others[1] <= _VERY_LOW or x.device != q.device:
                return None
            hidden, fill = torch.atleast_2d(x), others[1]
        else:
            return None
    if hidden is None:
        return q, scale, None if bias is None else torch.atleast_2d(bias)
    if fill > -math.inf:
        if bias is not None:
            return None  # It may be as low as the fill.
        # A row that is filled throughout attends to all keys equally, whatever the query.
        empty = hidden.all(-1, keepdim=True)
        return q.masked_fill(empty, 0), scale, ~hidden | empty
    return q, scale, ~hidden if bias is None else torch.where(hidden, fill, bias)


def _attention(result: Value, with_dropout: bool) -> torch.Tensor | None:
    (weights, v), dtype, dropout = result.made_by("matmul"), result.tensor.dtype, 0.0
    if (dropped := weights.made_by("dropout")) and not dropped[3]:
        weights, dropout = dropped[0], dropped[1] if dropped[2] else 0.0
    weights = _before_casts(weights, dtype)
    softmax = weights.made_by("softmax")
    if not softmax or not _is_last_axis(softmax[1], weights) or not isinstance(v, Value):
        return None
    if not _is_number(dropout) or (dropout and not with_dropout):
        return None
    if not _keeps_precision(weights.tensor.dtype, dtype) or not (
        found := _scores(softmax[0], dtype)
    ):
        return None
    product, changes = found
    (q, transposed), shape = product.made_by("matmul"), product.tensor.shape
    if len(shape) < 3 or product.tensor.dtype != dtype or not _same(shape, weights.tensor.shape):
        return None
    if not all(x.is_current and _same(x.tensor.shape[:-2], shape[:-2]) for x in (q, transposed, v)):
        return None
    if not (parts := _scale_and_mask(q.tensor.to(dtype), shape, changes)):
        return None
    query, scale, mask = parts
    if mask is not None and mask.dtype not in (torch.bool, dtype):
        mask = mask.to(torch.promote_types(dtype, torch.float32))
    swap = transposed.made_by("transpose")
    is_swapped = swap and {dim % len(shape) - len(shape) for dim in swap[1:]} == {-1, -2}
    grouped = _grouped(query, swap[0], v) if is_swapped else None
    key, value = grouped or (transposed.tensor.mT, v.tensor)
    return F.scaled_dot_product_attention(
        query, key.to(dtype), value.to(dtype), mask, dropout, scale=scale, enable_gqa=bool(grouped)
    ).contiguous()


def _is_alike(new: torch.Tensor, old: torch.Tensor) -> bool:
    """Later calls may rely on the strides, as `view` does."""
    if new.dtype != old.dtype or not _same(new.shape, old.shape):
        return False
    axes = zip(old.shape, new.stride(), old.stride(), strict=True)
    return all(_same([a], [b]) or _same([size], [1]) for size, a, b in axes)


def _has_one_reader_of_dropout(graph: torch.fx.Graph) -> bool:
    """Whether each dropout that a matrix product reads is read by nothing else."""

    def name(node: torch.fx.Node) -> str:
        return str(getattr(node.target, "__name__", node.target))

    # These may hand on their argument itself.
    def readers(node: torch.fx.Node) -> Iterator[torch.fx.Node]:
        for user in node.users:
            yield from readers(user) if name(user) in (*CASTS, "dropout") else [user]

    dropouts = (node for node in graph.nodes if name(node) == "dropout" or node.op == "call_module")
    return not any(
        len(found) > 1 and any("matmul" in name(user) or name(user) == "bmm" for user in found)
        for found in (list(readers(node)) for node in dropouts)
    )


class recognizing(TorchFunctionMode):
    """A context in which formulas give way to PyTorch's fused functions.

    Args:
        graph: The graph that will be run, if there is one. Fused attention draws its own mask, so
            it takes in a dropout only if the graph shows that nothing else reads the old one.
    """

    def __init__(self, graph: torch.fx.Graph | None = None) -> None:
        super().__init__()
        self._history = History()
        self._prepares_masks = graph is not None  # Without one, we get calls whole.
        self._with_dropout = graph is not None and _has_one_reader_of_dropout(graph)

    def forget(self) -> None:
        """Lets go of the tensors that were remembered."""
        self._history.clear()

    def __exit__(self, *details: Any) -> None:
        self.forget()
        super().__exit__(*details)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) >= 3:
            if grouped := _grouped(args[0], *map(self._history.value_of, args[1:3])):
                args, kwargs = (args[0], *grouped, *args[3:]), kwargs | {"enable_gqa": True}
            mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
            if self._prepares_masks and isinstance(mask, torch.Tensor):
                mask = prepared_mask(mask, args[0])
                if len(args) > 3:
                    args = (*args[:3], mask, *args[4:])
                else:
                    kwargs = kwargs | {"attn_mask": mask}
        elif func is F.nll_loss and (logits := self._logits(args[0])) is not None:
            return F.cross_entropy(logits, *args[1:], **kwargs)
        elif getattr(func, "_qualified_op_name", None) == _experts.THEIR_NAME:
            return _experts.grouped_mm(*args, **kwargs)
        step = self._history.step_for(func, args, kwargs)
        result = func(*args, **kwargs)
        if step is None or not isinstance(result, torch.Tensor):
            return result
        self._history.add(result, step)
        return self._fused(result, step) if result is not args[0] else result

    def _logits(self, log_probabilities: torch.Tensor) -> torch.Tensor | None:
        made = self._history.value_of(log_probabilities).made_by("log_softmax")
        if not made or not made[0].is_current or log_probabilities.ndim < 2:
            return None
        is_over_classes = made[1] in (1, 1 - log_probabilities.ndim)
        is_plain = is_over_classes and made[0].tensor.dtype == log_probabilities.dtype
        return made[0].tensor if is_plain else None

    def _fused(self, result: torch.Tensor, step: Step) -> torch.Tensor:
        if step.kind not in ("matmul", "mul", "div", "add") or result.dtype not in _FLOATS:
            return result
        value = self._history.value_of(result)
        # Autocast has had its say in the result's dtype, and would round a mask.
        with torch._C._DisableAutocast():
            if step.kind == "matmul":
                fused = _attention(value, self._with_dropout)
            elif (fused := _gelu(value)) is None:
                fused = _rms_norm(value)
        if fused is None or not _is_alike(fused, result):
            return result
        if step.kind != "matmul":
            self._history.add(fused, step)  # A norm's weight may follow.
        return fused
