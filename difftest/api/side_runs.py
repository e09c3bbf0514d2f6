"""Emulates the sides of a bisection, and records them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from difftest.api.run import EVERYTHING
from difftest.machine import execute
from difftest.machine.checkpoints import BEGINNING, Savepoint
from difftest.machine.execution import Part
from difftest.machine.intervention import Intervention
from difftest.machine.outcome import Run
from difftest.machine.recorder import Recording
from difftest.machine.settings import Settings
from difftest.trace.header import Filter, Region
from difftest.trace.reader import Trace
from difftest.trace.writer import TraceWriter
from difftest.workload.model import Workload


@dataclass
class SideRun:
    """One side. Each call runs it anew, on a copy of the buffers."""

    workload: Workload
    faults: Sequence[str] = ()
    regions: Sequence[Region] = ()
    interventions: Sequence[Intervention] = ()
    finished: Workload | None = None  # the latest copy, if that run reached its end

    def __call__(self, threads: int | None = None, max_instructions: int | None = None, **options: Any) -> Run:
        self.finished, copy = None, self.workload.copy()
        outcome = execute(
            copy,
            Settings(faults=self.faults, threads=threads, max_instructions=max_instructions),
            regions=self.regions,
            **options,
        )
        self.finished = None if outcome.findings else copy
        return outcome


class Emulator:
    def __init__(self, folder: Path, threads: int | None) -> None:
        self._folder = folder
        self._threads = threads
        self.outcomes: list[Run] = []

    def record(
        self,
        run: SideRun,
        limit: int | None,
        selection: Filter = EVERYTHING,
        start: int = 0,
        resume: Savepoint = BEGINNING,
    ) -> Trace:
        path = self._folder / f"{len(list(self._folder.iterdir()))}.arrow"
        recording = Recording(partial(TraceWriter, path), selection, start, interventions=run.interventions)
        self.outcomes.append(run(threads=self._threads, max_instructions=limit, recording=recording, part=Part(resume)))
        trace = Trace.open(path)
        trace.name = run.workload.name
        return trace


def single_dispatch(workload: Workload, number: int, limit: int | None) -> Workload:
    """That dispatch alone, on the buffers as the emulator leaves them after those before it."""
    start = replace(workload, dispatches=workload.dispatches[:number]).copy()
    execute(start, Settings(max_instructions=limit))
    return replace(start, dispatches=[workload.dispatches[number]])
