"""Learning-rate schedules, against PyTorch's."""

import copy
import math
import random

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import optim
from frazil.tensor.optim import lr_scheduler as S

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def without_empty_start(sequential):
    """Before 2.13, PyTorch starts with the first schedule even if a milestone of 0 skips it."""

    def make(optimizer, schedulers, milestones):
        skipped = milestones.count(0)
        return sequential(optimizer, schedulers[skipped:], milestones[skipped:])

    return make


class Run:
    """An optimiser with two groups, and the schedules that an expression makes for it."""

    def __init__(self, source, library=ft, device="cpu", wrap=lambda f: f):
        self.library, self.source = library, source
        first, second = (library.ones(1, device=device) for _ in range(2))
        self.o = library.optim.SGD([{"params": [first]}, {"params": [second], "lr": 0.5}], 0.1)
        self.schedule()
        self.step = wrap(lambda: [schedule.step() for schedule in self.schedules] and None)

    def schedule(self):
        names = {**vars(self.library.optim.lr_scheduler), "o": self.o}
        names["swa_utils"] = self.library.optim.swa_utils
        if self.library is not ft:
            names["SequentialLR"] = without_empty_start(names["SequentialLR"])
        self.schedules = eval(f"[{self.source}]", names)

    def rates(self):
        return [float(group["lr"]) for group in self.o.param_groups]

    def follow(self, steps, by_hand=()):
        history = [self.rates()]
        for i in range(steps):
            if i in by_hand:
                self.o.param_groups[0]["lr"] = by_hand[i]
            self.step()
            history.append(self.rates())
        return history


def assert_same(ours, theirs, message=""):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-14, err_msg=message)


EVERY_KIND = [
    "StepLR(o, 3, 0.5)",
    "MultiStepLR(o, [0, 2, 5, 5])",
    "ExponentialLR(o, 0.9)",
    "ConstantLR(o)",
    "LinearLR(o, 0.1, 0.8, 6)",
    "LinearLR(o, 1.0, 0.0, 3)",
    "PolynomialLR(o, 7, 2.0)",
    "CosineAnnealingLR(o, 3, 0.01)",
    "LambdaLR(o, lambda s: s / 4 if s < 4 else 0.5)",
    "SequentialLR(o, [LinearLR(o, 0.1, total_iters=3), CosineAnnealingLR(o, 7)], [3])",
    "SequentialLR(o, [ConstantLR(o, 0.1), LinearLR(o, 0.5), StepLR(o, 2)], [0, 4])",
    "ChainedScheduler([ConstantLR(o, 0.5, 2), ExponentialLR(o, 0.9)])",
    "CosineAnnealingWarmRestarts(o, 3, eta_min=0.01)",
    "CosineAnnealingWarmRestarts(o, 1, 3)",
    "SequentialLR(o, [LinearLR(o, 0.1, total_iters=2), CosineAnnealingWarmRestarts(o, 2, 2)], [2])",
    "LinearLR(o, 0.1, 1.0, 4), CosineAnnealingLR(o, 10)",
]


@pytest.mark.parametrize("by_hand", [{}, {1: 0.3, 3: 0.02, 8: 0.7}], ids=["alone", "by hand"])
@pytest.mark.parametrize("source", EVERY_KIND)
def test_schedules_match_pytorch(source, by_hand, torch, device):
    assert_same(*(run.follow(11, by_hand) for run in (Run(source, ft, device), Run(source, torch))))


def random_schedules(draw):
    def single():
        count, factor = draw.randint(1, 6), draw.choice([0.1, 0.5, 0.9])
        return draw.choice(
            [
                f"StepLR(o, {count}, {factor})",
                f"MultiStepLR(o, {draw.choices(range(9), k=3)}, {factor})",
                f"ExponentialLR(o, {factor})",
                f"ConstantLR(o, {factor}, {count})",
                f"LinearLR(o, {factor}, {draw.choice([0.0, 0.3, 1.0])}, {count})",
                f"PolynomialLR(o, {count + 5}, {draw.choice([0.5, 2.0])})",
                f"CosineAnnealingLR(o, {count + 1}, {draw.choice([0.0, 0.001])})",
                f"LambdaLR(o, lambda s: {factor} / (1 + s))",
                f"CosineAnnealingWarmRestarts(o, {count}, {draw.randint(1, 3)})",
            ]
        )

    def sequential():
        count = draw.randint(1, 3)
        inner = ", ".join(single() for _ in range(count))
        return f"SequentialLR(o, [{inner}], {sorted(draw.choices(range(9), k=count - 1))})"

    def several(*kinds):
        return ", ".join(draw.choice(kinds)() for _ in range(draw.randint(1, 3)))

    def chained():
        return f"ChainedScheduler([{several(single, single, sequential)}], o)"

    return several(single, single, sequential, chained)


@eager_and_jit
@pytest.mark.parametrize("seed", range(20))
def test_random_chains_match_pytorch_across_a_checkpoint(seed, wrap, torch, tmp_path):
    draw = random.Random(seed)
    source = random_schedules(draw)
    before, after = ({draw.randrange(9): draw.random()} for _ in range(2))
    ours, theirs = Run(source, wrap=wrap), Run(source, torch)
    assert_same(ours.follow(5, before), theirs.follow(5, before), source)
    states = [part.state_dict() for part in (ours.o, *ours.schedules)]
    ft.save(states, tmp_path / "run")
    resumed = Run(source, wrap=wrap)
    parts = list(zip((resumed.o, *resumed.schedules), ft.load(tmp_path / "run"), strict=True))
    draw.shuffle(parts)
    for part, state in parts:
        part.load_state_dict(state)
    uninterrupted = ours.follow(7, after)
    assert resumed.follow(7, after) == uninterrupted, source
    assert_same(uninterrupted, theirs.follow(7, after), source)


@pytest.mark.parametrize("source", EVERY_KIND)
@pytest.mark.parametrize("way", ["schedule alone", "optimiser first", "from PyTorch"])
def test_other_ways_to_resume(way, source, request):
    run = Run(source, request.getfixturevalue("torch") if way == "from PyTorch" else ft)
    run.follow(4, {2: 0.3})
    resumed = Run(source)
    if way == "optimiser first":
        resumed.o.load_state_dict(run.o.state_dict())
        resumed.schedule()
    elif way == "from PyTorch":
        resumed.o.load_state_dict(run.o.state_dict())
    for schedule, saved in zip(resumed.schedules, run.schedules, strict=True):
        schedule.load_state_dict(saved.state_dict())
    assert_same(resumed.follow(6), run.follow(6))


@pytest.mark.parametrize("source", EVERY_KIND[:-1])
def test_a_step_count_and_initial_rates_are_a_whole_state(source):
    run, resumed = Run(source), Run(source)
    state, expected = {"last_epoch": 4, "base_lrs": [0.1, 0.5]}, run.follow(8)[4:]
    for target in (resumed, run):
        target.schedules[0].load_state_dict(state)
        assert target.schedules[0].state_dict() == state
        assert_same(target.follow(4), expected)


def test_a_rate_set_by_hand_outlasts_loading_the_schedule():
    run = Run("StepLR(o, 2, 0.5)")
    run.o.param_groups[0]["lr"] = 0.01
    run.schedules[0].load_state_dict({"last_epoch": 3, "base_lrs": [0.1, 0.5]})
    assert [rates[0] for rates in run.follow(1)] == [0.01, 0.005]


@pytest.mark.parametrize("source", ["StepLR(o, 2, 0.5)", "CosineAnnealingLR(o, 10)"])
def test_a_rate_set_by_hand_before_the_schedule_is_resumed(source, torch):
    histories = []
    for run in (Run(source), Run(source, torch)):
        run.follow(3)
        resumed = Run("", run.library)
        resumed.o.load_state_dict(run.o.state_dict())
        resumed.o.param_groups[0]["lr"], resumed.source = 0.003, source
        resumed.schedule()
        resumed.schedules[0].load_state_dict(run.schedules[0].state_dict())
        histories.append(resumed.follow(4))
    assert_same(*histories)


@pytest.mark.parametrize(
    "function",
    [
        "{0: 1, 2: 0.5}.get(s, 0.1)",
        "{0: 1, 1: 0.5}.get((s + 1) // 2, 0.1)",
        "0.5 if s % 3 in {1, 2} else 1",
        "[1, 0.5, 0.1][min(s // 2, 2)]",
        "0.9 ** len(range(s))",
    ],
)
def test_a_lambda_may_look_its_step_up(function, torch):
    source = f"LambdaLR(o, lambda s: {function})"
    assert_same(Run(source).follow(6), Run(source, torch).follow(6))
    with pytest.raises(TypeError, match="trac"):
        Run(source, wrap=ft.jit).step()


@pytest.mark.parametrize("second", EVERY_KIND)
def test_a_second_phase(second, torch):
    histories = []
    for run in (Run("StepLR(o, 2)"), Run("StepLR(o, 2)", torch)):
        run.follow(3, {2: 0.04})
        run.source = second
        run.schedule()
        histories.append(run.follow(6))
    assert_same(*histories)


@eager_and_jit
@pytest.mark.parametrize(
    ("source", "factors"),
    [
        ("LinearLR(o, 0, 1, 2)", [0, 0.5, 1, 1, 1]),
        ("ExponentialLR(o, 0.5), ConstantLR(o, 0, 3)", [0, 0, 0, 2**-3, 2**-4]),
        ("ConstantLR(o, 0, 3), ExponentialLR(o, 0.5)", [0, 0, 0, 2**-3, 2**-4]),
        ("ConstantLR(o, 0, 2), LinearLR(o, 0, 1, 4)", [0, 0, 0.5, 0.75, 1]),
        ("LinearLR(o, 0, 1, 2), ConstantLR(o, 0.5, 3)", [0, 0.25, 0.5, 1, 1]),
        ("ConstantLR(o, 0.5, 3), LinearLR(o, 0, 1, 2)", [0, 0.25, 0.5, 1, 1]),
        ("ChainedScheduler([ExponentialLR(o, 0.5), ConstantLR(o, 0, 3)])", [0, 0, 0, 2**-3, 2**-4]),
        ("ChainedScheduler([LinearLR(o, 0, 1, 2), ConstantLR(o, 0.5, 3)])", [0, 0.25, 0.5, 1, 1]),
        ("SequentialLR(o, [ConstantLR(o, 0.5), LinearLR(o, 0, 1, 2)], [2])", [0.5, 0.5, 0, 0.5, 1]),
        (
            "SequentialLR(o, [StepLR(o, 9), ChainedScheduler([ConstantLR(o, 0.5, 2)] * 2)], [1])",
            [1, 0.25, 0.25, 1, 1],
        ),
    ],
)
def test_schedules_that_pytorch_refuses(source, factors, wrap):
    np.testing.assert_allclose(Run(source, wrap=wrap).follow(4), np.outer(factors, [0.1, 0.5]))


@eager_and_jit
@pytest.mark.parametrize("other", ["ExponentialLR(o, 0.5)", "CosineAnnealingLR(o, 9, 0.01)"])
@pytest.mark.parametrize("loaded", [slice(None), slice(1, None)], ids=["all", "schedules"])
def test_a_factor_of_zero_keeps_other_factors_across_a_checkpoint(other, loaded, wrap, tmp_path):
    run, resumed = (Run(f"{other}, ConstantLR(o, 0, 4)", wrap=wrap) for _ in range(2))
    assert run.follow(2) == [[0, 0]] * 3
    ft.save([part.state_dict() for part in (run.o, *run.schedules)], tmp_path / "run")
    parts = list(zip((resumed.o, *resumed.schedules), ft.load(tmp_path / "run"), strict=True))
    for part, state in parts[loaded]:
        part.load_state_dict(state)
    assert_same(resumed.follow(4)[2:], Run(other).follow(6)[4:])


def test_a_rate_set_by_hand_replaces_a_factor_of_zero():
    assert [rates[0] for rates in Run("ConstantLR(o, 0, 2)").follow(2, {0: 0.3})] == [0, 0.3, 0.3]


def test_a_long_run_stays_on_its_curve():
    run = Run("CosineAnnealingLR(o, 3000, 1e-3)", wrap=ft.jit)
    for _ in range(2999):
        run.step()
    assert_same(run.rates()[0], 1e-3 + 0.099 * (1 + math.cos(math.pi * 2999 / 3000)) / 2)


@eager_and_jit
def test_a_group_that_is_added_later_is_scheduled(wrap):
    run = Run("ExponentialLR(o, 0.5)", wrap=wrap)
    run.step()
    run.o.add_param_group({"params": [ft.ones(1)], "lr": 2.0})
    assert_same(run.follow(2)[-1], [0.0125, 0.0625, 0.5])


def test_a_copy_schedules_the_copied_optimiser():
    run = Run("ExponentialLR(o, 0.5)")
    optimizer, schedule = copy.deepcopy((run.o, *run.schedules))
    schedule.step()
    assert (float(optimizer.param_groups[0]["lr"]), run.rates()[0]) == (0.05, 0.1)


@eager_and_jit
@pytest.mark.parametrize("growth", [1, 2, 3, 10])
def test_warm_restarts_at_any_epoch(growth, wrap, torch, device):
    source = f"CosineAnnealingWarmRestarts(o, 2, {growth})"
    ours, theirs = Run(source, ft, device), Run(source, torch)
    step = wrap(ours.schedules[0].step)
    for epoch in (0.25, 1.99, 2.5, 13.75, 1000.5):
        step(ft.asarray(epoch, dtype=ft.float64))
        theirs.schedules[0].step(epoch)
        assert_same(ours.rates(), theirs.rates())
    for restart in np.cumsum(2 * growth ** np.arange(8)):
        step(ft.asarray(restart, dtype=ft.float64))
        assert_same(ours.rates(), [0.1, 0.5])


@eager_and_jit
@pytest.mark.parametrize("from_pytorch", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        "patience=1",
        "'max', 0.5, 0, 0.1, cooldown=2, min_lr=[0.02, 0]",
        "'min', 0.5, 2, 0.3, 'abs', eps=0.02",
        "'max', 0.7, 1, 0.3, 'abs', min_lr=0.08",
    ],
)
def test_plateaus_match_pytorch(options, from_pytorch, wrap, torch, device, rng, tmp_path):
    source = f"ReduceLROnPlateau(o, {options}), ExponentialLR(o, 0.99)"
    ours, theirs = Run(source, ft, device), Run(source, torch)
    step = wrap(ours.schedules[0].step)
    for i, metric in enumerate([math.nan, *rng.normal(3, size=30)]):
        if i == 13:
            saved = theirs if from_pytorch else ours
            ft.save([part.state_dict() for part in (saved.o, *saved.schedules)], tmp_path / "run")
            ours = Run(source, ft, device)
            step = wrap(ours.schedules[0].step)
            parts = (ours.o, *ours.schedules)
            for part, state in zip(parts, ft.load(tmp_path / "run"), strict=True):
                part.load_state_dict(state)
        step(ft.asarray(metric, dtype=ft.float64, device=device))
        theirs.schedules[0].step(metric)
        for run in (ours, theirs):
            run.schedules[1].step()
        assert_same(ours.rates(), theirs.rates())
    assert ours.rates()[1] < 0.5 * 0.99**31 * 0.9


@pytest.mark.parametrize("options", ["0.02, 4", "[0.3, 0.01], 5, 'linear'", "0.02, 0"])
def test_the_schedule_for_averaging_matches_pytorch(options, torch):
    source = f"swa_utils.SWALR(o, {options})"
    assert_same(Run(source).follow(8, {2: 0.3}), Run(source, torch).follow(8, {2: 0.3}))


@pytest.mark.parametrize("strategy", ["cos", "linear"])
def test_one_cycle_holds_its_last_rate(strategy):
    rates = np.array(Run(f"OneCycleLR(o, 1.0, 5, anneal_strategy='{strategy}')").follow(12))
    assert rates.min() > 0
    assert_same(rates[6:], 1 / 25e4)


def test_a_step_that_fails_changes_nothing():
    run = Run("LambdaLR(o, [lambda s: 1 + s, lambda s: 1 / (1 - int(s))])")
    with pytest.raises(ZeroDivisionError):
        run.step()
    assert (run.rates(), run.schedules[0].last_epoch) == ([0.1, 0.5], 0)


@pytest.mark.parametrize(
    "read",
    ["g['lr']", "g.get('lr')", "dict(g)['lr']", "g.copy()['lr']", "dict(g.items())['lr']"],
)
def test_a_rate_that_was_read_does_not_change(read):
    group = optim.SGD([ft.ones(1)], 0.1).param_groups[0]
    base = eval(read, {"g": group})
    for i in range(1, 5):
        group["lr"] = base * i / 4
    group["lr"] *= 0.5
    assert (float(base), float(group["lr"])) == (0.1, 0.05)


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("LRScheduler(o)", NotImplementedError, "must define curve"),
        ("StepLR(o.param_groups, 1)", TypeError, "expected an optimiser"),
        ("type('Own', (StepLR,), {'get_lr': min})(o, 1)", NotImplementedError, "get_lr"),
        ("StepLR(o, 0)", ValueError, "step_size must be positive"),
        ("LinearLR(o, -1)", ValueError, "start_factor"),
        ("CosineAnnealingWarmRestarts(o, 2, 1.5)", ValueError, "T_mult must be a positive int"),
        ("CosineAnnealingWarmRestarts(o, 2).step(-1)", ValueError, "epoch must not be negative"),
        ("OneCycleLR(o, 0.1)", ValueError, "give total_steps"),
        ("OneCycleLR(o, [0.1, 0.2], 9)", ValueError, "max_lr has 2 values"),
        ("OneCycleLR(o, 0.1, 9, pct_start=30)", ValueError, "pct_start"),
        ("ReduceLROnPlateau(o, factor=1)", ValueError, "factor"),
        ("ReduceLROnPlateau(o).step([1, 2])", ValueError, "one number"),
        ("ChainedScheduler([ReduceLROnPlateau(o)])", ValueError, "step it by itself"),
        ("ReduceLROnPlateau(o).load_state_dict({'last_epoch': 1})", ValueError, "lacks 'best'"),
        ("ChainedScheduler([])", ValueError, "one or more"),
        ("ChainedScheduler([StepLR(o, 1), StepLR(other, 1)])", ValueError, "this optimiser"),
        ("s = StepLR(o, 1); s.step(); ChainedScheduler([s])", ValueError, "already been stepped"),
        ("StepLR(o, 1).load_state_dict(o.state_dict())", ValueError, "no schedule's state"),
        ("StepLR(o, 1).load_state_dict(StepLR(other, 1).state_dict())", ValueError, "for 2 param"),
        ("StepLR(other, 1).load_state_dict(StepLR(o, 1).state_dict())", ValueError, "for 1 param"),
    ],
)
def test_errors(statement, error, message):
    with pytest.raises(error, match=message):
        exec(statement, {**vars(S), "o": optim.SGD([ft.ones(1)]), "other": Run("").o})


@eager_and_jit
def test_counts_that_were_read_stay_as_they_were(wrap):
    schedule = S.ReduceLROnPlateau(optim.SGD([ft.ones(1)]))
    step, history = wrap(schedule.step), []
    for metric in (3.0, 2.0, 5.0):
        step(ft.asarray(metric))
        history.append((schedule.last_epoch, schedule.best, schedule.num_bad_epochs))
    assert history == [(1, 3, 0), (2, 2, 0), (3, 2, 1)]


@eager_and_jit
def test_the_step_count_may_be_set(wrap):
    schedule = S.LambdaLR(optim.SGD([ft.ones(1)], lr=1.0), lambda step: 0.5**step)
    step = wrap(schedule.step)
    step()
    schedule.last_epoch = 3
    step()
    assert schedule.get_last_lr() == [1 / 16]
