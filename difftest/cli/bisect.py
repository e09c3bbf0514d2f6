"""difftest bisect"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from difftest.api import bisect as api
from difftest.bisection.side import TIMEOUT, Against
from difftest.bisection.sides import open_side
from difftest.cli.emulating import DEFAULT_EMULATION, Emulation
from difftest.cli.judging import NO_REPORTS, Reports, Timeout, judge
from difftest.report.verdict import Verdict

_EVIDENCE_IN_A_FOLDER = ("*.npy", "*.bin", "*.raw", "code.json", "se*_wv*.json")

# Shells complete a Path. The text stays as it was typed, because a Path would tidy the slashes of a command.
_Side = Annotated[Path | str | None, Parameter(converter=lambda _, tokens: tokens[0].value)]


def bisect(
    workload: Path,
    /,
    *,
    against: _Side = None,
    emulation: Emulation = DEFAULT_EMULATION,
    timeout: Timeout = TIMEOUT,
    reports: Reports = NO_REPORTS,
) -> int:
    """Find where a workload first diverges from another side.

    Parameters
    ----------
    workload
        A TOML manifest. It is emulated, and is the first side.
    against
        A trace or capture, a folder of outputs, another manifest, fault:NAME or exec:COMMAND. The default is the
        workload's `expect`.
    """

    def decide() -> Verdict:
        loaded = reports.load_workload(workload)
        side = open_side(Against(against, loaded, timeout, reports.load_workload))
        return api.bisect(loaded, side, output_map=bool(reports.html), **emulation.keywords)

    other = Path(against or workload)
    patterns = () if str(against).startswith("exec:") else _EVIDENCE_IN_A_FOLDER
    held = (path for pattern in patterns for path in other.glob(pattern))
    return judge(decide, reports, [workload, other, *held])
