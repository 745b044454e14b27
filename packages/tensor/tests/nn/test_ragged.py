"""Functions whose offsets or lengths are on the device: bags, grouped products and CTC."""

import itertools

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import _native
from frazil.tensor._common import loader
from frazil.tensor._transforms._cuda_source import kernel_call
from frazil.tensor.nn import functional as F
from frazil.tensor.nn.functional import _alignments, _grouped_kernel

torch = pytest.importorskip("torch")


def close(ours, theirs):
    wanted = theirs.detach().numpy() if torch.is_tensor(theirs) else theirs
    np.testing.assert_allclose(ours.numpy(), wanted, atol=1e-11, strict=True)


def by_loop(a, b, offs, bias):
    parts = [slice(*ends) for ends in itertools.pairwise([0, *offs])]
    if a.ndim == b.ndim:
        return torch.stack([a[:, p] @ b[p] + bias[i] for i, p in enumerate(parts)])
    if a.ndim == 3:
        return by_loop(b.mT, a.mT, offs, bias).mT
    rest = a.new_zeros(len(a) - offs[-1], b.shape[2])
    return torch.cat([*(a[p] @ b[i] + bias[i] for i, p in enumerate(parts)), rest])


@pytest.mark.parametrize(("groups", "rows"), [(4, 13), (7, 3), (1, 5), (3, 0), (2, 150)])
@pytest.mark.parametrize("form", ["rows", "columns", "inner"])
def test_grouped_mm_takes_any_offsets_in_one_trace(form, groups, rows, device, rng, counted):
    shapes = {
        "rows": [(rows, 3), (groups, 3, 2), (groups, 2)],
        "columns": [(groups, 2, 3), (3, rows), (groups, 1)],
        "inner": [(3, rows), (rows, 2), (groups, 2)],
    }[form]
    arrays = [rng.normal(size=shape) for shape in shapes]

    def with_gradients(operands, offs):
        y, pullback = ft.vjp(lambda a, b, c: F.grouped_mm(a, b, offs=offs, bias=c), *operands)
        return y, *pullback(ft.cos(y))

    run, traces = counted(with_gradients)
    drawn = [sorted(rng.integers(rows + 1, size=groups).tolist()) for _ in range(12)]
    for offs in [[0] * groups, [rows] * groups, [0] * (groups - 1) + [rows], *drawn]:
        theirs = [torch.tensor(a, requires_grad=True) for a in arrays]
        y = by_loop(*theirs[:2], offs, theirs[2])
        ours = [ft.asarray(a, device=device) for a in arrays]
        found = run(ours, ft.asarray(offs, dtype=ft.int32, device=device))
        for a, b in zip(found, [y, *torch.autograd.grad(y, theirs, y.cos())], strict=True):
            close(a, b)
    assert len(traces) == 1


def test_grouped_mm_is_pytorchs(device, rng):
    a, b = (rng.normal(size=s).astype(np.float32) for s in [(16, 8), (3, 8, 4)])
    offs = np.array([4, 4, 16], np.int32)
    for left, right, ends in [(a, b, offs), (a.T, a, offs), (b.mT, a.T, offs), (b.mT, b, None)]:
        given = [x if x is None else torch.tensor(x.copy()) for x in (left, right, ends)]
        wanted = torch.nn.functional.grouped_mm(*given[:2], offs=given[2])
        found = F.grouped_mm(ft.asarray(left, device=device), right, offs=ends)
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5, strict=True)
    narrow = [ft.asarray(x, device=device).astype(ft.bfloat16) for x in (a, b)]
    wide = F.grouped_mm(*(x.astype(ft.float32) for x in narrow), offs=offs)
    assert (F.grouped_mm(*narrow, offs=offs, out_dtype=ft.float32) == wide).all()


@pytest.mark.parametrize("dtype", [ft.float16, ft.bfloat16], ids=str)
@pytest.mark.parametrize("form", ["rows", "transposed", "columns", "inner"])
@pytest.mark.parametrize(("groups", "rows", "k", "n"), [(3, 300, 136, 264), (9, 5, 8, 24)])
def test_the_grouped_kernel_gives_exact_sums(groups, rows, k, n, form, dtype, cuda, rng):
    shapes = {
        "rows": [(rows, k), (groups, k, n)],
        "transposed": [(rows, k), (groups, n, k)],
        "columns": [(groups, n, k), (k, rows)],
        "inner": [(k, rows), (rows, n)],
    }[form]
    arrays = [rng.integers(-1, 2, shape).astype(np.float64) for shape in shapes]

    def right(b):
        return b.mT if form == "transposed" else b

    def with_gradients(a, b, offs):
        y, pullback = ft.vjp(lambda a, b: F.grouped_mm(a, right(b), offs=offs), a, b)
        return y, *pullback(ft.sign(y))

    def misaligned(a):
        return ft.asarray(np.append(0, a), device=cuda).astype(dtype)[1:].reshape(a.shape)

    run, ours = ft.jit(with_gradients), list(map(misaligned, arrays))
    drawn = [sorted(rng.integers(rows + 1, size=groups).tolist()) for _ in range(3)]
    for offs in [[0] * groups, [0] + [rows] * (groups - 1), *drawn]:
        a, b = (torch.tensor(a, requires_grad=True) for a in arrays)
        y = by_loop(a, right(b), offs, torch.zeros(groups))
        wanted = y, *torch.autograd.grad(y, (a, b), y.sign())
        for found, exact in zip(run(*ours, ft.asarray(offs, device=cuda)), wanted, strict=True):
            close(found.astype(ft.float64), exact)
    names = [op.name for op in ft.graph(with_gradients, *ours, ft.asarray(offs, device=cuda))]
    assert "matmul" not in names
    with pytest.raises(IndexError):
        run(*ours, ft.asarray([rows + 999, -999, *offs[2:]], device=cuda))[0].tolist()


def test_the_grouped_kernel_under_other_transforms(cuda, rng):
    shapes, offs = [(2, 6, 8), (3, 8, 8)], ft.asarray([2, 2, 5], device=cuda)
    a, b = (ft.asarray(rng.integers(-1, 2, shape), device=cuda) for shape in shapes)

    def results(dtype):
        def f(a, b):
            return F.grouped_mm(a, b, offs=offs)

        x, w = a.astype(dtype), b.astype(dtype)
        slope = ft.grad(lambda w: (f(x[0], w) ** 2).sum() / 2)
        yield ft.vmap(f, (0, None))(ft.where(ft.arange(6, device=cuda)[:, None] == 1, np.nan, x), w)
        yield ft.jvp(f, (x[0], w), (x[1], w))[1]
        yield ft.grad(lambda w: slope(w).sum())(w)

    for found, wanted in zip(results(ft.float16), results(ft.float32), strict=True):
        close(found.astype(ft.float32), wanted.numpy())


def test_an_experts_nan_stays_in_its_own_rows_and_gradients(device):
    a = ft.asarray([[np.nan], [1.0], [2.0], [np.inf]], device=device)
    b = ft.asarray([[[1.0]], [[3.0]], [[np.nan]]], device=device)
    y, pullback = ft.vjp(lambda a, b: F.grouped_mm(a, b, offs=[1, 3, 3]), a, b)
    by_a, by_b = pullback(ft.ones_like(y))
    assert y[1:, 0].tolist() == [3, 6, 0]
    assert (by_a[:, 0].tolist(), by_b[1:, 0, 0].tolist()) == ([1, 3, 3, 0], [3, 0])


@pytest.mark.parametrize(("groups", "rows"), [(64, 4096), (256, 8)])
def test_no_value_of_grouped_mm_grows_with_experts_times_tokens(groups, rows):
    a, b, offs = ft.ones((rows, 32)), ft.ones((groups, 32, 32)), ft.zeros(groups, dtype=ft.int32)
    step = ft.grad(lambda a, b, offs: F.grouped_mm(a, b, offs=offs).sum(), (0, 1))
    largest = max(np.prod(y.shape) for op in ft.graph(step, a, b, offs) for y in op.outputs)
    assert largest <= 2 * max(a.size, b.size)


def test_bags_scale_each_rows_gradient_by_its_frequency(device):
    indices = ft.asarray([2, 0, 2, 2, 1], device=device)

    def total(table):
        bags = F.embedding_bag(indices, table, [0, 2], scale_grad_by_freq=True, mode="sum")
        return (bags[:, 0] * ft.asarray([1.0, 4.0], device=device)).sum()

    value, gradient = ft.value_and_grad(total)(ft.ones((4, 1), device=device))
    assert (value.item(), gradient[:, 0].tolist()) == (14, [1, 4, 3, 0])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_with_nothing_in_them_or_not_finite(mode, device):
    table = ft.asarray([[-np.inf, np.nan], [-2.0, -2.0]], device=device)
    assert F.embedding_bag([], table, [0, 0], mode=mode).tolist() == [[0, 0]] * 2
    assert F.embedding_bag([], table, [], mode=mode).shape == (0, 2)
    assert not F.embedding_bag(
        ft.zeros((3, 0), dtype=ft.int32, device=device), table, mode=mode
    ).any()
    found = F.embedding_bag([0, 1, 0], table, [0, 1, 1, 2], mode=mode, include_last_offset=True)
    np.testing.assert_array_equal(found.numpy(), [[-np.inf, np.nan], [0, 0], [-2, -2]])


def test_ctc_sums_over_every_alignment_and_has_the_true_gradient(device, rng):
    scores, target = rng.normal(size=(5, 3)), (1, 1, 2)
    paths = [
        path
        for path in itertools.product(range(3), repeat=5)
        if tuple(c for c, _ in itertools.groupby(path) if c) == target
    ]
    theirs = torch.tensor(scores, requires_grad=True)
    loss = -torch.stack([theirs[range(5), path].sum() for path in paths]).logsumexp(0)
    (slope,) = torch.autograd.grad(loss, theirs, create_graph=True)

    def ours(x):
        return F.ctc_loss(x, target, 5, 3, reduction="sum")

    x = ft.asarray(scores, device=device)
    close(ours(x), loss)
    close(ft.grad(ours)(x), slope)
    close(ft.jvp(ours, (x,), (x,))[1], (slope * theirs).sum())
    (curvature,) = torch.autograd.grad(slope.square().sum(), theirs)
    close(ft.grad(lambda x: (ft.grad(ours)(x) ** 2).sum())(x), curvature)


def test_ctc_of_long_sequences_in_float32(device, rng):
    x, targets = rng.normal(size=(700, 3, 9)).astype(np.float32), rng.integers(1, 9, (3, 300))
    lengths = [700, 650, 40], [300, 17, 0]
    theirs = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    loss = torch.nn.CTCLoss(0, "sum")(theirs.log_softmax(2), torch.tensor(targets), *lengths)
    (slope,) = torch.autograd.grad(loss, theirs)
    ours = ft.nn.CTCLoss(0, "sum")
    step = ft.jit(ft.value_and_grad(lambda x: ours(F.log_softmax(x, 2), targets, *lengths)))
    for _ in range(3):
        value, gradient = step(ft.asarray(x, device=device))
        assert value.item() == pytest.approx(loss.item(), rel=1e-5)
        np.testing.assert_allclose(gradient.numpy(), slope.numpy(), atol=2e-3)


def test_the_kernels_compile_without_a_gpu():
    info = loader.build_info(_native)
    if not info["cuda"]:
        pytest.skip("built without CUDA")
    loader.load_library("nvrtc", info)

    def compiles(primitive, inputs):
        launch = primitive._functions["launch"](*inputs)
        source = kernel_call("test", *primitive._cuda, inputs, inputs[:1], launch)[0]
        return b".text.frazil_entry" in _native.compile_kernel(source, 80)

    for dtype in (ft.float32, ft.float64):
        x = ft.ones((2, 3, 5), dtype=dtype)
        assert compiles(_alignments._by_kernel, [x, x > 0, x > 0, x])
    x = ft.ones((8, 8), dtype=ft.uint16)
    for key in [("kPlain", ft.float16), ("kTransposed", ft.bfloat16), ("kInner", ft.bfloat16)]:
        assert compiles(_grouped_kernel._PRIMITIVES[key], [x, x, ft.arange(1)])


def test_ctc_of_impossible_targets_and_spoilt_padding(device):
    x = np.full((3, 5, 3), -np.log(3))
    x[2, 0], x[:, 3, 2] = np.nan, -np.inf
    targets = [[1, -5, 99, 0], [1, 1, 2, 0], [1, 2, 1, 2], [2, 0, 0, 0], [0, 0, 0, 0]]

    def losses(x, zero):
        return F.ctc_loss(x, targets, [2, 3, 3, 3, 0], [1, 3, 4, 1, 0], 0, "none", zero)

    x = ft.asarray(x, device=device)
    for zero, impossible in [(False, np.inf), (True, 0)]:
        close(losses(x, zero), np.array([np.log(3), impossible, impossible, impossible, 0]))
        gradient = ft.grad(lambda x, zero=zero: losses(x, zero).sum())(x)
        assert ft.isfinite(gradient).all()
        assert gradient[:2, 0].any()
        assert not gradient[:, 1:].any()


@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_points_far_outside(mode, padding, device):
    image = ft.asarray([[[[1.0, 2.0, 3.0, 4.0, 5.0]]]], device=device)
    grid = ft.asarray([[[[x, 0.0] for x in (-np.inf, -1e30, 1e30, np.inf, np.nan)]]], device=device)
    found = F.grid_sample(image, grid, mode, padding)[0, 0, 0].numpy()
    np.testing.assert_array_equal(found, [1, 1, 5, 5, np.nan] * np.array(padding == "border"))
    spoilt = F.grid_sample(image * np.inf, grid[:, :, :4], mode)
    assert not spoilt.any()


# A function of floats and integers, whose first operand has the given shape.
TRACED = [
    (lambda x, n: F.embedding_bag(n[::-1], x, n - n[0], mode="max"), (5, 2)),
    (lambda x, n: F.embedding_bag(n, x, n - n[0], padding_idx=2), (5, 2)),
    (lambda x, n: F.grouped_mm(x[0], x, offs=n), (3, 4, 4)),
    (lambda x, n: F.ctc_loss(x, n[:, None] + n // 2, n + 2, n, reduction="none"), (6, 3, 5)),
    (lambda x, n: F.ctc_loss(x, ft.tile(n + 1, (2,)), 6 - n // 2, n[::-1] - n + 2), (6, 3, 5)),
    (lambda x, n: F.grid_sample(x, F.affine_grid(x[:, 0] / n[2], (2, 1, 3, 2))), (2, 2, 2, 3)),
    (lambda x, n: F.instance_norm(x, weight=n * 1.0), (2, 3, 4)),
]


@pytest.mark.parametrize(("function", "shape"), TRACED, ids=range(len(TRACED)))
def test_jit_and_vmap_give_what_plain_calls_do(function, shape, device, rng):
    xs = ft.asarray(rng.normal(size=(2, *shape)), device=device)
    ns = ft.asarray([[1, 1, 3], [0, 1, 2]], device=device)
    step = ft.value_and_grad(lambda x, n: ft.sin(function(x, n)).sum())
    mapped = ft.jit(ft.vmap(step))(xs, ns)
    for i in range(2):
        for a, b in zip(mapped, step(xs[i], ns[i]), strict=True):
            assert ft.isfinite(b).all()
            close(a[i], b.numpy())


@pytest.mark.parametrize(("function", "shape"), TRACED, ids=range(len(TRACED)))
def test_autocast_keeps_the_gradients_dtype(function, shape, device, rng):
    x = ft.asarray(rng.normal(size=shape), dtype=ft.float32, device=device)
    step = ft.grad(lambda x: ft.sin(function(x, ft.asarray([0, 1, 2], device=device))).sum())
    exact = step(x)
    with ft.autocast(device, ft.bfloat16):
        np.testing.assert_allclose(step(x).numpy(), exact.numpy(), atol=0.1, strict=True)


BAD_VALUES = [
    ("grouped_mm(x[0], x, offs=n([2, 1]))", "must not fall"),
    ("grouped_mm(x[0], x, offs=n([2, 4]))", "from 0 to the 3"),
    ("grouped_mm(x[0], x, offs=n([-1, 3]))", "got -1"),
    ("embedding_bag([0, 1], x[0], n([1, 2]))", "start at 0"),
    ("embedding_bag([0, 1], x[0], n([0, 3]))", "at most the input's length"),
    ("embedding_bag(n([0, 3]), x[0], [0])", "out of range"),
    ("ctc_loss(x[:, :2], [[1], [1]], n([2, 3]), [1, 1])", "input_lengths must be from 0 to 2"),
    ("ctc_loss(x[:, :2], [[1], [1]], [2, 2], n([1, 2]))", "target_lengths must be from 0 to 1"),
    ("ctc_loss(x[:, :2], n([1, 3]), [2, 2], [1, 1])", "targets must be from 0 to 2"),
    ("ctc_loss(x[:, :2], [1, 1, 1], [2, 2], n([1, 1]))", "add up to the 3"),
]


@pytest.mark.parametrize(("call", "words"), BAD_VALUES)
def test_bad_values_raise_whether_traced_or_not(call, words, device):
    def run(x, zero):
        return eval(call, vars(F) | {"x": x, "n": lambda values: zero + values})

    given = ft.ones((2, 3, 3), device=device), ft.zeros(2, dtype=ft.int64, device=device)
    with pytest.raises(IndexError, match=words if device == "cpu" else None):
        run(*given).numpy()
    with pytest.raises(IndexError):
        ft.jit(run)(*given).numpy()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("grouped_mm(x[0], x)", ValueError, "with offs"),
        ("grouped_mm(x[0], x, offs=[1, 2, 3])", ValueError, r"offs of shape \(G,\)"),
        ("grouped_mm(x[0], x, offs=[1.0, 2.0])", TypeError, "integers"),
        ("embedding_bag([0, 1], x[0])", ValueError, "vector with offsets"),
        ("embedding_bag([[0]], x[0], per_sample_weights=[[1.0]])", ValueError, "mode='sum'"),
        ("embedding_bag([[0]], x[0], mode='min')", ValueError, "mode must be"),
        ("embedding_bag([[0.0]], x[0])", TypeError, "integers"),
        ("ctc_loss(x, [[1]] * 3, [2] * 3, [1] * 3, blank=3)", ValueError, "blank=3"),
        ("ctc_loss(x, [[1]] * 3, [2] * 2, [1] * 3)", ValueError, "each of the 3"),
        ("ctc_loss(x, [[1]] * 2, [2] * 3, [1] * 3)", ValueError, r"\(N, S\)"),
        ("grid_sample(x[None], x[None])", ValueError, "with a grid"),
        ("grid_sample(x[None], x[None, ..., :2], 'area')", ValueError, "mode must be"),
        ("affine_grid(x, (2, 1, 4, 4))", ValueError, r"\(N, 2, 3\)"),
        ("instance_norm(x[..., :1])", ValueError, "more than one value"),
        ("instance_norm(x, use_input_stats=False)", ValueError, "needs running_mean"),
        ("conv3d(x, x[None, None])", ValueError, "C, D, H, W"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, vars(F) | {"x": ft.ones((2, 3, 3))})
