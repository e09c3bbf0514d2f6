"""Holds each dispatch of a program against another side, as it happens, and bisects the first that differs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from difftest.analysis.elements import OutputJudge, Outputs, outputs_of
from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Agreement, Note, Obstacle, Remark
from difftest.bisection.engine import find_divergence
from difftest.bisection.outputs.builds import same_buffers
from difftest.bisection.side import Against, Crash, Given, IsEmulated, RunsWorkloads
from difftest.bisection.sides import open_side
from difftest.errors import BadInputError, UnsupportedError
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.semantics.faults import replacements_for
from difftest.workload.export import recorded_manifests
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload


class ProgramComparison:
    def __init__(self, given: Given, settings: Settings, timeout: float) -> None:
        if settings.faults:
            raise BadInputError("give --against or --fault, not both")
        self._settings = settings.unchecked
        self._recorded: dict[int, Path] = {}
        self._side: RunsWorkloads | IsEmulated | None = None
        if isinstance(given, str | Path) and Path(given).is_dir():
            self.name, self._recorded = str(given), recorded_manifests(Path(given))
        elif not isinstance(given, Path) and (not isinstance(given, str) or ":" in given):
            side = open_side(Against(given, Workload("", {}, []), timeout))
            if isinstance(side, RunsWorkloads) or (isinstance(side, IsEmulated) and not side.build):
                self.name, self._side = side.name, side
                replacements_for(side.faults if isinstance(side, IsEmulated) else ())  # a wrong name fails at once
        if not (self._side or self._recorded):
            raise BadInputError(
                f"cannot hold a program against {given}; give exec:COMMAND, fault:NAME or a folder that --record wrote"
            )
        self.found: Evidence | None = None  # it ends the comparison
        self._equal = self._rounded = 0
        self._passed_over: list[Remark] = []

    def pass_over(self, number: int, reason: object) -> None:
        self._passed_over.append(Obstacle("dispatch-not-compared", dispatch=number, reason=reason))

    def compare(self, number: int, workload: Workload, outputs: Outputs, manifest: Path | None) -> None:
        """`outputs` are what the dispatch left in the program. `manifest` is where it has been recorded."""
        try:
            evidence = (
                self._against_side(workload, outputs)
                if self._side
                else self._against_recording(number, workload, outputs)
            )
        except UnsupportedError as error:
            return self.pass_over(number, error)
        if evidence is None:
            self._equal += 1
        elif evidence.judgement == "agree" or Note("only-rounding") in evidence.notes:
            self._rounded += 1
        elif evidence.judgement == "diverge":
            self.found = _renumbered(evidence, number)
            other = str(self._recorded.get(number, self.name))
            is_named = manifest and (not self._side or self._side.is_named_by_text)
            self.found.next_command = ("reduce", str(manifest), "--against", other) if is_named else ()
            self.found.notes.insert(0, Note("first-dispatch", dispatch=number, agreed=self._equal + self._rounded))
        else:
            self.pass_over(number, evidence)

    def _against_side(self, workload: Workload, outputs: Outputs) -> Evidence | None:
        side = self._side
        assert side
        theirs = (
            side.run(workload.copy(), self._settings) if isinstance(side, IsEmulated) else side.run(workload.copy())
        )
        if not isinstance(theirs, Crash) and not _differing(workload, outputs, theirs):
            return None
        self._check_it_stands_alone(workload, outputs)
        return find_divergence(workload, side, self._settings)

    def _against_recording(self, number: int, workload: Workload, outputs: Outputs) -> Evidence | None:
        if number not in self._recorded:
            raise UnsupportedError("the recording does not have it")
        other = load_workload(self._recorded[number])
        if not same_buffers(workload, other):
            raise UnsupportedError(f"it works on other buffers than {other.name}")
        expected = {name: buffer.expect.values for name, buffer in other.buffers.items() if buffer.expect}
        if len(expected) == len(outputs) and not _differing(workload, outputs, expected):
            return None
        self._check_it_stands_alone(workload, outputs)
        # Their code gets our inputs, so that rounding in earlier dispatches is not held against it.
        evidence = find_divergence(
            workload, IsEmulated(other.name, replace(other, buffers=workload.buffers)), self._settings
        )
        inputs = _differing(workload, outputs_of(workload), outputs_of(other))
        if evidence.judgement == "agree" and inputs and not self._rounded:
            raise UnsupportedError(f"{inputs[0]} held other data than in {other.name} before it began")
        return evidence

    def _check_it_stands_alone(self, workload: Workload, outputs: Outputs) -> None:
        run = execute(finished := workload.copy(), self._settings)
        if run.findings or _differing(workload, outputs, outputs_of(finished)):
            raise UnsupportedError("it gives other results outside the program, as a kernel that talks to the host may")

    def conclude(self, evidence: Evidence, dispatches: int) -> Evidence:
        """Adds to the evidence on the program itself."""
        unreached = [number for number in self._recorded if number >= dispatches]
        if unreached and not self.found:
            self.pass_over(unreached[0], "the program ended before it")
        evidence.sides = *evidence.sides, self.name
        evidence.notes += [Note("rounded-dispatches", dispatches=self._rounded)] * bool(self._rounded)
        if found := self.found:
            notes = [*found.notes, *self._passed_over[:1], *evidence.notes]
            kept = {name: getattr(evidence, name) for name in ("sides", "program", "stats", "stops")}
            hazards, sources = evidence.hazards or found.hazards, (*found.sources, *evidence.sources)
            return msgspec.structs.replace(found, **kept, hazards=hazards, notes=notes, sources=sources, launches=())
        if self._passed_over:
            if evidence.judgement in ("fault", "unsupported"):
                evidence.notes.append(self._passed_over[0])
            else:
                evidence.obstacle = self._passed_over[0]
            evidence.notes.append(
                Note("dispatches-compared", agreed=self._equal + self._rounded, others=len(self._passed_over))
            )
        elif self._equal + self._rounded:
            evidence.agreement = Agreement("dispatches", dispatches=self._equal + self._rounded)
        return evidence


def _differing(workload: Workload, ours: Outputs, theirs: Outputs) -> list[str]:
    buffers = {name: replace(buffer, data=ours[name]) for name, buffer in workload.buffers.items()}
    return list(OutputJudge(workload, replace(workload, buffers=buffers)).wrong(theirs, exactly=True))


def _renumbered(value: Any, number: int) -> Any:
    """The workload's only dispatch gets the number that it has in the program."""
    if type(value) is tuple:
        return tuple(_renumbered(each, number) for each in value)
    if not isinstance(value, msgspec.Struct):
        return value
    fields = {
        name: number if name == "dispatch" else _renumbered(each, number)
        for name, each in msgspec.structs.asdict(value).items()
    }
    return msgspec.structs.replace(value, **fields)
