"""Gives each block of a translation the records that check it."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from msgspec import msgpack

from difftest.codeobject.kernel import Kernel
from difftest.hazards.native.fused import RunGuard
from difftest.hazards.native.handlers import Checks, are_ours, key_of
from difftest.hazards.native.shadow import Marker, Trait
from difftest.hazards.nature import Nature
from difftest.hazards.sites import Edge, SiteTable
from difftest.hazards.stands import is_simple, stands_of
from difftest.hazards.templates import copies_in, sees_every_instruction, templates_for
from difftest.hazards.uses import Uses
from difftest.machine.instrumentation import Instrument, Placed, PlacedBlock
from difftest.state.form import HANDLER_BYTES


class HazardInstrument(Instrument):
    def __init__(self, checks: Checks, kernel: Kernel) -> None:
        self._checks, self._templates = checks, templates_for(checks)
        self._code = kernel.code_object
        self._uses: Uses | None = None
        self.table, self.key = SiteTable(), key_of(checks) if are_ours(checks) else None
        self._paths_noted, self._read_before = 0, list[int]()

    @property
    def has_news(self) -> bool:
        return len(self.table.clear_paths) > self._paths_noted

    def lay_out(self, block: PlacedBlock) -> tuple[bytes, Sequence[int]]:
        template, first, pc = self._templates.of(block), self.table.sites.add(block), block.pc
        words = memoryview(bytearray(template.records)).cast("I")
        for place in template.sites:
            words[place] += first
        for place in template.next_pcs:
            words[place] += pc
        if template.accesses:
            uses = self._uses = self._uses or Uses(self._code, block[0].context)
            for place, start, end, nature in template.accesses:
                words[place] |= _traits_by_use(uses, pc + start, pc + end, nature, template.swaps)
        return words.tobytes(), template.sizes

    def handler_places(self, records: bytes) -> set[int]:
        if len(records) < Marker.record_size:
            return {0}
        mark = Marker.structure.from_buffer_copy(records)
        conclude, back = mark.twin_at - HANDLER_BYTES, mark.plain_at - HANDLER_BYTES
        return {0, Marker.offset_of("inspect"), conclude, back, *copies_in(records)}

    def notes(self, blocks: int) -> tuple[bytes, list[int]] | None:
        read, paths = [*self._read_before, *(self._uses.extent() if self._uses else ())], self.table.clear_paths
        self._paths_noted = len(paths)
        return (msgpack.encode((paths, read)), read) if blocks == len(self.table.sites.blocks) else None

    def restore(self, blocks: Sequence[PlacedBlock], notes: bytes) -> None:
        for block in blocks:
            self.table.sites.add(block)
        self.table.clear_paths, read = msgpack.decode(notes, type=tuple[set[frozenset[Edge]], list[int]])
        self._paths_noted, self._read_before = len(self.table.clear_paths), [min(read), max(read)] if read else []

    def own_record_at(self, records: bytes) -> int:
        return copies_in(records)[0]

    def fusible(self, block: Sequence[Placed]) -> set[int]:
        """Other people's checkers are told of each access in every hook."""
        if sees_every_instruction(self._checks):
            return set()
        simple = {index for index, placed in enumerate(block) if is_simple(placed, are_ours(self._checks))}
        return simple - stands_of(block)[1]

    def guard(self, run: Sequence[Placed]) -> RunGuard:
        return RunGuard(self._checks, run[0].context.configuration.lanes, tuple(stands_of(run)[0]))


def _traits_by_use(uses: Uses, pc: int, next_pc: int, nature: Nature, swaps: bool) -> int:
    """Wide loads are too many to follow them all, unless their block has a compare-and-swap."""
    if swaps and nature.loads_words and uses.of_load(pc) & Trait.IS_GUESS.value:
        return Trait.IS_GUESS
    if nature.moves_wide_word and uses.is_wait(next_pc):
        return Trait.SCOPED * (Trait.COHERENT in nature.traits) | Trait.STORES_WORD * (not nature.returns)
    if nature.may_watch:
        return uses.of_load(pc)
    return uses.of_store(next_pc) if nature.may_signal_through_fence else 0


@cache
def instrument_for(checks: Checks) -> Callable[[Kernel], HazardInstrument]:
    return partial(HazardInstrument, checks)
