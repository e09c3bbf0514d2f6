"""Emulates a workload and finds where it first diverges from another side."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from difftest.analysis.compare import compare_traces
from difftest.analysis.verdict import Stats, Verdict
from difftest.api.run import EVERYTHING, as_workload
from difftest.errors import BadInputError, UnsupportedError
from difftest.machine import execute
from difftest.machine.outcome import Outcome
from difftest.machine.recorder import Recording
from difftest.trace.header import Filter, Region, promised_waves
from difftest.trace.index import TraceIndex
from difftest.trace.reader import Trace, is_trace
from difftest.trace.writer import TraceWriter
from difftest.wording import wave_options
from difftest.workload.dtypes import bits_of
from difftest.workload.expect import check_outputs
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload

_SIDES = "a trace, a workload's .toml file, or fault:NAME"


@dataclass(frozen=True)
class FaultModel:
    name: str


Side = Trace | Workload | FaultModel


def open_side(text: str, load: Callable[[Path], Workload] = load_workload) -> Side:
    path = Path(text)
    if text.startswith("fault:"):
        return FaultModel(text.removeprefix("fault:"))
    if text.startswith("exec:") or path.is_dir():
        kind = "a folder of outputs" if path.is_dir() else "an executor"
        raise UnsupportedError(f"bisecting against {kind} is not supported; give {_SIDES}")
    if path.suffix.lower() == ".toml":
        return load(path)
    if not is_trace(path):
        raise BadInputError(f"{path} {'is not a trace' if path.exists() else 'does not exist'}; give {_SIDES}")
    return Trace.open(path)


def bisect(
    workload: Workload | Path | str,
    against: Side | Path | str,
    *,
    threads: int | None = None,
    max_instructions: int | None = None,
) -> Verdict:
    """The workload is the first side. Neither side's buffers are changed."""
    workload = as_workload(workload)
    side = against if isinstance(against, Side) else open_side(str(against))
    with TemporaryDirectory(prefix="difftest-") as folder:
        emulator = _Emulator(Path(folder), threads)
        ours = _copy(workload)
        if isinstance(side, Trace):
            first = emulator.record(ours, max_instructions, regions=side.header.regions, selection=_held_by(side))
            verdict = compare_traces(first, side)
        else:
            first = emulator.record(ours, max_instructions)
            other = side if isinstance(side, Workload) else replace(workload, name=f"fault:{side.name}")
            faults = [side.name] if isinstance(side, FaultModel) else []
            # A side that runs far longer has diverged already, and an endless one would fill the disk.
            limit = max_instructions or 4 * emulator.outcomes[0].instructions + 100_000
            second = emulator.record(_copy(other), limit, faults=faults, regions=first.header.regions)
            verdict = compare_traces(first, second, same_initial_memory=_same_start(workload, other))
    outcomes = emulator.outcomes
    findings = tuple(dict.fromkeys(finding for outcome in outcomes for finding in outcome.findings))
    if findings and verdict.verdict == "agree":
        summary = f"The recorded steps agree, but the run stopped outside them: {findings[0].message}."
        verdict = msgspec.structs.replace(verdict, verdict="fault", summary=summary)
    divergence, name = verdict.divergence, shlex.quote(workload.name)
    return msgspec.structs.replace(
        verdict,
        findings=findings,
        outputs=() if outcomes[0].findings else tuple(check_outputs(ours)),
        assumptions=tuple(dict.fromkeys(assumption for outcome in outcomes for assumption in outcome.assumptions)),
        stats=Stats(sum(outcome.instructions for outcome in outcomes), sum(outcome.seconds for outcome in outcomes)),
        next_command=f"difftest run {name} --trace wave.arrow {wave_options(divergence.workgroup, divergence.wave)}"
        if divergence
        else None,
    )


class _Emulator:
    def __init__(self, folder: Path, threads: int | None) -> None:
        self._folder = folder
        self._threads = threads
        self.outcomes: list[Outcome] = []

    def record(
        self,
        workload: Workload,
        limit: int | None,
        *,
        faults: Sequence[str] = (),
        regions: Sequence[Region] = (),
        selection: Filter = EVERYTHING,
    ) -> Trace:
        path = self._folder / f"{len(self.outcomes)}.arrow"
        recording = Recording(partial(TraceWriter, path), selection)
        outcome = execute(
            workload, threads=self._threads, faults=faults, max_instructions=limit, regions=regions, recording=recording
        )
        self.outcomes.append(outcome)
        trace = Trace.open(path)
        trace.name = workload.name
        return trace


def _copy(workload: Workload) -> Workload:
    buffers = {name: replace(buffer, data=buffer.data.copy()) for name, buffer in workload.buffers.items()}
    return replace(workload, buffers=buffers)


def _held_by(trace: Trace) -> Filter:
    """The trace's own filter, narrowed to the waves that it holds."""
    index, header = TraceIndex(trace), trace.header
    if len(index.keys) >= sum(promised_waves(dispatch, header.filter) for dispatch in header.dispatches):
        return header.filter
    if header.filter.pcs or index.faulted_rows:  # a missing wave may then be a symptom
        return header.filter
    keys = [index.key(wave) for wave in range(len(index.keys))]
    return Filter(tuple(sorted({key.workgroup for key in keys})), tuple(sorted({key.wave for key in keys})))


def _same_start(first: Workload, second: Workload) -> bool:
    """Whether all memory that a kernel can read begins the same. Code objects hold constants, so they count."""
    if first.dispatches != second.dispatches or first.buffers.keys() != second.buffers.keys():
        return False
    pairs = ((buffer, second.buffers[name]) for name, buffer in first.buffers.items())
    return all(
        ours.pointers == theirs.pointers and np.array_equal(bits_of(ours.data), bits_of(theirs.data))
        for ours, theirs in pairs
    )
