"""The kernels that the torch.compile back end chooses: attention, TF32, and PyTorch's streams."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
from torch.nn import functional as F  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402

from frazil.tensor._torch._compiled import CompiledGraph  # noqa: E402

KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


@pytest.fixture(autouse=True)
def plans(monkeypatch):
    """The kernels of each call's program, as text."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    found, forward = [], CompiledGraph.forward

    def noted(self, arguments):
        found.append(self.program(self._tag(arguments)).native.describe())
        return forward(self, arguments)

    monkeypatch.setattr(CompiledGraph, "forward", noted)
    return found


def compiled(function):
    return torch.compile(function, backend="frazil", fullgraph=True, dynamic=False)


def error(got, expected):
    return ((got.double() - expected.double()).norm() / expected.double().norm()).item()


def heads(device, length, dtype=torch.bfloat16):
    shape = 2, length, 4, 64
    make = lambda: torch.randn(shape, device=device, dtype=dtype).transpose(1, 2)  # noqa: E731
    return [make().requires_grad_() for _ in "qkv"]


def with_gradients(function, *inputs):
    y = function(*inputs)
    weights = torch.linspace(-1, 1, y.numel(), device=y.device).reshape(y.shape).mul(997).sin()
    return y, *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], weights.to(y.dtype))


def assert_like_float64(function, inputs, bound, ours=None):
    got = with_gradients(ours or compiled(function), *inputs)
    wide = [x.detach().double().requires_grad_() if x.requires_grad else x for x in inputs]
    with sdpa_kernel(SDPBackend.MATH):
        expected = with_gradients(function, *wide)
    assert max(map(error, got, expected)) < bound


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("mask", ["causal", "padding"])
def test_each_of_pytorchs_attentions_becomes_ours(cuda, plans, kernel, mask):
    if kernel == SDPBackend.FLASH_ATTENTION and mask == "padding":
        pytest.skip("PyTorch has no such kernel")
    shown = torch.arange(77, device=cuda) < torch.tensor([77, 50], device=cuda).view(2, 1, 1, 1)

    def function(q, k, v, shown):
        given = shown.expand(2, 1, 77, 77) if mask == "padding" else None
        return F.scaled_dot_product_attention(q, k, v, given, is_causal=mask == "causal")

    with sdpa_kernel(kernel):
        assert_like_float64(function, [*heads(cuda, 77), shown], 0.01)
    assert plans[0].count("attention ->") == plans[0].count("attention_gradient ->") == 1


def test_a_mask_has_a_gradient(device):
    bias = torch.randn(1, 4, 40, 40, device=device, requires_grad=True)
    inputs = [*heads(device, 40, torch.float32), bias]
    assert_like_float64(lambda *a: F.scaled_dot_product_attention(*a), inputs, 1e-5)


@pytest.mark.parametrize(("shift", "is_needed"), [(0, False), (1, True), (40, False)])
def test_a_constant_mask_is_dropped_if_it_is_causal_or_hides_nothing(
    device, plans, shift, is_needed
):
    def function(q, k, v):
        at = torch.arange(40, device=q.device)
        return F.scaled_dot_product_attention(q, k, v, at <= at[:, None] + shift)

    assert_like_float64(function, heads(device, 40, torch.float32), 1e-5)
    run = compiled(lambda q, k, v: function(q, k, v))
    graph = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CompiledGraph, "profile", graph, raising=False)
        run(*heads(device, 40, torch.float32))
    (operands,) = (inputs for name, inputs, *_ in graph if name == "attention")
    assert len(operands) == 3 + is_needed


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize(("length", "dtype"), [(64, "bfloat16"), (77, "float16"), (64, "float32")])
def test_dropout_in_attention_has_one_mask_in_both_passes(cuda, kernel, length, dtype):
    if dtype == "float32" and kernel != SDPBackend.EFFICIENT_ATTENTION:
        pytest.skip("PyTorch has no such kernel")
    q, k, v = heads(cuda, length, getattr(torch, dtype))
    run = compiled(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, dropout_p=0.25))

    def seeded(q, k, v):
        torch.manual_seed(3)
        return run(q, k, v)

    with sdpa_kernel(kernel):
        # With equal scores, and values that are columns of the identity, the result is the mask.
        identity = torch.eye(length, 128, device=cuda, dtype=q.dtype).expand(2, 4, -1, -1)
        parts = [
            seeded((q * 0).detach().requires_grad_(), k, (v * 0 + part).detach().requires_grad_())
            for part in identity.split(64, -1)
        ]
        kept = torch.cat(parts, -1)[..., :length] != 0
        assert kept.float().mean().item() == pytest.approx(0.75, abs=0.015)
        assert not torch.equal(kept[0], kept[1])
        assert not torch.equal(seeded(q, k, v), run(q, k, v))
        by_hand = lambda q, k, v: ((q @ k.mT / 8).softmax(-1) * kept / 0.75) @ v  # noqa: E731
        assert_like_float64(by_hand, [q, k, v], 0.01, ours=seeded)


@pytest.mark.parametrize("through_data", [False, True])
def test_layers_share_a_boolean_mask_until_it_changes(device, plans, through_data):
    def function(q, k, v, mask):
        mask = mask.clone()
        for _ in range(2):
            q = F.scaled_dot_product_attention(q, k, v, mask)
        (mask.data if through_data else mask)[..., 1:7] = False
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)

    mask = (torch.rand(2, 1, 96, 96, device=device) < 0.6).mT
    mask[..., 0] = True
    assert_like_float64(lambda *qkv: function(*qkv, mask), heads(device, 96), 0.03)
    assert plans[0].count("attention_gradient") == 3


def test_a_boolean_mask_is_converted_once_even_if_first_in_inference_mode(plans):
    def function(q, k, v):
        with torch.inference_mode():
            first = F.scaled_dot_product_attention(q, k, v, mask)
        for _ in range(2):
            q = F.scaled_dot_product_attention(q, k, v, mask)
        return q + first

    mask = torch.rand(16, 16) < 0.6
    assert_like_float64(function, heads("cpu", 16), 0.03)
    assert plans[0].count("-> bfloat16(16, 16)") == 1


def test_layers_share_one_copy_of_a_constant_mask(monkeypatch):
    from frazil.tensor import _native

    def function(q, k, v):
        distance = (torch.arange(16)[:, None] - torch.arange(16)).abs()
        for mask in [distance < 3, distance < 5] * 2:
            q = F.scaled_dot_product_attention(q, k, v, mask)
        return q

    masks, attention = [], _native.attention
    monkeypatch.setattr(_native, "attention", lambda *a: masks.append(a[3]) or attention(*a))
    assert_like_float64(function, heads("cpu", 16, torch.float32), 1e-5)
    assert [_native.same_value(masks[0], x) for x in masks[:4]] == [True, False] * 2


def test_a_permuted_bias_with_dropout_stays_in_the_kernel(cuda, plans):
    bias = torch.randn(96, 96, 4, device=cuda, dtype=torch.bfloat16, requires_grad=True)

    def function(q, k, v, bias, rate=1e-9):
        return F.scaled_dot_product_attention(q, k, v, bias.permute(2, 0, 1)[None], rate)

    assert_like_float64(function, [*heads(cuda, 96), bias], 0.02)
    assert "attention_gradient" in plans[0]


def test_attention_written_by_hand_is_fused(device, plans):
    def function(q, k, v):
        return ((q * 0.125) @ k.transpose(-2, -1)).softmax(dim=-1) @ v

    assert_like_float64(function, heads(device, 40, torch.float32), 1e-5)
    assert plans[0].count("attention ->") == plans[0].count("attention_gradient ->") == 1


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_follows_pytorchs_flags(cuda, monkeypatch, allowed):
    x, w = (torch.randn(n, 64, 8, 8, device=cuda, requires_grad=True) for n in (32, 64))
    for flags, function in [
        (torch.backends.cuda.matmul, lambda x, w: x.flatten(1) @ w.flatten(1).t()),
        (torch.backends.cudnn, lambda x, w: F.conv2d(x, w[..., :3, :3])),
    ]:
        monkeypatch.setattr(flags, "allow_tf32", allowed)
        got = with_gradients(compiled(function), x, w)
        expected = with_gradients(function, x.double(), w.double())
        rounds = allowed and torch.cuda.get_device_capability() >= (8, 0)
        worst = max(map(error, got, expected))
        assert 1e-5 < worst < 1e-3 if rounds else worst < 1e-5


def test_a_product_with_unaligned_rows_is_exact(cuda, plans):
    x, w, b = (
        torch.randint(-1, 2, shape, device=cuda).bfloat16().requires_grad_()
        for shape in ((1031, 259), (4099, 259), (4099,))
    )
    y = compiled(F.linear)(x, w, b)
    assert "(1031, 4104)" in plans[0]
    g = (torch.rand_like(y) < 0.02).to(y.dtype)
    got = y, *torch.autograd.grad(y, (x, w, b), g)
    x, w, b, g = (t.double() for t in (x, w, b, g))
    for ours, exact in zip(got, (x @ w.t() + b, g @ w, g.t() @ x, g.sum(0)), strict=True):
        assert torch.equal(ours.double(), exact)


def test_it_runs_on_the_current_stream_and_never_waits(cuda):
    run = compiled(lambda x, w: (x @ w).relu() @ w)
    w = torch.eye(256, device=cuda, requires_grad=True)
    x = torch.zeros(256, 256, device=cuda)

    def is_ahead(stream, cycles):
        w.grad = None
        x.zero_()
        torch.cuda._sleep(cycles)
        y = run(x.fill_(2), w)
        y.sum().backward()
        is_busy = not stream.query()
        assert (y == 2).all()
        assert (w.grad == 2 * 2 * 256).all()
        return is_busy

    for stream in [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(34))]:
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                run(x.zero_(), w).sum().backward()
            # A busy host may be slower than the sleep once, but one that waits is so always.
            assert any(is_ahead(stream, 10_000_000 << doublings) for doublings in range(8))


@pytest.mark.parametrize("keeps", [False, True])
def test_a_large_backward_pass_frees_and_allocates_as_it_goes(device, plans, keeps):
    def function(x, *weights):
        first = x
        for weight in weights:
            x = (x * weight).sin().cumsum(0)
        return x * first * weights[0]

    inputs = [torch.rand(2, 1 << 20, device=device, requires_grad=True) for _ in range(11)]
    y = compiled(function)(*inputs)
    assert plans[0].count("deliver") > 3
    expected = torch.autograd.grad(function(*inputs).sum(), inputs)
    for last in [False] * keeps + [True]:
        got = torch.autograd.grad(y.sum(), inputs, retain_graph=not last)
        assert max(map(error, got, expected)) < 1e-5


def test_its_memory_is_pytorchs(cuda):
    import frazil.tensor as ft

    run = compiled(lambda x: ((x @ x).tanh() @ x).sum())
    x = torch.randn(2048, 2048, device=cuda, requires_grad=True)
    run(x).backward()
    x.grad = None
    ours, before = ft.cuda.memory_allocated(), torch.cuda.memory_allocated()
    y = run(x)
    assert torch.cuda.memory_allocated() >= before + x.nbytes
    assert ft.cuda.memory_allocated() == ours
    del y
    assert torch.cuda.memory_allocated() == before
    with pytest.raises(torch.OutOfMemoryError):
        compiled(lambda v: (v @ v.t()).exp() @ v)(torch.ones(2**19, 8, device=cuda))
    assert run(x).isfinite()


def test_a_bad_label_fails_an_assertion_on_the_gpu(cuda):
    program = """
import torch
loss = torch.compile(torch.nn.functional.cross_entropy, backend="frazil")
print(loss(torch.ones(2, 3, device="cuda"), torch.tensor([0, 7], device="cuda")).item())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode != 0
    assert "an index or a label is out of range" in done.stderr + done.stdout
