"""bench.py's tables: each figure beside its target and its aim."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from cases import CASES

# By case, then by side and mode, such as "frazil jit" or "torch compile".
Results = dict[str, dict[str, dict[str, Any]]]

COMPILED = ("compile", "reduce-overhead")
# Case, our mode, PyTorch's modes of which the fastest counts, and the target and the aim.
SPEEDS: list[tuple[str, str, tuple[str, ...], float | None, float | None]] = [
    ("gpt2", "jit", COMPILED, 1.1, 1.25),
    ("resnet", "jit", COMPILED, 1.05, 1.3),
    ("mlp", "jit", ("eager",), 10, None),
    ("mlp", "jit", ("graph",), 1.0, 1.5),
    ("gpt2", "jit", ("eager",), None, None),
    ("resnet", "jit", ("eager",), None, None),
    ("gpt2", "eager", ("eager",), 0.9, 1.1),
    ("llama", "jit", ("reduce-overhead",), None, None),
    ("llama", "jit", ("eager",), None, None),
    ("vit", "jit", ("reduce-overhead",), None, None),
    ("vit", "jit", ("eager",), None, None),
    ("generate", "jit", ("eager",), None, None),
    ("generate", "jit", ("compile+graph",), None, None),
    ("cpu-mlp", "jit", ("eager",), 1.0, 1.5),
    ("cpu-gpt", "jit", ("eager",), 1.0, 1.5),
    ("cpu-resnet", "jit", ("eager",), 0.6, 1.0),
    ("cpu-generate", "jit", ("eager",), 1.5, 2.5),
]
# The cases whose first step has limits, and those limits in seconds.
STARTED = ("gpt2", "resnet")
STARTS = {"jit": ("empty", 6, 2), "warm": ("warm", 2, 1)}


class Row(NamedTuple):
    title: str
    unit: str
    ours: float
    theirs: float | None
    figure: float | None  # What the target and the aim apply to.
    target: float | None
    aim: float | None
    figure_unit: str = "x"
    lower_is_better: bool = False

    def verdict(self) -> str:
        if self.figure is None or self.target is None:
            return ""
        sign = -1 if self.lower_is_better else 1
        if self.aim is not None and sign * self.figure >= sign * self.aim:
            return "aim met"
        return "met" if sign * self.figure >= sign * self.target else "MISSED"


def rows(results: Results) -> Iterator[Row]:
    shown = set()
    for name, mode, peers, target, aim in SPEEDS:
        runs, case = results.get(name, {}), CASES[name]
        if f"frazil {mode}" not in runs:
            continue
        timed = {peer: runs[f"torch {peer}"]["ms"] for peer in peers if f"torch {peer}" in runs}
        if not timed and target is None and (name, mode) in shown:
            continue
        shown.add((name, mode))
        best = min(timed, key=timed.__getitem__, default=peers[0])
        ours, theirs = runs[f"frazil {mode}"]["ms"], timed.get(best)
        title = f"{'CPU: ' * (case.device == 'cpu')}{case.title}{', no jit' * (mode == 'eager')}"
        row = Row(f"{title} / {best}", "ms", ours, theirs, theirs and theirs / ours, target, aim)
        if case.task == "generate":
            row = row._replace(unit="tokens/s", ours=1e3 / ours, theirs=theirs and 1e3 / theirs)
        yield row
    for name in STARTED:
        runs = results.get(name, {})
        for mode, (cache, target, aim) in STARTS.items():
            if f"frazil {mode}" in runs:
                ours = runs[f"frazil {mode}"]["first_s"][0]
                peer = runs.get("torch compile") if mode == "jit" else None
                title = f"{CASES[name].title}: first step, {cache} cache"
                yield Row(
                    title, "s", ours, peer and peer["first_s"][0], ours, target, aim, "s", True
                )
    runs = results.get("gpt2", {})
    ours, theirs = (runs.get(run, {}).get("peak_bytes") for run in ("frazil jit", "torch compile"))
    if ours:
        title, ratio = f"{CASES['gpt2'].title}: peak memory / compile", theirs and ours / theirs
        yield Row(title, "GiB", ours / 2**30, theirs and theirs / 2**30, ratio, 1, 0.8, "x", True)


def disagreements(results: Results) -> Iterator[str]:
    """Compares every run's first values with those of PyTorch's eager mode, or else of our jit.

    A loss near log(classes) proves little, so the allowance is mostly a share of its fall.
    """
    for name, runs in results.items():
        reference = "torch eager" if "torch eager" in runs else next(iter(runs), None)
        for run, result in runs.items():
            got, want, case = result["values"], runs[reference]["values"], CASES[name]
            if case.task == "train":
                share, floor = (0.05, 1e-3) if case.bfloat16 else (0.01, 1e-5)
            else:
                share, floor = 0, 3e-2 if case.bfloat16 else 1e-4
            allowed = share * abs(want[0] - want[-1]) + floor * abs(want[0])
            gaps = [abs(a - b) for a, b in zip(got, want, strict=True)]
            if not all(math.isfinite(gap) and gap <= allowed for gap in gaps):
                yield f"{name}: {run} gave {got}, but {reference} gave {want}"


def describe_run(case: str, run: str, result: dict[str, Any]) -> str:
    line = f"{case:11}{run:22}"
    if "ms" in result:
        line += f"{result['ms']:9.3f} ms ({result['min_ms']:.3f} to {result['max_ms']:.3f})"
    first, values = result["first_s"], result["values"]
    line = f"{line:66} first {first[0]:.2f} s, then {first[1]:.2f}, {first[2]:.2f}"
    line += f"; values {values[0]:.4f} to {values[-1]:.4f}"
    return line + (f"; {result['peak_bytes'] / 2**30:.2f} GiB" if "peak_bytes" in result else "")


def table(results: Results) -> str:
    def cell(value: float | None, unit: str, digits: str = ".4g") -> str:
        return "" if value is None else f"{value:{digits}}{unit}"

    lines = [("frazil / PyTorch's mode", "frazil", "PyTorch", "result", "target", "aim", "")]
    for row in rows(results):
        unit = row.figure_unit
        measured = cell(row.ours, f" {row.unit}"), cell(row.theirs, f" {row.unit}")
        judged = cell(row.figure, unit, ".2f"), cell(row.target, unit), cell(row.aim, unit)
        lines.append((row.title, *measured, *judged, row.verdict()))
    return "\n".join("{:58}{:>15}{:>15}{:>8}{:>8}{:>7}  {}".format(*x).rstrip() for x in lines)
