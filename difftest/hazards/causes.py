"""One missing instruction shows at many pairs of others. Those that one change would cure make one finding."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from difftest.hazards.findings import Narrator
from difftest.machine.outcome import Finding


class Symptom(NamedTuple):
    finding: Finding
    hit: Any


Group = list[Symptom]  # the first speaks for all


def by_key(symptoms: Iterable[Symptom], key: Callable[[Symptom], Hashable]) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for each in symptoms:
        groups.setdefault(key(each), []).append(each)
    return list(groups.values())


def joined(group: Group, cure: str = "") -> Finding:
    first, *others = (each.finding for each in group)
    if not others:
        return first
    pairs = dict.fromkeys((each.pc, each.other_pc) for each in others if each.identity != first.identity)
    return replace(first, cure=cure or first.cure, same_cause=tuple(pairs))


def _lies_between(wait: Finding, use: Finding) -> bool:
    """Whether a wait at the one instruction comes after the other's load, and before its use."""
    load, own_load = use.other_pc or 0, wait.other_pc or 0
    if load < use.pc:
        return load < wait.pc <= use.pc
    return wait.pc > load or wait.pc <= min(use.pc, own_load)  # round a loop


def by_wait(narrator: Narrator, symptoms: Iterable[Symptom]) -> list[tuple[Group, Finding]]:
    """For what a wave has failed to wait for itself. The hits give the `queue`."""
    groups: list[Group] = []
    for each in symptoms:
        cured = (
            group
            for group in groups
            if group[0].hit.queue == each.hit.queue and _lies_between(group[0].finding, each.finding)
        )
        if group := next(cured, None):
            group.append(each)
        else:
            groups.append([each])
    return [
        (group, joined(group, f"put {narrator.wait(group[0].hit, 0)} before it" * _has_several_loads(group)))
        for group in groups
    ]


def _has_several_loads(group: Group) -> bool:
    return len({each.finding.other_pc for each in group}) > 1


def in_place(findings: Sequence[Finding], causes: Iterable[tuple[Group, Finding]]) -> tuple[Finding, ...]:
    """Each cause takes the place of the first of its symptoms."""
    cause_of = {each.finding.identity: cause for group, cause in causes for each in group}
    return tuple(dict.fromkeys(cause_of.get(each.identity, each) for each in findings))
