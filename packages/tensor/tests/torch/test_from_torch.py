"""A converted module as an `nn.Module`: its state, its methods and the transforms."""

import collections
import copy
import dataclasses
import functools
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import frazil.tensor as ft

torch = pytest.importorskip("torch")
from architectures import ARCHITECTURES, ours, prepared  # noqa: E402
from torch import nn  # noqa: E402

eager_and_jit = pytest.mark.parametrize("transform", [lambda f: f, ft.jit], ids=["eager", "jit"])
SETTINGS = {"gain": 1.0}


def close(found, expected, tolerance=1e-5):
    torch.testing.assert_close(
        torch.from_dlpack(found), expected.detach(), rtol=tolerance, atol=tolerance
    )


class Holder(nn.Module):
    """Has the given attributes, and calls `function(self, ...)`."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.second.bias.requires_grad_(False)
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.0)
        self.register_buffer("shift", torch.randn(4), persistent=False)
        self.scale = torch.randn(4)

    @property
    def dtype(self):
        return self.first.weight.dtype

    def encode(self, x):
        return self.first(x) * self.scale

    def forward(self, x):
        return self.drop(self.second(self.norm(self.encode(x)).relu_())) + self.shift


def test_importing_the_library_does_not_import_pytorch():
    code = "import sys, frazil.tensor as ft; ft.from_torch; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@eager_and_jit
def test_training_matches_pytorch_and_loads_back(transform, device, tmp_path):
    original, x = Net(), torch.randn(8, 4, device=device)
    model = ft.from_torch(original).to(device)
    original.to(device).scale = original.scale.to(device)
    before = copy.deepcopy(original)
    assert model.first.weight is model.second.weight
    assert [(name, p.requires_grad) for name, p in model.named_parameters()] == [
        (name, p.requires_grad) for name, p in original.named_parameters()
    ]
    optimizer = ft.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    reference = torch.optim.SGD(original.parameters(), lr=0.1, momentum=0.9)

    @transform
    def step(x):
        optimizer.step(model, ft.grad(lambda m: (m(x) ** 2).mean())(model))

    for _ in range(3):
        step(ft.asarray(x))
        reference.zero_grad()
        (original(x) ** 2).mean().backward()
        reference.step()
    close(model.eval()(ft.asarray(x)), original.eval()(x))
    ft.save(model.state_dict(), tmp_path / "net.safetensors")
    state = ft.load(tmp_path / "net.safetensors")
    before.load_state_dict({name: torch.from_dlpack(x) for name, x in state.items()})
    torch.testing.assert_close(before.state_dict(), original.state_dict())


def test_the_original_and_copies_are_independent():
    original, x = Net().eval(), torch.randn(8, 4)
    expected, model = original(x), ft.from_torch(original)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), ft.from_torch(original)]
    model.train()(ft.asarray(x))
    model.first.weight.copy_(0)
    torch.testing.assert_close(original(x), expected)
    original.first.weight.data.zero_()
    for other in copies:
        assert other.first.weight is other.second.weight
        close(other(ft.asarray(x)), expected)


@eager_and_jit
def test_modes_and_settings_of_each_submodule_are_followed(transform):
    original, x = Net(), torch.randn(8, 4)
    model = ft.from_torch(original)
    run = transform(lambda x: model(x))
    for change in (
        lambda m: None,
        lambda m: m.norm.eval(),
        lambda m: setattr(m.norm, "eps", 0.5),
        lambda m: setattr(m.drop, "p", 1.0),
        lambda m: m.eval(),
    ):
        change(model), change(original)
        close(run(ft.asarray(x)), original(x))


@eager_and_jit
def test_python_state_is_never_stale(transform, monkeypatch):
    def forward(self, x):
        self.calls += 1
        self.last = x if self.last is None else self.last + x
        self.sizes.append(len(x))
        return self.last * self.calls * self.options.gain * SETTINGS["gain"] * self.gain

    @dataclasses.dataclass
    class Options:
        gain: float = 1.0

    class Counting(Holder):
        gain = 1.0

    original = Counting(forward, calls=0, last=None, sizes=[], options=Options())
    model, x = ft.from_torch(original), torch.randn(3)
    run = transform(lambda x: model(x))
    for change in (
        lambda m: None,
        lambda m: setattr(m.options, "gain", 2.0),
        lambda m: monkeypatch.setitem(SETTINGS, "gain", 3.0),
        lambda m: setattr(Counting, "gain", 5.0),
    ):
        for _ in range(2):
            for m in (model, original):
                change(m), m.sizes.clear(), setattr(m, "calls", 1)
            close(run(ft.asarray(x)), original(x))
            assert (model.calls, model.sizes) == (2, [3])


def test_jit_refuses_a_draw_that_it_would_repeat():
    for draw in (lambda m, x: x * random.random(), lambda m, x: x * np.random.rand()):
        with pytest.raises(TypeError, match="draws random numbers"):
            ft.jit(ft.from_torch(Holder(draw)))(ft.ones(2))


@pytest.mark.parametrize("name", ["llama", "lstm", "bart"])
def test_a_step_is_traced_once(name, counted):
    original, *batch = prepared(ARCHITECTURES[name], "cpu")
    model = ft.from_torch(original).eval()
    run, traces = counted(lambda args, kwargs: model(*args, **kwargs))
    for _ in range(4):
        run(*ours(batch))
    assert len(traces) == 1


@eager_and_jit
def test_dropout_draws_from_our_stream(transform):
    run, x = transform(ft.from_torch(nn.Dropout(0.25))), ft.ones(4000)
    ft.random.seed(1)
    first, second = run(x), run(x)
    ft.random.seed(1)
    assert ft.all(run(x) == first)
    assert ft.any(first != second)
    assert abs(float((first == 0).astype(ft.float32).mean()) - 0.25) < 0.03


def test_methods_properties_and_containers():
    original, x = nn.Sequential(Net(), nn.Tanh(), nn.Linear(4, 2)).eval(), torch.randn(8, 4)
    model = ft.from_torch(original)
    assert [len(model), *map(id, model)] == [3, *map(id, model.children())]
    assert "in_features=4, out_features=2" in repr(model)
    close(model[0].encode(ft.asarray(x)), original[0].encode(x))
    close(model[:2](ft.asarray(x)), original[:2](x))
    assert model.to(ft.float64)[0].dtype is ft.float64
    model.insert(0, ft.nn.ReLU()), original.insert(0, nn.ReLU())
    close(model(ft.asarray(x.double())), original.double()(x.double()))
    assert not hasattr(model, "zero_grad")


def test_an_overridden_train_and_extra_state():
    class Frozen(Net):
        tag = None

        def train(self, mode=True):
            super().train(mode).norm.eval()
            return self

        def get_extra_state(self):
            return self.tag

        def set_extra_state(self, state):
            self.tag = state

    model = ft.from_torch(nn.Sequential(Frozen()).eval()).train()
    assert (model[0].drop.training, model[0].norm.training) == (True, False)
    model.load_state_dict(model.state_dict() | {"0._extra_state": 7})
    assert model.state_dict()["0._extra_state"] == 7


def test_one_of_our_layers_can_replace_one_of_pytorch():
    original, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)), torch.randn(8, 4)
    model = ft.from_torch(original)
    model[1], model[2] = ft.nn.ReLU(inplace=True), ft.nn.Linear(4, 2)
    model.load_state_dict(original.state_dict())
    gradients = ft.jit(ft.grad(lambda m: m(ft.asarray(x)).sum()))(model)
    original(x).sum().backward()
    for found, parameter in zip(gradients.parameters(), original.parameters(), strict=True):
        close(found, parameter.grad)


@eager_and_jit
def test_hooks_that_are_added_after_the_conversion(transform):
    original, x = nn.Sequential(Net(), nn.Linear(4, 2)), torch.randn(8, 4)
    model, seen = ft.from_torch(original), {}
    run = transform(ft.value_and_grad(lambda m: (m(ft.asarray(x)) ** 2).sum()))
    plain = run(model)[0]
    handles = [
        handle
        for m in (model, original)
        for handle in (
            m.register_forward_hook(lambda _, args, y: y + 1),
            m[0].norm.register_forward_pre_hook(lambda _, args: args[0] ** 3),
            m[1].register_forward_hook(lambda layer, args, y: y * layer.bias),
        )
    ]
    loss, gradients = run(model)
    (expected := (original(x) ** 2).sum()).backward()
    close(loss, expected)
    close(gradients[1].bias, original[1].bias.grad)
    for handle in handles:
        handle.remove()
    assert run(model)[0] == plain
    with model[0].first.register_forward_hook(lambda _, args, y: seen.update(y=y)):
        transform(model)(ft.asarray(x))
    close(seen["y"], original[0].first(x))


@eager_and_jit
def test_a_submodule_may_be_given_another_forward(transform):
    inner = Holder(lambda self, x, log: log.append(x + 1) or x)
    model = ft.from_torch(Holder(lambda self, x: self.inner(x, log := []) + log[0], inner=inner))
    old = model.inner.forward
    model.inner.forward = lambda x, log: old(10 * x, log)
    assert transform(model)(ft.ones(())).item() == 21


@eager_and_jit
def test_parameters_are_found_by_any_path(transform):
    class Indirect(nn.Module):
        def __init__(self):
            super().__init__()
            self.a = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
            self.b = nn.utils.spectral_norm(nn.Linear(4, 4))
            self.w = nn.Parameter(torch.randn(4))
            self.steps = [lambda x: self.a(x) * self.w, functools.partial(self.b.__call__)]
            self.register_forward_hook(lambda module, _, y: y * self.w)

        def forward(self, x):
            return self.steps[1](self.steps[0](x))

    original, x = Indirect(), torch.randn(8, 4)
    model = ft.from_torch(original)
    gradients = transform(ft.grad(lambda m: m(ft.asarray(x)).sum()))(model)
    original(x).sum().backward()
    for name, found in gradients.named_parameters():
        close(found, original.get_parameter(name).grad, 1e-4)
    close(model.b.weight_u, original.b.weight_u)


Pair = collections.namedtuple("Pair", ["first", "second"])


@eager_and_jit
def test_results_keep_their_structure_and_arguments_are_written(transform):
    def forward(self, x, log, *, dtype):
        log["doubled"] = x.mul_(2) + 0
        return {"pair": Pair(x.to(dtype), None), "max": x.max(0), "size": x.shape}

    model, x, log = ft.from_torch(Holder(forward)), ft.arange(3.0), {}
    result = transform(model)(x, log, dtype=ft.float16)
    assert x.tolist() == log["doubled"].tolist() == result["pair"].first.tolist() == [0, 2, 4]
    assert (result["pair"].first.dtype, result["size"]) == (ft.float16, (3,))
    assert result["max"].indices.item() == 2


@eager_and_jit
def test_decoding_with_a_cache(transform):
    original, _, batch = prepared(ARCHITECTURES["llama"], "cpu")
    model, ids = ft.from_torch(original.eval()), batch["input_ids"]
    run, cache = transform(model), None
    for part in (slice(0, 7), slice(7, 8), slice(8, 9)):
        output = run(ft.asarray(ids[:, part]), past_key_values=cache, output_hidden_states=True)
        assert cache is None or output.past_key_values is cache
        cache = output.past_key_values
        close(output.logits, original(ids).logits[:, part])
    assert output[0] is output["logits"] is output.logits
    close(output.hidden_states[0], original.model.embed_tokens(ids[:, 8:9]))


def test_generate():
    original, _, batch = prepared(ARCHITECTURES["gpt2"], "cpu")
    prompt = {"input_ids": batch["input_ids"], "attention_mask": batch["attention_mask"].flip(1)}
    found = ft.from_torch(original.eval()).generate(**ours(prompt), max_new_tokens=4)
    close(found, original.generate(**prompt, max_new_tokens=4))


def test_vmap_gives_each_example_its_gradient():
    original, _, batch = prepared(ARCHITECTURES["bert"], "cpu")
    model, rows = ft.from_torch(original), {name: x[:, None] for name, x in batch.items()}
    outputs = ft.vmap(lambda row: model(**row))(ours(rows))
    gradient = ft.grad(lambda m, row: m(**row).loss)
    gradients = ft.vmap(gradient, in_axes=(None, 0))(model, ours(rows))
    for i in range(2):
        original.zero_grad()
        loss = original(**{name: x[i] for name, x in rows.items()}).loss
        loss.backward()
        close(outputs.loss[i], loss)
        for name, found in gradients.named_parameters():
            close(found[i], original.get_parameter(name).grad)


def test_vmap_over_an_ensemble():
    originals, x = [Net().eval() for _ in range(2)], torch.randn(8, 4)
    stacked = ft.tree_map(lambda *xs: ft.stack(xs), *map(ft.from_torch, originals))
    found = ft.vmap(lambda m: m(ft.asarray(x)))(stacked)
    close(found, torch.stack([original(x) for original in originals]))


def test_autocast_makes_pytorchs_choices(device):
    def forward(self, x):
        y = self.linear(x)
        with torch.autocast(x.device.type, enabled=False):
            exact = x @ x.T
        labels = torch.arange(4, device=x.device)
        functions = nn.functional
        return [
            *(y, exact, y + x, y.softmax(-1), y.sum(), y.exp(), torch.einsum("ij,jk", x, x)),
            *(functions.layer_norm(y, [4]), functions.cross_entropy(y, labels)),
            *(functions.mse_loss(y, x), functions.scaled_dot_product_attention(x, x, y)),
        ]

    original, x = Holder(forward, linear=nn.Linear(4, 4)).to(device), torch.randn(4, 4).to(device)
    with torch.autocast(x.device.type, torch.bfloat16):
        expected = original(x)
    model = ft.from_torch(original)
    with ft.autocast(device, ft.bfloat16):
        found = model(ft.asarray(x))
        gradients = ft.grad(lambda m: m(ft.asarray(x))[8])(model)
    for a, b in zip(found, expected, strict=True):
        close(a, b, 0.03)
    assert gradients.linear.weight.dtype is model(ft.asarray(x))[0].dtype is ft.float32


def test_hand_written_formulas_are_kept_whole():
    def operations(name):
        original, _, batch = prepared(ARCHITECTURES[name], "cpu")
        model = ft.from_torch(original)
        return {op.name for op in ft.graph(lambda batch: model(**batch).loss, ours(batch))}

    assert {"attention", "normalize", "cross_entropy"} <= operations("llama_eager")
    assert not {"softmax", "rsqrt"} & operations("llama_eager")
    assert "tanh" not in operations("gpt2")


@torch.library.custom_op("frazil_tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


def test_a_missing_operator_is_named_with_its_module_and_can_be_registered():
    model = ft.from_torch(nn.Sequential(nn.Identity(), Holder(lambda self, x: cube(x))))
    with pytest.raises(NotImplementedError, match=r"(?s)frazil_tests\.cube.*'1' \(Holder\)"):
        model(ft.ones(2))
    ft.register_lowering(cube)(lambda x: x * x * x)
    assert ft.grad(model)(ft.asarray(2.0)).item() == 12
    assert type(torch.ones(2) + 1) is torch.Tensor


@eager_and_jit
@pytest.mark.parametrize(
    "check",
    [
        lambda labels: nn.functional.one_hot(labels, 3),
        lambda labels: torch._check_tensor_all(labels < 3),
    ],
)
def test_a_failed_check_raises_and_changes_nothing(check, transform):
    def forward(self, labels):
        check(labels)
        return self.w.sum()

    model = ft.from_torch(Holder(forward, w=nn.Parameter(torch.ones(2))))
    optimizer = ft.optim.SGD(model.parameters(), lr=0.25)
    step = transform(lambda labels: optimizer.step(model, ft.grad(lambda m: m(labels))(model)))
    step(ft.asarray([0, 2]))
    with pytest.raises((IndexError, RuntimeError)):
        step(ft.asarray([0, 3]))
    assert model.w.tolist() == [0.75, 0.75]


def hooked():
    model = nn.Linear(2, 2)
    model.register_full_backward_hook(lambda *_: None)
    return nn.Sequential(model)


def overlapping():
    weight = nn.Parameter(torch.ones(2, 3))
    return Holder(None, a=weight, b=nn.Parameter(weight.T))


def renaming():
    model = nn.Linear(2, 2)
    model.register_state_dict_post_hook(lambda _, state, *rest: state.__delitem__("bias"))
    return model


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: torch.relu, "expected a torch.nn.Module"),
        (lambda: nn.LazyLinear(2), "weight has no shape yet"),
        (lambda: nn.Linear(2, 2, device="meta"), "weight is on the device meta"),
        (lambda: Holder(None, table=torch.eye(2).to_sparse()), "sparse"),
        (hooked, "0 has a backward hook"),
        (overlapping, "share memory"),
        (renaming, "key 'bias'"),
    ],
)
def test_what_cannot_be_converted_is_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ft.from_torch(build())


OUTSIDE, TRAINED = torch.ones(2), torch.ones(2, requires_grad=True)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: x * TRAINED, "would get none"),
        (lambda m, x: OUTSIDE.add_(x), "no part of it"),
        (lambda m, x: OUTSIDE[:1].add_(1), "no part of it"),
        (lambda m, x: x.register_hook(print), "would never run"),
        (lambda m, x: torch.autograd.grad(x.sum(), x), "ft.grad"),
        (lambda m, x: x.data_ptr(), "no address"),
        (lambda m, x: torch.from_numpy(x.numpy()), "lose its derivative"),
    ],
)
def test_what_would_go_wrong_in_a_call_is_refused(forward, message):
    model = ft.from_torch(Holder(forward))
    with pytest.raises((TypeError, RuntimeError), match=message):
        ft.grad(lambda x: model(x).sum())(ft.ones(2))


def test_a_tensor_that_outlives_the_call_can_be_read_by_pytorch():
    @functools.cache
    def positions(count):
        return torch.arange(count) * 2.0

    original = Holder(lambda self, x: x + positions(len(x)))
    close(ft.from_torch(original)(ft.ones(3)), torch.tensor([1.0, 3.0, 5.0]))
    assert original(torch.zeros(3)).tolist() == [0, 2, 4]


@pytest.mark.parametrize("as_given", [torch.clone, ft.from_dlpack], ids=["theirs", "ours"])
def test_hooks_for_loading_run_on_the_converted_module(as_given):
    def rename(module, state, prefix, *rest):
        state[f"{prefix}weight"] = state.pop(f"{prefix}kernel").t() * module.in_features

    def derive(module, keys):
        assert not keys.missing_keys
        module.total.copy_(module.weight.sum())

    layer = nn.Linear(2, 3, bias=False)
    layer.register_buffer("total", torch.zeros(()), persistent=False)
    layer.register_load_state_dict_pre_hook(rename)
    layer.register_load_state_dict_post_hook(derive)
    original = nn.Sequential(layer, nn.utils.parametrizations.weight_norm(nn.Linear(3, 1, False)))
    model = ft.from_torch(original)
    shapes = {"0.kernel": (2, 3), "1.weight_g": (1, 1), "1.weight_v": (1, 3)}
    state = {key: torch.randn(shape) for key, shape in shapes.items()}
    model.load_state_dict({key: as_given(x) for key, x in state.items()})
    assert layer.total == 0
    original.load_state_dict(state)
    close(model[0].total, layer.total)
    close(model(ft.ones(2)), original(torch.ones(2)))
