"""The CUDA manifest, which CMake and Nix read too."""

import json
from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import Any


@cache
def load() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("cuda-manifest.json").read_bytes())


def component(name: str) -> dict[str, Any]:
    components = load()["components"]
    if name not in components:
        raise ValueError(f"unknown CUDA component {name!r}; the manifest has {sorted(components)}")
    return components[name]


def libraries(names: Iterable[str]) -> list[str]:
    """The loadable components among `names` and all that they use, dependencies first."""
    ordered: list[str] = []
    for name in names:
        entry = component(name)
        ordered += libraries(entry["uses"])
        if entry["kind"] == "library":
            ordered.append(name)
    return list(dict.fromkeys(ordered))
