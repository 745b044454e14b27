"""jit follows files, switches, enums and shared memory, and keeps no clock's value."""

import ctypes
import datetime
import decimal
import enum
import functools
import gzip
import hashlib
import io
import json
import logging
import os
import sqlite3
import string
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import frazil.tensor as ft

MODULES = {m.__name__: m for m in (datetime, enum, gzip, io, json, logging, os, threading, time)}
MODULES |= {
    m.__name__: m for m in (ctypes, decimal, functools, hashlib, sqlite3, string, subprocess)
}
ONE = ft.ones(())


def jitted(body, setup="", **names):
    """The globals of a script, whose `f` is jitted and counts its traces."""
    scope = {"__name__": "script", "ft": ft, "np": np, **MODULES, **names}
    lines = "".join(f" {line}\n" for line in body.split("\n"))
    exec(f"{setup}\n@ft.jit\ndef f(x):\n print('traced')\n{lines}", scope)
    return scope


FILES = {
    "text": ("float(path.read_text())", Path.write_text),
    "json": ("json.loads(Path(str(path)).read_bytes())", Path.write_text),
    "numpy": ("np.loadtxt(path).item()", Path.write_text),
    "descriptor": ("int(os.read(d := os.open(path, 0), 1)) + (os.close(d) or 0)", Path.write_text),
    "size": ("os.path.getsize(path)", lambda path, n: path.write_text("." * int(n))),
    "stat": ("os.stat(path).st_size", lambda path, n: path.write_text("." * int(n))),
    "Path.stat": ("path.stat().st_size", lambda path, n: path.write_text("." * int(n))),
    "folder": ("len(os.listdir(path.parent))", lambda path, n: path.with_name(n).touch()),
    "checkpoint": ("ft.load(path)['k']", lambda path, n: ft.save({"k": ONE * int(n)}, path)),
}


@pytest.mark.parametrize("case", FILES)
@pytest.mark.parametrize("age", [0, 0.03], ids=["fresh", "older"])
def test_a_file_is_read_again_when_it_changes(tmp_path, case, age):
    read, write = FILES[case]
    f = jitted(f"return x * ({read})", path=tmp_path / "k", Path=Path)["f"]
    for n in (1, 2, 3):
        write(tmp_path / "k", str(n))
        time.sleep(age)
        assert f(ONE) == n


def test_a_file_that_appears_is_seen(tmp_path):
    f = jitted("return x * (path.exists() + os.path.isfile(path))", path=tmp_path / "k")["f"]
    assert f(ONE) == 0
    (tmp_path / "k").touch()
    assert f(ONE) == 2


def test_imports_logs_and_files_at_rest_cause_no_new_trace(tmp_path, monkeypatch, capsys):
    (tmp_path / "only_imported_here.py").write_text("K = 3")
    monkeypatch.syspath_prepend(tmp_path)
    body = """import only_imported_here
with open(log, 'a') as file: file.write('line')
return x * only_imported_here.K * len(old.read_bytes()[:2])"""
    f = jitted(body, log=tmp_path / "log", old=Path(os.__file__))["f"]
    assert [f(ONE) for _ in range(3)] == [6] * 3
    assert (capsys.readouterr().out, (tmp_path / "log").read_text()) == ("traced\n", "line")


def test_a_device_is_read_at_every_call():
    f = jitted("with open('/dev/urandom', 'rb') as r: return ft.asarray(list(r.read(16)))")["f"]
    with pytest.warns(RuntimeWarning, match="the file /dev/urandom keeps changing"):
        assert len({tuple(f(ONE).tolist()) for _ in range(18)}) == 18


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_reading_a_file_that_is_open_is_refused(tmp_path, mode):
    (tmp_path / "k").write_text("1\n2")
    with open(tmp_path / "k", mode) as rows, pytest.raises(TypeError, match=r"file.* rows"):
        jitted("return x * float(rows.readline())", rows=rows)["f"](ONE)


LOG = "log = logging.getLogger('sources.child'); log.setLevel(0); log.parent.setLevel(30)"
MODE = "class Mode(enum.Enum):\n A = 1\n B = [0]\n def get(self): return self.k\nMode.A.k = 0"
CACHE = "k = 0\n@functools.lru_cache({})\ndef setting(): return k\nsetting()"
CHANGES = [
    (CACHE.format(None), "setting()", "k = 1; setting.cache_clear()"),
    (CACHE.format(1), "setting()", "k = 1; setting.cache_clear(); setting(); setting()"),
    ("k0 = 0; n = 0", "globals()[f'k{n}']", "k0 = 1"),
    ("a = np.array([{'k': 0}])", "sum(d['k'] for d in a)", "a[0]['k'] = 1"),
    ("a = np.ma.array([1, -1], mask=False)", "int(a.sum())", "a[1] = np.ma.masked"),
    ("p = np.poly1d([1.0, 0.0])", "p(0).item()", "p[0] = 1"),
    ("c = ctypes.c_int(0)", "c.value", "c.value = 1"),
    ("c = (ctypes.c_int * 2)()", "sum(c)", "c[1] = 1"),
    ("t = string.Template('0')", "int(t.substitute())", "t.template = '1'"),
    (LOG, "log.isEnabledFor(10)", "log.setLevel(10)"),
    (LOG, "log.level == 10", "log.setLevel(10)"),
    (LOG, "logging.getLogger('sources.child').getEffectiveLevel() < 20", "log.parent.level = 10"),
    (LOG, "logging.LoggerAdapter(log).isEnabledFor(10)", "log.setLevel(10)"),
    ("stop = threading.Event()", "stop.is_set()", "stop.set()"),
    (MODE, "Mode.A.k", "Mode.A.k = 1"),
    (MODE, "Mode(1).get()", "Mode.A.k = 1"),
    (MODE, "Mode['B'].value[0]", "Mode.B.value[0] = 1"),
    ("class Name(str): pass\nname = Name(); name.k = 0", "name.k", "name.k = 1"),
    ("a = np.zeros(()); t = ft.from_dlpack(a)", "t + 0", "a[...] = 1"),
    ("a = np.zeros(())", "ft.from_dlpack(a) + 0", "a[...] = 1"),
    ("t = ft.zeros(1) + 0; a = np.from_dlpack(t); b = np.ctypeslib.as_array(pointer(a), (1,))",
     "float(a[0])", "b[0] = 1"),
]  # fmt: skip


def pointer(array):
    return array.ctypes.data_as(np.ctypeslib.ctypes.POINTER(np.ctypeslib.ctypes.c_float))


def assert_followed(capsys, setup, read, change, **names):
    scope = jitted(f"return x * ({read})", setup, **names)
    assert [scope["f"](ONE) for _ in range(2)] == [0, 0]
    assert capsys.readouterr().out == "traced\n"
    exec(change, scope)
    assert scope["f"](ONE) == 1


@pytest.mark.parametrize(("setup", "read", "change"), CHANGES)
def test_a_change_is_seen(capsys, setup, read, change):
    assert_followed(capsys, setup, read, change, pointer=pointer)


IMAGE = "from PIL import Image; image = Image.new('L', (1, 1))"
DIGEST = " != hashlib.md5().digest()"


@pytest.mark.parametrize(
    ("setup", "read", "change"),
    [
        (IMAGE, "image.getpixel((0, 0))", "image.putpixel((0, 0), 1)"),
        (IMAGE, "np.asarray(image).item()", "image.paste(1, (0, 0, 1, 1))"),
        (f"{IMAGE}; pixels = image.load()", "pixels[0, 0]", "pixels[0, 0] = 1"),
        ("h = hashlib.md5()", f"h.digest(){DIGEST}", "h.update(b'1')"),
        ("hs = [hashlib.md5()]", f"any(h.digest(){DIGEST} for h in hs)", "hs[0].update(b'1')"),
        ("h = hashlib.md5(); get = h.digest", f"get(){DIGEST}", "h.update(b'1')"),
        ("c = decimal.Context(prec=1)", "len(str(c.divide(1, 3))) - 3", "c.prec = 2"),
        ("from xml.etree.ElementTree import Element; e = Element('a')", "len(e)", "e.append(e)"),
    ],
)
def test_state_that_is_kept_in_c_is_read_at_every_call(setup, read, change):
    if "PIL" in setup:
        pytest.importorskip("PIL")
    scope = jitted(f"return x * ({read})", setup)
    assert [scope["f"](ONE) for _ in range(2)] == [0, 0]
    exec(change, scope)
    assert scope["f"](ONE) == 1


def test_a_hash_is_updated_at_every_call_and_named():
    scope = jitted("seen.update(b'.')", "seen = hashlib.md5()")
    with pytest.warns(RuntimeWarning, match=r"the state of seen \(a HASH\) keeps changing"):
        list(map(scope["f"], [ONE] * 18))
    assert scope["seen"].digest() == hashlib.md5(b"." * 18).digest()


@pytest.mark.parametrize("one", ["decimal.Decimal(1)", "one"])
def test_the_decimal_context_is_followed(capsys, one):
    with decimal.localcontext(prec=1):
        read, change = f"len(str({one} / 3)) - 3", "decimal.getcontext().prec = 2"
        assert_followed(capsys, "one = decimal.Decimal(1)", read, change)


def test_the_working_folder_is_followed(capsys, tmp_path, monkeypatch):
    read, change = "os.getcwd() == str(path)", "patch.chdir(path)"
    assert_followed(capsys, "", read, change, path=tmp_path.resolve(), patch=monkeypatch)


def test_native_objects_without_state_that_is_used_cause_no_new_trace(capsys):
    setup = """import re, struct, operator, pathlib
lock, word, pair = threading.Lock(), re.compile('a'), struct.Struct('bb')
first, day, path = operator.itemgetter(0), datetime.date(2000, 1, 1), pathlib.Path('a')
config = {'k': 1, 'hash': hashlib.md5()}"""
    body = """with lock: k = len(word.findall(path.stem)) * first(pair.pack(1, 2))
return x * k * dict(config)['k'] * day.isoweekday()"""
    f = jitted(body, setup)["f"]
    assert [f(ONE) for _ in range(2)] == [6, 6]
    assert capsys.readouterr().out == "traced\n"


def test_a_cache_that_evicts_causes_no_new_trace(capsys):
    f = jitted("return x * n(len(x))", "n = functools.lru_cache(1)(lambda n: n)")["f"]
    assert [f(ft.ones(n))[0] for n in (1, 2) * 3] == [1, 2] * 3
    assert capsys.readouterr().out == "traced\n" * 2


def test_an_attribute_of_a_standard_object_is_set_at_each_call():
    scope = jitted("error.loss = x", "error = ValueError()")
    assert [scope["f"](ONE * n) or scope["error"].loss for n in (1, 2)] == [1, 2]


def test_an_event_is_set_at_each_call():
    scope = jitted("done.set()", "done = threading.Event()")
    for _ in range(2):
        scope["done"].clear()
        scope["f"](ONE)
        assert scope["done"].is_set()


def test_a_subprocess_runs_at_each_call(tmp_path):
    f = jitted("return x * int(subprocess.check_output(['cat', path]))", path=tmp_path / "k")["f"]
    for n in (1, 2):
        (tmp_path / "k").write_text(str(n))
        assert f(ONE) == n


@pytest.mark.parametrize(
    ("setup", "read"),
    [
        ("class Mine(np.random.RandomState): pass\nr = Mine(0)", "r.rand()"),
        ("r = np.random.default_rng(0)", "r.spawn(1)[0].random()"),
        ("from torch import rand", "rand(()).item()"),
        ("r = sqlite3.connect(':memory:')", "r.execute('select random()').fetchone()[0]"),
    ],
)
def test_other_sources_of_new_values_are_refused(setup, read):
    if "torch" in setup:
        pytest.importorskip("torch")
    with pytest.raises(TypeError, match="the values would repeat"):
        jitted(f"return x * {read}", setup)["f"](ONE)


@pytest.mark.parametrize("change", ["t.numpy()[0] = 1", "t.data.add_(1)"])
@pytest.mark.parametrize(
    "read", ["t.item()", "ft.from_dlpack(t)[0] + 0", "ft.asarray(layer.bias.detach())[0]"]
)
def test_a_write_that_pytorch_does_not_count_is_seen(capsys, read, change):
    setup = "layer = torch.nn.Linear(1, 1); t = layer.bias.detach().zero_()"
    assert_followed(capsys, setup, read, change, torch=pytest.importorskip("torch"))


def test_a_write_to_an_export_reaches_no_other_tensor(device):
    torch = pytest.importorskip("torch")
    x = ft.asarray([1.0, 2.0], device=device)
    others = x + 0, ft.asarray(x, copy=True), x[::-1][::-1], ft.jit(lambda x: x[:])(x)
    torch.from_dlpack(x).fill_(7)
    ft.synchronize(device)
    assert (x.tolist(), [y.tolist() for y in others]) == ([7, 7], [[1, 2]] * 4)


@pytest.mark.parametrize(
    "body",
    [
        "print(time.time())",
        "start = time.perf_counter()\nprint(f'{time.perf_counter() - start:.1f} s', flush=True)",
        "t = now()\nspent = round(now() - t, 2)\nlogging.getLogger().debug('%s', spent)",
        "print(datetime.datetime.now().isoformat(), time.strftime('%H'))",
    ],
)
def test_a_clock_may_be_printed(body):
    assert jitted(f"{body}\nreturn x", now=time.time)["f"](ONE) == 1


@pytest.mark.parametrize(
    "body",
    [
        "return x * time.time()",
        "t = time.time()\nprint(t)\nreturn x * t",
        "t = time.time()\nu = t - 1\nreturn x if u > 0 else -x",
        "x += time.time()",
        "print(x.copy_(time.time()))",
        "clock = time.time\nreturn x * clock()",
        "return x * clocks[0]()",
        "seen.append(time.process_time())",
        "return x * datetime.date.today().day",
    ],
)
def test_any_other_use_of_a_clock_is_refused(body):
    with pytest.raises(TypeError, match="reads the clock"):
        jitted(body, clocks=[time.time], seen=[])["f"](ft.ones(()))
