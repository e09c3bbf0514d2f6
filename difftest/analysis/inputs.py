"""Whether the registers that an instruction read were the same on both sides."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from difftest.analysis.blame import POINTER, Blame, Excuse, Twins
from difftest.analysis.effects import Pair, union
from difftest.analysis.history import Traced
from difftest.analysis.remarks import Alignment, Dependence, OtherMode, Race, Remark, Unseen
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Lanes
from difftest.trace.arrays import ALL_LANES, lanes_of, mask_of
from difftest.trace.row import canonical


class ExcusedInput(NamedTuple):
    lanes: int  # of the result
    excuse: Excuse
    value: Traced | None = None  # on the first side
    telling: bool = False  # the difference is evidence of a divergence, whether or not it goes any further


@dataclass
class Inputs:
    excused: list[ExcusedInput] = field(default_factory=list)
    doubts: list[Remark] = field(default_factory=list)

    def lanes(self, pointers: bool) -> int:
        return union(*(entry.lanes for entry in self.excused if pointers or not entry.excuse.pointer))

    @property
    def excuse(self) -> Excuse:
        """The one that matters most: a suspect's, and failing that any but a pointer's."""
        return min((entry.excuse for entry in self.excused), key=lambda each: (not each.suspect, each.pointer))


def registers_read(pair: Pair) -> dict[str, tuple[int, ...]]:
    """Each register with the sides that read it. A side that does not say is taken to read what the other does."""
    reads = [(side, row.reads) for side, row in pair.present]
    names = dict.fromkeys(name for _, listed in reads for name in listed or ())
    return {name: tuple(side for side, listed in reads if listed is None or name in listed) for name in names}


def examine_inputs(
    twins: Twins, pair: Pair, lanes: int, taints: dict[str, Excuse], suspect: Callable[[Remark], Blame]
) -> Inputs:
    """Looks at the inputs that feed these lanes of the result. `suspect` blames this row, for the reason given."""
    inputs, crossing = Inputs(), facts_of(pair.text).crosses_lanes
    readers = registers_read(pair)
    if all(row.reads is None for _, row in pair.present):
        inputs.doubts.append(Unseen("reads"))
        readers = dict.fromkeys(taints, (0, 1))
    wanted = _source_lanes(pair) if crossing or lanes == ALL_LANES else lanes
    for register, sides in readers.items():
        left, right = (
            history.before(row.position, register, wanted)
            for history, row in zip(twins.histories, pair.rows, strict=True)
        )
        unknown = wanted & ~(left.known & right.known)
        differing = mask_of(np.flatnonzero(left.values != right.values)) & wanted & ~unknown
        excused = list(_excuses(twins, register, (left, right), unknown, differing, taints.get(register), suspect))
        if len(sides) < len(pair.present) or pair.absent is not None:
            excused = []  # the changed instruction chose to read it, so it answers for what it found
        inputs.excused += [entry._replace(lanes=ALL_LANES) if crossing else entry for entry in excused]
        if (unknown | differing) & ~union(*(entry.lanes for entry in excused)):
            inputs.doubts.append(Unseen("register", register=register))
    masks = [row.exec for row in pair.rows]
    if not facts_of(pair.text).is_scalar and masks[0] is not None and masks[1] is not None and masks[0] != masks[1]:
        excuse = exec_excuse(taints) or Excuse(
            Dependence("register", register="EXEC"), suspect(Unseen("exec-differed"))
        )
        inputs.excused.append(ExcusedInput(ALL_LANES if crossing else masks[0] ^ masks[1], excuse))
    return inputs


def exec_excuse(taints: dict[str, Excuse]) -> Excuse | None:
    return taints.get("exec_lo") or taints.get("exec_hi")


def _source_lanes(pair: Pair) -> int:
    every = 2**pair.left.wave_size - 1
    facts = facts_of(pair.text)
    if facts.lanes is Lanes.READ_ONE:
        chosen = re.search(r", (\d+)$", canonical(pair.text))
        return 1 << int(chosen[1]) % pair.left.wave_size if chosen else every
    active = every if facts.is_scalar else pair.left.exec or every
    return 1 << lanes_of(active)[0] if facts.lanes is Lanes.FIRST else active


def _excuses(
    twins: Twins,
    register: str,
    values: tuple[Traced, Traced],
    unknown: int,
    differing: int,
    taint: Excuse | None,
    suspect: Callable[[Remark], Blame],
) -> Iterator[ExcusedInput]:
    left, right = values
    zeroed = [header.zeroed for header in twins.headers]
    # Only a side that zeroes the other registers lists exactly those that the launch sets.
    launched = union(*(value.launched for value, exact in zip(values, zeroed, strict=True) if exact))
    written, resumed = left.written | right.written, left.resumed | right.resumed
    if garbage := (unknown | differing) & (left.untouched | right.untouched) & ~launched & ~written:
        yield ExcusedInput(garbage, Excuse(Dependence("unwritten-register", register=register)), left)
    if taint and (inherited := (differing | unknown & (left.untouched | right.untouched)) & written & ~resumed):
        yield ExcusedInput(inherited, taint, left)
        differing &= ~inherited
    if not (lanes := differing & ~garbage):
        return
    pointers = twins.relocation.same_pointer(left.values, right.values)[lanes_of(lanes)].all()
    if pointers or (twins.relocation and lanes & resumed):
        yield ExcusedInput(lanes, POINTER, left)
        return
    if lanes & (resumed | written):
        reason, telling = Unseen("differed-in-gap", register=register), all(zeroed)
    else:
        reason, telling = Unseen("differed-at-start", register=register), bool(lanes & launched)
    excuse = Excuse(Dependence("register", register=register), suspect(reason))
    yield ExcusedInput(lanes, excuse, left, telling and not twins.relocation)


def hidden_inputs(twins: Twins, pair: Pair) -> Iterator[Remark]:
    """Ways in which a change in other code, or in MODE, could have reached this row without showing in the trace."""
    code = twins.code
    if facts_of(pair.text).obeys_float_mode:
        modes = [history.before(row.position, "mode") for history, row in zip(twins.histories, pair.rows, strict=True)]
        is_recorded = all(history.records("mode") for history in twins.histories)
        if not is_recorded and any(mode.written | mode.resumed for mode in modes):
            yield OtherMode("unrecorded")
    if any(row.pc in code.guessed[side] for side, row in pair.present):
        yield Alignment("several-here")
    elif twins.changed(pair) and code.several_changes:
        yield Alignment("other-changes")
    if twins.changed(pair) or not any(code.texts):
        return
    for side, (wave, row) in enumerate(zip(twins.waves, pair.rows, strict=True)):
        setters = {pc for pc in code.changed[side] if facts_of(code.texts[side][pc]).sets_mode}
        if setter := wave.first_visit(setters, 0, row.position):
            yield OtherMode("changed-setter", pc=setter.pc, instruction=setter.instruction)
            return
    for register in registers_read(pair):
        ours, theirs = (_waits_since_load(twins, side, register, row.position) for side, row in enumerate(pair.rows))
        if ours is not None and theirs is not None and ours != theirs:
            yield Race("waits", register=register)
            return


def _waits_since_load(twins: Twins, side: int, register: str, position: int) -> set[str] | None:
    wave, producer = twins.waves[side], twins.histories[side].before(position, register).producer
    if producer is None or not facts_of(wave.row(producer).instruction).is_load:
        return None
    pcs = {pc for _, stretch in wave.pcs(producer, position) for pc in np.unique(stretch).tolist()}
    return {text for text in map(twins.code.texts[side].get, pcs) if text and facts_of(text).action is Action.WAIT}
