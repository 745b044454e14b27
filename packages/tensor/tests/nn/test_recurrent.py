"""Recurrent layers against PyTorch's in float64, whose gradients are the oracle in every dtype."""

import copy

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor.nn.utils import rnn

torch = pytest.importorskip("torch")

LAYERS = [
    "RNN(I, H)",
    "RNN(I, H, 2, 'relu', bidirectional=True)",
    "GRU(I, H, 2, bidirectional=True)",
    "LSTM(I, H, bias=False)",
    "LSTM(I, H, 2, bidirectional=True)",
    "LSTM(I, H, 2, bidirectional=True, proj_size=H // 2)",
]
# Relative to the norm of the whole. TF32 would give about 3e-4.
TOLERANCES = {ft.float64: 1e-12, ft.float32: 1e-5, ft.float16: 4e-3, ft.bfloat16: 3e-2}


def pair(layer, device, dtype=ft.float64, sizes=(3, 4)):
    ft.random.seed(0)
    names = dict(zip("IH", sizes, strict=True))
    ours = eval(layer, vars(ft.nn) | names).to(device, dtype)
    theirs = eval(layer, vars(torch.nn) | names).double()
    theirs.load_state_dict({k: to_torch(x) for k, x in ours.state_dict().items()})
    return ours, theirs


def to_torch(x):
    return torch.tensor(x.astype(ft.float64).numpy())


def first_state(model, batch, rng):
    """As a list."""
    like = model.weight_ih_l0
    _, last = model(ft.zeros((1, batch, model.input_size), dtype=like.dtype, device=like.device))
    return [normal(rng, s.shape, like) for s in ft.tree_leaves(last)]


def normal(rng, shape, like):
    return ft.asarray(rng.normal(size=shape), device=like.device).astype(like.dtype)


def as_hx(states):
    return tuple(states) if len(states) == 2 else states[0]


def their_run(model, x, states, lengths):
    if lengths is None:
        return model(x, as_hx(states))
    utils = torch.nn.utils.rnn
    y, last = model(utils.pack_padded_sequence(x, lengths, enforce_sorted=False), as_hx(states))
    return utils.pad_packed_sequence(y, total_length=len(x))[0], last


def expected(model, x, states, mixes, lengths):
    """The results, and then the gradients of their mix."""
    x, *states = (to_torch(t).requires_grad_() for t in (x, *states))
    results = ft.tree_leaves(their_run(model, x, states, lengths))
    loss = sum((y * to_torch(mix)).sum() for y, mix in zip(results, mixes, strict=True))
    return [*results, *torch.autograd.grad(loss, [*model.parameters(), x, *states])]


def actual(model, x, states, mixes, lengths):
    def loss(model, x, states):
        results = ft.tree_leaves(model(x, as_hx(states), lengths=lengths))
        terms = ((y.astype(ft.float64) * mix).sum() for y, mix in zip(results, mixes, strict=True))
        return sum(terms), results

    (by_model, by_x, by_states), results = ft.grad(loss, (0, 1, 2), has_aux=True)(model, x, states)
    return [*results, *by_model.parameters(), by_x, *by_states]


def assert_close(ours, theirs):
    assert [x.shape for x in ours] == [tuple(x.shape) for x in theirs]
    errors = [
        float((to_torch(a) - b.detach()).norm() / b.detach().norm())
        for a, b in zip(ours, theirs, strict=True)
    ]
    assert all(error < TOLERANCES[ours[0].dtype] for error in errors), errors


def problem(model, steps, batch, rng):
    x = normal(rng, (steps, batch, model.input_size), model.weight_ih_l0)
    states = first_state(model, batch, rng)
    shapes = [(steps, batch, states[0].shape[2] * (1 + model.bidirectional))]
    return x, states, [normal(rng, s, x) for s in shapes + [s.shape for s in states]]


@pytest.mark.parametrize("lengths", [None, [2, 6, 1, 5]])
@pytest.mark.parametrize("layer", LAYERS)
def test_values_and_gradients(layer, lengths, device, rng):
    ours, theirs = pair(layer, device)
    given = problem(ours, 7, 4, rng)
    wanted = expected(theirs, *given, lengths)
    assert_close(actual(ours, *given, lengths), wanted)
    results = ft.tree_leaves(ours(given[0], as_hx(given[1]), lengths=lengths))
    assert_close(results, wanted[: len(results)])


@pytest.mark.parametrize("dtype", [ft.float32, ft.float16, ft.bfloat16], ids=str)
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("layer", [LAYERS[0], LAYERS[2], LAYERS[4], LAYERS[5]])
@pytest.mark.parametrize(("sizes", "batch"), [((64, 128), 64), ((37, 50), 19)])
def test_cudnn_keeps_each_dtypes_precision_when_replayed(
    sizes, batch, layer, ragged, dtype, cuda, rng
):
    ours, theirs = pair(layer, cuda, dtype, sizes)
    step = ft.jit(actual)
    for _ in range(4):  # The later calls run a CUDA graph.
        given = problem(ours, 9, batch, rng)
        lengths = rng.integers(1, 10, batch) if ragged else None
        found = step(ours, *given, None if lengths is None else ft.asarray(lengths, device=cuda))
        assert_close(found, expected(theirs, *given, lengths))


def test_a_gpu_runs_no_loop(cuda, rng):
    model, _ = pair("LSTM(I, H, bidirectional=True)", cuda, ft.float32)
    given = problem(model, 5, 2, rng)
    for lengths, count in [(None, 1), (ft.asarray([5, 2], device=cuda), 2)]:
        names = [op.name for op in ft.graph(actual, model, *given, lengths)]
        assert (names.count("recurrence"), names.count("recurrence_gradient")) == (count, count)
        assert "scan" not in names


def test_new_lengths_need_no_new_trace_and_the_padding_is_never_read(device, rng, counted):
    ours, theirs = pair("LSTM(I, H, 2, bidirectional=True)", device)
    x, states, mixes = problem(ours, 5, 3, rng)
    step, traces = counted(actual)
    for lengths in ([5, 1, 3], [2, 2, 4]):
        ends = ft.asarray(lengths, device=device)
        spoilt = ft.where(ft.arange(5, device=device)[:, None, None] < ends[:, None], x, np.nan)
        wanted = expected(theirs, x, states, mixes, lengths)
        assert_close(step(ours, spoilt, states, mixes, ends), wanted)
    assert len(traces) == 1
    with pytest.raises(IndexError):
        ft.tree_map(ft.Tensor.numpy, step(ours, x, states, mixes, ends + 2))


@pytest.mark.parametrize("layer", [LAYERS[2], LAYERS[5]])
def test_no_steps_leave_the_state_as_it_is(layer, device, rng):
    model, _ = pair(layer, device)
    x, states, _ = problem(model, 3, 2, rng)
    for given, lengths in [(x, [0, 0]), (x[:0], None)]:
        y, last = model(given, as_hx(states), lengths=lengths)
        assert y.shape[:2] == given.shape[:2]
        assert not y.any()
        assert all((a == b).all() for a, b in zip(ft.tree_leaves(last), states, strict=True))
    assert model(x[:, :0])[0].shape[:2] == (3, 0)


def test_a_pullback_can_be_used_twice(device, rng):
    model, _ = pair("LSTM(I, H)", device)
    x, _, (mix, *_) = problem(model, 5, 2, rng)
    y, pullback = ft.vjp(lambda x: model(x)[0], x)
    y.numpy()
    first = pullback(mix)[0].numpy()
    np.testing.assert_allclose(pullback(2 * mix)[0].numpy(), 2 * first, rtol=1e-12)


@pytest.mark.parametrize("layer", [LAYERS[2], LAYERS[5]])
def test_higher_derivatives_vmap_and_loops(layer, device, rng):
    ours, theirs = pair(layer, device)
    xs = normal(rng, (2, 4, 3, 3), ours.weight_ih_l0)

    def f(model):
        return lambda x: (model(x)[0] ** 2).sum()

    x, v = (to_torch(x) for x in xs)
    (slope,) = torch.autograd.grad(f(theirs)(x.requires_grad_()), x, create_graph=True)
    curvature = torch.autograd.grad(slope, x, v)
    assert_close([ft.jvp(ft.grad(f(ours)), (xs[0],), (xs[1],))[1]], curvature)
    assert_close([ft.grad(lambda x: (ft.grad(f(ours))(x) * xs[1]).sum())(xs[0])], curvature)

    def looped(xs):
        return ft.scan(lambda _, x: (None, f(ours)(x)), None, xs)[1].sum()

    for slopes in (
        ft.vmap(ft.grad(f(ours))),
        ft.grad(lambda xs: ft.vmap(f(ours))(xs).sum()),
        ft.grad(looped),
        ft.grad(lambda xs: ft.checkpoint(f(ours))(xs[0])),
    ):
        assert_close([ft.jit(slopes)(xs)[0]], [slope])


def test_dropout_lies_between_the_layers(device, rng):
    model, _ = pair("GRU(I, H, 2, dropout=0.5)", device)
    x = normal(rng, (5, 3, 3), model.weight_ih_l0)
    run = ft.jit(lambda x: model(x))
    (y, h), (other_y, other_h) = run(x), run(x)
    assert (h[0] == other_h[0]).all()
    assert (y != other_y).any()
    assert y.all()


def test_autocast_lowers_the_layer_and_not_its_gradients(device, rng):
    model, _ = pair("LSTM(I, H, 2)", device, ft.float32, (8, 16))
    x = normal(rng, (6, 4, 8), model.weight_ih_l0)
    exact = ft.grad(lambda m: m(x)[0].sum())(model).weight_hh_l0
    with ft.autocast(device, ft.bfloat16):
        assert {t.dtype for t in ft.tree_leaves(model(x))} == {ft.bfloat16}
        lowered = ft.grad(lambda m: m(x)[0].astype(ft.float32).sum())(model).weight_hh_l0
    assert lowered.dtype == ft.float32
    assert ft.linalg.vector_norm(lowered - exact) < 0.03 * ft.linalg.vector_norm(exact)


@pytest.mark.parametrize(("lengths", "enforce"), [([5, 3, 3, 1], True), ([2, 5, 1, 4], False)])
@pytest.mark.parametrize("batch_first", [False, True])
def test_packed_sequences_are_pytorchs(lengths, enforce, batch_first, device, rng):
    ours, theirs = pair(f"GRU(I, H, batch_first={batch_first}, bidirectional=True)", device)
    x = normal(rng, (4, 6, 3) if batch_first else (6, 4, 3), ours.weight_ih_l0)
    h = normal(rng, (2, 4, 4), x)

    def run(utils, model, x, h):
        packed = utils.pack_padded_sequence(x, lengths, batch_first, enforce)
        y, last = model(packed, h)
        padded = utils.pad_packed_sequence(y, batch_first, -7.0, 8)
        again = utils.pack_sequence(utils.unpack_sequence(y), enforce)
        return [t for t in (*packed, *y, last, *padded, *again) if t is not None]

    their_x = to_torch(x).requires_grad_()
    wanted = run(torch.nn.utils.rnn, theirs, their_x, to_torch(h))
    for a, b in zip(run(rnn, ours, x, h), wanted, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), atol=1e-12, strict=True)
    total = ft.jit(ft.grad(lambda x: sum((t**2).sum().to(device) for t in run(rnn, ours, x, h))))
    assert_close([total(x)], torch.autograd.grad(sum((t**2).sum() for t in wanted), their_x))


@pytest.mark.parametrize("options", [(), (True, -1), (False, 2, "left")])
def test_pad_sequence(options, device):
    arrays = [np.arange(2 * n).reshape(n, 2) for n in (2, 0, 3)]
    padded = rnn.pad_sequence([ft.asarray(a, device=device) for a in arrays], *options)
    wanted = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, arrays)), *options)
    np.testing.assert_array_equal(padded.numpy(), wanted.numpy(), strict=True)


def test_a_copy_and_a_replaced_weight_are_the_layers_own():
    model, x = ft.nn.GRU(2, 3), ft.ones((4, 2))
    before, twin = model(x)[0], copy.deepcopy(model)
    twin.weight_hh_l0 = ft.nn.Parameter(ft.ones((9, 3)))
    assert (twin(x)[0] != before).any()
    assert (model(x)[0] == before).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("LSTM(3, 0)", ValueError, "must be positive"),
        ("LSTM(3, 4, proj_size=4)", ValueError, "proj_size"),
        ("GRU(3, 4, 0)", ValueError, "num_layers"),
        ("GRU(3, 4, dropout=1.5)", ValueError, "dropout"),
        ("RNN(3, 4, nonlinearity='gelu')", ValueError, "nonlinearity"),
        ("GRU(4, 4)(x)", ValueError, "input_size=4"),
        ("GRU(3, 4)(x.astype(ft.int64))", TypeError, "floating-point"),
        ("GRU(3, 4)(x, ft.ones((1, 5, 4)))", ValueError, r"shape \(1, 2, 4\)"),
        ("LSTM(3, 4)(x, ft.ones((2, 1, 2, 4)))", TypeError, "pair"),
        ("LSTMCell(3, 4)(x)", ValueError, "1 or 2 axes"),
        ("GRU(3, 4)(x, lengths=[6, 1])", IndexError, "from 0 to the 5 steps, got 6"),
        ("GRU(3, 4)(x, lengths=[1])", ValueError, "each of the 2 sequences"),
        ("GRU(3, 4)(x, lengths=[1.0, 2.0])", TypeError, "integers"),
        ("pack_padded_sequence(x, [2, 3])", ValueError, "enforce_sorted=False"),
        ("pack_padded_sequence(x, [2, 0])", ValueError, "from 1"),
        ("ft.jit(pack_padded_sequence)(x, ft.asarray([2, 1]))", TypeError, "lengths="),
        ("pad_packed_sequence(pack_sequence([x]), total_length=4)", ValueError, "total_length"),
        ("pad_sequence([x, x[0]])", ValueError, "first axis"),
        ("pad_sequence([])", ValueError, "first axis"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, vars(ft.nn) | vars(rnn) | {"ft": ft, "x": ft.ones((5, 2, 3))})
