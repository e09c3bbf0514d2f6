"""The store that wrote an element, and the instructions behind it."""

from pathlib import Path

from difftest.analysis.elements import parse_element
from difftest.analysis.evidence import Evidence
from difftest.api.options import as_workload
from difftest.bisection.context import add_sources
from difftest.bisection.outputs.slicer import Slicer
from difftest.machine.settings import Settings
from difftest.report.verdict import Verdict
from difftest.workload.model import Workload


def why(workload: Workload | Path | str, element: str, *, max_instructions: int | None = None) -> Verdict:
    """`element` is such as `c[3,17]`. The workload's buffers are not changed, and its `expect` is not checked."""
    workload = as_workload(workload)
    wanted = parse_element(element, workload)
    slicer = Slicer(workload, Settings(max_instructions=max_instructions))
    evidence = Evidence.of_run(workload.name, slicer.outcome)
    evidence.slices = (slicer.slice(wanted, slicer.follow([wanted])),)
    add_sources(evidence, workload)
    return Verdict.of(evidence)
