"""difftest reduce"""

from pathlib import Path

from difftest.api import reduce as api
from difftest.bisection.side import TIMEOUT, Against
from difftest.bisection.sides import open_side
from difftest.cli.emulating import DEFAULT_EMULATION, Emulation
from difftest.cli.judging import NO_REPORTS, Reports, Timeout, judge
from difftest.report.verdict import Verdict


def reduce(
    workload: Path,
    /,
    *,
    output: Path = Path("reduced"),
    against: str | None = None,
    emulation: Emulation = DEFAULT_EMULATION,
    timeout: Timeout = TIMEOUT,
    reports: Reports = NO_REPORTS,
) -> int:
    """Shrink a workload while it still fails in the same way.

    Parameters
    ----------
    workload
        A TOML manifest.
    output
        A new or empty folder for the smaller workload.
    against
        Keep its divergence from this side, which is given as to `bisect`. A blamed instruction also gets a test of its
        own.
    """

    def decide() -> Verdict:
        loaded = reports.load_workload(workload)
        side = None if against is None else open_side(Against(against, loaded, timeout, reports.load_workload))
        return api.reduce(loaded, output, side, **emulation.keywords)

    return judge(decide, reports, [workload, Path(against or workload)])
