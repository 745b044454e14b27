"""jit(f) does what f does to the Python objects around it, or raises with the name of the thing."""

import collections
import contextvars
import cProfile
import dataclasses
import functools
import gc
import itertools
import os
import queue
import random
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import frazil.tensor as ft
from frazil.tensor import nn


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def program(text, **names):
    """The globals of a script."""
    scope = {"__name__": "script", "ft": ft, "np": np, "Plain": Plain, **names}
    for module in (
        collections,
        contextvars,
        dataclasses,
        functools,
        itertools,
        os,
        queue,
        random,
        threading,
        time,
        types,
        weakref,
    ):
        scope[module.__name__] = module
    exec(text, scope)
    return scope


READS = [
    ("k = 1", "k", "k = 2"),
    ("k = 1\ndef get(): return k", "get()", "k = 2"),
    ("def get(): return 1", "get()", "def get(): return 2"),
    (
        "def make():\n k = 1\n def put():\n  nonlocal k; k = 2\n return put, lambda: k\n"
        "put, get = make()",
        "get()",
        "put()",
    ),
    ("o = Plain(a=Plain(b=[Plain(c=1)]))", "o.a.b[0].c", "o.a.b[0].c = 2"),
    ("o = Plain(a=1); name = 'a'", "getattr(o, name)", "o.a = 2"),
    ("o = Plain()", "getattr(o, 'a', 1)", "o.a = 2"),
    ("o = Plain(a=1)", "sum(vars(o).values())", "o.b = 1"),
    ("class C: k = 1", "C.k", "C.k = 2"),
    ("class C: k = 1", "C().k", "C.k = 2"),
    ("class C:\n k = 1\n @classmethod\n def get(cls): return cls.k", "C.get()", "C.k = 2"),
    ("class C:\n @property\n def k(self): return self.j\no = C(); o.j = 1", "o.k", "o.j = 2"),
    ("class C:\n def k(self): return 1\no = C()", "o.k()", "C.k = lambda self: 2"),
    ("class C:\n def k(self): return 1\no = C()", "o.k()", "o.k = lambda: 2"),
    ("class C:\n __slots__ = ('k',)\no = C(); o.k = 1", "o.k", "o.k = 2"),
    (
        "class C:\n def __getattr__(self, n): return table[n]\no = C(); table = {'k': 1}",
        "o.k",
        "table['k'] = 2",
    ),
    ("o = types.SimpleNamespace(k=1)", "o.k", "o.k = 2"),
    ("o = types.SimpleNamespace(k=1)\ndef get(given): return given.k", "get(o)", "o.k = 2"),
    ("m = types.ModuleType('settings'); m.k = 1", "m.k", "m.k = 2"),
    ("m = types.ModuleType('settings'); m.k = 1", "getattr(m, 'k')", "m.k = 2"),
    ("d = {'k': 1}", "d['k']", "d['k'] = 2"),
    ("d = {}", "d.get('k', 1)", "d['k'] = 2"),
    ("d = {'a': {'k': 1}}", "d['a']['k']", "d['a']['k'] = 2"),
    ("d = {'k': 1}; view = types.MappingProxyType(d)", "view['k']", "d['k'] = 2"),
    ("d = {'k': 1}; get = d.get", "get('k')", "d['k'] = 2"),
    ("d = collections.UserDict(k=1)", "d['k']", "d['k'] = 2"),
    ("s = {1}", "len(s)", "s.add(5)"),
    ("items = [0]", "len(items)", "items.append(0)"),
    ("a = np.ones(3)", "a[1]", "a[1] = 2"),
    ("a = np.ones(1)", "len(a) * a.shape[0] ** 0", "a = np.ones(2)"),
    ("a = np.ones(2); b = a[:1]; b.flags.writeable = False", "b[0]", "a[0] = 2"),
    ("b = bytearray([1])", "b[0]", "b[0] = 2"),
    ("get = functools.partial(lambda o: o.k, Plain(k=1))", "get()", "get.args[0].k = 2"),
    ("def get(box=[1]): return box[0]", "get()", "get.__defaults__[0][0] = 2"),
    ("o = Plain(k=1); ref = weakref.ref(o)", "ref().k", "o.k = 2"),
    ("v = contextvars.ContextVar('v', default=1)", "v.get()", "v.set(2)"),
    (
        "get = functools.cache(lambda o: o.k); o = Plain(k=1, j=1); get(o)",
        "get(o) * o.j",
        "o = Plain(k=2, j=1)",
    ),
    ("class C: a = b = 0.5", "sum(getattr(C, k) for k in ('a', 'b'))", "C.a = 1.5"),
    ("class C: pass\no = C()", "getattr(o, 'k', 1)", "C.k = 2"),
    ("class C:\n def __call__(self): return 1\no = C()", "o()", "C.__call__ = lambda self: 2"),
    ("class C:\n k = property(lambda self: 1)\no = C()", "o.k", "C.k = property(lambda self: 2)"),
    ("def get(k=1): return k", "get()", "get.__defaults__ = (2,)"),
    ("m = types.ModuleType('settings')", "getattr(m, 'k', 1)", "m.k = 2"),
    ("class C(threading.Thread): k = 1\no = C()", "o.k", "o.k = 2"),
    ("o = threading.local(); o.k = 1", "o.k", "o.k = 2"),
    (
        "class C:\n def __getattr__(self, n): return object.__getattribute__(self, 'd')[n]\n"
        "o = C(); o.d = {'k': 1}",
        "o.k",
        "o.d['k'] = 2",
    ),
    (
        "os.environ['TEST_SCALE'] = '1'",
        "int(os.getenv('TEST_SCALE'))",
        "os.environ['TEST_SCALE'] = '2'",
    ),
    ("import copy\no = Plain(k=1)", "copy.copy(o).k", "o.k = 2"),
    (
        "import copy\no = ft.nn.LeakyReLU(1)",
        "copy.deepcopy(o).negative_slope",
        "o.negative_slope = 2",
    ),
    ("get = functools.cache(lambda: Plain(k=1)); get()", "get().k", "get().k = 2"),
    ("get = functools.lru_cache(lambda: Plain(k=1)); get()", "get().k", "get().k = 2"),
    ("o = Plain(k=1); p = weakref.proxy(o)", "p.k", "o.k = 2"),
    ("class C: pass", "getattr(C, 'k', 1)", "C.k = 2"),
    ("o = threading.local()", "getattr(o, 'k', 1)", "o.k = 2"),
    (
        "class A: k = 1\nclass B(A):\n k = 7\n def f(self): return super().k\no = B()",
        "o.f()",
        "A.k = 2",
    ),
    ("o = Plain(d={'a': 1, 'b': 1})", "getattr(o, 'd')['b'] * o.d['a']", "o.d['b'] = 2"),
    ("items = [0, 1]", "items[-1]", "items.append(2)"),
    ("w = ft.ones(())", "w", "w = w + 1"),
    ("w = ft.ones(()); v = w", "1 + (v is not w)", "v = ft.ones(())"),
]


@pytest.mark.parametrize(("setup", "read", "edit"), READS)
def test_whatever_the_function_reads_may_change(setup, read, edit, counted):
    scope = program(setup)
    f, traces = counted(eval(f"lambda x: x * ({read})", scope))
    x = ft.ones(())
    assert (f(x), f(x), len(traces)) == (1, 1, 1)
    exec(edit, scope)
    assert f(x) == 2


@pytest.mark.parametrize(
    ("setup", "read", "edit"),
    [
        ("o = Plain(k=1, step=0, inner=Plain(step=1))", "o.k * o.inner.step", "o.step += 1"),
        ("o = types.SimpleNamespace(k=1, epoch=0)", "o.k", "o.epoch += 1"),
        ("d = {'k': 1, 'epoch': 0}", "d['k']", "d['epoch'] += 1"),
        ("a = np.ones((1, 9))", "len(a) * a.shape[0]", "a += 1"),
        ("o = Plain(w=ft.ones(()))", "o.w", "o = Plain(w=ft.ones(()))"),
        ("d = {'k': 1, 'epoch': 0}", "d.get('k')", "d['epoch'] += 1"),
        ("a = np.ones(9)", "a[0]", "a[1] += 1"),
        (
            "step = 0\ndef get():\n if False or not get:\n  print(step)\n return 1",
            "get()",
            "step += 1",
        ),
        ("k = 1.0", "k", "k = float('1')"),
        ("a = np.ones(())", "a", "a = np.ones(())"),
    ],
)
def test_nothing_else_makes_it_trace_again(setup, read, edit, counted):
    scope = program(setup)
    f, traces = counted(eval(f"lambda x: x * ({read})", scope))
    for _ in range(3):
        assert f(ft.ones(())) == 1
        exec(edit, scope)
    assert len(traces) == 1


WRITES = [
    ("w = ft.zeros(())", "global w; w = w + x", "w", 1),
    ("o = Plain(w=ft.zeros(()))", "o.w = o.w + x", "o.w", 1),
    ("o = Plain()", "o.w = x * 2", "o.w", 1),
    ("o = Plain(w=None)", "o.w = x if o.w is None else o.w + x", "o.w", 3),
    ("o = Plain(a=ft.zeros(()), b=ft.ones(()))", "o.a, o.b = o.b, o.a + x", "o.a - o.b", 1),
    ("class C: w = ft.zeros(())", "C.w = C.w + x", "C.w", 1),
    ("class C: __slots__ = ('w',)\no = C(); o.w = ft.zeros(())", "o.w = o.w + x", "o.w", 1),
    ("o = types.SimpleNamespace(w=ft.zeros(()))", "o.w = o.w + x", "o.w", 1),
    ("d = {'w': ft.zeros(())}", "d['w'] = d['w'] + x", "d['w']", 1),
    ("d = {}", "d.update(w=x + 1, both=[x, x * 3])", "d['w'] * d['both'][1]", 3),
    ("d = collections.defaultdict(list)", "d['w'].append(x * 2)", "sum(d['w'])", 2),
    ("log = []", "log.append(x * x)", "sum(log)", 1),
    ("o = Plain(log=[])", "o.log.append({'loss': x + 1})", "sum(e['loss'] for e in o.log)", 1),
    ("items = [ft.zeros(())] * 2", "items[:] = items[1], items[0] + x", "items[0] - items[1]", 2),
    ("q = collections.deque([ft.zeros(())] * 2, 2)", "q.append(q[0] + x)", "sum(q)", 2),
    ("d = {'a': []}; k = 'a'", "d[k].append(x * x)", "sum(d['a'])", 1),
    ("q = collections.deque(maxlen=2)", "q.append(x * x)", "sum(q)", 1),
    ("class C: pass\no = C()", "type(o).w = x + 1", "C.w", 2),
    (
        "@dataclasses.dataclass(frozen=True)\nclass C: w: object\no = C(ft.zeros(()))",
        "object.__setattr__(o, 'w', x + 1)",
        "o.w",
        2,
    ),
    ("h = [ft.zeros(()), ft.ones(())]", "h.append(x); h.append(h[-2] + 1)", "sum(h)", 5),
    ("q = collections.deque([2, 2], 2)", "q.append(2)", "sum(q)", 1),
    ("n = 0", "global n; n += 1", "n", 5),
    ("o = Plain(k=ft.zeros(0))", "o.k = ft.concat([o.k, x[None]])", "o.k.sum()", 5),
    ("s = set()", "s.add(len(s))", "sum(s)", 5),
    ("o = Plain(gone=1)", "vars(o).pop('gone', None)", "len(vars(o))", 2),
]


@pytest.mark.parametrize(("setup", "write", "look", "most_traces"), WRITES)
def test_whatever_the_function_writes_is_written_at_each_call(
    setup, write, look, most_traces, counted
):
    plain, scope = (program(f"{setup}\ndef f(x):\n {write}") for _ in range(2))
    f, traces = counted(scope["f"])
    for i in range(5):
        plain["f"](ft.asarray(float(i)))
        f(ft.asarray(float(i)))
        assert eval(look, scope) == eval(look, plain)
    assert len(traces) <= most_traces


def test_a_write_is_made_even_if_the_trace_found_the_value_there():
    model, flags = nn.Dropout().eval(), {"done": True}
    f = ft.jit(lambda: (model.eval(), flags.__setitem__("done", True)))
    for _ in range(3):
        assert f()[0] is model
        assert (model.training, flags["done"]) == (False, True)
        model.train()
        flags["done"] = False


def test_what_makes_every_call_trace_anew_is_named():
    trainer = Plain(calls=0)

    @ft.jit
    def step():
        trainer.calls += 1

    with pytest.warns(RuntimeWarning, match=r"because Plain\.calls keeps changing") as warned:
        [step() for _ in range(40)]
    assert (trainer.calls, len(warned), warned[0].filename) == (40, 1, __file__)


def test_another_threads_writes_during_a_trace_are_not_repeated():
    log, table, asked, done = [], {"ours": 0, "theirs": 0}, threading.Event(), threading.Event()

    def other():
        asked.wait()
        log.append("theirs")
        table["theirs"] += 1
        done.set()

    @ft.jit
    def step(x):
        log.append(x + 1)
        table["ours"] = x * 2
        asked.set()
        done.wait()

    thread = threading.Thread(target=other)
    thread.start()
    for i in range(3):
        step(ft.asarray(i))
        table["theirs"] += 1
    thread.join()
    assert (log[0], log[1:], table) == ("theirs", [1, 2, 3], {"ours": 4, "theirs": 4})


def test_an_iterator_may_be_passed():
    f, items = ft.jit(lambda xs: ft.asarray(next(xs))), itertools.count()
    assert [f(items) for _ in range(3)] == [0, 1, 2]


def test_a_body_may_fill_a_cache_and_set_a_mode():
    cache, layer = {}, nn.Dropout()

    def body(_, x):
        if "ones" not in cache:
            cache["ones"] = ft.ones(2)
        return layer.eval()(x + cache["ones"])

    assert ft.fori_loop(0, 3, body, ft.zeros(2)).tolist() == [3, 3]


@pytest.mark.parametrize("change", ["layer.seen = layer.seen is None", "layer(x); layer.eval()"])
def test_a_body_whose_next_step_would_differ_is_refused(change):
    layer = nn.Dropout()
    layer.seen = None
    body = program(f"def body(i, x):\n {change}\n return x", layer=layer)["body"]
    with pytest.raises(TypeError, match=r"changes Dropout\.(seen|training)"):
        ft.fori_loop(0, 2, body, ft.ones(2))


def test_an_object_that_the_trace_put_in_a_cache_is_followed():
    settings = functools.cache(lambda: Plain(k=1))
    f = ft.jit(lambda x: x * settings().k)
    assert f(ft.ones(())) == 1
    settings().k = 2
    assert f(ft.ones(())) == 2


def test_work_in_another_thread_is_refused():
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(ft.sin, x).result()

    with pytest.raises(TypeError, match="another thread"):
        ft.jit(f)(ft.ones(2))


def test_a_module_that_is_imported_inside_is_followed(tmp_path, monkeypatch):
    (tmp_path / "own_package").mkdir()
    (tmp_path / "own_package/settings.py").write_text("K = 1")
    (tmp_path / "own_package/__init__.py").write_text(
        "def f(x):\n from . import settings\n return x * settings.K"
    )
    monkeypatch.syspath_prepend(tmp_path)
    package = __import__("own_package")
    f = ft.jit(package.f)
    assert f(ft.ones(())) == 1
    package.settings.K = 2
    assert f(ft.ones(())) == 2


def test_a_debuggers_hook_stays_and_changes_nothing():
    lines, scope = [], program("k = 1\ndef f(x):\n return x * k")

    def debugger(frame, event, _):
        lines.append(frame.f_code.co_name)

    f, before = ft.jit(scope["f"]), sys.gettrace()
    sys.settrace(debugger)
    try:
        first = f(ft.ones(()))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    scope["k"] = 2
    assert (first, f(ft.ones(())), "f" in lines) == (1, 2, True)


def test_a_call_that_raises_writes_nothing():
    state, table = Plain(w=ft.zeros(()), log=[]), ft.arange(3)

    @ft.jit
    def f(i, fail):
        state.w = state.w + 1
        state.log.append(table[i])
        assert not fail

    with pytest.raises(AssertionError):
        f(ft.asarray(0), True)
    with pytest.raises(IndexError):
        f(ft.asarray(7), False)
    f.graph(ft.asarray(0), False)
    assert (state.w, state.log) == (0, [])


@pytest.mark.parametrize(
    "transform",
    [
        ft.jit,
        lambda f: lambda: ft.vmap(lambda x: x + f())(ft.ones(2)),
        lambda f: lambda: ft.fori_loop(0, 2, lambda i, x: x + f(), 0.0),
    ],
    ids=["jit", "vmap", "loop"],
)
@pytest.mark.parametrize(
    ("setup", "read", "name"),
    [
        ("", "random.random()", r"random\.random"),
        ("", "random.choice([1, 2])", r"random\.choice"),
        ("draw = functools.partial(random.random)", "draw()", "from draw"),
        ("", "np.random.RandomState().rand()", "operating system"),
        ("", "len(os.urandom(1))", "urandom"),
        ("q = queue.Queue()", "q.put(1) or 0.0", "queue q"),
        ("take = itertools.count().__next__", "take()", "queue take"),
        ("own = random.Random(0)", "own.gauss(0, 1)", "from own"),
        ("", "random.Random().random()", "operating system"),
        ("", "np.random.rand()", r"np\.random\.rand"),
        ("o = Plain(rng=np.random.default_rng(0))", "o.rng.normal()", r"Plain\.rng"),
        ("", "np.random.default_rng().normal()", "operating system"),
        ("batches = itertools.count()", "next(batches)", "iterator or queue batches"),
        ("d = {1: (i for i in range(9))}", "next(d[1])", r"queue d\[1\]"),
        ("a = np.zeros(1)", "a.fill(1) or 0.0", "array a"),
    ],
)
def test_what_would_not_be_repeated_is_refused(setup, read, name, transform):
    with pytest.raises(TypeError, match=name):
        transform(eval(f"lambda: {read}", program(setup)))()


def test_pytorchs_generator_and_tensors():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="random numbers from PyTorch"):
        ft.jit(lambda: ft.asarray(torch.randn(2)))()
    table = torch.ones(2)
    f = ft.jit(lambda: ft.asarray(table))
    assert (f().tolist(), table.add_(1) is table, f().tolist()) == ([1, 1], True, [2, 2])
    with pytest.raises(TypeError, match=r"argument that is a torch\.Tensor"):
        ft.jit(lambda x: x.copy_(0))(table)


def test_a_generator_seeded_inside_gives_constants():
    def f():
        legacy = np.random.RandomState(3).rand()
        return ft.asarray(legacy + np.random.default_rng(1).normal() + random.Random(2).random())

    assert ft.jit(f)() == f()


def test_arguments_are_written_to(counted):
    def step(state, array):
        state["w"] = state["w"] - state["rate"]
        array += 1

    state, array = {"w": np.zeros(()), "rate": (rate := np.ones(()))}, np.zeros(2)
    step, traces = counted(step)
    for _ in range(3):
        step(state, array)
    assert (state["w"], state["rate"] is rate, array.tolist(), len(traces)) == (-3, True, [3, 3], 1)


@dataclasses.dataclass
class Output:
    logits: ft.Tensor
    more: object = None


def test_objects_go_in_and_come_out_anew(counted):
    def f(batch):
        y = batch.logits + 1
        return Output(y, types.SimpleNamespace(same=y, given=batch, names=[], again=lambda: y * 2))

    f, traces = counted(f)
    for i in range(3):
        out = f(batch := Output(ft.asarray(i)))
        assert (out.logits, out.more.again(), out.more.names) == (i + 1, 2 * i + 2, [])
        assert (out.more.same is out.logits, out.more.given is batch) == (True, True)
        out.more.names.append("spoilt")
    assert len(traces) == 1


@pytest.mark.parametrize("make", [lambda x: ft.vjp(ft.sin, x), lambda x: (x * i for i in (1, 2))])
def test_a_result_that_would_use_the_trace_later_is_refused(make):
    with pytest.raises(TypeError, match="cannot outlive the trace"):
        ft.jit(make)(ft.ones(2))


def test_results_share_no_memory(device):
    torch = pytest.importorskip("torch")
    x, state = ft.arange(4.0, device=device), ft.zeros(4, device=device)

    @ft.jit
    def f(x):
        state.copy_(x * 2)
        return x * 2, x * 2, x * 1, ft.arange(4.0, device=device) + 1

    for _ in range(4):
        tensors = list(map(torch.from_dlpack, f(x)))
        for tensor, expected in zip(
            tensors, [[0, 2, 4, 6]] * 2 + [[0, 1, 2, 3], [1, 2, 3, 4]], strict=True
        ):
            assert tensor.tolist() == expected
            tensor.fill_(-1)
        assert (x.tolist(), state.tolist()) == ([0, 1, 2, 3], [0, 2, 4, 6])


def test_printing_happens_only_while_tracing(capsys):
    f = ft.jit(lambda x: print("traced") or x + 1)
    assert [f(ft.asarray(i)) for i in range(3)] == [1, 2, 3]
    assert capsys.readouterr().out == "traced\n"


def test_tracing_leaves_classes_and_profilers_as_they_were():
    def after():
        pass

    before, model = (
        [dict(vars(cls)) for cls in (Plain, nn.Linear, nn.Parameter)],
        Plain(layer=nn.Linear(1, 1)),
    )
    with cProfile.Profile() as profile:
        ft.jit(lambda x: model.layer(x))(ft.ones(1))
        after()
    assert any(getattr(entry.code, "co_name", "") == "after" for entry in profile.getstats())
    assert [dict(vars(cls)) for cls in (Plain, nn.Linear, nn.Parameter)] == before
    assert sys.getprofile() is None


def test_a_trace_keeps_no_model_alive_and_is_freed_with_its_owner():
    class Trainer:
        def __init__(self):
            self.model, self.step = nn.Linear(1, 1), ft.jit(lambda x: self.model(x))

    trainer = Trainer()
    trainer.step(ft.ones(1))
    weight, owner = weakref.ref(trainer.model.weight), weakref.ref(trainer)
    trainer.model = nn.Linear(1, 1)
    gc.collect()
    assert weight() is None
    del trainer
    gc.collect()
    assert owner() is None
