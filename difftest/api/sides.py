"""What a workload can be held against."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from difftest.api.executor import TIMEOUT, Command
from difftest.bisection.executor.prober import Executor
from difftest.errors import BadInputError
from difftest.machine.execution import describe_dispatches
from difftest.trace.importers.formats import Capture, open_capture
from difftest.workload.kerncap import is_kerncap
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload

_SIDES = "a trace or capture, a folder of outputs, a workload's .toml file, fault:NAME or exec:COMMAND"


@dataclass(frozen=True)
class FaultModel:
    name: str


@dataclass(frozen=True)
class OutputFolder:
    path: Path


Side = Capture | Workload | FaultModel | OutputFolder | Executor


def open_side(
    text: str, workload: Workload, load: Callable[[Path], Workload] = load_workload, timeout: float = TIMEOUT
) -> Side:
    path = Path(text)
    if text.startswith("fault:"):
        return FaultModel(text.removeprefix("fault:"))
    if text.startswith("exec:"):
        return Command(text.removeprefix("exec:"), timeout)
    if path.suffix.lower() == ".toml":
        return load(path)
    if capture := open_capture(path, describe_dispatches(workload)):
        return capture
    if is_kerncap(path):
        raise BadInputError(f"{path} is a kerncap capture, which is its own workload: run `difftest bisect {path}`")
    if not path.is_dir():
        raise BadInputError(f"{path} {'is not a trace' if path.exists() else 'does not exist'}; give {_SIDES}")
    return OutputFolder(path)
