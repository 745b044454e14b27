"""The torch.compile back end against eager PyTorch: results, aliasing, writes and autograd."""

import copy
import gc
import weakref

import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

pytestmark = pytest.mark.usefixtures("left_to_pytorch")


def compiled(function, **options):
    return torch.compile(function, backend="frazil", **{"fullgraph": True, **options})


def leaves(device, *shapes):
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def check(function, *inputs, ours=None, **tolerances):
    """Results, their strides, the inputs afterwards, and the gradients."""
    found = []
    for run in (function, ours or compiled(function)):
        given = copy.deepcopy(inputs)
        results = run(*given)
        results = results if isinstance(results, tuple) else (results,)
        terms = [(y * y).sum() for y in results if getattr(y, "requires_grad", False)]
        if terms:
            sum(terms).backward()
        found.append((results, given, [x.grad for x in given if getattr(x, "requires_grad", 0)]))
    assert_close(found[1], found[0], **({"rtol": 1e-4, "atol": 1e-4} | tolerances))
    for got, expected in zip(found[1][0], found[0][0], strict=True):
        if isinstance(got, torch.Tensor) and got.numel() > 1:
            assert got.squeeze().stride() == expected.squeeze().stride()


def saved_bytes(function, *inputs):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.nbytes * (not x.requires_grad)) or x, lambda x: x
    ):
        function(*inputs)
    return sum(sizes)


def network(device):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.LayerNorm(72), nn.Linear(72, 5)).to(device)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_training_follows_eager(device, layout):
    model = network(device).to(memory_format=layout)
    twin = copy.deepcopy(model)
    sides = [
        (run, torch.optim.SGD(net.parameters(), 0.05, momentum=0.9))
        for run, net in ((model, model), (compiled(twin), twin))
    ]
    for _ in range(8):  # Long enough for a GPU to replay CUDA graphs.
        x = torch.randn(6, 3, 8, 8, device=device).contiguous(memory_format=layout)
        labels = torch.randint(5, (6,), device=device)
        for run, optimizer in sides:
            optimizer.zero_grad()
            F.cross_entropy(run(x), labels).backward()
            optimizer.step()
    assert_close(twin.state_dict(), model.state_dict(), rtol=1e-3, atol=1e-4)
    assert all(p.grad.stride() == p.stride() for p in twin.parameters())


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x @ w).t(),
        lambda x, w: (x.t() * 2, w.sum()),
        lambda x, w: (x @ w)[1:, ::2],
        lambda x, w: (x @ w).sum(0).expand(3, -1),
        lambda x, w: (y := x.exp(), y[1], y.t(), y, y.clone()),
        lambda x, w: (*(x @ w).split(2), x[1:], w, x.clone()),
        lambda x, w: (torch.ones(3, device=x.device), x[:0] @ w, x.argmax(), x.detach() + 1),
        lambda x, w: x + torch.tensor([1.0, 2, 3, 4, 5], device=x.device) * torch.tensor(2.0),
        lambda x, w: (x.cpu().tanh() @ w.cpu()).to(x.device),
    ],
)
def test_results_have_the_values_and_strides_of_eager(device, function):
    check(function, *leaves(device, (4, 5), (5, 6)))


def test_results_share_memory_only_where_eager_does(device):
    def function(x):
        y = x + 1
        return y, y[1], x + 1, x.clone(), x[0], torch.zeros(2, device=x.device)

    x, run = torch.zeros(2, 3, device=device), compiled(function)
    for _ in range(2):
        y, row, same, copied, view, zeros = run(x)
        assert zeros.tolist() == [0, 0]
        for result in (y, copied, zeros):
            result.fill_(7)
        assert (row == 7).all()
        assert (same == 1).all()
        assert (x == 0).all()
        assert view.data_ptr() == x.data_ptr()
    assert y.resize_(100).shape == (100,)  # The storage is an ordinary one of PyTorch's.


def swap(a, b, w):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)
    return old * w


def write_after_use(a, b, w):
    y = (a.clone().t() * w.t()).sin()
    a.add_(1)
    b[1:, 0] = 5
    return y, a


@pytest.mark.parametrize(
    "function", [swap, write_after_use, lambda a, b, w: a.copy_(a.t().clone()) * w]
)
def test_writes_reach_the_inputs_and_spare_the_backward_pass(device, function):
    a, b = torch.randn(2, 3, 3, device=device)
    check(function, a.clone(), b.t().clone(), *leaves(device, (3, 3)))


def test_a_write_between_the_passes_is_noticed(device):
    x, w = leaves(device, (3, 3), (3, 3))
    y = compiled(lambda x, w: x @ w.t())(x, w)
    with torch.no_grad():
        w += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_several_passes_may_be_in_flight_and_be_repeated(device):
    def function(x, w):
        return (x @ w).tanh() @ w

    (w,) = leaves(device, (8, 8))
    xs = [torch.randn(n, 8, device=device) for n in (4, 4, 6, 4, 9)]
    found = []
    for run in (function, compiled(function)):
        losses = [run(x, w).square().sum() for x in xs]
        found.append([torch.autograd.grad(y, w, retain_graph=True) for y in losses + losses])
    assert_close(found[1], found[0], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dynamic", [None, True])
def test_sizes_may_change(device, dynamic):
    def function(x, w, n):
        y = F.layer_norm(torch.cat([x, x[:, :n]], 1) @ w, (6,)) / x.shape[1] ** 0.5
        return y.flatten(0, 1)[::2], y.transpose(0, 1) + 1, x.shape[0] * 2

    run = compiled(function, dynamic=dynamic)
    for batch, length, n in [(2, 5, 2), (3, 7, 3), (4, 9, 2), (3, 7, 4), (1, 6, 3)]:
        check(function, *leaves(device, (batch, length, 4), (4, 6)), n, ours=run)


def test_graph_breaks(device):
    def function(x, w):
        y = (x @ w).relu()
        return y * 2 if y.sum().item() > 0 else y

    check(function, *leaves(device, (4, 5), (5, 6)), ours=compiled(function, fullgraph=False))


def test_autocast(device):
    def function(x, w):
        with torch.autocast(x.device.type, torch.bfloat16):
            return F.linear(F.gelu(F.linear(x, w)), w), (x @ w).softmax(-1)

    x, w = leaves(device, (16, 16), (16, 16))
    check(function, x, (w / 4).detach().requires_grad_(), rtol=0.03, atol=0.2)


def test_dropout_follows_the_seed_and_its_gradient_has_the_same_mask(device):
    run = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)))
    x = torch.ones(20_000, device=device, requires_grad=True)
    torch.manual_seed(1)
    (first, second), (later, _) = run(x), run(x)
    torch.manual_seed(1)
    assert torch.equal(run(x)[0], first)
    assert not torch.equal(first, second)
    assert not torch.equal(first, later)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.015)
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_checkpoints_inside_keep_less_and_repeat_their_dropout(device):
    def block(x, w):
        return F.dropout((x @ w).relu(), 0.5) @ w.t()

    def stack(wrap, x, w):
        for _ in range(3):
            x = wrap(block, x, w)
        return x

    x, w = leaves(device, (64, 8), (8, 256))
    plain = compiled(lambda x, w: stack(lambda f, *a: f(*a), x, w))
    frugal = compiled(lambda x, w: stack(lambda *a: checkpoint(*a, use_reentrant=False), x, w))
    assert saved_bytes(frugal, x, w) < saved_bytes(plain, x, w) / 10
    # The function is homogeneous in x, so this holds if both passes had the same masks.
    y = frugal(x, w).sum()
    assert_close((torch.autograd.grad(y, x)[0] * x).sum(), y, rtol=1e-3, atol=0)


def offloaded(function, *args):
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: (x.device, x.detach().cpu().clone().contiguous()), lambda p: p[1].to(p[0])
    ):
        return function(*args)


@pytest.mark.parametrize(
    "wrap",
    [
        offloaded,
        lambda *a: checkpoint(*a, use_reentrant=False),
        lambda *a: checkpoint(*a, use_reentrant=True),
    ],
    ids=["offloaded", "checkpoint", "reentrant"],
)
def test_hooks_outside_may_move_or_drop_what_is_saved(device, wrap):
    def function(x, w):
        return ((x @ w).tanh().t() @ x).sin()

    x, w = leaves(device, (5, 4), (5, 6))
    run = compiled(function)
    check(function, x.detach().t().requires_grad_(), w, ours=lambda *a: wrap(run, *a))


def test_custom_functions_and_hooks_keep_their_gradients(device):
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def backward(ctx, grad):
            return -grad

    def function(x, w):
        with torch.no_grad():
            scale = w.abs().max()
        return Reversed.apply(x @ w) * scale

    check(function, *leaves(device, (4, 5), (5, 6)))


@torch.library.custom_op("frazil_tests::spiral", mutates_args=())
def spiral(x: torch.Tensor, turns: int) -> torch.Tensor:
    assert x.is_contiguous()
    return (x * turns).sin()


spiral.register_fake(lambda x, turns: torch.empty_like(x))
spiral.register_autograd(
    lambda ctx, g: (g * ctx.turns * (ctx.saved_tensors[0] * ctx.turns).cos(), None),
    setup_context=lambda ctx, inputs, output: (
        ctx.save_for_backward(inputs[0]) or setattr(ctx, "turns", inputs[1])
    ),
)


@torch.library.custom_op("frazil_tests::count", mutates_args=["total"])
def count(total: torch.Tensor, x: torch.Tensor) -> None:
    total += x.sum()


def test_an_operator_that_we_lack_runs_in_pytorch_and_is_named_once(device, left_to_pytorch):
    def function(x, w, total):
        count(total, x.detach() * 2)
        return spiral(spiral((x @ w).flip(0), 2) @ w.t(), 3)

    run = compiled(function)
    for _ in range(4):
        inputs = *leaves(device, (4, 5), (5, 6)), torch.zeros((), device=device)
        check(function, *inputs, ours=run, rtol=1e-3, atol=1e-2)
    assert [line.split()[1] for line in left_to_pytorch] == [
        "frazil_tests.count.default",
        "frazil_tests.spiral.default",
    ]
    left_to_pytorch.clear()


NOTES = []


@torch.library.custom_op("frazil_tests::note", mutates_args=())
def note(x: torch.Tensor, label: str) -> torch.Tensor:
    NOTES.append(label)
    return x.clone()


note.register_fake(lambda x, label: torch.empty_like(x))
note.register_autograd(
    lambda ctx, g: (note(g, ctx.label.upper()), None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "label", inputs[1]),
)
note.register_effect(torch.library.EffectType.ORDERED)


def test_side_effects_happen_once_and_in_order(device, left_to_pytorch):
    def function(x):
        note(x.detach().exp(), "unused")
        return note(note(x * 2, "a").sin(), "b") + x

    NOTES.clear()
    check(function, *leaves(device, (4,)))
    assert NOTES == ["unused", "a", "b", "B", "A"] * 2
    assert "frazil_tests.note" in left_to_pytorch.pop()


def test_a_linear_system_is_solved_and_a_singular_one_raises(device, left_to_pytorch):
    def function(a, b):
        return torch.linalg.solve(a + 4 * torch.eye(3, device=device), b)

    check(function, *leaves(device, (3, 3), (3,)))
    if left_to_pytorch:  # Older versions of PyTorch trace no check.
        assert "check_errors" in left_to_pytorch.pop()
        with pytest.raises(torch.linalg.LinAlgError):
            compiled(function)(-4 * torch.eye(3, device=device), torch.ones(3, device=device))


def test_a_shape_that_depends_on_values_leaves_its_graph_to_pytorch(device, left_to_pytorch):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(lambda x: x[x > 0].exp().sum(), *leaves(device, (4, 5)))
    assert "aten.index" in left_to_pytorch.pop()


def test_a_result_is_freed_without_a_garbage_collection():
    run, [x] = compiled(lambda x: (x @ x).tanh()[0]), leaves("cpu", (4, 4))
    run(x)
    gc.disable()
    try:
        result = weakref.ref(run(x))()
    finally:
        gc.enable()
    assert result is None


def test_a_bad_index_raises():
    with pytest.raises(IndexError, match="7"):
        compiled(lambda x, i: x[i] + 1)(torch.ones(3), torch.tensor([7]))


def test_options_are_refused_and_modes_accepted():
    assert compiled(torch.exp, mode="reduce-overhead")(torch.zeros(())) == 1
    with pytest.raises(Exception, match="takes no options"):
        compiled(torch.sin, options={"triton.cudagraphs": True})(torch.zeros(()))
