"""difftest compare"""

from pathlib import Path

from difftest.api import compare as api
from difftest.cli.judging import NO_REPORTS, Reports, judge


def compare(first: Path, second: Path, /, *, reports: Reports = NO_REPORTS) -> int:
    """Find the first divergence of two traces.

    Parameters
    ----------
    first
        A trace. Steps and pcs are reported as they are in this one.
    second
        The trace to compare it with.
    """
    return judge(lambda: api.compare(first, second), reports, [first, second])
