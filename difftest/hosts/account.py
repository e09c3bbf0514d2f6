"""Runs the dispatches of a program, and keeps the account of what they showed."""

import threading
from collections.abc import Callable
from fnmatch import fnmatchcase

import msgspec

from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import ProgramEnd, Stats
from difftest.analysis.remarks import Note, Obstacle
from difftest.bisection.context import sources_of
from difftest.codeobject.kernel import Kernel
from difftest.codeobject.names import demangled
from difftest.errors import UnsupportedError
from difftest.machine.device import Device
from difftest.machine.outcome import Finding, Hazards, Run
from difftest.wording import shorten
from difftest.workload.model import Dispatch

MOST_FINDINGS = 10_000


class Account:
    """Processes may call it at the same time."""

    def __init__(self, kernels: str, is_checked: bool, running_test: Callable[[], str]) -> None:
        """`kernels` is a glob for those that are looked at."""
        self._glob, self._running_test, self._lock = kernels, running_test, threading.Lock()
        self.evidence = Evidence(hazards=Hazards() if is_checked else None)
        self.dispatches = 0
        self.refused_calls: dict[str, None] = {}
        self.error: Exception | None = None
        self._hazards: dict[tuple[object, ...], Finding] = {}

    def dispatch(self, device: Device, dispatch: Dispatch, is_the_programs: bool) -> Finding | None:
        with self._lock:
            number = self.dispatches
            self.dispatches += is_the_programs
        name = demangled(dispatch.kernel.name)
        is_chosen = is_the_programs and any(fnmatchcase(each, self._glob) for each in (name, dispatch.kernel.name))
        try:
            run = device.dispatch(dispatch)
        except UnsupportedError as error:
            test = self._running_test()
            raise UnsupportedError(
                f"dispatch {number}, {shorten(name, 200)}{f', in {test}' * bool(test)}: {error}"
            ) from error
        with self._lock:
            self._add(run, dispatch.kernel, number, is_chosen)
        return next(iter(run.findings), None)

    def _add(self, run: Run, kernel: Kernel, number: int, is_chosen: bool) -> None:
        evidence = self.evidence
        evidence.stats = Stats(evidence.stats.instructions + run.instructions, evidence.stats.seconds + run.seconds)
        evidence.assumptions = tuple(dict.fromkeys((*evidence.assumptions, *run.assumptions)))
        evidence.stops += tuple(self._placed(each, kernel, number) for each in run.findings)
        if not (is_chosen and run.hazards and evidence.hazards):
            return
        for each in run.hazards.findings:
            key = kernel.name, each.kind, each.pc, each.other_pc
            if known := self._hazards.get(key):
                self._hazards[key] = msgspec.structs.replace(known, dispatches=known.dispatches + 1)
            elif len(self._hazards) < MOST_FINDINGS:
                self._hazards[key] = self._placed(each, kernel, number)
        notes = tuple(dict.fromkeys((*evidence.hazards.omitted, *run.hazards.omitted)))
        evidence.hazards = msgspec.structs.replace(evidence.hazards, omitted=notes)

    def _placed(self, finding: Finding, kernel: Kernel, number: int) -> Finding:
        self.evidence.sources += tuple(sources_of(kernel, 0, number, (finding.pc, finding.other_pc)))
        return msgspec.structs.replace(
            finding, dispatch=number, kernel=demangled(kernel.name), test=self._running_test()
        )

    def note_refused_call(self, call: str) -> None:
        self.refused_calls[call] = None

    def note_error(self, error: Exception) -> None:
        self.error = self.error or error

    def closed(self, name: str, status: int) -> Evidence:
        evidence = self.evidence
        if self.error and not isinstance(self.error, UnsupportedError):
            raise self.error
        evidence.sides, evidence.program = (name,), ProgramEnd(status, self.dispatches)
        if evidence.hazards:
            evidence.hazards = msgspec.structs.replace(evidence.hazards, findings=tuple(self._hazards.values()))
        evidence.notes += [Note("refused-call", call=call) for call in self.refused_calls]
        if self.error:
            evidence.refusal = str(self.error)
        elif self.refused_calls and status:
            evidence.refusal = (
                f"the program failed after calling {next(iter(self.refused_calls))}, which is not supported"
            )
        elif not self.dispatches and not status and not evidence.stops:
            evidence.obstacle = Obstacle("no-kernel")
        return evidence
