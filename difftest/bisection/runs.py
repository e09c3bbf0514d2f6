"""Emulates the sides of a bisection, and records them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Stats
from difftest.machine.checkpoints import BEGINNING, Savepoint
from difftest.machine.device import Part
from difftest.machine.execution import execute
from difftest.machine.intervention import Intervention
from difftest.machine.outcome import Run, over_reads_of
from difftest.machine.perturbation import noise_of
from difftest.machine.recorder import Collector, Recording
from difftest.machine.settings import Settings
from difftest.trace.header import EVERYTHING, Filter, Region
from difftest.trace.reader import Trace
from difftest.trace.spool import Spool
from difftest.trace.writer import TraceWriter
from difftest.wording import wave_options
from difftest.workload.expect import check_outputs
from difftest.workload.model import Workload


@dataclass
class SideRun:
    """One side. Each call runs it anew, on a copy of the buffers."""

    workload: Workload
    settings: Settings
    regions: Sequence[Region] = ()
    interventions: Sequence[Intervention] = ()
    finished: Workload | None = None  # the latest copy, if that run reached its end
    instructions: int = 0  # of that run

    def __call__(self, limit: int | None = None, **options: Any) -> Run:
        """`limit` may only lower that of the settings."""
        self.finished, copy, settings = None, self.workload.copy(), self.settings
        if limit:
            settings = settings.limited_to(min(limit, settings.max_instructions or limit))
        run = execute(copy, settings, regions=self.regions, **options)
        self.finished, self.instructions = None if run.findings else copy, run.instructions
        return run


class Tracer:
    def __init__(self, folder: Path, bounded: int | None) -> None:
        self._folder, self._bounded = folder, bounded
        self.is_cut_short = False  # a trace lacks its later rows, for want of room
        self.runs: list[Run] = []  # those that the evidence rests on

    def record(
        self,
        side: SideRun,
        selection: Filter = EVERYTHING,
        limit: int | None = None,
        start: int = 0,
        resume: Savepoint = BEGINNING,
    ) -> Trace:
        path = self._folder / f"{len(list(self._folder.iterdir()))}.arrow"
        spool = Spool(path, self._bounded) if self._bounded else None
        sink = spool.open if spool else partial(TraceWriter, path)
        recording = Recording(sink, selection, start, interventions=side.interventions)
        self.runs.append(side(limit, recording=recording, part=Part(resume)))
        self.is_cut_short |= bool(spool and spool.is_cut_short)
        trace = Trace.open(path)
        trace.name = side.workload.name
        return trace

    def completing(self, evidence: Evidence, ours: SideRun) -> Evidence:
        """Adds what the runs showed to what their traces did."""
        runs = self.runs
        evidence.stops = tuple(dict.fromkeys(finding for run in runs for finding in run.findings))
        evidence.hazards = over_reads_of(runs)
        if ours.finished and not ours.interventions:  # with another side's values, the outputs are not its own
            noise = noise_of(ours.workload, ours.finished, ours.settings, ours.instructions)
            evidence.outputs = tuple(check_outputs(ours.finished, noise))
        evidence.assumptions = tuple(dict.fromkeys(chain(evidence.assumptions, *(run.assumptions for run in runs))))
        evidence.stats = Stats(sum(run.instructions for run in runs), sum(run.seconds for run in runs))
        if site := evidence.blamed:
            wave = wave_options(site.workgroup, site.wave).split()
            evidence.next_command = "run", ours.workload.name, "--trace", "wave.arrow", *wave
        return evidence


@contextmanager
def tracing(bounded: int | None = None) -> Iterator[Tracer]:
    """`bounded` is the number of traces that will share the bound on temporary ones."""
    with TemporaryDirectory(prefix="difftest-") as folder:
        yield Tracer(Path(folder), bounded)


def record(workload: Workload, settings: Settings, selection: Filter = EVERYTHING) -> tuple[Run, Trace]:
    """Updates the buffers in place, and keeps the rows in memory. A `Tracer` is for traces that may be long."""
    collector = Collector()
    return execute(workload, settings, recording=Recording(collector.open, selection)), collector.trace()


def single_dispatch(workload: Workload, number: int, settings: Settings) -> Workload:
    """That dispatch alone, on the buffers as the emulator leaves them after those before it."""
    start = replace(workload, dispatches=workload.dispatches[:number]).copy()
    execute(start, settings)
    return replace(start, dispatches=[workload.dispatches[number]])
