"""Fixtures shared by the tests of PyTorch's models."""

import logging
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))  # For `architectures`.


@pytest.fixture(autouse=True)
def _plain_pytorch(monkeypatch):
    """Seeded, in full precision, and without the structured log that pytest would switch on."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The models are tiny, and idle threads spin.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    # pytest gives a handler to each logger that does not propagate, and PyTorch then writes to it.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)


@pytest.fixture
def left_to_pytorch():
    """What the back end has logged. A test that expects a line takes it out of the list."""
    import torch

    from frazil.tensor._torch import _in_pytorch

    torch._dynamo.reset()
    _in_pytorch.report.cache_clear()
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("frazil.tensor").addHandler(handler)
    yield lines
    logging.getLogger("frazil.tensor").removeHandler(handler)
    assert lines == []
