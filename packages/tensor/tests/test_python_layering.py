"""No import goes in a circle, and each folder imports only from the layers below it.

Imports inside functions and under TYPE_CHECKING count like any other.
"""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import frazil.tensor

# Lowest first. A part may import from earlier rows, and not from its own row or a later one.
LAYERS = [
    {"_native", "_common", "_docs", "_locks"},
    {"_typing"},
    {"_arguments"},
    {"_runtime", "cuda"},
    {"_array"},
    {"_state", "_io"},
    {"_transforms", "random"},
    {"linalg", "fft", "_calculus"},
    {"nn"},
    {"optim"},
    {"amp"},
    {"onnx", "distributed"},
    {"data", "_torch"},
    {"__init__"},
]


def imports_under(root):
    """For each module, as the tuple of its path, the modules that it imports from the package."""
    files = {
        path.relative_to(root).with_suffix("").parts: path
        for path in root.rglob("*.py")
        if path.relative_to(root).parts[0] not in ("_benchmarks", "_common", "_libs")
    }

    def module(parts):
        if parts and parts[0] in ("_native", "_common"):
            return parts[:1]
        return next((name for name in (parts, (*parts, "__init__")) if name in files), None)

    def imported(name, node):
        base = (*name[: len(name) - node.level], *(node.module.split(".") if node.module else ()))
        return {module((*base, alias.name)) or module(base) for alias in node.names}

    graph = {}
    for name, path in files.items():
        graph[name] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level:
                graph[name] |= imported(name, node)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                assert "frazil" not in ast.unparse(node), f"{path}: use a relative import"
    return graph


@pytest.fixture(scope="module")
def graph():
    return imports_under(Path(frazil.tensor.__file__).parent)


def test_no_import_goes_in_a_circle(graph):
    order = list(TopologicalSorter(graph).static_order())  # A CycleError lists the circle.
    assert order.index(("_array", "_creation")) < order.index(("nn", "_module"))


def test_folders_import_only_from_lower_layers(graph):
    level = {part: row for row, parts in enumerate(LAYERS) for part in parts}
    assert {name[0] for name in graph} <= set(level), "add the new folder to LAYERS"
    upward = [
        f"{'.'.join(name)} imports {'.'.join(other)}"
        for name, others in graph.items()
        for other in others
        if other[0] != name[0] and level[other[0]] >= level[name[0]]
    ]
    assert not upward
