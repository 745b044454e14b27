"""Views, writes and autograd's features mean in a converted module what they mean in PyTorch."""

import contextlib
import random

import pytest

import frazil.tensor as ft

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.w = function, nn.Parameter(torch.randn(4, 6, dtype=torch.float64))

    def forward(self, x):
        return self.function(x, self.w)


def close(found, expected):
    torch.testing.assert_close(torch.from_dlpack(found), expected.detach())


def check(function, transform=lambda f: f):
    """The result, both gradients, and the weight afterwards."""
    original, x = Calls(function), torch.randn(4, 6, dtype=torch.float64)
    model = ft.from_torch(original)

    def loss(model, x):
        y = model(x)
        return (y * y).sum(), y

    (gradients, dx), y = transform(ft.grad(loss, (0, 1), has_aux=True))(model, ft.asarray(x))
    total, expected = loss(original, x.requires_grad_())
    (total + 0 * (x + original.w).sum()).backward()
    wanted = original.w.grad, x.grad
    for pair in zip((y, gradients.w, dx, model.w), (expected, *wanted, original.w), strict=True):
        close(*pair)


def no_grad_region(x, w):
    with torch.no_grad():
        scale, same = w.abs().max(), w.to(w.dtype)
        with torch.enable_grad():
            y = x * w
    return y / scale + same


def write_to_a_weight(x, w):
    with torch.no_grad():
        w.clamp_(-0.5, 0.5)
    w.data[0] *= 2
    return x * w


def replace_data(x, w):
    y = x + w
    y.data = y.data.sign()
    return y * w


def write_to_detached(x, w):
    y = x + 1
    detached = y.detach()
    detached += w
    return y + 2 * detached


def copies_are_not_views(x, w):
    y = (x * w).T + 1
    y.contiguous().zero_()
    y.reshape(-1).zero_()
    y.T.reshape(-1)[::5] = 7
    return y


def channels_stay_last(x, w):
    functional = nn.functional
    y = (x * w).view(1, 2, 4, 3).permute(0, 3, 1, 2)
    kernel = w[:2, :3, None, None]
    results = [
        functional.conv2d(y, kernel),
        functional.batch_norm(y, None, None, training=True),
        functional.group_norm(y, 1),
        functional.max_pool2d(y, (1, 2)),
        functional.adaptive_avg_pool2d(y, 2),
        functional.interpolate(y, scale_factor=2),
        functional.pad(y, (1, 1)),
        torch.cat([y, y]),
        torch.cat([y, y.contiguous()]),
    ]
    with torch.no_grad():
        for result in results:
            result.contiguous().zero_()
    return torch.cat([result.flatten() for result in results])


def frozen_for_a_while(x, w):
    w.requires_grad_(False)
    y = x * w
    w.requires_grad = True
    return y + w.sin()


def distributions(x, w):
    normal = torch.distributions.Normal(w, w.exp())
    return normal.log_prob(x) + torch.distributions.Categorical(logits=w).entropy()[:, None]


def in_place_views(x, w):
    y = x + w
    z = y[1:]
    z.unsqueeze_(0).transpose_(0, 1).squeeze_(1).t_()
    z += 1
    return z.T + y[:3]


def out_arguments(x, w):
    with torch.no_grad():
        y, values, indices = x.new_empty(0), x.new_zeros(2, 4), x.new_empty(0, dtype=torch.long)
        torch.mul(x, w, out=y)
        torch.max(y, 1, out=(values[1], indices))
    return x * y + values.sum(0)[:, None] * indices[:, None]


def strided(x, w):
    y = (x * w).T + 1
    y.as_strided((2, 2), (7, 2), 3).mul_(2)
    return y[1:].as_strided((3, 3), (1, 6))


def masked_writes(x, w):
    y = x + w
    y[y < 0] = 0
    y[:, torch.tensor([0, 2])] += w[:, :2]
    return y.masked_fill_(x > 1, 3).index_add_(0, torch.tensor([1, 1]), x[:2])


def tensors_as_numbers(x, w):
    count = torch.div(7, 2, rounding_mode="trunc")
    first, _ = (x * w).tensor_split(torch.tensor([1]))
    return {"3 1.5": first}[f"{count} {torch.mul(0.5, 3):.1f}"][:, :count]


def packed_sequences(x, w):
    rnn = nn.utils.rnn
    packed = rnn.pack_padded_sequence((x * w).view(3, 4, 2), [2, 3, 1], True, enforce_sorted=False)
    packed = packed._replace(data=packed.data.cumsum(0))
    padded, lengths = rnn.pad_packed_sequence(packed, padding_value=2, total_length=5)
    return padded * lengths[:, None]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -ctx.factor * grad, None


class Several(torch.autograd.Function):
    @staticmethod
    def forward(x, w, power=2):
        return x.round() * w, "label", x.abs(), x.argmax(1)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], None, output[0])
        ctx.mark_non_differentiable(output[2])
        ctx.weights = {"w": inputs[1]}

    @staticmethod
    def backward(ctx, grad, *others):
        x, _, y = ctx.saved_tensors
        return (grad * ctx.weights["w"] + y).float(), grad * x, None


def several_results(x, w):
    y, _, size, places = Several.apply(x, w[0])
    return y * size + places[:, None]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.mul_(2))
        return x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        return 5 * grad


def dirty_input(x, w):
    y = x * w
    Doubled.apply(y)
    return y


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad * ctx.saved_tensors[0]


reverse = Reversed.apply


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x.detach() * w + torch.detach(w) * x + w.data,
        lambda x, w: reverse(x * w, 0.5) + x,
        lambda x, w: checkpoint(lambda x: (x * w).sin()[1:], x, use_reentrant=False),
        lambda x, w: checkpoint(lambda x: (x * w).sin()[1:], x, use_reentrant=True),
        no_grad_region,
        write_to_a_weight,
        replace_data,
        write_to_detached,
        copies_are_not_views,
        channels_stay_last,
        frozen_for_a_while,
        distributions,
        in_place_views,
        out_arguments,
        strided,
        masked_writes,
        tensors_as_numbers,
        packed_sequences,
        several_results,
        dirty_input,
    ],
)
def test_values_and_gradients(function, transform):
    check(function, transform)


VIEWS = [
    lambda y: y[1:] if len(y) > 1 else y,
    lambda y: y[..., ::2],
    lambda y: y[None].select(-1, -1),
    lambda y: y.transpose(0, -1),
    lambda y: y[None, ..., None].movedim(0, -1),
    lambda y: y.reshape(-1),
    lambda y: y.contiguous(),
    lambda y: y[None].diagonal(0, -2, -1),
    lambda y: y.narrow(-1, 0, 1),
    lambda y: y.detach(),
    lambda y: y + 1,
]


@pytest.mark.parametrize("seed", range(15))
def test_random_programs_of_views_and_writes(seed):
    def program(x, w):
        choose, tensors = random.Random(seed), [x + w]
        for _ in range(16):
            y = choose.choice(tensors)
            if choose.random() < 0.6:
                tensors.append(choose.choice(VIEWS)(y))
            else:
                y.mul_(1.5).add_(w[choose.randrange(4), 0])
        return torch.cat([y.flatten() for y in tensors])

    check(program)


def test_values_can_decide_branches_and_shapes_outside_jit():
    def forward(x, w):
        sizes = torch.tensor([(x > 0).sum(), 1])
        return (x * w)[x > 0][: sizes[0] - 1] if x.abs().sum() > 0 else x

    check(forward)
    with pytest.raises(TypeError, match="Calls"):
        check(forward, ft.jit)


def test_custom_rules_under_vmap_and_a_second_derivative():
    model, x = ft.from_torch(Calls(lambda x, w: Exp.apply(x))), ft.arange(3.0)
    close(ft.vmap(ft.grad(model))(x), 3 * torch.arange(3.0).exp())
    close(ft.grad(lambda x: ft.vmap(model)(x).sum())(x), 3 * torch.arange(3.0).exp())
    close(ft.grad(ft.grad(model))(x[1]), 9 * torch.tensor(1.0).exp())
    once = ft.from_torch(Calls(lambda x, w: Doubled.apply(x + 0) ** 2))
    with pytest.raises(RuntimeError, match="once_differentiable"):
        ft.grad(ft.grad(once))(x[1])


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_computes_again_with_the_same_mask(reentrant):
    def block(x):
        return nn.functional.dropout(x.exp(), 0.5)

    model = ft.from_torch(Calls(lambda x, w: checkpoint(block, x, use_reentrant=reentrant)))
    step = ft.jit(ft.grad(lambda x: ((y := model(x)).sum(), y), has_aux=True))
    gradient, y = step(ft.zeros(100))
    assert gradient.tolist() == y.tolist()
    assert {"checkpoint", "exp"} <= {op.name for op in step.graph(ft.zeros(100))}


def test_a_distribution_checks_its_arguments_when_a_jitted_step_runs():
    def entropy(x, w):
        # The first use of torch.compile switches the check's default off.
        return torch.distributions.Normal(w, x, validate_args=True).entropy()

    run = ft.jit(ft.from_torch(Calls(entropy)))
    run(ft.ones(6)).tolist()
    with pytest.raises(IndexError):
        run(-ft.ones(6)).tolist()


def test_the_message_of_a_check_needs_no_value():
    def forward(x, w):
        message = f"the sum is {x.sum()}"
        torch._check_tensor_all(x.sum() < 100, lambda: message)
        return x * w

    check(forward, ft.jit)


def test_saving_by_address_is_refused_with_a_way_out():
    with pytest.raises(NotImplementedError, match="load the state dict into the original"):
        ft.from_torch(Calls(lambda x, w: w.untyped_storage().data_ptr()))(None)


def test_unfreezing_under_grad_is_refused():
    original = nn.Sequential(nn.Linear(6, 6), Calls(lambda x, w: x * w.requires_grad_()))
    model = ft.from_torch(original)
    model[1].w.requires_grad = False
    with pytest.raises(RuntimeError, match="unfreezes"):
        ft.grad(lambda model: model(ft.ones(6)).sum())(model)


def test_a_higher_order_operator_is_refused_by_name():
    def forward(x, w):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    with pytest.raises(NotImplementedError, match=r"Operator cond (.|\n)*Calls"):
        ft.from_torch(Calls(forward))(ft.ones(2))


class Shares(nn.Module):
    """It keeps a view, which it takes at once or in its first call, or else in every call."""

    def __init__(self, take, when, step=1.0):
        super().__init__()
        self.w, self.total = nn.Parameter(torch.ones(4)), nn.Buffer(torch.arange(4.0))
        self.take, self.when, self.step = take, when, step
        self.views = [take(self)] if when == "at once" else []

    def forward(self):
        if self.step:
            self.total += self.step
        if self.when == "always" or not self.views:
            self.views = [self.take(self)]
        return (self.w[:2] * self.views[0]).sum()


def part_of_the_buffer(module):
    return module.total[1:3]


def part_of_the_weight(module):
    return module.w.detach()[1:3]


def two_steps(original, transform):
    model = ft.from_torch(original)
    step = transform(lambda: ft.value_and_grad(lambda model: model())(model)[0])
    return [step().item() for _ in range(2)]


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("take", [part_of_the_buffer, part_of_the_weight])
@pytest.mark.parametrize("when", ["at once", "first"])
def test_a_kept_view_that_would_go_stale_is_refused(take, when, transform):
    with pytest.raises(RuntimeError, match=r"and Shares\.views share memory"):
        two_steps(Shares(take, when), transform)


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "arguments",
    [
        (part_of_the_buffer, "at once", 0),
        (part_of_the_buffer, "first", 0),
        (part_of_the_buffer, "always"),
        (part_of_the_weight, "always"),
    ],
)
def test_a_kept_view_that_stays_right_is_allowed(arguments, transform):
    original = Shares(*arguments)
    assert two_steps(original, transform) == [original().item() for _ in range(2)]


class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleDict({"a": nn.Linear(2, 2)})
        self.scales = nn.ParameterDict({"a": torch.ones(2)})

    def stream(self, x):
        yield self.heads["a"](x)

    @contextlib.contextmanager
    def evaluating(self):
        yield self.eval()


def test_the_items_of_a_dict_module_are_the_converted_ones():
    model = ft.from_torch(Lazy())
    for container in (model.heads, model.scales):
        assert dict(container.items())["a"] is next(iter(container.values())) is container["a"]


def test_a_method_that_would_run_after_its_call_is_refused():
    model = ft.from_torch(Lazy())
    for call in (model.evaluating, lambda: model.stream(ft.ones(2))):
        with pytest.raises(NotImplementedError, match="iterator or a context manager"):
            call()


def test_a_pytorch_module_that_is_assigned_is_converted():
    model, head = ft.from_torch(Calls(lambda x, w: x)), nn.Linear(2, 1)
    model.head = head
    assert list(model.state_dict()) == ["w", "head.weight", "head.bias"]
    close(model.head(ft.ones(2)), head(torch.ones(2)))


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit], ids=["eager", "jit"])
def test_a_module_can_seed_and_rewind_its_generator(transform):
    def forward(x, w):
        state, first = torch.get_rng_state(), torch.randn(8)
        with torch.random.fork_rng([]):
            torch.set_rng_state(state)
            again = torch.randn(8)
            torch.manual_seed(7)
            return first, again, torch.randn(8)

    run, state = transform(ft.from_torch(Calls(forward))), torch.get_rng_state()
    (first, again, fixed), (second, _, same) = ([y.tolist() for y in run(None)] for _ in range(2))
    assert first == again != second
    assert fixed == same != first
    assert torch.equal(state, torch.get_rng_state())


def test_a_compiled_function_runs_as_it_is_written():
    def backend(graph, inputs):
        raise AssertionError("Dynamo was given a converted module's tensors")

    original = Calls(torch.compile(lambda x, w: w.sin(), backend=backend))
    close(ft.jit(ft.from_torch(original))(None), original.w.sin())


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit], ids=["eager", "jit"])
def test_an_encoder_evaluates_a_padded_batch(transform):
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    original, x = nn.TransformerEncoder(layer, 1).eval(), torch.randn(2, 4, 8)
    padding = torch.arange(4) >= torch.tensor([[4], [2]])
    found = transform(ft.from_torch(original))(ft.asarray(x), None, ft.asarray(padding))
    close(found, original(x, None, padding))
