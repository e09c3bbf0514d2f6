"""Which instructions a checked run may fuse, and what is known of their loads and waits at translation."""

from collections.abc import Sequence

from difftest.hazards.footprint import SCC, Footprint, exec_read_by, footprint_of
from difftest.hazards.native.fused import Stand
from difftest.hazards.native.shadow import Trait
from difftest.hazards.nature import nature_of
from difftest.hazards.queues import left_by_queue
from difftest.machine.instrumentation import Placed
from difftest.semantics.facts import Flow, Implicit, Queue


def _stand(footprint: Footprint, placed: Placed) -> Stand:
    facts, target = footprint.facts, placed.context.configuration.target
    if facts.awaits:
        return Stand(left_pending=left_by_queue(footprint.instruction, target))
    touched = footprint.inputs & ~SCC | footprint.reads | footprint.writes | exec_read_by(footprint)
    queue = nature_of(footprint, target).queue
    if queue is Queue.NONE:
        return Stand(touched | SCC * (Implicit.SCC in facts.writes))
    reaches_scratch = facts.space == "scratch" or (facts.space == "buffer" and placed.context.may_reach_scratch)
    reaches = facts.space == "lds", reaches_scratch and not facts.is_scalar
    return Stand(touched, queue.value, footprint.writes, facts.may_store, *reaches)


def stands_of(stretch: Sequence[Placed]) -> tuple[list[Stand], set[int]]:
    """Also returns the indices of those that touch a register which an earlier one may still be loading."""
    stands = [_stand(footprint_of(placed.code, placed.context), placed) for placed in stretch]
    pending: list[list[int]] = [[] for _ in Queue]
    early = set()
    for index, stand in enumerate(stands):
        if any(stands[load].loaded & stand.touched for loads in pending for load in loads):
            early.add(index)
        if stand.queue != Queue.NONE:
            pending[stand.queue].append(index)
        for loads, most in zip(pending, stand.left_pending, strict=False):
            while len(loads) > most:
                complete = loads.pop(0)
                stands[complete] = stands[complete]._replace(loaded=0)
    return stands, early


def is_simple(placed: Placed, with_memory: bool) -> bool:
    """Whether a `Stand` says all that the checks need."""
    footprint = footprint_of(placed.code, placed.context)
    facts, nature = footprint.facts, nature_of(footprint, placed.context.configuration.target)
    if nature.queue is not Queue.NONE or facts.awaits:
        return with_memory and not (Trait.FLAT in nature.traits or nature.invalidates or nature.writes_back)
    return facts.flow in (Flow.BRANCH, Flow.CONDITIONAL) or Trait.IS_PURE in nature.traits
