"""The bytes between and after a dispatch's arguments. They are zeros here, and elsewhere whatever the pool held."""

from collections.abc import Mapping, Sequence

import numpy as np

from difftest.machine.address_space import AddressSpace
from difftest.machine.intervention import View
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Pipe
from difftest.trace.arrays import Array
from difftest.trace.header import Region
from difftest.trace.row import Row
from difftest.workload.arguments import explicit_slots
from difftest.workload.model import Workload


def fetches_arguments(text: str | None) -> bool:
    """Whether it may."""
    facts = facts_of(text)
    return (facts.pipe, facts.action, facts.space) == (Pipe.SMEM, Action.LOAD, "global")


class Padding:
    def __init__(self, workload: Workload, regions: Sequence[Region]) -> None:
        self._dispatches = workload.dispatches
        self._starts = [each.addresses.kernarg for each in AddressSpace(workload.copy(), regions).packets]
        self.differed = False

    def adopt(self, view: View, row: Row, theirs: Mapping[str, Array]) -> dict[str, Array]:
        """For a scalar load. Returns what its registers then hold."""
        ours, accesses, dispatch = view.written(), view.accesses(), self._dispatches[row.key.dispatch]
        if len(accesses) != 1 or accesses[0].size != 4 * len(theirs):
            return ours
        first = int(accesses[0].addresses[0]) - self._starts[row.key.dispatch]
        slots = [
            *explicit_slots(dispatch.kernel, dispatch.args),
            *(s for s in dispatch.kernel.arguments if s.is_hidden),
        ]
        if not 0 <= first < max((slot.offset + slot.size for slot in slots), default=0):
            return ours
        is_padding = np.ones(accesses[0].size, bool)
        for slot in slots:
            is_padding[max(slot.offset - first, 0) : max(slot.offset + slot.size - first, 0)] = False
        own, other = (np.concatenate([side[name] for name in ours]).view(np.uint8) for side in (ours, theirs))
        merged = np.where(is_padding, other, own)
        self.differed |= not np.array_equal(merged, own)
        view.note_moved(0, accesses[0].lanes, merged[None])
        for name, word in zip(ours, merged.view(np.uint32), strict=True):
            view.set_register(name, [word])
        return view.written()
