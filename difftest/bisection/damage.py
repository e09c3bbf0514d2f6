"""Looks for a schedule under which a hazard really changes an output."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from msgspec import structs

from difftest.analysis.elements import OutputJudge, Outputs, outputs_of
from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Caveat, Note
from difftest.errors import UnsupportedError
from difftest.hazards.schedules import Schedule
from difftest.machine.execution import execute
from difftest.machine.outcome import Finding
from difftest.machine.settings import Settings
from difftest.workload.expect import check_outputs
from difftest.workload.model import Workload

_SCHEDULES = [Schedule.named(name) for name in ("lockstep", "forward", "reversed", "random:1", "random:2", "random:3")]
_MOST_INSTRUCTIONS, _MOST_BYTES = 50_000_000, 1 << 30  # in all the runs of a search
_DETOUR = 100_000  # instructions, besides ten times those of the usual order
_MOST_CAUSES, _TRIES_FOR_EACH = 6, 3


class _Reruns:
    def __init__(self, start: Workload, settings: Settings, instructions: int) -> None:
        self.start, self._settings = start, settings.unchecked
        size = sum(buffer.data.nbytes for buffer in start.buffers.values())
        self._most_runs = min(_MOST_INSTRUCTIONS // max(instructions, 1), _MOST_BYTES // max(size, 1))
        self._instructions, self.runs = instructions, 0
        self.outcome = cache(self.run)

    def run(self, schedule: Schedule) -> Workload | Finding | None:
        """The finished workload, or the fault that stopped it. None shows nothing."""
        if self.runs == self._most_runs:
            return None
        self.runs += 1
        settings = replace(self._settings.limited_to(10 * self._instructions + _DETOUR), schedule=schedule)
        try:
            stops = execute(finished := self.start.copy(), settings).findings
        except UnsupportedError:  # on a path that the usual order never took
            return None
        return next((None if each.kind in ("endless", "deadlock") else each for each in stops), finished)

    def differs(self, first: Workload | Finding | None, second: Workload | Finding | None) -> bool:
        if isinstance(first, Workload) and isinstance(second, Workload):
            return bool(OutputJudge(self.start, first).wrong(outputs_of(second)))
        return isinstance(first, Workload) and isinstance(second, Finding)


def first_change(start: Workload, usual: Workload, other: Workload) -> tuple[str, int] | None:
    """A buffer that two runs leave differently, and the number of such elements."""
    changes = OutputJudge(start, usual).wrong(outputs_of(other))
    return next(((name, int(flags.sum())) for name, flags in changes.items()), None)


def _command(workload: Workload, settings: Settings, schedule: Schedule) -> str:
    return shlex.join(["difftest", "run", workload.name, *settings.options, "--schedule", str(schedule)])


def _is_right(outcome: Workload | Finding | None) -> bool:
    checks = list(check_outputs(outcome)) if isinstance(outcome, Workload) else []
    return bool(checks) and not any(check.wrong for check in checks)


def _taming(schedule: Schedule, findings: Sequence[Finding]) -> Schedule:
    tamed = frozenset((each.dispatch, pc) for each in findings for pc in each.pcs)
    return replace(schedule, tamed=tamed, orders_workgroups=not any(map(_is_between_workgroups, findings)))


def _is_between_workgroups(finding: Finding) -> bool:
    return finding.other_workgroup not in (None, finding.workgroup)


def _shown_by(
    reruns: _Reruns, findings: Sequence[Finding], harmful: Sequence[Schedule]
) -> Iterator[tuple[Finding, Schedule]]:
    """A finding does damage if the outputs change when all the others are tamed, but it is not."""
    for finding in findings[:_MOST_CAUSES]:
        others = [each for each in findings if each is not finding]
        for schedule in harmful:
            tame, wild = _taming(schedule, findings), _taming(schedule, others)
            if not others or reruns.differs(reruns.outcome(tame), reruns.outcome(wild)):
                yield finding, schedule
                break


def _survey(reruns: _Reruns, usual: Workload, is_wrong: bool, enough: int) -> tuple[Schedule | None, list[Schedule]]:
    """A schedule that puts wrong outputs right, and those whose outputs differ from the right or the usual ones."""
    cure = next((each for each in _SCHEDULES if is_wrong and _is_right(reruns.outcome(each))), None)
    baseline = reruns.outcome(cure) if cure else usual
    return cure, list(islice((each for each in _SCHEDULES if reruns.differs(baseline, reruns.outcome(each))), enough))


def add_damage(evidence: Evidence, start: Workload, usual: Workload, settings: Settings) -> None:
    """`usual` is what the checked run made of `start`. First come the findings that the plainest schedule shows."""
    reruns, findings, hazards = (
        _Reruns(start, settings, evidence.stats.instructions),
        evidence.races,
        evidence.hazards,
    )
    assert hazards
    is_wrong = any(check.wrong for check in evidence.outputs)
    cure, harmful = _survey(reruns, usual, is_wrong, _TRIES_FOR_EACH if findings[1:] else 1)
    if cure:
        evidence.notes.append(Note("schedule-cures", command=_command(start, settings, cure)))
    elif harmful:
        outcome, command = reruns.outcome(harmful[0]), _command(start, settings, harmful[0])
        if isinstance(outcome, Workload) and (change := first_change(start, usual, outcome)):
            evidence.notes.append(Note("schedule-changes", buffer=change[0], elements=change[1], command=command))
        else:
            evidence.notes.append(Note("schedule-stops", command=command))
    else:
        evidence.notes.append(Note("no-damage", schedules=reruns.runs) if reruns.runs else Note("no-schedules"))
    shown = dict(_shown_by(reruns, findings, harmful))
    ranked = sorted(hazards.findings, key=lambda each: harmful.index(shown[each]) if each in shown else len(harmful))
    marked = (structs.replace(each, schedule=str(shown.get(each, ""))) for each in ranked)
    evidence.hazards = structs.replace(hazards, findings=tuple(marked))


def add_reproduction(evidence: Evidence, workload: Workload, observed: Outputs, settings: Settings) -> None:
    """Says whether some schedule gives the outputs that the other side did, or at least spoils the same elements."""
    instructions = execute(usual := workload.copy(), replace(settings.unchecked, threads=1)).instructions
    reruns, judge = _Reruns(workload, settings, instructions), OutputJudge(workload, usual)
    if not (theirs := judge.wrong(observed)):
        return
    alike = None
    for schedule in (*_SCHEDULES, *(Schedule.named(f"random:{seed}") for seed in range(4, 18))):
        if not isinstance(outcome := reruns.run(schedule), Workload):
            continue
        if not judge.against(outcome.buffers).wrong(observed):
            evidence.notes.append(Caveat("schedule-reproduces", command=_command(workload, settings, schedule)))
            return
        ours = judge.wrong({name: outcome.buffers[name].data for name in observed})
        if ours.keys() == theirs.keys() and all((ours[name] == theirs[name]).all() for name in ours):
            alike = alike or schedule
    if alike:
        evidence.notes.append(Note("schedule-resembles", command=_command(workload, settings, alike)))
    else:
        evidence.notes.append(Note("no-reproduction", schedules=reruns.runs) if reruns.runs else Note("no-schedules"))
