"""difftest why"""

from pathlib import Path

from difftest.api import why as api
from difftest.cli.emulating import MaxInstructions
from difftest.cli.judging import NO_REPORTS, Reports, judge
from difftest.cli.selection import workgroup_in


def why(
    workload: Path,
    element: str,
    /,
    *,
    dispatch: int = 0,
    workgroup: str = "0",
    wave: int = 0,
    step: int | None = None,
    lane: int = 0,
    max_instructions: MaxInstructions = None,
    reports: Reports = NO_REPORTS,
) -> int:
    """Show what wrote an element, a register or a word of LDS, and the instructions behind it.

    Parameters
    ----------
    workload
        A TOML manifest.
    element
        A buffer and its indices, such as 'c[3,17]'; a register, such as v5; or an address, such as lds+0x200.
        With nan, the first element that is left with a NaN or an infinity.
    dispatch
        The dispatch of a register or of LDS.
    workgroup
        Its workgroup, as X or X,Y,Z.
    wave
        The wave's number in that workgroup.
    step
        Take the value just after this step of the wave. The default is the end.
    lane
        The lane of a vector register.
    """
    return judge(
        lambda: api.why(
            reports.load_workload(workload),
            element,
            dispatch=dispatch,
            workgroup=workgroup_in(workgroup),
            wave=wave,
            step=step,
            lane=lane,
            max_instructions=max_instructions,
        ),
        reports,
        [workload],
    )
