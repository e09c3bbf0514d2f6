"""Padding or a wait before one instruction also serves every later pair that it comes between."""

from collections.abc import Iterable, Sequence

from difftest.hazards.queues import wait_for
from difftest.hazards.spacing.paths import ClosePair
from difftest.isa.targets import Target


def _remedy(pair: ClosePair) -> tuple[object, ...]:
    rule = pair.rule
    return pair.block, rule.gap.counters or rule.gap, rule.kind, rule.needs_xnack


def by_cure(pairs: Iterable[ClosePair]) -> list[list[ClosePair]]:
    """The pairs come in the order of their second instructions. A group's cure goes before its first pair's."""
    groups, latest = list[list[ClosePair]](), dict[object, list[ClosePair]]()
    for pair in pairs:
        group = latest.get(_remedy(pair))
        if group and pair.rule.gap.starts_at and not group[0].second.pc <= pair.first.pc < pair.second.pc:
            group.append(pair)
        else:
            latest[_remedy(pair)] = [pair]
            groups.append(latest[_remedy(pair)])
    return groups


def common_cure(group: Sequence[ClosePair], target: Target) -> str:
    """A count that suits a later pair would be too high earlier on, so several pairs wait for 0."""
    if group[1:] and (counters := group[0].rule.gap.counters):
        return f"put `{wait_for(counters[0], 0, target)}` before it"
    return max((pair.lack for pair in group), key=lambda lack: lack.size).cure
