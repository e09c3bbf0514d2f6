"""difftest why"""

from pathlib import Path

from difftest.api import why as api
from difftest.cli.emulating import MaxInstructions
from difftest.cli.judging import NO_REPORTS, Reports, judge


def why(
    workload: Path, element: str, /, *, max_instructions: MaxInstructions = None, reports: Reports = NO_REPORTS
) -> int:
    """Show the store that wrote an element, and the instructions behind it.

    Parameters
    ----------
    workload
        A TOML manifest.
    element
        A buffer and its indices, such as 'c[3,17]'.
    """
    return judge(
        lambda: api.why(reports.load_workload(workload), element, max_instructions=max_instructions),
        reports,
        [workload],
    )
