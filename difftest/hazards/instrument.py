"""Gives each block of a translation the records that check it."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from msgspec import msgpack

from difftest.codeobject.kernel import Kernel
from difftest.hazards.joining import NO_POLL, UNDECIDED, Joiner, Joining, join, join_address
from difftest.hazards.limits import uncheckable
from difftest.hazards.native.fused import RunGuard
from difftest.hazards.native.handlers import Checks, Entrance, are_ours, handlers, key_of
from difftest.hazards.native.shadow import SITE_BITS, Marker
from difftest.hazards.pieces import copies_in, piece_vocabulary, sees_every_instruction
from difftest.hazards.polls import lds_poll
from difftest.hazards.sites import Edge, SiteTable
from difftest.hazards.stands import is_simple, stands_of
from difftest.hazards.uses.text import WalkedText
from difftest.machine.dialect import Lexicon, MachineCode
from difftest.machine.instrumentation import Contexts, Instrument, Placed, PlacedBlock
from difftest.machine.lowering import Context
from difftest.machine.native.lexicon import Reading
from difftest.state.form import HANDLER_BYTES

_ANY_REGISTERS = 0xFFFF, 0xFFFF


class HazardInstrument(Instrument):
    def __init__(self, checks: Checks, kernel: Kernel) -> None:
        self._checks, self._lanes = checks, kernel.wave_size
        self._code = MachineCode.of(kernel.code_object.text_address, kernel.code_object.text, _ANY_REGISTERS)
        self._text: WalkedText | None = None
        self._joiners: dict[Context, Any] = {}  # the linker's
        self.table, self.key = SiteTable(self._code), key_of(checks) if are_ours(checks) else None
        self._paths_noted, self._read_before = 0, list[int]()

    @property
    def has_news(self) -> bool:
        return len(self.table.clear_paths) > self._paths_noted

    def lay_out(self, block: PlacedBlock) -> tuple[bytes, Sequence[int]]:
        pieces, count, contexts = self._pieces(block), len(block), block.contexts
        records, sizes = ctypes.create_string_buffer(pieces, len(pieces)), (ctypes.c_uint32 * count)()
        text = self._walked_text(contexts[0][0])
        joiner = self._joiner(text, contexts if contexts[1:] else contexts[0][0])
        joiner.sizes, end = ctypes.addressof(sizes), block.pc + len(block.code)
        reading = Reading.new(pc=end, instructions=count, records=ctypes.addressof(records))
        while ending := join()(ctypes.addressof(joiner), ctypes.addressof(reading)):
            if ending == Joining.UNKNOWN:
                text.describe(reading.pc)
                reading.pc = end
            elif ending == Joining.MAY_POLL:
                joiner.poll = NO_POLL if (poll := lds_poll(block)) is None else poll
            else:
                raise uncheckable(f"in over {1 << SITE_BITS:,} instructions of one kernel")
        laid_out = ctypes.string_at(records, reading.record_bytes)
        self.table.sites.add(_first_site(laid_out), block)
        return laid_out, [Entrance.record_size, *sizes]

    def for_linker(self, context: Context) -> tuple[Lexicon, int]:
        if context not in self._joiners:
            self._joiners[context] = self._joiner(self._walked_text(context), context)
        return piece_vocabulary(self._checks, context).lexicon, ctypes.addressof(self._joiners[context])

    def _pieces(self, block: PlacedBlock) -> bytes:
        pieces, pc = b"", block.pc
        for context, left in block.contexts:
            while left:
                passage = piece_vocabulary(self._checks, context).read(self._code, pc, self._code.end, left)
                if passage.refusal:
                    raise passage.refusal
                pieces, pc, left = pieces + passage.records, passage.end, left - len(passage.numbers)
        return pieces

    def _walked_text(self, context: Context) -> WalkedText:
        self._text = self._text or WalkedText(self._code, context)
        return self._text

    def _joiner(self, text: WalkedText, contexts: Context | Contexts) -> Any:
        sites, enter = self.table.sites, handlers(self._checks, self._lanes).enter
        places = {"handler": join_address(), "ledger": sites.ledger_address, "text": text.address, "enter": enter}
        return Joiner.new(**places, tag=sites.tag(contexts), poll=UNDECIDED)

    def handler_places(self, records: bytes) -> set[int]:
        if len(records) < Marker.record_size:
            return {0}
        mark = Marker.structure.from_buffer_copy(records)
        conclude, back = mark.twin_at - HANDLER_BYTES, mark.plain_at - HANDLER_BYTES
        return {0, Marker.offset_of("inspect"), conclude, back, *copies_in(records)}

    def notes(self) -> tuple[bytes, list[int]]:
        read, paths = [*self._read_before, *(self._text.extent() if self._text else ())], self.table.clear_paths
        self._paths_noted = len(paths)
        return msgpack.encode((paths, read, len(self.table.sites))), read

    def restore(self, blocks: Sequence[tuple[PlacedBlock, bytes]], notes: bytes) -> None:
        self.table.clear_paths, read, sites = msgpack.decode(notes, type=tuple[set[frozenset[Edge]], list[int], int])
        self.table.sites.restore({_first_site(records): block for block, records in blocks}, sites)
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


def _first_site(records: bytes) -> int:
    return int(Entrance.structure.from_buffer_copy(records).site)


@cache
def instrument_for(checks: Checks) -> Callable[[Kernel], HazardInstrument]:
    return partial(HazardInstrument, checks)
