"""Functions whose graphs are kept give what their Python would, with other values and settings."""

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor._array._graph_cache import cached_graph

F = ft.nn.functional
# The first is applied as one node, and the second node by node.
SIZES = pytest.mark.parametrize("size", [5, 50_000])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def counted(function):
    """The cached function, and a list that grows whenever its Python runs."""
    runs = []
    return cached_graph(lambda *args, **kwargs: runs.append(1) or function(*args, **kwargs)), runs


@SIZES
def test_the_python_runs_once_for_new_values(size):
    f, runs = counted(lambda x, y: ft.exp(x) * y + ft.arange(size))
    for seed in range(3):
        x, y = normal(2, size, seed=seed)
        got = f(ft.asarray(x), ft.asarray(y)).numpy()
        np.testing.assert_allclose(got, np.exp(x) * y + np.arange(size), atol=1e-12)
    assert len(runs) == 1


def test_arguments_that_are_equal_but_act_differently_are_told_apart():
    f = cached_graph(lambda x, by: (x * by) * by * by)
    x = ft.asarray([True])
    assert [f(x, by).dtype for by in (True, 1, 1.0)] == [ft.bool, ft.int64, ft.float32]
    assert [np.signbit(f(x, by).item()) for by in (0.0, -0.0)] == [False, True]
    g = cached_graph(lambda x, a=1, b=1: x * a - b)
    assert [g(ft.ones(()), **{name: 3}).item() for name in "ab"] == [2, -2]


def test_a_list_that_has_changed_is_another_argument():
    x, axes = ft.asarray(normal(2, 3)), [0]
    assert ft.var(x, axis=axes).shape == (3,)
    axes[0] = 1
    assert ft.var(x, axis=axes).shape == (2,)


def test_autocast_is_followed():
    x = ft.ones((2, 2))
    assert F.linear(x, x).dtype is ft.float32
    with ft.autocast("cpu"):
        assert F.linear(x, x).dtype is ft.bfloat16
    assert F.linear(x, x).dtype is ft.float32


@SIZES
def test_derivatives_of_every_kind(size):
    f = cached_graph(lambda x, y: (ft.sin(x) * y, x * y * y))
    a, b = normal(2, size)
    x, y = ft.asarray(a), ft.asarray(b)

    def check(got, want):
        np.testing.assert_allclose(got.numpy(), want, atol=1e-12)

    for _ in range(2):
        first = ft.grad(lambda x, y: f(x, y)[0].sum())
        check(first(x, y), np.cos(a) * b)
        check(ft.grad(lambda y: f(x, y)[1].sum())(y), 2 * a * b)
        check(ft.grad(lambda x: sum(f(x, x)).sum())(x), np.cos(a) * a + np.sin(a) + 3 * a * a)
        check(ft.grad(lambda x: first(x, y).sum())(x), -np.sin(a) * b)  # noqa: B023
        check(ft.jvp(lambda x: f(x, y)[0], (x,), (y,))[1], np.cos(a) * b * b)
        check(
            ft.vmap(lambda g: ft.vjp(lambda x: f(x, y)[0], x)[1](g)[0])(y[None])[0],
            np.cos(a) * b * b,
        )


def test_a_costly_function_has_one_value_with_and_without_a_derivative():
    x = ft.asarray(normal(40, 40))

    def loss(x):
        y = ft.linalg.eigh(x)[0]
        return (y * y).sum(), y

    # The sum of a symmetric matrix's squared eigenvalues is that of its squared elements.
    x = x + x.T
    gradient, y = ft.grad(loss, has_aux=True)(x)
    np.testing.assert_allclose(gradient.numpy(), 2 * x.numpy(), atol=1e-10)
    assert y.tolist() == loss(x)[1].tolist()


def test_a_value_that_was_read_keeps_its_derivative():
    def loss(x):
        y = ft.logsumexp(x)
        return y * 2 if y.item() > 0 else y

    x = normal(4)
    np.testing.assert_allclose(
        ft.grad(loss)(ft.asarray(x)).numpy(), 2 * np.exp(x) / np.exp(x).sum()
    )


def test_an_argument_without_a_derivative_may_be_the_outer_model():
    f = cached_graph(lambda x, y: x * 2 + ft.stop_gradient(y) * 3)
    model = ft.nn.Linear(2, 1)
    grads = ft.grad(lambda m: f(m.weight, model.weight).sum())(model)
    assert grads.weight.tolist() == [[2, 2]]


def test_a_function_that_reads_values_runs_each_time():
    f = cached_graph(lambda x: x + 1 if x.item() > 0 else x - 1)
    assert [f(ft.asarray(v)).item() for v in (1.0, -1.0)] == [2, -2]
    x = ft.asarray([1.0, 2.0])
    assert ft.quantile(x, ft.asarray(0.5)).item() == 1.5
    with pytest.raises(ValueError, match="q must be from 0 to 1"):
        ft.quantile(x, ft.asarray(1.5))


def test_a_function_that_draws_or_writes_does_so_once_each_time():
    f = cached_graph(lambda x: x + ft.random.bits((2,)))
    x = ft.zeros(2, dtype=ft.uint64)
    ft.random.seed(1)
    want = [ft.random.bits((2,)).tolist() for _ in range(2)]
    ft.random.seed(1)
    assert [f(x).tolist() for _ in range(2)] == want

    mean, variance = ft.zeros(1), ft.ones(1)
    for expected in (1.0, 1.5):
        F.batch_norm(ft.asarray([[1.0], [3.0]]), mean, variance, training=True, momentum=0.5)
        assert mean.item() == expected


def test_no_write_is_lost_through_a_result_or_unnoticed_in_an_argument():
    first_row = cached_graph(lambda x: x[0])
    for _ in range(2):
        x = ft.zeros((2, 2))
        first_row(x)[0] = 1
        with pytest.raises(RuntimeError, match="a write did not reach"):
            ft.var(x).item()


def test_a_bad_label_does_not_reach_a_write():
    total = ft.zeros(())
    total += F.cross_entropy(ft.zeros((1, 2)), ft.asarray([1]))
    with pytest.raises(IndexError):
        total += F.cross_entropy(ft.zeros((1, 2)), ft.asarray([2]))
    assert total.item() == pytest.approx(np.log(2))


def test_a_rewrite_sees_inside_such_a_function():
    f = cached_graph(lambda x: ft.sin(x) * 2)
    rewritten = ft.jit(f, rewrites=[(ft.sin, ft.cos)])
    x = ft.asarray(1.0)
    assert f(x).item() == pytest.approx(2 * np.sin(1))
    assert ft.grad(rewritten)(x).item() == pytest.approx(-2 * np.sin(1))


def test_the_tables_that_are_kept_are_bounded():
    f = cached_graph(lambda x, n: x + ft.asarray(np.full(20_000, n)))
    x, before = ft.zeros(()), ft.memory_stats()["bytes_in_use"]
    for n in range(200):
        assert f(x, n)[0].item() == n
    assert ft.memory_stats()["bytes_in_use"] - before < 10 << 20
