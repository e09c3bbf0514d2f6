"""The store that wrote an element, and the instructions behind it."""

from pathlib import Path

from msgspec.structs import replace

from difftest.analysis.elements import parse_element
from difftest.analysis.verdict import Verdict
from difftest.api.evidence import with_sources
from difftest.api.run import as_workload, judge_outcome
from difftest.bisection.outputs.slicer import Slicer, store_sentence
from difftest.workload.model import Workload


def why(workload: Workload | Path | str, element: str, *, max_instructions: int | None = None) -> Verdict:
    """`element` is such as `c[3,17]`. The workload's buffers are not changed, and its `expect` is not checked."""
    workload = as_workload(workload)
    wanted = parse_element(element, workload)
    slicer = Slicer(workload, max_instructions)
    found = slicer.slice(wanted, slicer.follow([wanted]))
    verdict = with_sources(replace(judge_outcome(workload.name, slicer.outcome, ()), slices=(found,)), [workload])
    if verdict.findings:
        return replace(verdict, notes=(f"Up to that point: {store_sentence(found)}",))
    return replace(verdict, summary=store_sentence(found))
