"""Every public function, class and method describes its arguments and result, and examples run."""

import doctest
import inspect
import re
import subprocess
import sys

import pin_api
import public_api
import pytest

import frazil.tensor as ft

MODULES = [
    module for package in ("fft", "tensor", "toolkit") for module in public_api.modules(package)
]
# Public classes that functions return. Their fields are described as attributes.
RESULTS = {"Decomposition", "KernelTime", "PowerSpectrum"}


def with_members(path, value):
    """The object, and if it is a class its public methods and `__call__`."""
    yield path, value
    if inspect.isclass(value):
        for member in public_api.class_entry(path, value).members:
            if member.kind == "function" and (member.name[0] != "_" or member.name == "__call__"):
                yield f"{path}.{member.name}", getattr(value, member.name)


def public_objects(module):
    for entry in public_api.entries(module):
        if entry.kind != "value":
            yield from with_members(f"{module.__name__}.{entry.name}", getattr(module, entry.name))
    for path, cls in pin_api._results() if module is ft else ():
        yield from with_members(path, cls)


def described_arguments(doc):
    section = re.search(r"^Args:\n((?: .*\n?)+)", doc, re.MULTILINE)
    return re.findall(r"^    \**(\w+): \S", section[1], re.MULTILINE) if section else []


def omissions(path, value):
    doc = inspect.getdoc(value) or ""
    if not doc:
        yield "no docstring"
    if inspect.isclass(value):
        is_record = "<" in path or value.__name__ in RESULTS
        if is_record or not public_api.class_entry(path, value).signature:
            return
        value = value if issubclass(value, tuple) else value.__init__
    else:
        has_result = inspect.signature(value).return_annotation not in (None, "None")
        if has_result and not re.search(r"^(Returns|Yields):\n", doc, re.MULTILINE):
            yield "no Returns"
    parameters, described = list(inspect.signature(value).parameters), described_arguments(doc)
    if parameters[:1] == ["self"] or (".Tensor." in path and parameters[:1] == ["x"]):
        # Some of the Tensor's methods are also functions, whose first argument is described.
        receiver = parameters.pop(0)
        described = [name for name in described if name != receiver]
    if described != parameters:
        yield f"describes {described}, but takes {parameters}"


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_arguments_and_results_are_described(module):
    found = [
        f"{path}: {omission}"
        for path, value in public_objects(module)
        for omission in omissions(path, value)
    ]
    assert not found, "\n".join(found)


def test_an_omission_is_noticed():
    def scale(x, factor) -> float:
        """Scales a number.

        Args:
            x: The number.
        """

    assert list(omissions("scale", scale)) == [
        "no Returns",
        "describes ['x'], but takes ['x', 'factor']",
    ]


EXAMPLES = {
    doc: path
    for module in MODULES
    for path, value in public_objects(module)
    if ">>>" in (doc := inspect.getdoc(value) or "")
}


@pytest.mark.parametrize(("doc", "path"), EXAMPLES.items(), ids=EXAMPLES.values())
def test_examples_print_what_they_show(doc, path, tmp_path, monkeypatch):
    """An example may use `ft`, and must import anything else."""
    if ".onnx." in path:
        pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(
        doc, {"ft": ft, "__name__": "example"}, path, None, 0
    )
    report = []
    doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert not report, "".join(report)


def test_the_import_works_without_docstrings():
    program = "import frazil.tensor as ft; print(ft.nn.ReLU()(ft.sum([1.0, 2.0])).item())"
    assert subprocess.check_output([sys.executable, "-B", "-OO", "-c", program]) == b"3.0\n"
