"""`frazil doctor`: gathers facts in child processes, draws findings from them, and prints both."""

import dataclasses
import json

from .facts import gather
from .findings import diagnose
from .report import render


def run(*, as_json: bool, require_gpu: bool) -> int:
    facts = gather()
    findings = diagnose(facts, require_gpu=require_gpu)
    ok = all(finding.severity != "error" for finding in findings)
    if as_json:
        report = {"ok": ok, **facts, "findings": [dataclasses.asdict(f) for f in findings]}
        print(json.dumps(report, indent=2))
    else:
        print(render(facts, findings))
    return 0 if ok else 1
