"""difftest app"""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from difftest.api import app as api
from difftest.bisection.side import TIMEOUT
from difftest.cli.emulating import DEFAULT_EMULATION, Arithmetic, Emulation, Faults
from difftest.cli.judging import NO_REPORTS, Reports, Timeout, judge
from difftest.report.verdict import Verdict


def app(
    *command: Annotated[str, Parameter(allow_leading_hyphen=False)],
    target: str,
    record: Path | None = None,
    against: str | None = None,
    kernel: str = "*",
    fault: Faults = (),
    arithmetic: Arithmetic = None,
    emulation: Emulation = DEFAULT_EMULATION,
    timeout: Timeout = TIMEOUT,
    verbose: bool = False,
    reports: Reports = NO_REPORTS,
) -> int:
    """Run a HIP or OpenCL program on an emulated GPU, and check its kernels.

    Parameters
    ----------
    command
        The program and its arguments, after `--`.
    target
        The GPU, such as gfx942.
    record
        Save each dispatch as a workload, in this new or empty folder.
    against
        Compare each dispatch with exec:COMMAND, fault:NAME, or a folder that --record wrote.
    kernel
        Check, record and compare only the kernels whose names match this glob.
    verbose
        Name each dispatch on standard error as it starts.
    """

    def decide() -> Verdict:
        return api.app(
            command,
            target,
            record=record,
            against=against,
            kernel=kernel,
            timeout=timeout,
            faults=fault,
            arithmetic=arithmetic,
            on_dispatch=_announce if verbose else None,
            **emulation.keywords,
        )

    return judge(decide, reports, [], spinner=False, stderr=True)


def _announce(number: int, kernel: str) -> None:
    sys.stderr.write(f"difftest: dispatch {number}: {kernel}\n")  # in one piece, as the program writes there too
