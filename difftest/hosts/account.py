"""Runs the dispatches of a program, and keeps the account of what they showed."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from difftest.analysis.elements import Outputs
from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import ProgramEnd, Stats
from difftest.analysis.remarks import Note, Obstacle, Remark
from difftest.bisection.context import sources_of
from difftest.codeobject.kernel import Kernel
from difftest.errors import UnsupportedError
from difftest.hosts.extraction import Extracted, extract
from difftest.hosts.recordings import MOST_BYTES, RecordingWriter
from difftest.kernel_names import demangled, kernel_matches
from difftest.machine.device import Device
from difftest.machine.outcome import Finding, Hazards, Run
from difftest.wording import shorten
from difftest.workload.model import Dispatch, Workload

if TYPE_CHECKING:
    from difftest.hosts.comparison import ProgramComparison

MOST_FINDINGS = 10_000


class Account:
    """Processes may call it at the same time."""

    def __init__(
        self,
        kernels: str,
        is_checked: bool,
        running_test: Callable[[], str],
        recording: RecordingWriter | None = None,
        comparison: "ProgramComparison | None" = None,
        on_dispatch: Callable[[int, str], None] | None = None,
    ) -> None:
        """`kernels` is a glob for those that are checked, recorded and compared."""
        self._glob, self._running_test, self._lock = kernels, running_test, threading.Lock()
        self._recording, self._comparison, self._on_dispatch = recording, comparison, on_dispatch
        self._evidence = Evidence(hazards=Hazards() if is_checked else None)
        self.copies_memory = bool(recording or comparison)
        self._dispatches = self._chosen = self._unfinished = 0
        self._refused_calls: dict[str, None] = {}
        self._error: Exception | None = None
        self._hazards: dict[tuple[object, ...], Finding] = {}
        self._has_failed = False
        self._unrecorded: list[Remark] = []

    def dispatch(self, device: Device, dispatch: Dispatch, is_the_programs: bool) -> Run:
        name = demangled(dispatch.kernel.name)
        is_chosen = is_the_programs and kernel_matches(dispatch.kernel.name, self._glob)
        with self._lock:
            number = self._dispatches
            self._dispatches, self._chosen = number + is_the_programs, self._chosen + is_chosen
            if is_the_programs and self._on_dispatch:
                self._on_dispatch(number, name)
            extracted = self._extracted(device, dispatch, number) if is_chosen else None
        try:
            run = device.dispatch(dispatch)
        except UnsupportedError as error:
            test = self._running_test()
            place = f"dispatch {number}, {shorten(name, 200)}" + f", in {test}" * bool(test)
            raise UnsupportedError(f"{place}: {error}") from error
        with self._lock:
            is_first = not self._has_failed
            self._add(run, dispatch.kernel, number, is_chosen)
            if extracted and not device.is_cancelled:
                self._pass_on(number, extracted.workload, None if run.findings else extracted.outputs(device), is_first)
        return run

    def _extracted(self, device: Device, dispatch: Dispatch, number: int) -> Extracted | None:
        recording, comparison = self._recording, self._comparison
        if not ((recording and not recording.is_full) or (comparison and not comparison.found)):
            return None
        try:
            return extract(device, dispatch)
        except UnsupportedError as error:
            if recording and not self._unrecorded:
                self._unrecorded.append(Note("not-recorded", dispatch=number, reason=error))
            if comparison:
                comparison.pass_over(number, error)
            return None

    def _pass_on(self, number: int, workload: Workload, outputs: Outputs | None, had_no_finding: bool) -> None:
        manifest = self._recording.add(number, workload, outputs) if self._recording else None
        if manifest and had_no_finding and self._has_failed:
            self._evidence.next_command = "run", str(manifest)
        if (comparison := self._comparison) and not comparison.found and outputs is not None:
            comparison.compare(number, workload, outputs, manifest)

    def _add(self, run: Run, kernel: Kernel, number: int, is_chosen: bool) -> None:
        evidence = self._evidence
        evidence.stats = Stats(evidence.stats.instructions + run.instructions, evidence.stats.seconds + run.seconds)
        if run.assumptions:
            evidence.assumptions = tuple(dict.fromkeys((*evidence.assumptions, *run.assumptions)))
        if run.findings:
            evidence.stops += tuple(self._placed(each, kernel, number) for each in run.findings)
            self._has_failed = True
        if not (is_chosen and run.hazards):
            return
        evidence.hazards = evidence.hazards or Hazards(are_checked=False)
        for each in run.hazards.findings:
            key = kernel.name, each.identity
            if known := self._hazards.get(key):
                self._hazards[key] = msgspec.structs.replace(known, dispatches=known.dispatches + 1)
            elif len(self._hazards) < MOST_FINDINGS or not (each.allowed or self._has_failed):
                self._hazards[key] = self._placed(each, kernel, number)
            self._has_failed |= not each.allowed
        if run.hazards.omitted:
            notes = tuple(dict.fromkeys((*evidence.hazards.omitted, *run.hazards.omitted)))
            evidence.hazards = msgspec.structs.replace(evidence.hazards, omitted=notes)

    def _placed(self, finding: Finding, kernel: Kernel, number: int) -> Finding:
        self._evidence.sources += tuple(sources_of(kernel, 0, number, (finding.pc, finding.other_pc)))
        return msgspec.structs.replace(
            finding, dispatch=number, kernel=demangled(kernel.name), test=self._running_test()
        )

    def note_refused_call(self, call: str) -> None:
        self._refused_calls[call] = None

    def note_unfinished(self, dispatches: int) -> None:
        with self._lock:
            self._unfinished += dispatches

    def note_error(self, error: Exception) -> None:
        self._error = self._error or error

    def closed(self, name: str, status: int) -> Evidence:
        evidence, error = self._evidence, self._error
        if error and not isinstance(error, UnsupportedError):
            raise error
        evidence.sides, evidence.program = (name,), ProgramEnd(status, self._dispatches)
        if evidence.hazards:
            evidence.hazards = msgspec.structs.replace(evidence.hazards, findings=tuple(self._hazards.values()))
        evidence.notes += [Note("refused-call", call=call) for call in self._refused_calls]
        if recording := self._recording:
            evidence.notes += [Note("recorded", dispatches=recording.saved, folder=recording.folder), *self._unrecorded]
            evidence.notes += [Note("recording-full", limit=MOST_BYTES >> 30)] * recording.is_full
        if error or (self._refused_calls and status):
            evidence.refusal = str(
                error or f"{next(iter(self._refused_calls))} is not supported, and the program failed"
            )
        elif self._unfinished and (status or evidence.findings):
            evidence.notes.append(Note("unfinished", dispatches=self._unfinished))
        elif self._unfinished:
            evidence.obstacle = Obstacle("unfinished", dispatches=self._unfinished)
        elif not (self._chosen or status or evidence.stops):
            evidence.obstacle = Obstacle("none-chosen", glob=self._glob) if self._dispatches else Obstacle("no-kernel")
        return self._comparison.conclude(evidence, self._dispatches) if self._comparison else evidence
