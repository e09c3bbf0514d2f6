"""Records a window of one wave on an executor."""

from pathlib import Path

from difftest.api.options import as_workload
from difftest.bisection.executor.stepping import capture_window
from difftest.bisection.side import TIMEOUT, Executor
from difftest.bisection.sides.executor import Command
from difftest.files import protect_inputs
from difftest.machine.settings import DEFAULTS
from difftest.trace.index import WaveKey
from difftest.trace.reader import Trace
from difftest.workload.model import Dim3, Workload


def capture(
    workload: Workload | Path | str,
    executor: Executor | str,
    trace: Path | str,
    *,
    dispatch: int = 0,
    workgroup: Dim3 = (0, 0, 0),
    wave: int = 0,
    step: int = 0,
    steps: int = 16,
    timeout: float = TIMEOUT,
) -> Trace:
    """The window follows the emulator's path, and ends early where the other side leaves that."""
    workload = as_workload(workload)
    protect_inputs([Path(trace)], workload.files)
    executor = Command(executor.removeprefix("exec:"), timeout).run if isinstance(executor, str) else executor
    key = WaveKey(dispatch, workgroup, wave)
    capture_window(workload, executor, key, range(step, step + steps), DEFAULTS, Path(trace))
    return Trace.open(trace)
