"""Each optimiser against PyTorch's: eager, jitted, with changing options and across checkpoints."""

import copy
import pickle

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn, optim

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])

RULES = [
    "SGD(groups, 0.1)",
    "SGD(groups, 0.1, momentum=0.9, dampening=0.3, weight_decay=0.1)",
    "SGD(groups, 0.1, momentum=0.9, nesterov=True, maximize=True)",
    "Adam(groups, 0.1, weight_decay=0.1)",
    "Adam(groups, 0.1, betas=(0.0, 0.5), amsgrad=True)",
    "AdamW(groups, 0.1, eps=1e-3)",
    "RMSprop(groups)",
    "RMSprop(groups, 0.1, 0.9, 1e-3, 0.1, 0.5, True, maximize=True)",
    "Adagrad(groups)",
    "Adagrad(groups, 0.1, 0.05, 0.1, 0.5, 1e-3, maximize=True)",
    "Adafactor(groups)",
    "Adafactor(groups, 0.5, -0.5, (0.9, 0.8), 1.1, 0.1, maximize=True)",
    "Lion(groups, 0.01, (0.8, 0.95), 0.1)",
    "Muon(groups, 0.02)",
    "Muon(groups, 0.02, 0, 0.8, False, (1.5, -0.5, 0), 1e-6, 9, 'match_rms_adamw')",
]
KINDS = ["SGD", "Adam", "RMSprop", "Adagrad", "Adafactor", "Lion", "Muon"]


class TorchLion(torch.optim.Optimizer):
    """PyTorch has none. This is algorithm 2 of the paper."""

    def __init__(self, params, lr, betas, weight_decay):
        super().__init__(params, dict(lr=lr, betas=betas, weight_decay=weight_decay))

    def step(self):
        for group in self.param_groups:
            for p in (p for p in group["params"] if p.grad is not None):
                mean = self.state[p].setdefault("exp_avg", torch.zeros_like(p))
                direction = p.grad.lerp(mean, group["betas"][0]).sign()
                p -= group["lr"] * (direction + group["weight_decay"] * p)
                mean.lerp_(p.grad, 1 - group["betas"][1])


class Pair:
    """One optimiser and schedule in both libraries, given the same gradients."""

    def __init__(self, rule, rng, device="cpu", wrap=lambda f: f, schedule="None"):
        self.source, self.rng, self.device, self.wrap = (rule, schedule), rng, device, wrap
        self.is_muon = "Muon" in rule
        shapes = [(12, 3), (2, 9), (3, 16)] if self.is_muon else [(3, 2), (), (2, 3, 4), (4,)]
        self.start = [rng.normal(size=shape) for shape in shapes]
        self.theirs = [torch.tensor(p) for p in self.start]
        self.ours = [ft.asarray(p, device=device) for p in self.start]
        self.reference = self.build(torch.optim, self.theirs)
        self.restart()

    def build(self, library, params):
        groups = [{"params": params[:2]}, {"params": params[2:], "lr": 0.02, "weight_decay": 0.5}]
        optimizer = eval(self.source[0], {"Lion": TorchLion, **vars(library), "groups": groups})
        schedule = eval(self.source[1], {**vars(library.lr_scheduler), "o": optimizer})
        return [optimizer] if schedule is None else [optimizer, schedule]

    def restart(self, states=()):
        parts = self.parts = self.build(optim, ours := self.ours)
        for part, state in zip(parts, states, strict=False):
            part.load_state_dict(state)

        def step(grads, unused):
            print("traced")
            pairs = list(enumerate(grads))
            grads = ft.grad(lambda w: sum((w[i] * g).sum() for i, g in pairs if i != unused))(ours)
            parts[0].step(ours, grads)
            for schedule in parts[1:]:
                schedule.step()

        self.our_step = self.wrap(step)

    def step(self, count=1, unused=None):
        for _ in range(count):
            grads = [self.rng.normal(size=p.shape) for p in self.start]
            self.our_step([ft.asarray(g, device=self.device) for g in grads], unused)
            for i, (p, grad) in enumerate(zip(self.theirs, grads, strict=True)):
                p.grad = None if i == unused else torch.tensor(grad)
            for part in self.reference:
                part.step()

    def set(self, **options):
        for optimizer in (self.parts[0], self.reference[0]):
            optimizer.param_groups[0].update(options)

    def check(self):
        for p, expected, start in zip(self.ours, self.theirs, self.start, strict=True):
            error = np.linalg.norm(p.numpy() - expected.numpy())
            # Both libraries orthogonalise in bfloat16, and round at different places.
            assert error < (0.03 if self.is_muon else 1e-10) * np.linalg.norm(p.numpy() - start)
        ours, theirs = self.parts[0].state_dict(), self.reference[0].state_dict()
        for number, entry in theirs["state"].items():
            assert set(ours["state"][number]) == {"step", *entry}
            for name, expected in entry.items():
                np.testing.assert_allclose(ours["state"][number][name], expected, rtol=1e-9)
        for group, expected in zip(ours["param_groups"], theirs["param_groups"], strict=True):
            for name in group.keys() & expected.keys():
                assert not isinstance(group[name], ft.Tensor)
                assert group[name] == pytest.approx(expected[name]), name


@eager_and_jit
@pytest.mark.parametrize("rule", RULES)
def test_updates_and_state_dicts_match_pytorch(rule, wrap, device, rng, tmp_path):
    pair = Pair(rule, rng, device, wrap)
    pair.step(12)
    pair.restart([pair.reference[0].state_dict()])
    pair.step(3, unused=0)
    pair.step(3)
    ft.save(pair.parts[0].state_dict(), tmp_path / "run")
    pair.restart([ft.load(tmp_path / "run")])
    pair.step(12)
    pair.check()


@eager_and_jit
@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("SGD(groups, 0.1)", "[0.3, 0.1], 20"),
        ("SGD(groups, 0.1, 0.9, nesterov=True)", "0.3, None, 3, 7, 0.25, three_phase=True"),
        ("AdamW(groups)", "0.3, 21, anneal_strategy='linear', base_momentum=[0.5, 0.7]"),
        ("RMSprop(groups)", "0.03, 20, pct_start=0.0, div_factor=5, final_div_factor=7"),
        ("Adagrad(groups)", "0.3, 20, cycle_momentum=False"),
        ("Muon(groups)", "0.03, 20"),
    ],
)
def test_one_cycle_matches_pytorch_in_one_trace(rule, options, wrap, device, rng, capsys, tmp_path):
    pair = Pair(rule, rng, device, wrap, f"OneCycleLR(o, {options})")
    pair.step(4)
    pair.restart([part.state_dict() for part in pair.reference])
    pair.step(5)
    ft.save([part.state_dict() for part in pair.parts], tmp_path / "run")
    pair.restart(ft.load(tmp_path / "run"))
    capsys.readouterr()
    pair.step(11)
    pair.check()
    assert wrap is not ft.jit or capsys.readouterr().out.count("traced") == 1


@pytest.mark.parametrize(
    "schedule",
    [
        "SequentialLR(o, [StepLR(o, 2), OneCycleLR(o, 0.3, 9), StepLR(o, 2)], [3, 8])",
        "ChainedScheduler([OneCycleLR(o, 0.3, 20), ExponentialLR(o, 0.9)])",
    ],
)
def test_one_cycle_moves_the_momentum_from_inside_another_schedule(schedule, rng):
    pair = Pair("Adam(groups, 0.012)", rng, wrap=ft.jit, schedule=schedule)
    for _ in range(11):
        pair.step()
        ours, theirs = (o[0].param_groups[0]["betas"] for o in (pair.parts, pair.reference))
        assert (float(ours[0]), ours[1]) == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("SGD(groups, 0.1, dampening=0.3)", "momentum=0.5 + x, weight_decay=x"),
        ("AdamW(groups, 0.1)", "betas=(0.5 + x, 0.9 - x), eps=x, weight_decay=x"),
        ("RMSprop(groups, momentum=0.5)", "alpha=0.9 - x, momentum=x"),
        ("Adafactor(groups)", "d=1 + x, eps=(None, x), beta2_decay=-x"),
        ("Muon(groups, 0.02)", "momentum=0.6 + x"),
    ],
)
def test_options_that_keep_changing_do_not_trace_again(rule, options, device, rng, capsys):
    pair = Pair(rule, rng, device, ft.jit)
    pair.step(2)
    for x in np.linspace(0.01, 0.3, 20).tolist():
        pair.set(**eval(f"dict({options})", {"x": x}))
        pair.step()
    pair.check()
    assert capsys.readouterr().out.count("traced") <= 3


@eager_and_jit
def test_an_option_may_go_to_zero_and_back(wrap, rng):
    pair = Pair("SGD(groups, 0.1, momentum=0.9)", rng, wrap=wrap)
    for momentum in (0.5, 0, 0.7):
        pair.set(momentum=momentum)
        pair.step(3)
        pair.restart([pair.parts[0].state_dict()])
    pair.check()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_changed_option_is_checked_and_copied(clone):
    optimizer = optim.Adam([ft.ones(1)])
    group = optimizer.param_groups[0]
    group["betas"] = (0.5, 0.999)
    read, twin = group["betas"], clone(optimizer).param_groups[0]
    with pytest.raises(ValueError, match="betas"):
        group["betas"] = (0.7, 1.0)
    assert group["betas"] == (0.5, 0.999)
    group["betas"] = [0.6, 0.999]
    assert (read, twin["betas"], group["betas"]) == ((0.5, 0.999), (0.5, 0.999), (0.6, 0.999))


@pytest.mark.parametrize("dtype", [ft.float16, ft.bfloat16])
@pytest.mark.parametrize("kind", KINDS)
def test_narrow_weights_have_the_state_of_float32_ones(kind, dtype, device, rng):
    narrow = ft.asarray(rng.normal(size=(3, 4)), dtype=dtype, device=device)
    wide, grad = narrow.astype(ft.float32), narrow * 1e-4
    states = []
    for p in (narrow, wide):
        optimizer = getattr(optim, kind)([p])
        for _ in range(3):
            optimizer.step(p, grad.astype(p.dtype))
        states.append(
            {k: (x.dtype, x.tolist()) for k, x in optimizer.state_dict()["state"][0].items()}
        )
    assert states[0] == states[1]
    assert narrow.dtype == dtype


@eager_and_jit
@pytest.mark.parametrize("kind", KINDS)
def test_frozen_weights_and_overflowing_steps_are_skipped(kind, wrap, device):
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(2))).to(device)
    model[0].requires_grad_(False)
    optimizer, scaler = getattr(optim, kind)(model.parameters()), ft.amp.GradScaler(device)

    @wrap
    def step(x):
        scaler.step(optimizer, model, ft.grad(lambda m: scaler.scale(m(x).sum()))(model))
        scaler.update()

    def snapshot():
        return [x.tolist() for x in ft.tree_leaves((model, optimizer.state_dict()["state"]))]

    first = snapshot()
    step(ft.full(2, ft.inf, device=device))
    assert snapshot() == first
    step(ft.ones(2, device=device))
    assert snapshot()[0] == first[0]
    assert snapshot()[1] != first[1]
    assert list(optimizer.state_dict()["state"]) == [1]


def test_a_steady_gradient_has_no_negative_variance():
    p = ft.zeros(50)
    optimizer = optim.RMSprop([p], alpha=0.3, centered=True)
    for _ in range(30):
        optimizer.step(p, ft.linspace(0.1, 3, 50))
    assert ft.isfinite(p).all()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("RMSprop([p], alpha=2)", "alpha"),
        ("Adagrad([p], lr_decay=-1)", "lr_decay"),
        ("Adafactor([p], d=0.5)", "d must be"),
        ("Adafactor([p], eps=(-1, 1))", "eps must be"),
        ("Lion([p], betas=(0.9, 1))", "betas"),
        ("Muon([p[0]])", "only matrices"),
        ("Muon([p], adjust_lr_fn='rms')", "adjust_lr_fn"),
        ("RMSprop([p]).load_state_dict(Adafactor([p]).state_dict())", "row_var"),
        ("lr_scheduler.OneCycleLR(Adagrad([p]), 0.1, 9)", "cycle_momentum=False"),
        ("lr_scheduler.OneCycleLR(Adam([p]), 0.1, 9, max_momentum=1)", "betas"),
    ],
)
def test_errors(statement, message):
    with pytest.raises(ValueError, match=message):
        exec(statement, {**vars(optim), "p": ft.ones((2, 2))})
