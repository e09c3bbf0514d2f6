"""A function that runs workloads, and `exec:COMMAND`, which runs `COMMAND WORKLOAD.toml OUTDIR`."""

import contextlib
import os
import shlex
import signal
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from difftest.analysis.elements import Outputs
from difftest.bisection.side import TIMEOUT, Against, Crash, Executor, RunsWorkloads
from difftest.errors import BadInputError
from difftest.workload.arrays import load_array
from difftest.workload.export import save_workload
from difftest.workload.model import Workload

_LOG_TAIL = 4096  # bytes


class PythonExecutor(RunsWorkloads):
    is_named_by_text = False

    def __init__(self, function: Executor) -> None:
        self.name, self._function = getattr(function, "__name__", str(function)), function

    @classmethod
    def open(cls, against: Against) -> Self | None:
        return cls(against.given) if callable(against.given) else None

    def run(self, workload: Workload) -> Outputs | Crash:
        return self._function(workload)


class Command(RunsWorkloads):
    def __init__(self, text: str, timeout: float = TIMEOUT) -> None:
        """The text is split into words as a shell would split it, but no shell runs it."""
        try:
            self._words = shlex.split(text)
        except ValueError as error:
            raise BadInputError(f"cannot split exec:{text} into words: {error}") from error
        if not self._words:
            raise BadInputError("exec: needs a command, as in exec:difftest-hip")
        self.name, self._timeout = f"exec:{text}", timeout

    @classmethod
    def open(cls, against: Against) -> Self | None:
        text = against.after("exec:")
        return None if text is None else cls(text, against.timeout)

    def run(self, workload: Workload) -> Outputs | Crash:
        buffers = {name: replace(buffer, expect=None) for name, buffer in workload.buffers.items()}
        with TemporaryDirectory(prefix="difftest-") as temporary:
            folder = Path(temporary)
            manifest = save_workload(replace(workload, buffers=buffers), folder / "workload")
            (folder / "outputs").mkdir()
            if ending := self._run([str(manifest), str(folder / "outputs")], folder / "log"):
                return Crash(ending)
            outputs = {}
            for name, buffer in buffers.items():
                path = folder / "outputs" / f"{name}.npy"
                if not path.is_file():
                    return Crash(f"it left no {path.name}")
                try:
                    outputs[name] = load_array(path, buffer.data.dtype, buffer.data.shape)
                except BadInputError as error:
                    return Crash(str(error).replace(str(path), path.name))
            return outputs

    def _run(self, arguments: list[str], log: Path) -> str:
        """What went wrong, if anything did."""
        with log.open("wb+") as output:
            try:
                process = subprocess.Popen(
                    [*self._words, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise BadInputError(f"cannot run {self._words[0]}: {getattr(error, 'strerror', error)}") from error
            try:
                status = process.wait(self._timeout)
            except subprocess.TimeoutExpired:
                return f"it did not finish in {self._timeout:g} seconds"
            finally:
                if process.returncode is None:  # its children must not outlive it and hold the GPU
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            if not status:
                return ""
            output.seek(max(log.stat().st_size - _LOG_TAIL, 0))
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        ending = f"it exited with status {status}" if status > 0 else f"signal {-status} ended it"
        return f"{ending}: {last_line[:200]}" if last_line else ending
