"""The records that check an instruction, wherever it lies. `joining` makes a block's from them.

PieceHead           which does not stay
Marker, Probe...    a guard that skips to the plain record if no register is watched, or else the inspection
record, conclude    the instruction; then its loads are noted, and the twin's record is called and compared
record, back        the twin's
record              the plain one, for an instruction that uses neither memory nor a barrier
"""

import struct
from functools import cache, lru_cache

from msgspec.structs import replace

from difftest.hazards.footprint import MEMORY_FAMILIES, SCC, Footprint, exec_read_by, footprint_of, lone_half
from difftest.hazards.joining import Need, PieceHead
from difftest.hazards.native.handlers import Checks, Wait, guard, handlers
from difftest.hazards.native.hook import HazardHook
from difftest.hazards.native.shadow import Marker, Probe, Trait
from difftest.hazards.nature import Nature, nature_of
from difftest.hazards.polls import loop_bytes
from difftest.hazards.queues import left_by_queue
from difftest.machine.dialect import Translated, Vocabulary, dialect_of
from difftest.machine.lowering import Context
from difftest.machine.memories import remembered
from difftest.semantics.facts import Queue

_HOOK = HazardHook()
_HAS_TWIN = Trait.HAS_TWIN.value
_pack_probe, _pack_handler = struct.Struct("<6Q").pack, struct.Struct("<Q").pack


class PieceVocabulary(Vocabulary):
    def __init__(self, checks: Checks, context: Context) -> None:
        super().__init__(context)
        self._checks, configuration = checks, context.configuration
        self._own = handlers(checks, configuration.lanes)
        self._conclude, self._back = _pack_handler(self._own.conclude), _pack_handler(self._own.back)
        self._plain, self._watched, self._plain_twin, self._watched_twin = (
            dialect_of(replace(context, configuration=configuration._replace(hooks=hooks)))
            for hooks in (configuration.hooks, (*configuration.hooks, _HOOK), (), (_HOOK,))
        )
        self._front = lru_cache(maxsize=1 << 12)(self._new_front)

    def translate(self, code: bytes) -> Translated:
        plain = self._plain.translate(code)
        piece = self._piece(footprint_of(code[: plain.size], self.context), plain)
        return Translated(plain.size, piece, None, 0, plain.vgprs, plain.agprs, plain.ending)

    def _piece(self, footprint: Footprint, plain: Translated) -> bytes:
        instruction, configuration = footprint.instruction, self.context.configuration
        nature, is_access = nature_of(footprint, configuration.target), instruction.family in MEMORY_FAMILIES
        if footprint.facts.awaits and (waits := left_by_queue(instruction, configuration.target)):
            wait = Wait.new(handler=self._own.wait)
            wait.left_pending[:] = waits
            return bytes(PieceHead.new(size=plain.size, record_bytes=Wait.record_size)) + bytes(wait)
        translated = self._watched.translated(instruction) if nature.is_watched else plain
        if not (record := translated.record) and nature.queue is Queue.NONE:
            return bytes(PieceHead.new(size=plain.size, needs=Need.ACCESSES * is_access))
        twin, twin_dialect = b"", self._watched_twin if nature.is_watched else self._plain_twin
        if int(nature.traits) & _HAS_TWIN:
            twin = (twin_dialect.translated(instruction).record if configuration.hooks else record) + self._back
        probes = _probes(footprint)
        quick = record if not nature.is_watched and nature.queue is Queue.NONE else b""
        half = lone_half(footprint, configuration.sram_ecc) if nature.is_watched else (0, 0)
        sizes = len(probes), len(record), len(twin), len(quick)
        front = self._front(nature, is_access, plain.size, loop_bytes(footprint), translated.next_pc_at, half, sizes)
        return b"".join((front, probes, record, self._conclude, twin, quick))

    def _new_front(
        self,
        nature: Nature,
        is_access: bool,
        size: int,
        loop: int,
        next_pc_at: int,
        half: tuple[int, int],
        sizes: tuple[int, int, int, int],
    ) -> bytes:
        """The head and the marker, which most instructions have in common with many others."""
        probes, record, twin, quick = sizes
        count, twin_at = probes // Probe.record_size, Marker.record_size + probes + record + len(self._conclude)
        mark = Marker.new(
            half_register=half[0],
            half=half[1],
            handler=guard(count) if quick and not sees_every_instruction(self._checks) else self._own.inspect,
            inspect=self._own.inspect,
            traits=nature.traits,
            queue=nature.queue,
            probe_count=count,
            held_in=nature.held_in,
            invalidates=nature.invalidates,
            writes_back=nature.writes_back,
            twin_at=twin_at,
            plain_at=twin_at + twin,
            end_at=twin_at + twin + quick,
        )
        needs = _needs(nature) | Need.ACCESSES * is_access
        head = PieceHead.new(size=size, record_bytes=mark.end_at, needs=needs, loop=loop)
        if needs & Need.WAIT:
            head.traits = Trait.SCOPED * (Trait.COHERENT in nature.traits) | Trait.STORES_WORD * (not nature.returns)
        for index, start in enumerate(copies_in(bytes(mark)) if next_pc_at else ()):
            head.next_pcs[index] = start + next_pc_at
        return bytes(head) + bytes(mark)


piece_vocabulary = remembered(PieceVocabulary)


def _needs(nature: Nature) -> int:
    holds = {
        Need.SWAPS: nature.swaps,
        Need.GUESS: nature.loads_words,
        Need.USE: nature.may_watch,
        Need.FENCE: nature.may_signal_through_fence,
        Need.WAIT: nature.moves_wide_word,
    }
    return Need.MARKED | sum(need for need, is_held in holds.items() if is_held and nature.is_watched)


def copies_in(records: bytes) -> list[int]:
    """Where the instruction's own record starts, and then any others of it."""
    mark = Marker.structure.from_buffer_copy(records)
    others = [start for start, end in ((mark.twin_at, mark.plain_at), (mark.plain_at, mark.end_at)) if start < end]
    return [Marker.record_size + mark.probe_count * Probe.record_size, *others]


@cache
def sees_every_instruction(checks: Checks) -> bool:
    return any(check.sees_every_instruction for check in checks)


def _probes(footprint: Footprint) -> bytes:
    exec_read, writes = exec_read_by(footprint), footprint.writes
    reads, inputs = footprint.reads | exec_read, footprint.inputs | exec_read
    touched = inputs | writes
    probes, changes = b"", touched & (~reads | SCC) | writes
    while touched:  # from the highest word down
        shift = touched.bit_length() - 1 & -64
        word = touched >> shift
        rest = reads >> shift & word, writes >> shift & word, inputs >> shift & word, changes >> shift & word
        probes, touched = _pack_probe(shift // 8, word, *rest) + probes, touched ^ word << shift
    return probes
