"""Decides whether a differing row is a root cause, or has only passed on a difference in its inputs."""

from dataclasses import replace

import numpy as np

from difftest.analysis.blame import POINTER, Blame, Excuse, Twins
from difftest.analysis.effects import Effects, Pair, RegisterDifference, compare_effects, union
from difftest.analysis.inputs import ExcusedInput, Inputs, examine_inputs, exec_excuse, hidden_inputs
from difftest.analysis.loads import LoadTracer, late_results, pointer_bytes
from difftest.analysis.observations import Difference, DivergenceKind
from difftest.analysis.remarks import Dependence, Inexact, Remark, Shortfall, Unseen
from difftest.analysis.starts import start_doubts
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import ALL_LANES, lanes_of, mask_of
from difftest.trace.row import Row


class Judge:
    """Judges the rows of one wave, in order. A blame ends the wave's comparison; an excuse lets it go on."""

    def __init__(self, twins: Twins, loads: LoadTracer) -> None:
        self._twins = twins
        self._loads = loads
        self._taints: dict[str, Excuse] = {}  # why each register last differed
        self.excused_stores: dict[tuple[int, int], Excuse] = {}  # by side and position
        self.suspect: Blame | None = None  # the first that the wave went on from
        self.shortfall: Remark | None = None  # the first excused difference that mattered

    def effects(self, pair: Pair) -> Effects:
        return compare_effects(pair, self._twins.histories, self._twins.relocation)

    def judge_start(self, pair: Pair, previous: Pair | None) -> Blame | None:
        """Looks at what the row found before it ran: EXEC, and the registers after a gap."""
        twins, (left, right) = self._twins, pair.rows
        if left.step and all(header.zeroed for header in twins.headers) and not twins.relocation:
            ours, theirs = left.state or {}, right.state or {}
            differing = [
                RegisterDifference(name, 0 if write.scalar else mask_of(lanes), (write, theirs[name]), write.scalar)
                for name, write in ours.items()
                if name in theirs and name not in self._taints
                if len(lanes := np.flatnonzero(write.values != theirs[name].values))
            ]
            if differing:
                self._note(Blame(twins, pair, "value", Effects(differing), (Unseen("differed-on-resuming"),)))
        if left.exec is None or right.exec is None or left.exec == right.exec or exec_excuse(self._taints):
            return None
        adjacent = previous and previous.left.step + 1 == left.step
        difference = Difference("exec", None, (f"{left.exec:#x}", f"{right.exec:#x}"))
        mask = RegisterDifference("exec", left.exec ^ right.exec, (None, None), scalar=True)
        blamed = previous if previous and adjacent else pair
        return Blame(twins, blamed, "exec", Effects([mask]), (Unseen("exec-write"),), (difference,))

    def judge_effects(self, pair: Pair, effects: Effects) -> Blame | None:
        twins = self._twins
        blame = Blame(twins, pair, _kind(pair, effects), effects)
        loads = [difference for difference in effects.memory if not difference.store and difference.unequal.any()]
        lanes = union(effects.address_lanes, effects.value_lanes, *(load.unequal_lanes for load in loads))
        inputs = self._examine(blame, lanes)
        if misplaced := effects.address_lanes & ~inputs.lanes(pointers=False) & self._active(pair, effects):
            if misplaced & ~inputs.lanes(pointers=True):
                return self._accuse(blame, inputs)
            inputs.doubts.append(Unseen("pointer-arithmetic"))
            return inputs.excuse.suspect or self._accuse(blame, inputs)

        if effects.memory or any(row.memory for _, row in pair.present):  # where a pointer excuses only its own copy
            inputs.excused = [entry for entry in inputs.excused if not entry.excuse.pointer or _stores(effects, entry)]
        crossing = facts_of(pair.text).crosses_lanes
        for load in loads:
            match self._loads.explain(twins, pair, load):
                case Blame() as upstream:
                    return upstream
                case Excuse() as excuse:
                    inputs.excused.append(ExcusedInput(ALL_LANES if crossing else load.unequal_lanes, excuse))
                case doubts:
                    inputs.doubts += doubts
                    return self._accuse(blame, inputs)
        if effects.value_lanes & ~inputs.lanes(pointers=True) & self._active(pair, effects):
            if not (licence := self._licence(blame)):
                return self._accuse(blame, inputs)
            inputs.excused.append(ExcusedInput(ALL_LANES, licence))
        if inputs.excused:
            self._pass_on(blame, inputs.excuse)
        return None

    def judge_fork(self, blame: Blame) -> Blame | Excuse:
        """The sides went different ways after this row."""
        inputs = self._examine(blame, ALL_LANES)
        if not inputs.excused:
            return self._accuse(blame, inputs)
        self._escape(inputs.excuse, blame.pair.left, "branches")
        return inputs.excuse

    def _examine(self, blame: Blame, lanes: int) -> Inputs:
        def suspect(reason: Remark) -> Blame:
            return replace(blame, doubts=(reason,))

        inputs = examine_inputs(self._twins, blame.pair, lanes, self._taints, suspect)
        for entry in inputs.excused:
            if entry.telling and entry.excuse.suspect:
                self._note(entry.excuse.suspect)
        return inputs

    @staticmethod
    def _active(pair: Pair, effects: Effects) -> int:
        """A result of the whole wave has no lanes of its own, so an excuse in any active lane covers it."""
        masks = [row.exec for row in pair.rows]
        whole = ALL_LANES in (effects.address_lanes, effects.value_lanes)
        return (union(*filter(None, masks)) if whole else 0) or 2**pair.left.wave_size - 1

    def _accuse(self, blame: Blame, inputs: Inputs) -> Blame:
        pair = blame.pair
        doubts = [*blame.doubts, *start_doubts(blame), *inputs.doubts, *hidden_inputs(self._twins, pair)]
        blind = any(row.memory is None or any(each.data is None for each in row.memory) for _, row in pair.present)
        if facts_of(pair.text).is_load and not self._twins.changed(pair):
            if blind and blame.kind == "value":
                doubts.append(Unseen("loaded-bytes"))
            doubts += late_results(self._twins, pair)
        if doubts and self._twins.relocation.unknown:
            doubts.append(Unseen("regions"))
        effects = blame.effects.outside(inputs.lanes(pointers=False))
        return replace(blame, effects=effects, doubts=tuple(doubts))

    def _licence(self, blame: Blame) -> Excuse | None:
        """Some instructions may give different results from the same inputs."""
        twins, pair = self._twins, blame.pair
        if twins.changed(pair):
            return None
        if facts_of(pair.text).reads_clock_or_id:
            return Excuse(Dependence("clock"))
        bases = [wave.dispatch.load_address for wave in twins.waves]
        if facts_of(pair.text).reads_pc and (bases[0] != bases[1] or None in bases or pair.left.pc != pair.right.pc):
            return POINTER
        ours, theirs = (header.arithmetic for header in twins.headers)
        if not facts_of(pair.text).is_approximate or (ours and ours == theirs):
            return None
        self._note(replace(blame, doubts=(Inexact("unbounded", ours=ours or "unknown", theirs=theirs or "unknown"),)))
        return Excuse(Dependence("rounding"), self.suspect)

    def _pass_on(self, blame: Blame, excuse: Excuse) -> None:
        pair, effects = blame.pair, blame.effects
        if self._twins.changed(pair) and not excuse.suspect:
            reason = Unseen("changed-with-input", source=excuse.source)
            excuse = replace(excuse, suspect=replace(blame, doubts=(reason,)))
        self._taints.update({difference.register: excuse for difference in effects.registers})
        stores = [difference for difference in effects.memory if difference.store]
        if stores:
            self.excused_stores.update({(side, row.position): excuse for side, row in pair.present})
        if effects.one_faulted:
            self._escape(excuse, pair.left, "faults")
        for store in stores:
            unequal = store.unequal & ~pointer_bytes(store, self._twins.relocation)
            if store.space == "global" and (len(store.misplaced) or unequal.any()):
                self._escape(excuse, pair.left, "stores to global memory")

    def _escape(self, excuse: Excuse, row: Row, deed: str) -> None:
        if excuse.suspect:
            self._note(excuse.suspect)
        elif not self.shortfall:
            self.shortfall = Shortfall("excused", step=row.step, wave=row.key, deed=deed, source=excuse.source)

    def _note(self, suspect: Blame) -> None:
        self.suspect = self.suspect or suspect


def _kind(pair: Pair, effects: Effects) -> DivergenceKind:
    if effects.one_faulted and any(facts_of(row.instruction).is_transfer for _, row in pair.present):
        return "control"
    if effects.address_lanes:
        return "address"
    return "exec" if any(difference.register.startswith("exec") for difference in effects.registers) else "value"


def _stores(effects: Effects, source: ExcusedInput) -> bool:
    """Whether the data that differs is this input, and not merely stored through it."""
    for store in effects.memory:
        written = store.common[0]
        if store.store and source.value and written.values is not None:
            for lane in lanes_of(store.unequal_lanes & source.lanes & (2 ** len(source.value.values) - 1))[:1]:
                data = written.values[(written.lanes == lane) | (written.lanes < 0)]
                if source.value.values[lane].tobytes() in data.tobytes():
                    return True
    return False
