"""What wrote an element, a register or a word of LDS, and the instructions behind it."""

from pathlib import Path

from difftest.analysis.elements import Element, parse_element
from difftest.analysis.evidence import Evidence
from difftest.analysis.slicing.moments import parse_moment
from difftest.api.options import as_workload
from difftest.bisection.context import add_sources
from difftest.bisection.outputs.slicer import Slicer
from difftest.errors import BadInputError
from difftest.machine.settings import Settings
from difftest.report.verdict import Verdict
from difftest.trace.index import WaveKey
from difftest.workload.model import Dim3, Workload


def why(
    workload: Workload | Path | str,
    element: str,
    *,
    dispatch: int = 0,
    workgroup: Dim3 = (0, 0, 0),
    wave: int = 0,
    step: int | None = None,
    lane: int = 0,
    max_instructions: int | None = None,
) -> Verdict:
    """`element` is such as `c[3,17]`, `v5` or `lds+0x200`. The last two are taken just after `step`, or at the end.

    The workload's buffers are not changed, and its `expect` is not checked.
    """
    workload, key = as_workload(workload), WaveKey(dispatch, workgroup, wave)
    wanted = parse_moment(element, key, step, lane, workload) or parse_element(element, workload)
    if isinstance(wanted, Element) and (key, step, lane) != (WaveKey(0, (0, 0, 0), 0), None, 0):
        raise BadInputError("an element is taken at the end of the run; only a register or LDS has a wave and a step")
    slicer = Slicer(workload, Settings(max_instructions=max_instructions))
    evidence = Evidence.of_run(workload.name, slicer.outcome)
    found = slicer.slice(wanted, slicer.follow([wanted])) if isinstance(wanted, Element) else slicer.slice_at(wanted)
    evidence.slices = (found,)
    add_sources(evidence, workload)
    return Verdict.of(evidence)
