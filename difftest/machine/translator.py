"""Translates a kernel a basic block at a time, as its waves get there. Most of a TensileLite kernel never runs."""

import bisect
import os
import struct
import threading
from functools import lru_cache

import numpy as np

from difftest.codeobject.kernel import Kernel
from difftest.errors import UnsupportedError
from difftest.isa.decoder import decode
from difftest.isa.printer import format_instruction
from difftest.isa.targets import Generation
from difftest.machine.blocks import Block, Entry, Site
from difftest.machine.dialect import Dialect, Translated, dialect_of
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.instrumentation import Instrument, Placed
from difftest.machine.lowering import Context
from difftest.machine.native import fusion, handlers, recording
from difftest.machine.start import may_reach_scratch, register_counts
from difftest.state import mode
from difftest.state.form import Configuration
from difftest.state.records import COUNTERS, RECORDED

_LONGEST_BLOCK = 4096  # instructions
_RUNS_THAT_REPAY_FUSING = 400_000  # an instruction takes about a millisecond to fuse, and then saves about 2 ns


class RegisterOverflowError(Exception):
    """An instruction names a register that the kernel has not allocated."""


def forced_tier() -> str | None:
    """DIFFTEST_TIER is `handlers` or `fused`, to test or to rule out one of them."""
    return os.environ.get("DIFFTEST_TIER")


class Translation:
    def __init__(
        self,
        kernel: Kernel,
        configuration: Configuration,
        recorded_pcs: tuple[tuple[int, int], ...],
        tier: str | None,
        instrument: type[Instrument] | None = None,
    ) -> None:
        self.instrument = instrument() if instrument else None
        self._configuration, self._recorded_pcs, self._tier = configuration, recorded_pcs, tier
        if instrument or any(hook.watches_alu for hook in configuration.hooks):
            self._tier = "handlers"
        self._text, self.text_address = kernel.code_object.text, kernel.code_object.text_address
        self.text_size = len(self._text) & ~3
        self._table = zeros(2 * self.text_size).view(np.uint64)
        self.table_address = address_of(self._table)
        self.listing: list[tuple[int, int]] = []  # the pc and mode of each recorded instruction
        self.planned_stops: dict[tuple[int, int], Exception] = {}  # by pc and mode
        self._vgprs, self._agprs = register_counts(kernel)
        self._may_reach_scratch = may_reach_scratch(kernel)
        self._translated: set[tuple[int, int]] = set()
        self._blocks: dict[int, Block] = {}  # by address. None is ever freed, as another thread may be running it
        self._addresses: list[int] = []
        self._lock = threading.Lock()

    def holds(self, pc: int) -> bool:
        return 0 <= pc - self.text_address < self.text_size and pc % 4 == 0

    def add_block(self, pc: int, key: int, exec_is_full: bool) -> None:
        with self._lock:
            if (pc, key) in self._translated:
                return
            may_fuse = not key & RECORDED and self._tier != "handlers"
            block = Block(key, self._entries(pc, key), may_fuse * (len(self._blocks) % (COUNTERS - 1) + 1), {})
            self._link(self._fused(block, exec_is_full) if may_fuse and self._tier == "fused" else block)
            self._translated.add((pc, key))

    def _link(self, block: Block) -> None:
        """Other threads follow the links without a lock, so a block is whole before they can see it."""
        slot = (block.entries[0].pc - self.text_address) // 4
        self._blocks[block.address], block.header.other = block, int(self._table[slot])
        bisect.insort(self._addresses, block.address)
        self._table[slot] = block.address

    def note_hot(self, address: int, runs: int, progress: float, exec_is_full: bool) -> int:
        """The block has run so many times more, with this much of the launch done. Returns when to ask again."""
        with self._lock:
            block = self._blocks[address]
            block.runs += runs
            if block.header.counter and (
                block.runs >= _RUNS_THAT_REPAY_FUSING * progress
                or all(fusion.is_compiled(self._configuration, run, exec_is_full) for _, run in block.fusible_runs())
            ):
                self._link(self._fused(block, exec_is_full))
                block.header.counter = 0
            return block.runs

    def _fused(self, block: Block, exec_is_full: bool) -> Block:
        fused = {
            first: fusion.fused_handler(self._configuration, run, exec_is_full) for first, run in block.fusible_runs()
        }
        return Block(block.key, block.entries, 0, fused)

    def _dialect(self, bits: int, is_recorded: bool) -> Dialect:
        configuration = self._configuration
        if is_recorded:
            configuration = configuration._replace(hooks=(*configuration.hooks, recording.RecordingHook()))
        return dialect_of(Context(configuration, bits, self._may_reach_scratch))

    def _entries(self, pc: int, key: int) -> list[Entry]:
        bits, entries, translations, goto = key & ~RECORDED, [], [], b""
        dialect = self._dialect(bits, False)
        while True:
            if key & RECORDED:
                dialect = self._dialect(bits, self._is_selected(pc))
            try:
                translated = self._checked(dialect.translate(self._text, pc - self.text_address))
            except (UnsupportedError, RegisterOverflowError) as error:
                self.planned_stops[pc, bits] = error
                entries.append(Entry(pc, bits, struct.pack("<Q", handlers.planned_stop()), None))
                break
            size, record, form, next_pc_at, _, _, ends_block, vgpr_msb = translated
            entries.append(Entry(pc, bits, translated.record_at(pc) if next_pc_at else record, form))
            translations.append((size, dialect))
            pc += size
            if vgpr_msb is not None:
                bits = bits & ~mode.VGPR_MSB | vgpr_msb
                dialect = self._dialect(bits, False)
            if ends_block:
                break
            if len(entries) == _LONGEST_BLOCK or pc - self.text_address >= self.text_size:
                goto = bytes(handlers.Goto.new(handler=handlers.goto(), pc=pc))
                break
        if self.instrument:
            self._apply(self.instrument, entries, translations)
        if goto:
            entries[-1] = entries[-1]._replace(records=entries[-1].records + goto, form=None)
        return self._with_row_starts(entries) if key & RECORDED else entries

    def _apply(self, instrument: Instrument, entries: list[Entry], translations: list[tuple[int, Dialect]]) -> None:
        """A planned stop has no translation, and stays as it is."""
        block = [
            Placed(entry.pc, self._text[entry.pc - self.text_address :][:size].tobytes(), dialect.context, remaining)
            for entry, (size, dialect), remaining in zip(
                entries, translations, range(len(entries), 0, -1), strict=False
            )
        ]
        for index, records in enumerate(instrument.records(block) if block else ()):
            entries[index] = Entry(entries[index].pc, entries[index].mode, records, None)

    def _checked(self, translated: Translated) -> Translated:
        if translated.vgprs > self._vgprs or translated.agprs > self._agprs:
            allocated = f"{self._vgprs} VGPRs" + f" and {self._agprs} AGPRs" * self._configuration.target.accumulators
            raise RegisterOverflowError(f"the instruction names a register beyond the kernel's {allocated}")
        return translated

    def _is_selected(self, pc: int) -> bool:
        return not self._recorded_pcs or any(low <= pc <= high for low, high in self._recorded_pcs)

    def _with_row_starts(self, entries: list[Entry]) -> list[Entry]:
        handler = recording.row_start_handler(self._configuration.lanes)
        for index, entry in enumerate(entries):
            if self._is_selected(entry.pc):
                remaining = len(entries) - index
                start = recording.RowStart.new(
                    handler=handler, pc=entry.pc, listed=len(self.listing), remaining=remaining
                )
                entries[index] = entry._replace(records=bytes(start) + entry.records, form=None)
                self.listing.append((entry.pc, entry.mode))
        return entries

    def site_of(self, record: int) -> Site | None:
        """The instruction that a record belongs to."""
        with self._lock:
            index = bisect.bisect_right(self._addresses, record) - 1
            return self._blocks[self._addresses[index]].site_of(record) if index >= 0 else None

    def text_at(self, pc: int, bits: int) -> str:
        target, lanes = self._configuration.target, self._configuration.lanes
        offset = pc - self.text_address
        if not self.holds(pc):
            return ""
        try:
            instruction = decode(self._text, offset, target, lanes)
        except UnsupportedError:
            return f".long {int.from_bytes(self._text[offset : offset + 4], 'little'):#010x}"
        banks = mode.vgpr_msb_immediate(bits) if target.generation >= Generation.GFX125 else 0
        return format_instruction(instruction, target, lanes, vgpr_msb=banks)


translation_of = lru_cache(maxsize=8)(Translation)
