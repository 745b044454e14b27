"""Loops and conditionals, against JAX and against Python's own."""

import functools
import signal
import types

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn


def recurrent(lib, w, x):
    def step(carry, item):
        h = lib.tanh(carry["h"] * w + item[0]) + lib.sum(w * x[0])
        return {"h": h, "n": carry["n"] + 1}, (lib.sum(h * h), item[1] * w)

    last, (a, b) = lib.scan(step, {"h": x[1], "n": 0}, (x, lib.sin(x)))
    return lib.sum(last["h"]) * last["n"] + lib.sum(a) + lib.sum(b[1])


def backwards(lib, w, x):
    # The dependence on w takes two steps to reach the first carry.
    def step(c, row):
        return (c[1] * row, lib.cos(c[2]), c[2] * w), c[0]

    last, ys = lib.scan(step, (x[0], x[1], x[2]), x, reverse=True, unroll=2)
    return lib.sum(last[0]) + lib.sum(ys * x)


def nested(lib, w, x):
    def outer(i, h):
        def inner(c, row):
            return lib.cond(lib.sum(row) > 0, lambda: lib.sin(c * w), lambda: c + row), None

        return lib.scan(inner, h, x)[0] * x[i]

    return lib.sum(lib.fori_loop(1, 3, outer, w))


def branching(lib, w, x):
    a, b = lib.cond(
        lib.sum(w * x[0]) > 0, lambda p: (p[0] * p[1], w), lambda p: (lib.exp(x), x[1] ** 2), (w, x)
    )
    return lib.sum(a * b)


def converging(lib, w, x):
    def body(state):
        return state[0] * 0.6 + lib.sin(w) * 0.01, state[1] + lib.sum(state[0] * x[1])

    return lib.while_loop(lambda state: lib.sum(state[0] ** 2) > 0.1, body, (x[0] * w * 3, 0.0))[1]


def counted(lib, w, x):
    return lib.sum(lib.fori_loop(0, lib.sum(x[:, 0] > 0), lambda i, h: lib.sin(h) * x[i], w))


def nestings(f, w, x, reverse):
    """For batches w and x: what each nesting gives, named after what it should equal."""
    both = ft.vmap(f)
    found = [
        ("value[0, 0]", f(w[0], x[0])),
        ("value[i, i]", both(w, x)),
        ("value[:, 0]", ft.vmap(f, (0, None))(w, x[0])),
        ("value", ft.vmap(lambda v: ft.vmap(lambda y: f(v, y))(x))(w)),
        ("along[0, 0]", ft.jvp(f, (w[0], x[0]), (w[0], x[0]))[1]),
        ("along[i, i]", ft.jvp(both, (w, x), (w, x))[1]),
        ("dw[0, 0]", ft.jacfwd(f)(w[0], x[0])),
        ("dww[0, 0]", ft.jacfwd(ft.jacfwd(f))(w[0], x[0])),
    ]
    if reverse:
        value, (dw, dx) = ft.value_and_grad(f, (0, 1))(w[0], x[0])
        summed = ft.grad(lambda *a: ft.sum(ft.vmap(f, (None, 0))(*a)), (0, 1))(w[0], x)
        found += [
            ("value[0, 0]", value),
            ("dw[0, 0]", dw),
            ("dx[0, 0]", dx),
            ("dw[i, i]", ft.vmap(ft.grad(f))(w, x)),
            ("dw[0].sum(0)", summed[0]),
            ("dx[0]", summed[1]),
            ("dww[0, 0]", ft.hessian(f)(w[0], x[0])),
            ("dww[0, 0]", ft.jacrev(ft.grad(f))(w[0], x[0])),
            ("dww[0, 0]", ft.jacrev(ft.jacfwd(f))(w[0], x[0])),
            ("dw[0, 0]", ft.grad(ft.checkpoint(f))(w[0], x[0])),
        ]
    return found


def by_jax(program, w, x):
    """The value and its derivatives, for each pair of a w and an x."""
    jax = pytest.importorskip("jax")
    lib = types.SimpleNamespace(**vars(jax.lax) | vars(jax.numpy))

    def derivatives(*arguments):
        f = functools.partial(program, lib)
        return (
            f(*arguments),
            *jax.jacfwd(f, (0, 1))(*arguments),
            jax.jacfwd(jax.jacfwd(f))(*arguments),
        )

    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        run = jax.jit(derivatives, compiler_options={"xla_backend_optimization_level": 0})
        table = [[run(v, y) for y in x] for v in w]
    value, dw, dx, dww = (np.array([[cell[k] for cell in row] for row in table]) for k in range(4))
    along = np.einsum("ijk,ik->ij", dw, w) + np.einsum("ijkl,jkl->ij", dx, x)
    return {"value": value, "along": along, "dw": dw, "dx": dx, "dww": dww, "i": np.arange(len(w))}


@pytest.mark.parametrize("program", [recurrent, backwards, nested, branching, converging, counted])
def test_every_nesting_agrees_with_jax(program, device, rng):
    w, x = rng.normal(size=(4, 3)), rng.normal(size=(4, 5, 3))
    expected = by_jax(program, w, x)
    f, reverse = functools.partial(program, ft), program not in (converging, counted)
    for run in (nestings, ft.jit(nestings)):
        for name, found in run(f, *(ft.asarray(a, device=device) for a in (w, x)), reverse):
            assert str(found.device) == device
            np.testing.assert_allclose(
                found, eval(name, expected), rtol=1e-9, atol=1e-11, err_msg=name, strict=True
            )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("unroll", [False, 2, 3, True, 100])
@pytest.mark.parametrize("length", [0, 1, 6, 7])
def test_scan_is_a_running_sum_however_it_is_unrolled(length, unroll, reverse):
    x = np.arange(1, 2 * length + 1).reshape(length, 2)
    zero = np.zeros(2, int)
    total, sums = ft.scan(lambda c, v: (c + v, c + v), zero, x, reverse=reverse, unroll=unroll)
    order = slice(None, None, -1 if reverse else 1)
    np.testing.assert_array_equal(sums, np.cumsum(x[order], 0)[order], strict=True)
    np.testing.assert_array_equal(total, x.sum(0))


def test_the_body_is_traced_once_and_the_plan_does_not_grow(capsys):
    def loss(w, steps):
        return ft.fori_loop(0, steps, lambda i, h: print("traced") or ft.sin(h * w), w)

    step = ft.jit(ft.value_and_grad(loss))
    short, long = (step.kernels(ft.ones(()), steps) for steps in (3, 10**9))
    assert capsys.readouterr().out.count("traced") == 2
    assert [op.name for op in long if op.bodies] == ["scan", "scan"]
    assert len(str(short).splitlines()) == len(str(long).splitlines())


def test_a_carry_is_updated_in_place_but_the_initial_value_is_not(device):
    init = ft.asarray(np.zeros(5, np.int64), device=device)
    fill = ft.jit(lambda a: ft.fori_loop(1, 5, lambda i, a: a.at[i].set(a[i - 1] + i), a))
    first, second = fill(init), fill(init + 1)
    assert (first.tolist(), second.tolist()) == ([0, 1, 3, 6, 10], [1, 2, 4, 7, 11])
    assert init.tolist() == [0] * 5


def test_carries_may_be_swapped_repeated_or_replaced_by_outside_values(device):
    a, b, c = (ft.asarray([v], device=device) for v in (1, 2, 3))
    swap = ft.jit(lambda *s: ft.fori_loop(0, 7, lambda _, s: (s[1], s[0], s[0], c), s))
    assert [x.item() for x in swap(a, b, a, b)] == [2, 1, 1, 3]


def test_numbers_take_the_dtype_of_what_they_meet():
    x = ft.asarray([0.1, 0.2], dtype=ft.float64)
    assert ft.fori_loop(0, 2, lambda i, total: total + x[i], 0.1).item() == 0.1 + 0.1 + 0.2
    assert ft.scan(lambda total, v: (total + v, None), 0, x)[0].dtype is ft.float64
    assert ft.cond(True, lambda: 0.1, lambda: x[1]).item() == 0.1
    assert ft.cond(0, lambda: 1, lambda: 2.5).item() == 2.5
    assert ft.fori_loop(5, 2, lambda i, n: n + 1, 0).item() == 0


@pytest.mark.parametrize("convert", [ft.asarray, np.asarray])
@pytest.mark.parametrize("start", [0, 0.0])
def test_numbers_beside_float64_keep_their_digits(start, convert):
    x = convert(np.ones(1))
    time, y = ft.fori_loop(0, 2, lambda _, c: (c[0] + 0.1, c[1] + c[0]), (start, x))
    assert (time.item(), y.item()) == (0.2, 1.1)
    assert ft.scan(lambda rate, v: (rate, rate * v), 0.1, x)[1].item() == 0.1
    assert ft.cond(True, ft.multiply, ft.add, x, 0.1).item() == 0.1
    # The body still has the last word, and any narrower float keeps the default.
    assert ft.scan(lambda _, v: (ft.ones(()), v), start, x)[0].dtype is ft.float32
    assert ft.cond(True, lambda *a: a[0], lambda *a: a[0], 0.1, x, ft.ones(1)).dtype is ft.float32


def test_half_precision_gradients_are_summed_in_float32():
    def total(w):
        return ft.fori_loop(0, 1024, lambda _, h: h + w, ft.zeros_like(w))

    assert ft.grad(total)(ft.ones((), dtype=ft.bfloat16)).item() == 1024


def test_the_other_branch_does_not_poison_gradients(device):
    def f(scale, x):
        return ft.cond(x > 0, lambda: ft.sqrt(scale * x), lambda: scale * x)

    one, x = ft.ones((), device=device), ft.asarray([4.0, -1.0, 0.0], device=device)
    assert [ft.grad(f, 1)(one, v).item() for v in x] == [0.25, 1, 1]
    for points, expected in ((x, [0, 0.25, 1, 1]), (x[1:], [-1, 1, 1])):
        total = ft.grad(lambda *a: ft.sum(ft.vmap(f, (None, 0))(*a)), (0, 1))(one, points)
        assert [total[0].item(), *total[1].tolist()] == expected


def test_a_carry_that_nothing_uses_does_not_poison_gradients():
    def f(x):
        return ft.fori_loop(0, 3, lambda _, s: (2 * s[0], ft.sqrt(s[0] * s[1])), (x, 0 * x))[0]

    assert ft.grad(f)(1.0) == 8


@pytest.mark.parametrize(
    "twice",
    [
        lambda x, root: ft.cond(x > -1, lambda: (2 * x, root), lambda: (x, root)),
        lambda x, root: ft.scan(lambda c, _: (2 * c, root), x, length=1),
        lambda x, root: ft.scan(lambda c, row: (2 * c, row), x, root[None]),
    ],
)
def test_a_result_that_nothing_uses_does_not_poison_gradients(twice):
    assert ft.grad(lambda x: twice(x, ft.sqrt(x))[0])(0.0) == 2


def test_a_constant_result_of_cond_has_no_tangent():
    def f(x):
        y, zero = ft.cond(x > 0, lambda: (2 * x, 0.0), lambda: (x, 0.0))
        return y + ft.sqrt(zero)

    assert ft.jvp(f, (1.0,), (1.0,))[1] == 2


def test_under_vmap_no_element_runs_what_it_would_not_run_alone(device):
    table = ft.asarray([1, 2, 3], device=device)
    ends = ft.asarray([3, 0, 1, 7], device=device)
    assert ft.vmap(lambda i: ft.cond(i < 3, lambda: table[i], lambda: -i))(ends).tolist() == [
        -3, 1, 2, -7,
    ]  # fmt: skip
    tail = ft.vmap(lambda i: ft.fori_loop(i, 3, lambda j, total: total + table[j], 0))
    assert tail(ends).tolist() == [0, 6, 5, 0]
    assert tail(ends[:1]).tolist() == [0]
    assert tail(ends[:0]).shape == (0,)

    def countdown(n):
        return ft.cond(
            n > 0, lambda: ft.while_loop(lambda k: k != 0, lambda k: k - 1, n), lambda: n
        )

    assert ft.vmap(countdown)(ends - 2).tolist() == [0, -2, -1, 0]


def test_reverse_mode_through_a_while_loop_says_what_to_use():
    def halve(x):
        return ft.while_loop(lambda v: v > 1, lambda v: v / 2, x)

    with pytest.raises(ValueError, match="Use scan, or fori_loop"):
        ft.grad(halve)(5.0)
    assert ft.grad(lambda x: x * ft.stop_gradient(halve(x)))(5.0) == 0.625
    assert ft.grad(lambda x: x * ft.while_loop(lambda v: v < x, lambda v: v + 2, 0.0))(5.0) == 6


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit])
def test_draws_and_state_are_those_of_a_python_loop(wrap, device):
    def run(loop, branch):
        ft.random.seed(3)
        net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.3)).to(device)
        x = ft.random.normal((8, 3), device=device)

        def loss(net):
            def body(i, h):
                return branch(i != 1, lambda: net(h), lambda: h * ft.random.uniform(device=device))

            return ft.sum(loop(0, 4, body, x) ** 3)

        step = wrap(ft.value_and_grad(loss))
        return ft.tree_leaves((step(net), step(net), net, ft.random.get_rng_state(device)))

    def python_loop(lower, upper, body, value):
        for i in range(lower, upper):
            value = body(i, value)
        return value

    expected = run(python_loop, lambda truth, a, b: a() if truth else b())
    for a, b in zip(run(ft.fori_loop, ft.cond), expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)


def test_an_alias_of_a_tensor_that_the_body_assigns_keeps_its_value():
    count = ft.asarray(1)
    alias = ft.Tensor(count)

    def test(total):
        count[...] += 1
        return total < 10

    assert ft.while_loop(test, lambda total: total + count + alias, 0) == 3 + 4 + 5
    assert (count, alias) == (5, 1)


@pytest.mark.parametrize("carried", [False, True])
def test_a_model_trains_inside_a_loop(carried):
    def make():
        ft.random.seed(0)
        model = nn.Linear(2, 1)
        return model, ft.optim.Adam(model.parameters(), lr=0.1)

    def train(pair, x):
        pair[1].step(pair[0], ft.grad(lambda model: ft.sum(model(x) ** 2))(pair[0]))
        return pair

    expected, found, xs = make(), make(), ft.random.normal((5, 2))
    for x in xs:
        train(expected, x)
    if carried:
        found, _ = ft.scan(lambda pair, x: (train(pair, x), None), found, xs)
    else:
        ft.scan(lambda _, x: (train(found, x) and None, None), None, xs)
    for pair in (found, expected):
        train(pair, xs[0])
    np.testing.assert_allclose(found[0].weight, expected[0].weight, rtol=1e-5)


def test_scan_over_stacked_layers_updates_their_statistics():
    layers = [nn.BatchNorm1d(2, momentum=0.5) for _ in range(3)]
    stacked = ft.tree_map(lambda *xs: ft.stack(xs), *layers)
    x = ft.asarray([[1.0, 2.0], [5.0, 3.0]])
    ft.scan(lambda h, layer: (layer(h) + 1, None), x, stacked)
    np.testing.assert_allclose(stacked.running_mean, [[1.5, 1.25], [0.5, 0.5], [0.5, 0.5]], 1e-5)


def test_under_vmap_draws_need_a_key():
    def walk(x, key=None):
        def step(i, v):
            return v + ft.random.normal(key=None if key is None else ft.random.fold_in(key, i))

        return ft.fori_loop(0, 3, step, x)

    with pytest.raises(ValueError, match=r"fori_loop: under vmap.*pass a key"):
        ft.vmap(walk)(ft.zeros(2))
    keys = ft.random.split(ft.random.key(0))
    expected = [walk(ft.zeros(()), key).item() for key in keys]
    assert ft.vmap(walk)(ft.zeros(2), keys).tolist() == expected


def test_ctrl_c_stops_an_endless_loop(device):
    endless = ft.jit(lambda x: ft.while_loop(lambda v: v > 0, lambda v: v, x))
    assert endless(ft.asarray(0, device=device)) == 0
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            endless(ft.asarray(1, device=device))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert endless(ft.asarray(-1, device=device)) == -1


def test_a_bad_index_in_a_body_is_an_exception(device):
    x = ft.asarray([1.0, 2.0], device=device)
    with pytest.raises(IndexError, match="index 2"):
        ft.fori_loop(0, 3, lambda i, total: total + x[i], x[0]).item()
    assert ft.fori_loop(0, 2, lambda i, total: total + x[i], x[0]).item() == 4


X = ft.ones(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ft.cond(X > 0, ft.sin, ft.cos, X), TypeError, "must be one bool.*ft.where"),
        (lambda: ft.cond(True, ft.sin, ft.sum, X), TypeError, r"\(3,\) on cpu from true_fun"),
        (lambda: ft.cond(True, lambda: (X,), lambda: X), ValueError, "expected the structure"),
        (lambda: ft.cond(True, X, X), TypeError, "true_fun must be a function"),
        (lambda: ft.while_loop(ft.sum, ft.sin, X), TypeError, "cond_fun must be one bool"),
        (lambda: ft.fori_loop(0, 2, lambda i, x: x[1:], X), TypeError, r"comes out as.*\(2,\)"),
        (lambda: ft.fori_loop(0, 2, lambda i, x: [x], X), ValueError, r"structure TreeDef\(\*\)"),
        (lambda: ft.fori_loop(0, 2.0, lambda i, x: x, X), TypeError, "upper must be one integer"),
        (lambda: ft.fori_loop(0, 2, lambda i, x: x if i else -x, X), TypeError, "has no value"),
        (lambda: ft.scan(lambda c, x: c, X, X), TypeError, "must return a pair"),
        (lambda: ft.scan(lambda c, x: (c, x), X), ValueError, "got neither"),
        (lambda: ft.scan(lambda c, x: (c, x), X, X, 4), ValueError, r"got \[3, 4\]"),
        (lambda: ft.scan(lambda c, x: (c, x), X, length=-1), ValueError, r"got \[-1\]"),
        (lambda: ft.scan(lambda c, x: (c, x), X, length=2.5), TypeError, "must be an integer"),
        (lambda: ft.scan(lambda c, x: (c, x), X, X[0]), ValueError, "no axis to scan"),
        (lambda: ft.scan(lambda c, x: (c, x), X, X, unroll=0), ValueError, "at least 1"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "skip",
    [lambda f: ft.cond(False, f, abs, 1.0), lambda f: ft.while_loop(lambda x: x < 0, f, 1.0)],
    ids=["cond", "while_loop"],
)
def test_a_body_that_may_not_run_cannot_set_an_attribute(skip):
    layer = nn.Dropout()
    with pytest.raises(TypeError, match=r"changes Dropout\.training"):
        ft.jit(lambda: skip(lambda x: layer.eval()(x)))()
    assert layer.training
