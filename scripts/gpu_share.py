"""A pytest plugin for `check-gpu sanitize`: one process's share of the tests that use a GPU.

Each process takes the next test that no other has claimed. Every test function has one case run
before any has a second, so a run that is short of time still covers all parts of a package.
"""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_GPU = {"cuda", "gpu"}
_STARTED = time.monotonic()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--claims", type=Path, required=True, help="an empty folder, shared by all")
    parser.addoption("--seconds", type=float, default=float("inf"), help="starts none after this")
    parser.addoption("--record", type=Path, default=os.devnull, help="adds passed tests to this")
    parser.addoption("--omit", type=Path, default=os.devnull, help="leaves out those of a record")


def _name(item: pytest.Item) -> str:
    return f"{item.config.rootpath.name}/{item.nodeid}"


def _uses_gpu(item: Any) -> bool:
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return bool(_GPU & {*item.fixturenames, *(v for v in values if isinstance(v, str))})


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    cases: Counter[str] = Counter()

    def turn(item: pytest.Item) -> int:
        function = item.nodeid.partition("[")[0]
        cases[function] += 1
        return cases[function]

    items[:] = sorted(filter(_uses_gpu, items), key=turn)
    passed = set(config.getoption("omit").read_text().splitlines())
    for item in items:
        if _name(item) in passed:
            item.add_marker(pytest.mark.skip("passed in an earlier run"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    yield
    with item.config.getoption("record").open("a") as record:
        print(_name(item), file=record)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if time.monotonic() - _STARTED > item.config.getoption("seconds"):
        pytest.skip("out of time")
    claim = item.config.getoption("claims") / hashlib.sha256(_name(item).encode()).hexdigest()
    try:
        claim.touch(exist_ok=False)
    except FileExistsError:
        pytest.skip("another process has it")
