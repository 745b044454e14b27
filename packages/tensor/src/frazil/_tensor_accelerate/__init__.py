"""Lets accelerate, and so transformers' Trainer, take "frazil" as a back end of torch.compile.

accelerate refuses any name that is not in a fixed list, before it asks PyTorch. `import torch`
calls `register` by an entry point, so this lies outside frazil.tensor and imports nothing of ours.
"""

import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_MODULE, _NAME = "accelerate.utils.dataclasses", "FRAZIL"


def _extend(backends: Any) -> None:
    """Has the enum take our name. `_missing_` is what it asks about a value that it lacks."""
    ours, theirs = str.__new__(backends, _NAME), backends._missing_
    ours._name_ = ours._value_ = _NAME
    backends._missing_ = staticmethod(lambda value: ours if value == _NAME else theirs(value))
    setattr(backends, _NAME, ours)


class _Finder:
    """Leaves every import as it is, but extends the list once its module has run."""

    @staticmethod
    def find_spec(name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec is None:
            return None
        loader: Any = spec.loader
        run = loader.exec_module

        def run_and_extend(module: ModuleType) -> None:
            run(module)
            # A later accelerate may have no such list, or our name in it, and must still import.
            with suppress(AttributeError, TypeError):
                _extend(module.DynamoBackend)

        loader.exec_module = run_and_extend
        return spec


def register() -> None:
    sys.meta_path.insert(0, _Finder)
