"""Emulates a workload and finds where it first diverges from another side."""

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from difftest.analysis.captures.addresses import learn_regions
from difftest.analysis.captures.adoption import Adoption
from difftest.analysis.captures.instants import judge_dump
from difftest.analysis.captures.paths import judge_paths
from difftest.analysis.compare import SEVERAL_CHANGES, compare_traces
from difftest.analysis.elements import Outputs, outputs_of
from difftest.analysis.hints import with_hints
from difftest.analysis.probe.prober import Executor
from difftest.analysis.verdict import Stats, Verdict
from difftest.api.black_box import against_executor
from difftest.api.builds import by_stores, same_buffers
from difftest.api.evidence import with_map_of_difference, with_sources
from difftest.api.executor import TIMEOUT, Command
from difftest.api.kerncap import against_kerncap
from difftest.api.outputs import against_outputs, expected_outputs, load_outputs
from difftest.api.run import EVERYTHING, as_workload
from difftest.api.suspected_hazards import with_suspected_hazards
from difftest.api.window import Window, first_window
from difftest.errors import BadInputError, DifftestError
from difftest.machine import execute
from difftest.machine.address_space import AddressSpace
from difftest.machine.checkpoints import BEGINNING, INTERVAL, Savepoint
from difftest.machine.execution import describe_dispatches
from difftest.machine.intervention import Intervention
from difftest.machine.outcome import Outcome
from difftest.machine.recorder import START_SLACK, Recording
from difftest.state.records import NEVER
from difftest.trace.header import Filter, Region, promised_waves
from difftest.trace.importers.debug_agent import Dump
from difftest.trace.importers.formats import Capture, open_capture
from difftest.trace.importers.paths import PathCapture
from difftest.trace.index import TraceIndex
from difftest.trace.reader import Trace
from difftest.trace.wave import Waves
from difftest.trace.writer import TraceWriter
from difftest.wording import count, wave_options
from difftest.workload.dtypes import bits_of
from difftest.workload.expect import check_outputs
from difftest.workload.kerncap import is_kerncap
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload

_SIDES = "a trace or capture, a folder of outputs, a workload's .toml file, fault:NAME or exec:COMMAND"
_ELSEWHERE = 0x1357_9BDF_1000  # a distance that changes both halves of every address
_TRACED_WHOLE = 1_000_000  # instructions
_TRACED_WHOLE_IF_BUILDS_DIFFER = 20_000_000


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


def bisect(
    workload: Workload | Path | str,
    against: Side | Path | str | None = None,
    *,
    threads: int | None = None,
    max_instructions: int | None = None,
    output_map: bool = True,
    timeout: float = TIMEOUT,
) -> Verdict:
    """The workload is the first side. Neither side's buffers are changed. By default, the second is its `expect`."""
    workload = as_workload(workload)
    side = open_side(str(against), workload, timeout=timeout) if isinstance(against, str | Path) else against
    verdict = with_hints(_decide(workload, side, threads, max_instructions))
    if output_map and verdict.verdict == "diverge" and not verdict.findings:
        verdict = with_map_of_difference(verdict, workload, partial(_final_outputs, workload, side))
    other = workload if isinstance(side, FaultModel) else side
    return with_sources(verdict, [workload, other] if isinstance(other, Workload) else [workload])


def _final_outputs(workload: Workload, side: Side | None, limit: int) -> Outputs:
    """Side B's, where they can be had."""
    if side is None and is_kerncap(Path(workload.name)):
        return {}
    if side is None or isinstance(side, OutputFolder):
        return load_outputs(side.path, workload) if side else expected_outputs(workload)
    if isinstance(side, FaultModel):
        other = _Run(workload, faults=[side.name])
    elif isinstance(side, Workload) and same_buffers(workload, side):
        other = _Run(side)
    else:
        return {}
    with suppress(DifftestError):  # the verdict stands, whatever comes after the divergence
        other(max_instructions=limit)
    return outputs_of(other.finished) if other.finished else {}


def _decide(workload: Workload, side: Side | None, threads: int | None, max_instructions: int | None) -> Verdict:
    if callable(side):
        from_outputs = partial(_against_outputs, workload, limit=max_instructions)
        verdict = against_executor(workload, side, max_instructions, from_outputs)
        return with_suspected_hazards(verdict, workload, max_instructions)
    if side is None and is_kerncap(Path(workload.name)):
        return against_kerncap(workload, max_instructions, partial(_against_outputs, limit=max_instructions))
    if side is None or isinstance(side, OutputFolder):
        observed = load_outputs(side.path, workload) if side else expected_outputs(workload)
        verdict = _against_outputs(workload, observed, str(side.path) if side else "expect", max_instructions)
        return with_suspected_hazards(verdict, workload, max_instructions) if side else verdict
    verdict = _against_steps(workload, side, threads, max_instructions)
    if isinstance(side, Capture):
        return with_suspected_hazards(verdict, workload, max_instructions)
    unaligned = verdict.verdict == "inconclusive" or SEVERAL_CHANGES in verdict.notes
    is_proved = verdict.divergence and verdict.divergence.certainty == "proved"
    if isinstance(side, Workload) and unaligned and not is_proved and same_buffers(workload, side):
        return by_stores(workload, side, verdict, max_instructions)
    return verdict


def _against_outputs(workload: Workload, observed: Outputs, name: str, limit: int | None) -> Verdict:
    def against_fault(model: str) -> Verdict:
        return _against_steps(workload, FaultModel(model), None, limit)

    return against_outputs(workload, observed, name, limit, against_fault)


def _against_steps(
    workload: Workload, side: Capture | Workload | FaultModel, threads: int | None, max_instructions: int | None
) -> Verdict:
    with TemporaryDirectory(prefix="difftest-") as folder:
        emulator = _Emulator(Path(folder), threads)
        if isinstance(side, Trace):
            ours = _Run(workload, regions=side.header.regions)
            verdict = _against_trace(emulator, ours, side, max_instructions)
        elif isinstance(side, PathCapture | Dump):
            ours = _Run(workload)
            verdict = _against_unnamed_waves(emulator, ours, side, max_instructions)
        else:
            ours = _Run(workload)
            other = replace(workload, name=f"fault:{side.name}") if isinstance(side, FaultModel) else side
            regions = AddressSpace(workload.copy(), ()).regions
            theirs = _Run(other, faults=[side.name] if isinstance(side, FaultModel) else [], regions=regions)
            verdict = _against_emulation(emulator, ours, theirs, max_instructions)
    outcomes = emulator.outcomes
    findings = tuple(dict.fromkeys(finding for outcome in outcomes for finding in outcome.findings))
    if findings and verdict.verdict == "agree":
        summary = f"The recorded steps agree, but the run stopped outside them: {findings[0].message}."
        verdict = msgspec.structs.replace(verdict, verdict="fault", summary=summary)
    divergence, name = verdict.divergence, shlex.quote(workload.name)
    return msgspec.structs.replace(
        verdict,
        findings=findings,
        outputs=tuple(check_outputs(ours.finished)) if ours.finished else (),
        assumptions=tuple(dict.fromkeys(chain(verdict.assumptions, *(outcome.assumptions for outcome in outcomes)))),
        stats=Stats(sum(outcome.instructions for outcome in outcomes), sum(outcome.seconds for outcome in outcomes)),
        next_command=f"difftest run {name} --trace wave.arrow {wave_options(divergence.workgroup, divergence.wave)}"
        if divergence
        else None,
    )


@dataclass
class _Run:
    """One side. Each call runs it anew, on a copy of the buffers."""

    workload: Workload
    faults: Sequence[str] = ()
    regions: Sequence[Region] = ()
    interventions: Sequence[Intervention] = ()
    finished: Workload | None = None  # the latest copy, if that run reached its end

    def __call__(self, **options: Any) -> Outcome:
        self.finished, copy = None, self.workload.copy()
        outcome = execute(copy, faults=self.faults, regions=self.regions, interventions=self.interventions, **options)
        self.finished = None if outcome.findings else copy
        return outcome


class _Emulator:
    def __init__(self, folder: Path, threads: int | None) -> None:
        self._folder = folder
        self._threads = threads
        self.outcomes: list[Outcome] = []

    def record(
        self,
        run: _Run,
        limit: int | None,
        selection: Filter = EVERYTHING,
        start: int = 0,
        resume: Savepoint = BEGINNING,
    ) -> Trace:
        path = self._folder / f"{len(list(self._folder.iterdir()))}.arrow"
        recording = Recording(partial(TraceWriter, path), selection, start)
        self.outcomes.append(run(threads=self._threads, max_instructions=limit, recording=recording, resume=resume))
        trace = Trace.open(path)
        trace.name = run.workload.name
        return trace


def _against_trace(emulator: _Emulator, ours: _Run, capture: Trace, limit: int | None) -> Verdict:
    theirs = Waves(capture)
    selection, header = _held_by(theirs), capture.header
    if not header.regions and len(theirs.keys):
        learnt = learn_regions(Waves(emulator.record(ours, limit, selection)), theirs)
        emulator.outcomes.clear()
        try:
            ours.regions = AddressSpace(ours.workload.copy(), learnt).regions
        except BadInputError:  # they overlap, so one of those values is itself wrong
            ours.regions = AddressSpace(ours.workload.copy(), ()).regions
        header = msgspec.structs.replace(header, regions=tuple(ours.regions))
    adoption = Adoption(ours.workload, theirs)
    ours.interventions = list(adoption.interventions())
    first = emulator.record(ours, limit, selection)
    # What still differs is past its bound, so the sides' arithmetic now counts as the same.
    header = msgspec.structs.replace(header, arithmetic=first.header.arithmetic)
    verdict = compare_traces(first, capture.with_header(header))
    note = f"{count(adoption.rounded, 'result')} differed within the error bound; the capture's were adopted."
    return msgspec.structs.replace(verdict, notes=(*verdict.notes, *[note] * bool(adoption.rounded)))


def _against_unnamed_waves(emulator: _Emulator, ours: _Run, capture: PathCapture | Dump, limit: int | None) -> Verdict:
    first = emulator.record(ours, limit)
    if isinstance(capture, PathCapture):
        return judge_paths(Waves(first), capture)
    regions = [msgspec.structs.replace(each, address=each.address - _ELSEWHERE) for each in first.header.regions]
    moved = emulator.record(_Run(ours.workload, regions=[each for each in regions if each.address > 0]), limit)
    emulator.outcomes.pop()
    return judge_dump(Waves(first), Waves(moved), capture)


def _against_emulation(emulator: _Emulator, ours: _Run, theirs: _Run, limit: int | None) -> Verdict:
    same_start = _same_start(ours.workload, theirs.workload)
    # Whole traces can align builds that differ, which digests cannot, so those get them for longer.
    traceable = _TRACED_WHOLE if same_start else _TRACED_WHOLE_IF_BUILDS_DIFFER
    length = ours(max_instructions=min(limit or traceable, traceable)).instructions
    if length <= traceable or (limit or length) <= traceable:
        first = emulator.record(ours, limit)
        # A side that runs far longer has diverged already, and an endless one would fill the disk.
        second = emulator.record(theirs, limit or 4 * length + 100_000)
        return compare_traces(first, second, same_initial_memory=same_start)
    found = first_window((partial(ours, max_instructions=limit), partial(theirs, max_instructions=limit)))
    if not isinstance(found, Window):
        emulator.outcomes += found
        summary = (
            f"The two sides agree through all {count(found[0].instructions, 'instruction')}: in every store to global"
            f" memory, and in all registers and LDS after every {INTERVAL:,}."
        )
        return Verdict(verdict="agree", summary=summary, sides=(ours.workload.name, theirs.workload.name))
    start = max(found.start - START_SLACK, *(savepoint.instructions for savepoint in found.savepoints))
    stop = min(found.stop + START_SLACK, limit or NEVER)
    traces = [
        emulator.record(run, stop, start=start, resume=savepoint)
        for run, savepoint in zip((ours, theirs), found.savepoints, strict=True)
    ]
    emulator.outcomes = [
        msgspec.structs.replace(outcome, findings=tuple(each for each in outcome.findings if each.kind != "endless"))
        for outcome in emulator.outcomes
    ]
    verdict = compare_traces(*traces, same_initial_memory=same_start)
    note = f"Digests show no lasting difference in the first {found.start:,} instructions, so few of those were traced."
    if not verdict.divergence:
        summary = f"The sides differ within {found.stop:,} instructions, but not in a way that their traces show."
        return msgspec.structs.replace(verdict, verdict="inconclusive", summary=summary)
    return msgspec.structs.replace(verdict, notes=(*verdict.notes, *[note] * bool(start)))


def _held_by(index: TraceIndex) -> Filter:
    """The trace's own filter, narrowed to the waves that it holds."""
    header = index.header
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
