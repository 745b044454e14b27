"""A small plan is replayed from its third run on, and must then do all that it did before."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import frazil.tensor as ft

MODES = pytest.mark.parametrize("mode", [lambda f: f, ft.jit], ids=["eager", "jit"])
RUNS = 5

# Each is written for both NumPy and frazil.
FUNCTIONS = {
    "map": lambda m, x: m.exp(x) * 2 + x[0],
    "rows": lambda m, x: x / m.sum(x * x, axis=1, keepdims=True),
    "columns": lambda m, x: m.max(x, axis=0) - m.mean(x, axis=0),
    "spread": lambda m, x: m.var(x, axis=0),
    "positions": lambda m, x: m.argmax(m.sin(x), axis=1),
    "primitives": lambda m, x: m.cumsum(m.sort(x * 2, axis=1) + 1, axis=0) @ m.tanh(x).T,
    "placements": lambda m, x: m.pad(m.concat([x, m.roll(x, 2, axis=1)]), 1),
    "lookups": lambda m, x: m.take_along_axis(x, m.argsort(x * x, axis=1), axis=1),
    "a copying reshape": lambda m, x: m.reshape((x + 1).T, (-1,))[::-3] * 2,
    "nothing": lambda m, x: m.sum(x[:0] + 1, axis=0) + x[0],
}
LAYOUTS = {
    "dense": lambda x: x[:7],
    "reversed": lambda x: x[:6:-1, ::-1],
    "with gaps": lambda x: x[::2],
    "repeated": lambda x: x.__array_namespace__().broadcast_to(x[1], (7, 9)),
}


def computed(x):
    ft.eval(x)
    return x


def inputs(layout, seed):
    values = np.random.default_rng(seed).standard_normal((14, 9))
    return computed(LAYOUTS[layout](ft.asarray(values))), LAYOUTS[layout](values)


@MODES
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_run_has_its_own_inputs_and_results(name, layout, mode):
    function = FUNCTIONS[name]
    run = mode(lambda x: function(ft, x))
    given = [inputs(layout, seed % RUNS) for seed in range(RUNS + 1)]
    given += [inputs(other, 0) for other in LAYOUTS]
    results = [computed(run(x)) for x, _ in given]
    for result, (_, values) in zip(results, given, strict=True):
        np.testing.assert_allclose(result.numpy(), function(np, values), rtol=1e-12, atol=1e-12)
    assert results[RUNS].numpy().tobytes() == results[0].numpy().tobytes()


@MODES
def test_a_scatter_starts_afresh_in_each_run(mode):
    run, x = mode(lambda x, i: x.at[i].add(1.0)), ft.asarray([1.0, 2.0])
    for i in [0, 1] * RUNS:
        assert run(x, ft.asarray([i, i])).tolist() == [[3, 2], [1, 4]][i]


@MODES
def test_pooling_and_its_gradient(mode):
    run = mode(ft.value_and_grad(lambda x: ft.nn.functional.max_pool1d(x, 2, padding=1).sum()))
    for seed in range(RUNS):
        x = np.random.default_rng(seed).standard_normal(6)
        chosen = np.concatenate([[1], x[1:5] == x[1:5].reshape(2, 2).max(1).repeat(2), [1]])
        value, gradient = computed(run(ft.asarray(x[None])))
        assert gradient.tolist() == [chosen.tolist()]
        assert value.item() == pytest.approx(x @ chosen)


@MODES
def test_results_that_are_views(mode):
    def function(x):
        y = x * 2
        return x[1:, ::-1], y, y.T[2:]

    run = mode(function)
    for row in range(RUNS):
        values = np.random.default_rng(row).standard_normal((9, 4))
        results = computed(run(computed(ft.asarray(values)[row : row + 3])))
        for got, want in zip(results, function(values[row : row + 3]), strict=True):
            np.testing.assert_array_equal(got.numpy(), want)


@MODES
def test_a_bad_index_raises_in_any_run_and_spoils_no_later_one(mode):
    run, x = mode(lambda x, i: (x * 2)[i + 1] + 1), ft.asarray([1.0, 2.0, 3.0])
    for _ in range(RUNS):
        assert run(x, ft.asarray([0])).tolist() == [5]
        assert run(x, ft.asarray([1])).tolist() == [7]
        with pytest.raises(IndexError):
            run(x, ft.asarray([2])).tolist()
        assert run(x, ft.asarray([-1])).tolist() == [3]


@MODES
def test_threads_that_run_one_plan_keep_their_values_apart(mode):
    run = mode(lambda x: ft.sum(x * 2 + 1, axis=0))

    def work(value):
        x = computed(ft.asarray(np.full((30, 30), value, np.float32)))
        return {total for _ in range(300) for total in run(x).tolist()}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{30 * (2 * v + 1)} for v in range(4)]
