"""difftest capture"""

from pathlib import Path

from difftest.api import capture as api
from difftest.bisection.side import TIMEOUT
from difftest.cli.judging import Timeout
from difftest.cli.selection import RowOptions
from difftest.cli.waiting import spinning
from difftest.wording import count, printable


def capture(
    workload: Path,
    /,
    *,
    against: str,
    trace: Path,
    dispatch: int = 0,
    workgroup: str = "0",
    wave: int = 0,
    step: int = 0,
    steps: int = 16,
    timeout: Timeout = TIMEOUT,
) -> None:
    """Record a window of one wave on an executor, as a trace. It takes one run for each step.

    Parameters
    ----------
    workload
        A TOML manifest.
    against
        exec:COMMAND
    trace
        The file to write.
    dispatch
        Its number in the workload.
    workgroup
        X or X,Y,Z.
    wave
        Its number in the workgroup.
    step
        The first step to record.
    steps
        How many to record.
    """
    (place,) = RowOptions(workgroup=(workgroup,)).filter().workgroups
    with spinning():
        captured = api.capture(
            workload,
            against,
            trace,
            dispatch=dispatch,
            workgroup=place,
            wave=wave,
            step=step,
            steps=steps,
            timeout=timeout,
        )
    print(printable(f"Captured {count(len(captured.to_arrow()), 'step')} in {trace}."))
