"""How likely each instruction is to be the fault, before any experiment."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_

from difftest.analysis.values.counterparts import UNTOLD
from difftest.analysis.values.flow import DataFlow, FlowNode, Place
from difftest.semantics.catalog import facts_of

_LEAST_REACH = 0.03
_PAST_A_COUNTERPART = 0.2  # the share of the suspicion that goes on to the inputs of a result that was found
_OF_OTHER_EFFECTS = 0.3  # a store or a branch that is behind no wrong element may be wrong in just that
_OUTSIDE_HISTORIES = 0.05
_LOOSE_END = 6  # for a result that nothing reads, or an operand that nothing wrote
_ENDS_OF_A_FAULT = 2
_NEVER_LOOSE = "scc", "mode", "exec_lo", "exec_hi"


@dataclass
class Suspicion:
    node: FlowNode  # the execution that looks worst
    weight: float
    doubt: float  # of that one's result
    has_sound_inputs: bool
    behind: tuple[int, int] = (0, 0)  # so many of the wrong elements, and of the right ones
    unread: tuple[str, ...] = ()  # results
    unwritten: tuple[str, ...] = ()  # operands


def suspicions(
    flow: DataFlow, doubts: Mapping[FlowNode, float], wrong: int, symptoms: Collection[FlowNode] = ()
) -> dict[Place, Suspicion]:
    """`wrong` has a bit for each wrong element that the flow has followed. `symptoms` are known to have gone wrong."""
    reach, taints, found = _reach(flow, doubts, wrong, symptoms), dict[FlowNode, float](), dict[Place, Suspicion]()
    for node in flow.nodes:
        doubt, inherited = doubts.get(node, UNTOLD), max((taints[each] for each in node.inputs), default=0)
        taints[node] = inherited + (doubt - UNTOLD) / (1 - UNTOLD) if doubt >= UNTOLD else 0
        weight = reach[node] * doubt / (1 + min(inherited, 6)) ** 2
        if node.place not in found or weight > found[node.place].weight:
            found[node.place] = Suspicion(node, weight, doubt, not inherited)
    for place in _routine(flow):
        del found[place]
    for place, each in found.items():
        executions = flow.executions[place]
        elements = reduce(or_, (node.elements for node in executions))
        each.behind = (elements & wrong).bit_count(), (elements & ~wrong).bit_count()
        each.unread = _unread(executions) if flow.is_whole else ()
        each.unwritten = _unwritten(executions[0])
    most = max((each.behind[0] for each in found.values()), default=0)
    for each in found.values() if most and not symptoms else ():
        each.weight *= max(_OUTSIDE_HISTORIES, (each.behind[0] / most) ** 2)
    _weigh_loose_ends(flow, [each for each in found.values() if each.unread or each.unwritten])
    return found


def _routine(flow: DataFlow) -> Iterator[Place]:
    """Waits, nops and hints. One that has no like in the kernel may stand where a barrier or a branch should."""
    names = Counter(each.name for each in flow.parts)
    for place in flow.executions:
        facts = facts_of(instruction := flow.instruction_at(place))
        if facts.is_inert and (facts.awaits or names[instruction.name] > 1):
            yield place


def _weigh_loose_ends(flow: DataFlow, loose: list[Suspicion]) -> None:
    """One fault leaves one or two. Where there are more, they come from paths that were not taken, and say little."""
    read = {name for node in flow.nodes for name in node.row.reads}
    written = {name for node in flow.nodes for name in node.row.writes}
    for each in loose:
        is_stray = not read.issuperset(each.unread) or not written.issuperset(each.unwritten)
        gain = _LOOSE_END * (1 + 2 * is_stray) * min(1, _ENDS_OF_A_FAULT / len(loose)) ** 2
        each.weight += max(each.weight, UNTOLD if each.unread else UNTOLD / 3) * gain


def _reach(
    flow: DataFlow, doubts: Mapping[FlowNode, float], wrong: int, symptoms: Collection[FlowNode]
) -> dict[FlowNode, float]:
    """How well a wrong result of each node could get to the symptom. It cannot pass through one that is right."""
    reach = dict.fromkeys(flow.nodes, _LEAST_REACH if flow.is_whole or symptoms else 1.0)
    for node in reversed(flow.nodes):
        facts = facts_of(node.row.instruction)
        stores = any(access.store and access.space == "global" for access in node.row.memory)
        if node in symptoms or (stores and node.elements & wrong):
            reach[node] = 1
        elif facts.may_store or facts.is_transfer or facts.is_barrier or facts.sets_mode or facts.is_inert:
            reach[node] = max(reach[node], _OF_OTHER_EFFECTS / (1 + 4 * bool(symptoms)))
        passed = reach[node] * (1 if doubts.get(node, UNTOLD) >= UNTOLD else _PAST_A_COUNTERPART)
        for each in (*node.inputs, *node.masks):
            reach[each] = max(reach[each], passed)
    return reach


def _unread(executions: list[FlowNode]) -> tuple[str, ...]:
    """Compilers leave carries and parts of wide results unread, but never all that an instruction gives."""
    written = {name for node in executions for name in node.row.writes}
    if any(node.used for node in executions) or facts_of(executions[0].row.instruction).may_store:
        return ()
    return () if written.intersection(_NEVER_LOOSE[1:]) else tuple(sorted(written.difference(_NEVER_LOOSE)))


def _unwritten(node: FlowNode) -> tuple[str, ...]:
    """Compilers leave the upper half of a pair unset, if nothing depends on it."""
    row, facts = node.row, facts_of(node.row.instruction)
    kept = row.writes if facts.merges or facts.crosses_lanes else ()
    uppers = {f"{name[0]}{int(name[1:]) + 1}" for name in node.operands if f"[{name[1:]}:" in row.instruction}
    return tuple(name for name in row.reads if name not in (*node.operands, *_NEVER_LOOSE, *kept, *uppers))
