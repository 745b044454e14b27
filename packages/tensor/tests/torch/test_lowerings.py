"""The table of lowerings as both doors use it: what it covers, its kernels, and users' entries.

test_opinfo.py checks each operator alone. Here a backward operator gets our forward one's results.
"""

import copy
import random
import re

import pytest

import frazil.tensor as ft

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from frazil.tensor._torch._compiled import CompiledGraph  # noqa: E402
from frazil.tensor._torch._convert.variants import functional_variant  # noqa: E402
from frazil.tensor._torch._table import LOWERINGS  # noqa: E402

aten = torch.ops.aten
pytestmark = pytest.mark.usefixtures("left_to_pytorch")


def test_all_of_core_aten_is_covered():
    def is_covered(op):
        if op._schema.is_mutable:
            return functional_variant(op) in LOWERINGS
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        return op in LOWERINGS or op.has_kernel_for_dispatch_key(composite)

    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    parts = [name.removeprefix("aten::").partition(".") for name in names]
    ops = [getattr(getattr(aten, name), overload or "default") for name, _, overload in parts]
    core = [op for op in ops if torch.Tag.core in op.tags]
    assert len(core) > 190
    assert [op for op in core if not is_covered(op)] == []


class Model(nn.Module):
    """`function(*weights)`. A weight is a module, or the shape of a parameter."""

    def __init__(self, function, *weights):
        super().__init__()
        self.function = function
        self.weights = nn.ParameterList(
            w if isinstance(w, nn.Module) else torch.randn(w) for w in weights
        )

    def forward(self, *inputs):
        return self.function(*(weight for weight in self.weights), *inputs)


def ours(x):
    return ft.asarray(x.detach())


def in_pytorch(run, model, inputs):
    y = run(*inputs)
    grads = torch.autograd.grad(y.sin().sum(), list(model.parameters()))
    return y, dict(zip(dict(model.named_parameters()), grads, strict=True))


def compiled(model, inputs):
    run = torch.compile(model, backend="frazil", fullgraph=True, dynamic=False)
    return in_pytorch(run, model, inputs)


def converted(model, inputs):
    module, inputs = ft.from_torch(model), [*map(ours, inputs)]
    grads = ft.grad(lambda m: ft.sin(m(*inputs)).sum())(module)
    found = {name: torch.from_dlpack(x) for name, x in grads.named_parameters()}
    return torch.from_dlpack(module(*inputs)), found


def check(door, device, model, *inputs, atol=1e-4):
    """Against eager PyTorch on the CPU."""
    expected = in_pytorch(model, model, inputs)
    found = door(copy.deepcopy(model).to(device), [x.to(device) for x in inputs])
    assert_close(found, expected, rtol=1e-3, atol=atol, check_device=False)


both_doors = pytest.mark.parametrize("door", [compiled, converted])


@both_doors
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags(door, device, mode):
    def function(table, factors, indices, offsets):
        y = F.embedding_bag(
            indices,
            table,
            offsets,
            mode=mode,
            per_sample_weights=factors if mode == "sum" else None,
            include_last_offset=mode != "mean",
            padding_idx=2,
        )
        return y + factors[0]

    indices, offsets = torch.tensor([4, 1, 2, 2, 0, 4, 4, 3]), torch.tensor([0, 3, 3, 4, 8])
    check(door, device, Model(function, (5, 3), (8,)), indices, offsets)


@both_doors
def test_embedding_by_frequency(door, device):
    model = nn.Embedding(5, 3, padding_idx=1, scale_grad_by_freq=True)
    check(door, device, model, torch.tensor([[4, 1, 2], [2, 2, 0]]))


@both_doors
@pytest.mark.parametrize("align_corners", [False, True])
def test_spatial_transformer(door, device, align_corners):
    def function(images, theta):
        grid = F.affine_grid(theta / 2, (2, 3, 4, 5), align_corners=align_corners)
        return F.grid_sample(images, grid, align_corners=align_corners)

    check(door, device, Model(function, (2, 3, 6, 7), (2, 2, 3)))


@both_doors
def test_volumes(door, device):
    model = nn.Sequential(
        nn.Conv3d(2, 4, 3, padding=1),
        nn.MaxPool3d(2),
        nn.ConvTranspose3d(4, 2, 2, stride=2, groups=2),
        nn.AvgPool3d(2),
    )
    check(door, device, model, torch.randn(2, 2, 4, 6, 4))


@both_doors
def test_pooling_of_channels_last_images(door, device):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1))
    x = torch.randn(2, 3, 6, 6).to(memory_format=torch.channels_last)
    check(door, device, model.to(memory_format=torch.channels_last), x)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("is_packed", [False, True])
def test_recurrent_layers(device, layer, is_packed):
    def function(layers, x):
        if is_packed:
            x = pack_padded_sequence(x, [2, 5, 3], batch_first=True, enforce_sorted=False)
        y, last = layers(x)
        y = pad_packed_sequence(y, True, 0.5, 6)[0] if is_packed else y
        return torch.cat([part.flatten() for part in (y, *last)])

    layers = layer(4, 6, 2, bias=layer is not nn.RNN, batch_first=True, bidirectional=True)
    check(converted, device, Model(function, layers, (3, 5, 4)))


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_recurrent_cells(device, cell):
    model = Model(lambda step, x: torch.cat([*step(x, step(x))]), cell(4, 6), (3, 4))
    check(converted, device, model)


def test_ctc(device):
    def function(scores, targets):
        return F.ctc_loss(scores.log_softmax(-1), targets, (7, 5), (3, 2), reduction="none")

    check(converted, device, Model(function, (7, 2, 4)), torch.tensor([[1, 1, 3], [2, 3, 0]]))


@both_doors
def test_experts(door, device):
    x, weights = (torch.randint(-2, 3, shape).bfloat16() for shape in ((32, 16), (3, 16, 8)))
    ends, experts = torch.tensor([8, 8, 32], dtype=torch.int32), (torch.arange(32) >= 8) * 2
    by_row = Model(lambda x, w: (x[:, None] @ w[experts])[:, 0] / 16, (), ())
    grouped = Model(lambda x, w, ends: F.grouped_mm(x, w, offs=ends).float() / 16, (), ())
    by_row.weights = nn.ParameterList([x.float(), weights.float()])
    grouped.weights = nn.ParameterList([x, weights])
    found = door(grouped.to(device), [ends.to(device)])
    options = {"rtol": 0.02, "atol": 0.01, "check_dtype": False, "check_device": False}
    assert_close(found, in_pytorch(by_row, by_row, ()), **options)


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming"])
def test_windows_and_frequencies(name):
    def function(w):
        window = getattr(torch, f"{name}_window")
        parts = [window(n, periodic) for n in (0, 1, 6) for periodic in (False, True)]
        return w * torch.cat([*parts, torch.fft.fftfreq(5, 0.5), torch.fft.rfftfreq(4)])

    check(converted, "cpu", Model(function, ()))


@pytest.mark.parametrize(
    ("draw", "quartiles"),
    [(lambda x: x.cauchy_(1, 2), [-1, 1, 3]), (lambda x: x.geometric_(0.1), [3, 7, 14])],
)
def test_distributions(draw, quartiles):
    ft.random.seed(0)
    found = ft.from_torch(Model(lambda x: draw(x.clone())))(ft.zeros(50_000))
    assert ft.quantile(found, [0.25, 0.5, 0.75]).tolist() == pytest.approx(quartiles, abs=0.1)


def test_a_median_shares_its_gradient_among_ties():
    check(converted, "cpu", Model(lambda w, x: (x + w - w.detach()).median(), (5,)), torch.ones(5))


@both_doors
def test_clamp_has_pytorchs_gradients_at_its_bounds(door, device):
    def function(x, low, high):
        numbers = x.clamp(-1, 1), x.clamp(min=0), x.clamp_max(1), x.clamp(1, 1), x.clamp(1, 0)
        tensors = x.clamp(low, high), x.clamp_min(low), x.clamp_max(high), x.clamp(high, low)
        return torch.stack([*numbers, *tensors, x.clamp(high.detach(), high.detach())])

    model = Model(function, (5,), (), ())
    for weight, value in zip(model.weights, ([-2.0, -1, 0, 1, 2], -1.0, 1.0), strict=True):
        weight.data = torch.tensor(value)
    check(door, device, model)


@both_doors
def test_unpooling_of_windows_that_overlap(door, device):
    def function(x):
        return F.max_unpool2d(*F.max_pool2d(x, 3, 1, return_indices=True), 3, 1)

    check(door, device, Model(function, (2, 2, 5, 6)))


@both_doors
def test_group_norms_statistics_have_gradients(door, device):
    def function(x):
        _, mean, scale = torch.native_group_norm(x, None, None, 2, 4, 3, 2, 1e-5)
        return mean + scale

    check(door, device, Model(function, (2, 4, 3)))


@both_doors
def test_weights_and_buffers_that_are_not_aligned(door, left_to_pytorch):
    original, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), torch.randn(5, 3)
    model = copy.deepcopy(original)
    for w in (*model.parameters(), *model.buffers()):
        memory = torch.frombuffer(bytearray(w.nbytes + 1), dtype=w.dtype, offset=1)
        w.data = memory.view_as(w).copy_(w.data)
    assert_close(door(model, [x]), in_pytorch(original, original, [x]), rtol=1e-3, atol=1e-4)
    if door is compiled:
        assert_close(model.state_dict(), original.state_dict())
        assert "not aligned" in left_to_pytorch.pop()


@pytest.fixture
def kernels(monkeypatch):
    """Compiles a model for the CPU, checks it, and gives a line for each kernel of both passes."""
    plans, forward = [], CompiledGraph.forward

    def noted(self, arguments):
        plans.append(self.program(self._tag(arguments)).native.describe())
        return forward(self, arguments)

    def describe(model, *inputs, **tolerance):
        check(compiled, "cpu", model, *inputs, **tolerance)
        return plans.pop()

    monkeypatch.setattr(CompiledGraph, "forward", noted)
    return describe


def cross_entropy_under_cuda_autocast(logits, labels):
    return F.nll_loss(logits.log_softmax(1).float(), labels)


@pytest.mark.parametrize(
    "loss",
    [lambda x, labels: F.cross_entropy(x.float(), labels), cross_entropy_under_cuda_autocast],
)
def test_cross_entropy_stores_only_the_logits_and_their_gradient(kernels, loss):
    def function(w, labels):
        return loss((w @ w.t()).bfloat16().view(2, 25, 50).view(-1, 50), labels)

    plan = kernels(Model(function, (50, 3)), torch.randint(50, (50,)), atol=4e-3)
    assert len(re.findall(r"\((?:50|2, 25), 50\)", plan)) <= 3, plan
    # The backward pass takes each row's maximum and sum from the forward pass.
    assert len(re.findall(r"\bmax\b", plan)) == 1, plan


def test_max_pooling_keeps_a_byte_for_each_window(kernels):
    plan = kernels(Model(lambda x: F.max_pool2d(x, 3, 2, 1), (2, 3, 8, 8)))
    assert plan.count("max_pool ->") == plan.count("max_pool_gradient ->") == 1
    assert "uint8(2, 3, 4, 4)" in plan
    assert not re.search("int64|scatter", plan)


@pytest.mark.parametrize(
    ("function", "pads"),
    [
        (lambda x: x[0] * x[1] * x[2], 0),
        (lambda x: torch.cat([-x[..., 32:], x[..., :32]], -1), 0),
        (lambda x: x[:, 1] * x[:, 2], 1),
        (lambda x: x[:, 1:3] * x[:, 2:4], 2),
        (lambda x: x[:2, :2] * x[1:, 2:], 4),
        (lambda x: sum(x[..., i] * i for i in range(0, 64, 3)), 1),
    ],
)
def test_the_gradients_of_slices_are_joined(kernels, function, pads):
    assert kernels(Model(function, (3, 4, 64))).count("pad ->") == pads


def test_random_strided_views():
    rng = random.Random(0)
    for _ in range(150):
        size = [rng.randint(1, 4) for _ in range(rng.randint(0, 4))]
        view = size, [rng.choice([0, 1, 1, 2, 3, 4, 12, 16, 50]) for _ in size], rng.randint(0, 3)
        x, new = torch.randn(700, requires_grad=True), torch.randn(size)
        y, pull = ft.vjp(lambda x, v=view: LOWERINGS[aten.as_strided.default](x, *v), ours(x))
        assert_close(torch.from_dlpack(y), x.as_strided(*view))
        places = torch.arange(700).as_strided(*view).flatten()
        expected = torch.zeros(700).index_add(0, places, new.flatten())
        assert_close(torch.from_dlpack(pull(ours(new))[0]), expected)
        if len(places.unique()) == len(places):
            y = LOWERINGS[aten.as_strided_scatter.default](ours(x), ours(new), *view)
            assert_close(torch.from_dlpack(y), x.as_strided_scatter(new, *view))


def overlapping_chunks(x):
    """As Longformer cuts a sequence, whose steps are not on the first axis."""
    x = (x * 2).transpose(0, 1)
    return x.as_strided((3, 3, 4, 5), (5, 30, 15, 1))


def written_through_a_view(x):
    y = x.permute(2, 0, 1) * 2
    y.as_strided((4, 2), (30, 2), 1).mul_(x[:4, 0, :2])
    return y


@both_doors
@pytest.mark.parametrize("function", [overlapping_chunks, written_through_a_view])
def test_as_strided_of_a_transposed_tensor(door, device, function):
    check(door, device, Model(function, (8, 3, 5)))


def test_as_strided_looks_nothing_up(kernels):
    plan = kernels(Model(lambda x: x.sin().as_strided((3, 4, 2), (1, 20, 6), 2) * 2, (90,)))
    assert not re.search("int64|gather|scatter", plan), plan


def custom_op(name):
    """A new operator, so that no test sees another's lowering."""

    @torch.library.custom_op(f"frazil_lowered::{name}", mutates_args=())
    def op(x: torch.Tensor, y: torch.Tensor, *, scale: float = 1.0) -> list[torch.Tensor]:
        op.calls += 1
        return [x * y * scale, x + y]

    def save(ctx, inputs, keyword_only_inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.scale = keyword_only_inputs["scale"]

    def backward(ctx, grads):
        x, y = ctx.saved_tensors
        return grads[0] * y * ctx.scale + grads[1], grads[0] * x * ctx.scale + grads[1]

    op.calls = 0
    op.register_fake(lambda x, y, *, scale=1.0: [torch.empty_like(x), torch.empty_like(x)])
    op.register_autograd(backward, setup_context=save)
    return op, Model(lambda x, y: torch.cat(op(x, y, scale=3.0)), (2, 3), (2, 3))


@both_doors
def test_a_registered_lowering_replaces_the_operator(door, device):
    op, model = custom_op(f"{door.__name__}_{device[:3]}")

    def lowering(x, y, *, scale=1.0):
        return [x * y * scale, x + y]

    assert ft.register_lowering(op)(lowering) is lowering
    check(door, device, model)
    assert op.calls == 1  # For the expected values.


@pytest.mark.parametrize(
    ("name", "lowering"),
    [
        ("shape", lambda x, y, scale: [x, y[0]]),
        ("dtype", lambda x, y, scale: [x, y > 0]),
        ("count", lambda x, y, scale: [x]),
        ("type", lambda x, y, scale: [x, torch.ones(2, 3)]),
    ],
)
def test_a_lowering_with_other_results_is_named(name, lowering):
    op, model = custom_op(name)
    ft.register_lowering(op)(lowering)
    with pytest.raises(TypeError, match=rf"lowering of frazil_lowered\.{name}"):
        compiled(model, ())


def test_what_cannot_be_registered():
    with pytest.raises(TypeError, match="expected a PyTorch operator"):
        ft.register_lowering(torch.add)
    for op in (aten.add_.Tensor, aten.add_):
        with pytest.raises(ValueError, match="writes to an argument"):
            ft.register_lowering(op)
