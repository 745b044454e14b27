"""Every op and loss against PyTorch at its edges: ends of domains, ties, zeros and infinities.

A row gives an expression that holds in both libraries, or one for each, and its arguments. Values
and gradients must agree wherever PyTorch has a number. Where it has NaN, and a limit exists, the
row in LIMITS gives what is right.
"""

# The tables keep one row to a line.
# ruff: noqa: E501

import itertools
from math import inf, log, nan

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor.nn import functional as F

torch = pytest.importorskip("torch")

POINTS = [-inf, -1e30, -200, -20, -6, -3, -2, -1, -0.5, -1e-30, -0.0, 0.0, 1e-30, 0.5, 1, 2, 3, 6, 20, 200, 1e30, inf, nan]  # fmt: skip
FEW = [-inf, -2, -1, -0.5, 0.0, 0.5, 1, 2, inf, nan]
ROWS = [[0, 0, 0], [2, 2, 2], [0.1, 0.1, 0.1], [0, 2, 3], [0, 0, 3], [-3, 3, 1], [1, 1, -1], [-inf, 0, 1], [inf, 0, 1], [inf, inf, -inf], [-inf, -inf, -inf], [nan, 1, 2], [-200, 0, 200]]  # fmt: skip
FINITE_ROWS = [row for row in ROWS if np.isfinite(row).all()]
TABLE = {}


def pairs(first, second):
    return np.array(list(itertools.product(first, second))).T


def fixed(values):
    """An operand whose gradient is not compared."""
    return f"xp.asarray({np.asarray(values).tolist()}, dtype=a.dtype, device=a.device)"


def row(ours, *arguments, theirs=None):
    TABLE[f"{ours[:70]} {len(TABLE)}"] = (ours, theirs or ours, arguments)


def each(names, template, *arguments, theirs=None):
    for name in names.split():
        row(template.format(name), *arguments, theirs=theirs and theirs.format(name))


# fmt: off
each("abs acos asin asinh atan atanh ceil cos cosh erf erfc erfinv exp expm1 floor log log1p log2 log10", "xp.{}(a)", POINTS)
each("negative positive reciprocal round sigmoid sin sinh sqrt square tan tanh trunc nan_to_num", "xp.{}(a)", POINTS)
each("lgamma digamma", "xp.{}(a)", [-2.5, -0.5, 1e-10, 0.5, 1, 2, 200, 1e30, inf, nan])
row("xp.polygamma(1, a)", [-0.5, 1e-5, 0.5, 1, 200, 1e30, nan])
row("xp.cbrt(a)", [-1e30, -8, -1e-30, 1e-30, 1, 200, nan], theirs="a.sign() * a.abs() ** (1 / 3)")
each("sign", "xp.{}(a)", POINTS[:-1])
each("acosh rsqrt", "xp.{}(a)", POINTS[11:])
each("add subtract multiply divide pow maximum minimum atan2 hypot copysign logaddexp", "xp.{}(a, b)", *pairs(FEW, FEW[:-1]))
row("xp.remainder(a, b)", *pairs(FEW, FEW[1:-2]))
each("atan2 hypot logaddexp divide", "xp.{}(a, b)", *pairs(*[[-1e15, 1e-15, 0, 3e15]] * 2))
each("0 1 2 3 0.5 -0.5 -1 -2 1.5 2.5", "a ** {}", FEW[1:-2])
each("0 1 2 0.5 (-2)", "{} ** a", FEW)
each("0,1 0,None None,1 1,1 2,1", "xp.clip(a, {})", FEW)
each("b,c b,None None,c", "xp.clip(a, {})", *np.array(list(itertools.product([0, 1, 2, 3], [0, 2], [1, 3])), float).T)
row("xp.where(a > 0, a, b)", *pairs(FEW, FEW))

each("relu relu6 leaky_relu hardtanh hardsigmoid hardswish elu celu selu gelu silu mish softplus softsign logsigmoid sigmoid tanh", "F.{}(a)", POINTS)
each("gelu(a,approximate='tanh') softplus(a,2,6) softplus(a,-1) leaky_relu(a,0) celu(a,-2) elu(a,0)", "F.{}", POINTS)
row("F.prelu(a, b)", POINTS[1:-2], [0.25])
row("F.glu(xp.stack([a, b]), 0)", *pairs(FEW, FEW))

each("sum prod mean logsumexp", "xp.{}(a, axis=1)", ROWS)
each("max min", "xp.{}(a, axis=1)", ROWS, theirs="xp.a{}(a, 1)")
each("var std", "xp.{}(a, axis=1, correction=0)", ROWS)
each("var std", "xp.{}(a, axis=1, correction=1)", ROWS)
each("var std", "xp.{}(a, axis=1, correction=0)", [[1], [0]])
each("sum prod mean logsumexp", "xp.{}(a, axis=1)", np.zeros((2, 0)))
row("xp.cumulative_sum(a, axis=1)", ROWS, theirs="xp.cumsum(a, 1)")
row("xp.cumulative_prod(a, axis=1)", FINITE_ROWS, theirs="xp.cumprod(a, 1)")
row("xp.sort(a)", ROWS, theirs="xp.sort(a, stable=True)[0]")
row("xp.diff(a)", ROWS)
each("2 1 0 3 0.5 1.5 -1 -2 inf -inf", "xp.linalg.vector_norm(a, axis=1, ord={})", ROWS)
each("'fro' 'nuc' 1 -1 2 inf", "xp.linalg.matrix_norm(a, ord={})", np.diag([3.0, 1]))
each("'fro' 1 inf", "xp.linalg.matrix_norm(a, ord={})", np.zeros((2, 2)))
each("softmax log_softmax", "F.{}(a, 1)", ROWS)
each("2 1 3 0.5 inf", "F.normalize(a, {})", [*ROWS, [1e-13, 0, 0]])
row("F.cosine_similarity(a, b)", FINITE_ROWS, FINITE_ROWS[::-1])
row("F.cosine_similarity(a, a)", FINITE_ROWS)
each("layer_norm(a,(3,)) rms_norm(a,(3,)) group_norm(a,1) batch_norm(a.T,None,None,training=True) local_response_norm(a[...,None],2)", "F.{}", [r for r in FINITE_ROWS if r[0] != 0.1])
each("max_pool1d(a,2,1) max_pool1d(a,3,1,1) avg_pool1d(a,2,1) adaptive_avg_pool1d(a,2) adaptive_max_pool1d(a,2)", "F.{}", ROWS)

each("mse_loss l1_loss huber_loss smooth_l1_loss", "F.{}(a, b, reduction='none')", *pairs([*FEW, 1e30], FEW))
row("F.smooth_l1_loss(a, b, reduction='none', beta=0)", *pairs(FEW, FEW))
each("mse_loss l1_loss huber_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits", "F.{}(a, b)", [], [])
row("F.binary_cross_entropy(a, b, reduction='none')", *pairs([1e-20, 1e-9, 0.5, 1 - 2**-24], [0, 0.3, 1]))
row(f"F.binary_cross_entropy(a, {fixed([0, 0.3, 1] * 3)}, reduction='none')", np.repeat([0, 1e-44, 1], 3))
row("F.binary_cross_entropy_with_logits(a, b, reduction='none')", *pairs(POINTS, [0, 0.3, 1]))
row(f"F.binary_cross_entropy_with_logits(a, b, reduction='none', pos_weight={fixed([3])})", *pairs(POINTS, [0, 0.3, 1]))
row("F.kl_div(a, b, reduction='none')", *pairs([-inf, -200, -1, 0], [0, 1e-30, 0.5, 1]))
row("F.kl_div(a, b, reduction='none', log_target=True)", *pairs(*[[-inf, -200, -1, 0]] * 2))
for label in (0, 1, -100):
    labels = np.full(len(ROWS), label)
    each("cross_entropy nll_loss", "F.{}(a, b, reduction='none')", ROWS, labels)
    row("F.cross_entropy(a, b, reduction='none', label_smoothing=0.1)", ROWS, labels)
    row("F.cross_entropy(a, b, reduction='none', label_smoothing=1.0)", ROWS, labels)
for reduction in ("'mean'", "'sum'"):
    each("cross_entropy nll_loss", f"F.{{}}(a, b, reduction={reduction})", FINITE_ROWS[:2], np.array([-100, -100]))
    each("cross_entropy nll_loss", f"F.{{}}(a, b, reduction={reduction})", np.zeros((0, 3)), np.zeros(0, int))
    each("cross_entropy nll_loss", f"F.{{}}(a, b, {fixed([0, 1, 1])}, reduction={reduction})", FINITE_ROWS[:2], np.array([0, -100]))
row("F.cross_entropy(a, b, label_smoothing=0.1)", FINITE_ROWS[:2], np.array([-100, -100]))
row(f"F.cross_entropy(a, {fixed([[0, 0.5, 0.5]] * len(ROWS))}, reduction='none')", ROWS)

# An expression with a scalar result, its arguments, its value, and its gradient by the first.
PADDED, HALF = [[-inf, -inf], [0, 0]], log(0.5)
LIMITS = [
    ("xp.logsumexp(a, axis=1)[1]", [PADDED], -HALF, [[0, 0], [0.5, 0.5]]),
    ("xp.logsumexp(xp.logsumexp(a, axis=1))", [PADDED], -HALF, [[0, 0], [0.5, 0.5]]),
    ("xp.logaddexp(a[:, 0], a[:, 1])[1]", [PADDED], -HALF, [[0, 0], [0.5, 0.5]]),
    ("F.softmax(a, 1)[1, 0]", [PADDED], 0.5, [[0, 0], [0.25, -0.25]]),
    ("xp.vmap(lambda r: F.softmax(r, 0))(a)[1, 0]", [PADDED], 0.5, [[0, 0], [0.25, -0.25]]),
    ("F.log_softmax(a, 1)[1, 0]", [PADDED], HALF, [[0, 0], [0.5, -0.5]]),
    ("F.nll_loss(F.log_softmax(a, 1), b)", [PADDED, np.array([-100, 0])], -HALF, [[0, 0], [-0.5, 0.5]]),
    ("F.cross_entropy(a, b)", [PADDED, np.array([-100, 0])], -HALF, [[0, 0], [-0.5, 0.5]]),
    ("F.cross_entropy(a, b, reduction='none')[1]", [PADDED, np.array([0, 0])], -HALF, [[0, 0], [-0.5, 0.5]]),
    ("F.cross_entropy(a, b, label_smoothing=0.5)", [PADDED, np.array([-100, 0])], -HALF, [[0, 0], [-0.25, 0.25]]),
    ("F.cross_entropy(a, b, reduction='none')[1]", [PADDED, [[1, 0], [1, 0]]], -HALF, [[0, 0], [-0.5, 0.5]]),
    ("F.cross_entropy(a, b)", [[-inf, 0, 0], [0, 0, 1]], -HALF, [0, 0.5, -0.5]),
    ("F.kl_div(a, b, reduction='sum')", [[-inf, HALF], [0, 1]], -HALF, [0, -1]),
    ("F.kl_div(a, b, reduction='sum', log_target=True)", [[-inf, -1, HALF], [-inf, -inf, 0]], -HALF, [0, 0, -1]),
    ("F.binary_cross_entropy_with_logits(a, b)", [[-inf, inf], [0, 1]], 0, [0, 0]),
    ("xp.hypot(a, b)", [0, 0], 0, 0),
]
# fmt: on


def arrays_of(arguments, dtype):
    integer = [isinstance(a, np.ndarray) and a.dtype.kind == "i" for a in arguments]
    return [a if i else np.asarray(a, dtype) for a, i in zip(arguments, integer, strict=True)]


def function_of(expression, xp, functional):
    return eval(f"lambda a, b=None, c=None: {expression}", {"xp": xp, "F": functional, "inf": inf})


def cotangent(shape, dtype):
    return np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(dtype)


def our_results(expression, arrays, device, transform=lambda f: f):
    """The value, and a gradient for each floating-point argument."""
    f = function_of(expression, ft, F)

    def objective(*x):
        y = f(*x)
        return (y * ft.asarray(cotangent(y.shape, arrays[0].dtype), device=device)).sum(), y

    which = tuple(i for i, a in enumerate(arrays) if a.dtype.kind == "f")
    inputs = [ft.asarray(a, device=device) for a in arrays]
    grads, y = transform(ft.grad(objective, which, has_aux=True))(*inputs)
    return [np.asarray(t) for t in (y, *grads)]


def their_results(expression, arrays):
    inputs = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    y = function_of(expression, torch, torch.nn.functional)(*inputs)
    y.backward(torch.tensor(cotangent(tuple(y.shape), arrays[0].dtype)).to(y.dtype))
    grads = [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs if x.requires_grad]
    return [t.detach().numpy() for t in (y, *grads)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", TABLE)
def test_edges_match_pytorch(name, dtype, device):
    ours, theirs, arguments = TABLE[name]
    arrays = arrays_of(arguments, dtype)
    expected, actual = their_results(theirs, arrays), our_results(ours, arrays, device)
    # Where PyTorch's value is NaN, or an argument is, its gradient means nothing.
    defined = ~np.isnan(expected[0])
    np.testing.assert_allclose(actual[0][defined], expected[0][defined], rtol=1e-4, atol=1e-6)
    if not any(np.isinf(a).any() for a in arrays):
        assert np.isnan(actual[0][~defined]).all()
    for a, found, wanted in zip(arrays, actual[1:], expected[1:], strict=False):
        known = ~np.isnan(wanted) & ~np.isnan(a)
        if defined.shape == a.shape[: defined.ndim] and defined.ndim:
            known[~defined] = False
        np.testing.assert_allclose(found[known], wanted[known], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("expression", "arguments", "value", "gradient"), LIMITS)
def test_limits_where_pytorch_has_nan(expression, arguments, value, gradient, transform, device):
    y, found, *_ = our_results(expression, arrays_of(arguments, "float32"), device, transform)
    np.testing.assert_allclose(y, value, atol=1e-6)
    np.testing.assert_allclose(found / cotangent((), "float32"), gradient, atol=1e-6)


def test_every_loss_activation_and_elementwise_function_has_a_row():
    modules = {"_loss": "F", "_activation": "F", "_normalization": "F", "_elementwise": "xp"}
    written = " ".join(TABLE)
    missing = {
        name
        for namespace, prefix in ((F, "F"), (ft, "xp"))
        for name in namespace.__all__
        if modules.get(getattr(getattr(namespace, name), "__module__", "").split(".")[-1]) == prefix
        and f"{prefix}.{name}(" not in written
    }
    without_edges = "bitwise_ logical_ is less greater equal not_equal signbit dropout"
    others = {"conj", "real", "imag", "stop_gradient", "nextafter", "floor_divide"}
    assert {name for name in missing if not name.startswith((*without_edges.split(),))} == others


def test_pytorchs_unbiased_flag_does_not_pass_for_an_axis():
    with pytest.raises(TypeError, match="correction"):
        ft.ones((2, 2)).var(False)
