"""No write is lost: not to a copy, not between threads, and not half way through a step."""

import multiprocessing
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn, optim
from frazil.tensor.nn import functional as F

both_modes = pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
LOST = "a write did not reach this tensor"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        ft.jit,
        lambda f: lambda x: ft.grad(lambda x: f(x) or ft.zeros(()))(x),
        lambda f: lambda x: ft.vmap(lambda x: f(x) or 0)(x[None]),
    ],
    ids=["eager", "jit", "grad", "vmap"],
)
@pytest.mark.parametrize(
    "write",
    [
        "x[0][0] = 0",
        "x[0][0] += 1",
        "x[:1].copy_(0)",
        "x[0][1:][0] = 0",
        "nn.init.zeros_(x[:1])",
        "for row in x: row += 1",
        "x.reshape(-1)[0] = 0",
        "x.flatten().copy_(0)",
        "x.mT[0] = 0",
        "x.real[0] = 0",
        "x.to('cpu')[0] = 0",
        "ft.split(x, 2)[1].copy_(0)",
        "ft.diagonal(x).copy_(0)",
        "ft.stop_gradient(x).copy_(0)",
        "F.relu(x[0], inplace=True)",
        "F.batch_norm(ft.eye(2), x[0], ft.ones(2), training=True)",
        "ft.einsum('ii->i', x)[:] = 0",
        "ft.real(x)[0] = 0",
        "ft.imag(x)[0] = 0",
        "x.conj()[0] = 0",
        "(+x)[0] = 0",
        "x.to_device('cpu')[0] = 0",
        "x[ft.asarray(0)][0] = 0",
        "ft.broadcast_to(x, (1, 2, 2))[0] = 0",
        "ft.broadcast_arrays(x, x)[1][0] = 0",
        "ft.meshgrid(x[0], x[1])[0][0] = 0",
        "ft.from_dlpack(x)[0] = 0",
        "F.dropout(x, training=False)[0] = 0",
        "nn.Dropout1d(0)(x)[0] = 0",
        "ft.jit(lambda x: x[0])(x)[0] = 0",
        "ft.jit(lambda: {'row': x.T[0]})()['row'][0] = 0",
        "ft.jit(lambda x: x[0].copy_(0))(x)",
        "ft.vmap(lambda row: row)(x)[0] = 0",
        "ft.vmap(lambda row: row[1:])(x)[0] = 0",
        "ft.checkpoint(lambda x: x[0])(x)[0] = 0",
        "ft.vjp(lambda x: x[0], x)[0][0] = 0",
        "ft.grad(lambda x: (x.sum(), x[0]), has_aux=True)(x)[1][0] = 0",
    ],
)
def test_a_write_to_a_copy_that_is_never_read_raises(write, wrap):
    scope, x = {"ft": ft, "nn": nn, "F": F}, -ft.ones((2, 2))
    exec(f"def f(x):\n {write}", scope)
    with pytest.raises(RuntimeError, match=LOST):  # noqa: PT012
        wrap(scope["f"])(x)
        x.tolist()
    assert x.tolist() == [[-1, -1], [-1, -1]]


@pytest.mark.parametrize(
    "use", [ft.sin, ft.eval, ft.jit(ft.sin), np.from_dlpack, lambda x: x[0, 1], ft.Tensor]
)
def test_the_source_cannot_be_used_while_a_written_copy_is_unread(use):
    x = ft.zeros((2, 2))
    use(x)
    row, add = x[0], ft.jit(lambda row: row.__iadd__(1) is None)
    for write in (lambda: row.__iadd__(1), lambda: add(row), lambda: add(row)):
        write()
        with pytest.raises(RuntimeError, match=LOST):
            ft.eval(use(x))


def test_a_cached_call_returns_views_of_its_own_operands_and_results():
    @ft.jit
    def f(x):
        y = x + 1
        return x[0], y[0], y

    for _ in range(2):
        x = ft.zeros((2, 2))
        first, second, y = f(x)
        for row, source in ((first, x), (second, y)):
            row += 1
            source[1].tolist()
            with pytest.raises(RuntimeError, match=LOST):
                source.tolist()


def test_a_write_to_a_state_dict_or_a_rate_raises():
    model = nn.Linear(1, 1)
    model.state_dict()["weight"].copy_(0)
    with pytest.raises(RuntimeError, match=LOST):
        model(ft.ones(1))
    optimizer = optim.SGD(model.parameters())
    optimizer.param_groups[0]["lr"].copy_(5)
    with pytest.raises(RuntimeError, match=LOST):
        optimizer.state_dict()


@both_modes
def test_a_copy_that_is_written_and_then_read_is_legal(wrap):
    def f(x):
        rows = []
        for row in x:
            row += 1
            rows.append(row)
        total = x[0]
        total += x[1]
        result = 0 * x + ft.stack(rows) * total
        x[1] += 1
        x[0, 1] *= 2
        return result

    x = ft.asarray([[1, 2], [3, 4]])
    assert (wrap(f)(x).tolist(), x.tolist()) == ([[8, 18], [16, 30]], [[1, 4], [4, 5]])


@both_modes
def test_a_function_may_write_to_a_batch_and_read_it(wrap):
    data = ft.ones((4, 2))

    def f(batch):
        batch *= 3
        return batch.sum()

    for run in map(wrap, (f, ft.vmap(f), ft.grad(f))):
        for i in range(3):
            run(data[i : i + 2])
    assert (data == 1).all()


def test_a_state_dict_may_be_edited_and_kept_as_an_average():
    model = nn.Linear(1, 1, bias=False)
    state = model.state_dict()
    state["weight"][0] = 2
    model.load_state_dict(state)
    average = model.state_dict()
    for _ in range(3):
        model.weight += 1
        average["weight"] += model.weight
    assert (model.weight, average["weight"]) == (5, 14)


@both_modes
@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "leaky_relu",
        "hardtanh",
        "relu6",
        "hardsigmoid",
        "hardswish",
        "elu",
        "celu",
        "selu",
        "silu",
        "mish",
        "dropout",
        "dropout1d",
        "dropout2d",
    ],
)
def test_inplace_writes(name, wrap):
    x, function = ft.linspace(-8, 8, 16).reshape(2, 2, 2, 2) + 0, getattr(F, name)
    x = x[0] + 0 if name == "dropout1d" else x
    ft.random.seed(0)
    expected = function(x)
    ft.random.seed(0)
    assert wrap(lambda x: function(x, inplace=True))(x) is x
    np.testing.assert_allclose(x, expected, rtol=1e-6)


def test_a_network_with_inplace_layers_runs_the_same_kernels():
    def kernels(inplace):
        model = nn.Sequential(
            nn.Linear(4, 8), nn.ReLU(inplace), nn.Dropout(0.5, inplace), nn.Linear(8, 1)
        )
        return len(ft.kernels(ft.grad(lambda m, x: m(x).sum()), model, ft.ones((2, 4))))

    assert kernels(True) == kernels(False)


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as threads:
        yield threads
    sys.setswitchinterval(interval)


def test_threads_lose_no_write(pool, device):
    rows, count = ft.zeros((200, 100), device=device), ft.zeros((), device=device)
    weight, own = ft.zeros((), device=device), {"w": ft.zeros((), device=device)}
    optimizer = optim.SGD([weight], lr=1.0)

    @ft.jit
    def step():
        count[...] += 1
        own["w"] = own["w"] + 1

    other = ft.jit(lambda: own.update(w=own["w"] + 1))

    def work(i):
        rows[ft.asarray(i, device=device)] = 1
        rows[i] += 1
        count.__iadd__(1)
        step()
        other()
        optimizer.step(weight, -ft.ones_like(weight))

    list(pool.map(work, range(200)))
    assert (rows == 2).all()
    assert (count, own["w"], weight) == (400, 400, 200)


@pytest.mark.parametrize("key", ["1", "1:2", "1, :", "[1]", "ft.asarray(1, device=x.device)"])
def test_threads_that_add_to_one_row_lose_nothing(pool, device, key):
    scope = {"ft": ft, "x": ft.zeros((3, 4), device=device)}
    exec(f"def add(i):\n for _ in range(50): x[{key}] += 2; x[{key}] -= 1", scope)
    list(pool.map(scope["add"], range(8)))
    assert scope["x"].tolist() == [[0] * 4, [400] * 4, [0] * 4]


def test_a_trace_undoes_no_other_threads_call(pool):
    own, inside = {"w": ft.zeros(())}, threading.Event()
    fast = ft.jit(lambda: own.update(w=own["w"] + 1))
    fast()

    @ft.jit
    def slow():
        w = own["w"]
        inside.set()
        time.sleep(0.1)
        own["w"] = w + 10

    others = pool.submit(lambda: inside.wait() and [fast() for _ in range(5)])
    slow()
    others.result()
    assert own["w"] == 16


def test_a_tensor_that_another_thread_makes_during_a_trace_is_an_input(pool):
    own, inside, done = {"w": ft.zeros(())}, threading.Event(), threading.Event()

    def add():
        own["w"] += 1
        return own["w"] * 2

    @ft.jit
    def step():
        inside.set()
        done.wait()
        return add()

    pool.submit(lambda: (inside.wait(), own.update(w=ft.ones(())), done.set()))
    assert [step().item() for _ in range(3)] == [4, 6, 8]


@pytest.mark.parametrize(
    ("read", "place", "is_new"),
    [
        *((x, x, is_new) for x in ("w", "own['w']", "row[0]", "model.w") for is_new in (0, 1)),
        ("sum(own.values())", "own['w']", True),
        ("sum(row)", "row[0]", True),
    ],
)
def test_another_thread_may_replace_a_tensor_during_a_trace(pool, read, place, is_new):
    inside, done, model = threading.Event(), threading.Event(), nn.Module()
    model.w, ready = ft.ones(()), ft.full((), 2.0)
    scope = {"w": ft.ones(()), "own": {"w": ft.ones(())}, "row": [ft.ones(())], "model": model}
    scope |= {"__name__": "script", "pause": lambda: (inside.set(), done.wait())}
    exec(f"def f():\n {read}\n pause()\n return {read} * 1", scope)
    exec(f"def put(x):\n global w\n {place} = x", scope)
    pool.submit(
        lambda: (inside.wait(), scope["put"](ft.full((), 2.0) if is_new else ready), done.set())
    )
    f = ft.jit(scope["f"])
    assert (f(), eval(place, scope)) == (2, 2)
    for value in (3.0, 4.0):
        scope["put"](ft.asarray(value))
        assert (f(), eval(place, scope)) == (value, value)


def test_a_trace_may_wait_for_a_call_that_writes_to_other_objects(pool):
    own, inside, done = {"w": ft.zeros(())}, threading.Event(), threading.Event()
    count = ft.jit(lambda: own.update(w=own["w"] + 1))
    count()
    other = pool.submit(lambda: (inside.wait(), count(), done.set()))
    assert ft.jit(lambda: (inside.set(), done.wait(10))[1])()
    other.result()
    assert own["w"] == 2


def test_a_call_that_the_trace_of_its_objects_waits_for_raises(pool, monkeypatch):
    monkeypatch.setattr("frazil.tensor._state._turns._MAX_STANDOFF_SECONDS", 0.05)
    own, inside, done = {"w": ft.zeros(())}, threading.Event(), threading.Event()
    count = ft.jit(lambda: own.update(w=own["w"] + 1))
    count()
    waiting = pool.submit(ft.jit(lambda: (own["w"] + 1, inside.set(), done.wait())))
    inside.wait()
    try:
        with pytest.raises(RuntimeError, match="must not wait for a thread"):
            count()
    finally:
        done.set()
    assert waiting.result()[0] == 2


def test_a_trace_that_waits_for_another_trace_raises(pool, monkeypatch):
    monkeypatch.setattr("frazil.tensor._state._turns._MAX_STANDOFF_SECONDS", 0.05)
    inside, done = threading.Event(), threading.Event()
    waiting = pool.submit(ft.jit(lambda: (inside.set(), done.wait())))
    inside.wait()
    try:
        with pytest.raises(RuntimeError, match="one function is traced at a time"):
            ft.jit(lambda: ft.ones(()))()
    finally:
        done.set()
    waiting.result()


def test_a_call_that_another_call_waits_for_raises(pool, monkeypatch):
    monkeypatch.setattr("frazil.tensor._state._turns._MAX_WAIT_SECONDS", 0.05)
    own, inside, done = {"w": ft.zeros(())}, threading.Event(), threading.Event()
    count = ft.jit(lambda: own.update(w=own["w"] + 1))
    count()
    pause = ft.Primitive("pause", lambda x: (inside.set(), done.wait(), x)[2])
    waiting = pool.submit(ft.jit(lambda: own.update(w=pause(own["w"]) + 10)))
    inside.wait()
    try:
        with pytest.raises(RuntimeError, match="take turns"):
            count()
    finally:
        done.set()
    waiting.result()
    count()
    assert own["w"] == 12


def test_without_a_seed_devices_draw_apart(cuda, monkeypatch):
    monkeypatch.setattr("frazil.tensor._state._random._is_seeded", False)
    monkeypatch.setattr("frazil.tensor._state._random._streams", {})
    assert ft.random.bits().item() != ft.random.bits(device=cuda).item()


def test_threads_never_repeat_a_draw(pool):
    draw = ft.jit(ft.random.bits)
    found = list(pool.map(lambda i: (draw if i % 2 else ft.random.bits)().item(), range(600)))
    assert len(set(found)) == 600


def test_the_rows_of_a_vmap_draw_what_one_large_draw_would(device):
    ft.random.seed(0)
    expected = ft.random.bits((2, 3, 4), device=device)
    draw = ft.vmap(ft.vmap(lambda x: ft.random.bits(4, device=device)))
    for f in (draw, ft.jit(draw)):
        ft.random.seed(0)
        assert f(ft.zeros((2, 3), device=device)).tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
def test_forked_children_draw_apart_and_reproducibly():
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()

    def draws():
        ft.random.seed(0)
        for _ in range(2):
            child = context.Process(target=lambda: queue.put(ft.random.bits().item()))
            child.start()
            child.join()
        return [queue.get(), queue.get(), ft.random.bits().item()]

    first = draws()
    assert (len(set(first)), draws()) == (3, first)


@both_modes
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupted_step_happens_whole_or_not_at_all(wrap):
    weights, own = [nn.Parameter(0.0) for _ in range(20)], {"steps": ft.zeros(())}
    optimizer, ones = optim.SGD(weights, lr=1.0, momentum=1e-30), [-ft.ones(())] * 20

    @wrap
    def step():
        optimizer.step(weights, ones)
        own["steps"] = own["steps"] + 1

    step()
    before, delays = signal.signal(signal.SIGALRM, signal.default_int_handler), random.Random(0)
    try:
        for _ in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-3, 4e-3))
                # Python may swallow the signal in a finalizer.
                for _ in range(1000):
                    step()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
            counts = {w.item() for w in weights} | {
                optimizer.state_dict()["state"][0]["step"].item()
            }
            assert len(counts | ({own["steps"].item()} if wrap is ft.jit else set())) == 1
    finally:
        signal.signal(signal.SIGALRM, before)


def test_another_threads_step_costs_a_model_with_hooks_no_gradient():
    model = nn.Linear(1, 1)
    model.register_forward_hook(lambda *_: None)

    def loss(m):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(model.bias.copy_, 5.0).result()
        return m(ft.ones(1))[0]

    assert (ft.grad(loss)(model).bias, model.bias) == (1, 5)


def test_threads_lose_no_step_of_a_schedule():
    class Slow(optim.lr_scheduler.LRScheduler):
        def curve(self, base_lr, step, group):
            time.sleep(0.001)
            return base_lr * 0.5**step

    schedule = Slow(optim.SGD([ft.ones(1)], lr=1.0))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: schedule.step(), range(8)))
    assert (schedule.last_epoch, schedule.get_last_lr()) == (8, [0.5**8])
