"""What wrote an element, a register or a word of LDS, and the instructions behind it."""

from pathlib import Path

from difftest.analysis.elements import parse_element
from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Caveat
from difftest.analysis.slicing.moments import WaveMoment, parse_moment
from difftest.api.options import as_workload
from difftest.bisection.context import add_sources
from difftest.bisection.outputs.non_finite import first_non_finite, origins_of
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

    `nan` stands for the first element that is left with a NaN, or else with an infinity.
    The workload's buffers are not changed, and its `expect` is not checked.
    """
    workload, key = as_workload(workload), WaveKey(dispatch, workgroup, wave)
    is_search = element.strip().lower() == "nan"
    wanted = None if is_search else parse_moment(element, key, step, lane, workload) or parse_element(element, workload)
    if not isinstance(wanted, WaveMoment) and (key, step, lane) != (WaveKey(0, (0, 0, 0), 0), None, 0):
        raise BadInputError("an element is taken at the end of the run; only a register or LDS has a wave and a step")
    slicer = Slicer(workload, Settings(max_instructions=max_instructions))
    evidence = Evidence.of_run(workload.name, slicer.outcome)
    if isinstance(wanted, WaveMoment):
        evidence.slices = (slicer.slice_at(wanted),)
    elif wanted := wanted or first_non_finite(slicer):
        evidence.slices, evidence.non_finite = (
            (slicer.slice(wanted, slicer.follow([wanted])),),
            origins_of(slicer, wanted),
        )
    else:
        evidence.notes.append(Caveat("all-finite"))
    add_sources(evidence, workload)
    return Verdict.of(evidence)
