"""A step that meets a bad index or label changes no state, although a GPU reports it later."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import frazil.tensor as ft
import frazil.tensor.nn.functional as F
from frazil.tensor import nn, optim

MODES = {
    "eager": lambda f: f,
    "jit": ft.jit,
    **{
        f"no {name}": lambda f, name=name: ft.jit(f, disable=name)
        for name in ("cuda_graph", "arena", "donation")
    },
}


def copies(*trees):
    return [np.array(x) for x in ft.tree_leaves(trees) if isinstance(x, ft.Tensor)]


def assert_same(found, wanted):
    for got, want in zip(found, wanted, strict=True):
        assert_array_equal(got, want)


def run_until_raised(device, *calls):
    """On a GPU, all of the calls are made before the error is seen."""

    def run():
        for call in calls:
            call()
        ft.synchronize(device)

    with pytest.raises(IndexError, match="out of range"):
        run()


class Training:
    def __init__(self, device, mode):
        ft.random.seed(0)
        hidden = nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU()
        layers = nn.Embedding(20, 16), *hidden, nn.Linear(16, 5)
        self.model = model = nn.Sequential(*layers).to(device)
        self.optimizer = optimizer = optim.AdamW(model.parameters(), lr=0.01)
        self.device = device

        def step(x, y):
            grads = ft.grad(lambda model: F.cross_entropy(model(x), y))(model)
            optimizer.step(model, grads)

        self._step = MODES[mode](step)

    def step(self, token=3, label=2):
        x, y = [0, 7, token, 19], [0, label, 1, 4]
        self._step(ft.asarray(x, device=self.device), ft.asarray(y, device=self.device))

    def state(self):
        return copies(self.model, self.optimizer.state_dict()["state"])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("bad", [{"token": 20}, {"label": 5}], ids=["token", "label"])
def test_training_goes_on_as_if_the_bad_step_had_stopped_the_loop(device, mode, bad):
    run, clean = Training(device, mode), Training(device, mode)
    # In a first call, and again once there is a graph.
    for _ in range(3):
        run_until_raised(device, lambda: run.step(**bad), run.step, run.step)
        assert_same(run.state(), clean.state())
        for token in range(4):
            run.step(token)
            clean.step(token)
    assert_same(run.state(), clean.state())
    assert not np.array_equal(run.state()[0], Training(device, mode).state()[0])


def test_steps_before_the_bad_one_are_kept(device):
    run, clean = Training(device, "jit"), Training(device, "jit")
    run_until_raised(device, *[run.step] * 6, lambda: run.step(label=-7), *[run.step] * 6)
    for _ in range(6):
        clean.step()
    assert_same(run.state(), clean.state())


def test_an_update_is_held_back_by_an_earlier_calls_bad_index(device):
    w = ft.asarray([1.0, 2.0, 3.0], device=device)
    lookup, update = ft.jit(lambda i: w[i].sum()), ft.jit(lambda g: w.copy_(w - g))
    for _ in range(3):
        run_until_raised(device, lambda: update(lookup(ft.asarray([0, 3], device=device))))
        assert w.tolist() == [1, 2, 3]


def descend(w, velocity, g):
    w -= 0.5 * g


def with_momentum(w, velocity, g):
    velocity += g
    velocity *= 0.5
    w.copy_(w - velocity)


def in_parts(w, velocity, g):
    w[:1] -= g[:1]
    w[[2, 1]] -= g[1:]


@pytest.mark.parametrize("update", [descend, with_momentum, in_parts])
@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jitted gradient"])
@pytest.mark.parametrize("bad", [(3, 0), (0, 4)], ids=["token", "label"])
def test_an_update_by_hand_is_held_back(device, update, wrap, bad):
    gradient = wrap(ft.grad(lambda w, x, y: F.cross_entropy(w[x] * w[0], y)))

    def step(state, token, label):
        x, y = (ft.asarray([i], device=device) for i in (token, label))
        update(*state, gradient(state[0], x, y))

    run, clean = ([ft.ones((3, 4), device=device) * k for k in (1, 0)] for _ in range(2))
    for turn in range(3):
        run_until_raised(device, lambda: step(run, *bad), lambda: step(run, 1, 1))
        assert_same(copies(run), copies(clean))
        step(run, turn, turn)
        step(clean, turn, turn)
    assert_same(copies(run), copies(clean))
    assert np.isfinite(run[0]).all()
    assert not np.array_equal(run[0], np.ones((3, 4)))


def test_statistics_outlast_a_bad_token_whenever_they_are_read(device):
    model = nn.Sequential(nn.Embedding(4, 2), nn.BatchNorm1d(2)).to(device)
    before, tokens = copies(model), ft.asarray([0, 4], device=device)
    run_until_raised(device, lambda: ft.value_and_grad(lambda m: m(tokens).sum())(model)[0].item())
    run_until_raised(device, lambda: model(tokens))
    assert_same(copies(model), before)


def assign(state, key, value):
    state[key] = value


def add_twice(state, key, value):
    state[key] += value
    state[2] -= 1
    state[key] *= 2


PARTIAL_WRITES = {
    "rows": (assign, lambda i: i),
    "columns": (assign, lambda i: (slice(None), i)),
    "last axis": (assign, lambda i: (..., i)),
    "pairs": (assign, lambda i: (i, i)),
    "rows of a slice": (assign, lambda i: (1, i)),
    "slice": (assign, lambda i: (slice(9, 3, -2), slice(None), 5)),
    "everything": (assign, lambda i: ...),
    "chain": (add_twice, lambda i: i),
}


@pytest.mark.parametrize("case", PARTIAL_WRITES)
@pytest.mark.parametrize("dtype", [np.float16, np.int64])
def test_a_write_before_the_bad_lookup_is_undone(device, rng, case, dtype):
    write, key = PARTIAL_WRITES[case]
    want = rng.integers(0, 9, (32, 32, 32)).astype(dtype)
    state, table = ft.asarray(want.copy(), device=device), ft.arange(4, device=device)

    @ft.jit
    def step(i, value, j):
        write(state, key(i), value)
        # This index depends on the write, so it cannot be checked first.
        return table[j + (state.max() > 1000)]

    for turn in range(6):
        i = np.array([turn + 3, -2 - turn, 15])
        arguments = ft.asarray(i, device=device), ft.asarray(dtype(turn), device=device)
        if turn % 2:
            run_until_raised(device, lambda a=arguments: step(*a, table[:1] + 4))
        else:
            step(*arguments, table[:1])
            write(want, key(i), turn)
        assert_array_equal(state, want)


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "eager"])
@pytest.mark.parametrize("bad", [{"i": 32}, {"i": -33}, {"j": 32}, {"token": 4}, None], ids=str)
def test_caches_are_written_all_or_none(device, rng, mode, bad):
    want = [
        rng.integers(0, 9, (3, length, 8)).astype(np.float16) for length in (64, 64, 32, 32, 32)
    ]
    caches = [ft.asarray(x.copy(), device=device) for x in want]
    table = ft.asarray([1, 2, 3, 4], dtype=ft.float16, device=device)

    def write(caches, value, i, j):
        for cache, position in zip(caches, (i, i, i, j, i), strict=True):
            cache[:, position] = value
            value = value + cache[0, 0, 0]

    compiled = MODES[mode](lambda token, i, j: write(caches, table[token], i, j))

    def step(token=1, i=5, j=6):
        arguments = token, [i, 9], [9, j]
        compiled(*(ft.asarray(x, dtype=ft.int32, device=device) for x in arguments))

    def bad_step():
        if bad:
            step(**bad)
        else:
            ft.eval(table[ft.asarray([4], device=device)])

    for turn in range(4):
        run_until_raised(device, bad_step, step)
        assert_same(copies(caches), want)
        step(turn, turn, -1 - turn)
        write(want, turn + 1, [turn, 9], [9, -1 - turn])
        assert_same(copies(caches), want)


def test_an_update_with_one_bad_index_writes_at_no_other(device):
    state = ft.asarray(np.arange(64.0), device=device)
    step = ft.jit(lambda i: state.copy_(state.at[i].add(1)))
    for _ in range(3):
        run_until_raised(device, lambda: step(ft.asarray([5, 5, 64, 9], device=device)))
    step(ft.asarray([5, 5, 63, 9], device=device))
    assert_array_equal(np.asarray(state) - np.arange(64), np.bincount([5, 5, 63, 9]))


@pytest.mark.parametrize("case", ["rows", "columns", "pairs", "slice"])
def test_a_small_write_to_large_state_stays_in_place(cuda, case):
    write, key = PARTIAL_WRITES[case]
    state = ft.asarray(np.zeros((256, 256, 256), np.float32), device=cuda)
    step = ft.jit(lambda i: write(state, key(i), 1.0))
    ft.cuda.reset_peak_memory_stats()
    before = ft.cuda.memory_allocated()
    for _ in range(3):
        step(ft.asarray([7], device=cuda))
    assert ft.cuda.max_memory_allocated() - before < state.size
    assert state.max().item() == 1


def test_a_bad_index_in_a_loop_holds_back_the_whole_call(device):
    w, count = ft.asarray([1.0, 2.0], device=device), ft.zeros((), device=device)

    @ft.jit
    def step(indices):
        count[...] += 1
        w[...] += ft.scan(lambda total, i: (total + w[i], ()), w[0], indices)[0]

    step(ft.asarray([0, 1], device=device))
    run_until_raised(device, lambda: step(ft.asarray([0, 2], device=device)))
    assert (w.tolist(), count.item()) == ([5, 6], 1)


def test_state_on_the_cpu_is_held_back_with_that_on_the_gpu(cuda):
    w, count = ft.asarray([1.0, 2.0], device=cuda), ft.zeros(())

    @ft.jit
    def step(i):
        count[...] += 1
        w[...] += w[i]

    for turn in range(1, 4):
        step(ft.asarray(0, device=cuda))
        run_until_raised(cuda, lambda: step(ft.asarray(2, device=cuda)))
        assert (w[0].item(), count.item()) == (2**turn, turn)


def test_a_thread_whose_step_was_held_back_hears_of_it(cuda):
    w = ft.asarray([1.0, 2.0], device=cuda)
    step = ft.jit(lambda: w.copy_(w + 1))
    with ThreadPoolExecutor(1) as trainer:
        trainer.submit(step).result()
        ft.eval(w[ft.asarray([2], device=cuda)])
        trainer.submit(step).result()
        with pytest.raises(IndexError):
            ft.synchronize(cuda)
        with pytest.raises(IndexError, match="index 2 "):
            trainer.submit(step).result()
        trainer.submit(step).result()
        assert trainer.submit(w.tolist).result() == [3, 4]


@pytest.mark.parametrize(
    "edit",
    [
        lambda groups, p: groups[0]["params"].append(p),
        lambda groups, p: groups[0]["params"].pop(0),
        lambda groups, p: groups.append({**groups[0], "params": [p]}),
        lambda groups, p: groups.append({**groups.pop(), "lr": 1.0}),
    ],
)
def test_groups_that_were_rearranged_by_hand_are_refused(edit):
    weights = [ft.ones(1) for _ in range(3)]
    optimizer = optim.Adam(weights[:2])
    edit(optimizer.param_groups, weights[2])
    with pytest.raises(ValueError, match="use add_param_group"):
        optimizer.step(weights, [ft.ones(1)] * 3)
    assert weights == [1, 1, 1]
