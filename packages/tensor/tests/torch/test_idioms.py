"""Hand-written formulas become PyTorch's fused functions, and keep their meaning."""

import math

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional

from frazil.tensor._torch._idioms import recognizing  # noqa: E402

FUSED = {"gelu", "rms_norm", "scaled_dot_product_attention", "cross_entropy"}
CAUSAL = torch.ones(5, 5, dtype=torch.bool).triu(1)
EMPTY_ROW = CAUSAL | (torch.arange(5) == 2)[:, None]
ROOT = math.sqrt(2 / math.pi)


class Calls(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.__name__ in FUSED:
            self.made.append((func.__name__, args, result))
        return result


def run(function, shapes, dtype=torch.float64):
    """Checks values and gradients, and returns the fused calls whose results were used."""
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    expected = function(*inputs)
    with Calls() as calls, recognizing():
        found = function(*inputs)
    seed = torch.randn_like(expected)
    used = torch.autograd.grad(
        found, [*inputs, *(call[2] for call in calls.made)], seed, allow_unused=True
    )
    tolerance = 1e-6 if dtype is torch.float64 else 0.1
    torch.testing.assert_close(
        (found, used[: len(inputs)]),
        (expected, torch.autograd.grad(expected, inputs, seed, allow_unused=True)),
        rtol=tolerance,
        atol=tolerance,
    )
    return [call for call, g in zip(calls.made, used[len(inputs) :], strict=True) if g is not None]


def names(calls):
    return [call[0] for call in calls]


@pytest.mark.parametrize(
    "gelu",
    [
        lambda x: 0.5 * x * (1.0 + torch.tanh(ROOT * (x + 0.044715 * torch.pow(x, 3.0)))),
        lambda x: x * 0.5 * (1.0 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x))),
        lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))),
        lambda x: x * (1 + (x * 0.5**0.5).erf()) / 2,
    ],
)
def test_gelu_in_any_order_of_factors(gelu):
    assert names(run(lambda x: gelu(2 * x + 1), [(3, 4)])) == ["gelu"]


def llama_norm(x, w):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
    return w * wide.to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "norm",
    [
        llama_norm,
        lambda x, w: x * torch.rsqrt(torch.mean(x * x, dim=(-1,), keepdim=True) + 0.1) * (1 + w),
        lambda x, w: w * (x / (0.1 + x.square().mean(2, True)).sqrt()),
    ],
)
def test_rms_norm_takes_in_its_weight_and_casts(norm, dtype):
    ((name, args, _),) = run(norm, [(2, 3, 8), (8,)], dtype)
    assert (name, args[0].dtype) == ("rms_norm", dtype)


def repeated(x):
    return x[:, :, None].expand(2, 2, 2, 5, 3).reshape(2, 4, 5, 3)


def in_place(scores, bias):
    scores /= 3
    scores += bias
    return scores.masked_fill_(CAUSAL, -math.inf)


@pytest.mark.parametrize(
    "change",
    [
        lambda s, b: s,
        lambda s, b: b + s * 0.3,
        lambda s, b: s / torch.full([], 2.0) + b + b[0],
        lambda s, b: (s + b).masked_fill(CAUSAL, -math.inf),
        lambda s, b: s.masked_fill(EMPTY_ROW, -1e9),
        lambda s, b: (s.view(1, 2, 4, 5, 5) + b[:2, None]).view(-1, 4, 5, 5),
        in_place,
    ],
)
def test_attention_with_scales_biases_and_masks(change):
    def attention(q, k, v, bias):
        weights = change(q @ repeated(k).transpose(2, 3), bias).softmax(dim=-1)
        return F.dropout(weights, 0.5, training=False) @ repeated(v)

    ((name, args, _),) = run(attention, [(2, 4, 5, 3), (2, 2, 5, 3), (2, 2, 5, 3), (4, 5, 5)])
    assert (name, args[1].shape[1]) == ("scaled_dot_product_attention", 2)


def test_fused_attention_gets_heads_that_are_not_repeated():
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, repeated(k), v.repeat_interleave(2, dim=1))

    ((_, args, _),) = run(attention, [(2, 4, 5, 3), (2, 2, 5, 3), (2, 2, 5, 3)])
    assert args[1].shape[1] == args[2].shape[1] == 2


def test_cross_entropy():
    labels = torch.tensor([0, 2, 1])
    loss = run(lambda x: F.nll_loss(F.log_softmax(x, -1), labels, ignore_index=2), [(3, 4)])
    assert names(loss) == ["cross_entropy"]


def changed_source(x):
    x = x + 0
    with torch.no_grad():
        root = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1)
    return x * root


def changed_weights(x):
    weights = (x @ x.mT).softmax(-1).clone()
    weights[..., 0] = 0
    return weights @ x


def changed_through_data(x):
    scores = x @ x.mT
    scores.data.mul_(2)
    return scores.softmax(-1) @ x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.044715 * x**3))),
        lambda x: 0.5 * x.cos() * (1 + torch.erf(x / math.sqrt(2))),
        lambda x: x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 0.1),
        lambda x: x * torch.rsqrt(x.detach().pow(2).mean(-1, keepdim=True) + 0.1),
        lambda x: (x @ x.mT).softmax(-2) @ x,
        lambda x: (x @ x.mT).tanh().softmax(-1) @ x,
        lambda x: (x @ x.mT).masked_fill(CAUSAL, -3.0).softmax(-1) @ x,
        lambda x: (x @ x.mT).softmax(-1).half().double() @ x,
        lambda x: torch.add(x @ x.mT, x, alpha=2).softmax(-1) @ x,
        lambda x: F.nll_loss(F.log_softmax(x[0], 0), torch.arange(5)),
        changed_source,
        changed_weights,
        changed_through_data,
    ],
)
def test_what_only_looks_alike_is_left_alone(function):
    assert not run(function, [(2, 5, 5)])


@pytest.mark.parametrize("returns_weights", [False, True])
def test_dropout_is_fused_only_if_nothing_else_sees_its_mask(returns_weights):
    def attention(x):
        weights = F.dropout((x @ x.transpose(1, 2)).softmax(-1), 0.5)
        return (weights @ x, weights) if returns_weights else weights @ x

    traced = torch.fx.symbolic_trace(attention)
    for graph, is_fused in ((None, False), (traced.graph, not returns_weights)):
        with Calls() as calls, recognizing(graph):
            traced(torch.ones(1, 4, 4))
        assert bool(calls.made) == is_fused


def test_autocast_does_not_round_a_mask_to_infinity():
    x, mask = torch.randn(1, 5, 4), EMPTY_ROW * torch.finfo(torch.float32).min
    with torch.autocast("cpu"):
        expected = (x @ x.mT + mask).softmax(-1) @ x
        with Calls() as calls, recognizing():
            found = (x @ x.mT + mask).softmax(-1) @ x
    assert calls.made
    torch.testing.assert_close(found, expected, rtol=0.05, atol=0.05)


def test_symbolic_sizes_and_inference_mode():
    from torch.fx.experimental.proxy_tensor import make_fx

    def block(x, w):
        with Calls() as calls, recognizing():
            y = llama_norm(x, w)
            y = (y @ y.transpose(-1, -2) * 0.5).softmax(-1) @ y
        assert names(calls.made)[-2:] == ["rms_norm", "scaled_dot_product_attention"]
        return y

    make_fx(block, tracing_mode="symbolic")(torch.randn(2, 3, 5, 8), torch.ones(8))
    with torch.inference_mode():
        block(torch.randn(2, 3, 5, 8), torch.ones(8))
