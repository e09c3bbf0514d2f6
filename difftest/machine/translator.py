"""Translates a kernel a basic block at a time, as its waves get there. Most of a TensileLite kernel never runs."""

import ctypes
import struct
import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from difftest.codeobject.kernel import Kernel
from difftest.errors import UnsupportedError
from difftest.isa.decoder import decode, instruction_size
from difftest.isa.printer import format_instruction
from difftest.isa.targets import Generation
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.lowering import Context, lower
from difftest.machine.native import handlers, recording
from difftest.machine.start import may_reach_scratch, register_counts
from difftest.semantics.catalog import definition_of
from difftest.state import mode
from difftest.state.form import HANDLER_BYTES, SLOT_BYTES, Configuration, record_size
from difftest.state.records import RECORDED, BlockHeader

_LONGEST_BLOCK = 4096  # instructions
_REMEMBERED_INSTRUCTIONS = 1 << 18


class RegisterOverflowError(Exception):
    """An instruction names a register that the kernel has not allocated."""


class _Translated(NamedTuple):
    record: bytes = b""
    next_pc_at: int = 0  # where the record wants it, if it does
    vgprs: int = 0
    agprs: int = 0
    ends_block: bool = False
    vgpr_msb: int | None = None


class Site(NamedTuple):
    """An instruction in a block."""

    pc: int
    mode: int
    remaining: int  # instructions from this one to the end of the block


class _Block(NamedTuple):
    memory: ctypes.Array[ctypes.c_char]
    sites: list[tuple[int, int, int]]  # each instruction's pc, mode and offset


class _Dialect:
    """The instructions seen so far in one context. Kernels of a library share most of theirs."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.known: dict[bytes, _Translated] = {}

    def translate(self, code: bytes) -> _Translated:
        configuration = self._context.configuration
        instruction = decode(code, 0, configuration.target, configuration.lanes)
        definition = definition_of(instruction)
        translated = _Translated()
        if definition.emit is not None:
            form, slots, vgprs, agprs = lower(instruction, self._context)
            record = struct.pack(f"<Q{len(slots)}I", handlers.handler_for(configuration, form), *slots)
            wants_pc = "next_pc" in form.immediates
            slot = len(slots) - len(form.immediates) + form.immediates.index("next_pc") if wants_pc else 0
            translated = _Translated(
                record.ljust(record_size(len(slots)), b"\0"),
                (HANDLER_BYTES + SLOT_BYTES * slot) * wants_pc,
                vgprs,
                agprs,
                definition.ends_block,
                slots[0] if "vgpr_msb" in form.immediates else None,
            )
        if len(self.known) >= _REMEMBERED_INSTRUCTIONS:
            self.known.clear()
        self.known[code] = translated
        return translated


_dialect = lru_cache(maxsize=1024)(_Dialect)


class Translation:
    def __init__(self, kernel: Kernel, configuration: Configuration, recorded_pcs: tuple[tuple[int, int], ...]) -> None:
        self._kernel, self._configuration, self._recorded_pcs = kernel, configuration, recorded_pcs
        self._text, self.text_address = kernel.code_object.text, kernel.code_object.text_address
        self.text_size = len(self._text) & ~3
        self.table = zeros(2 * self.text_size).view(np.uint64)
        self.listing: list[tuple[int, int]] = []  # the pc and mode of each recorded instruction
        self.planned_stops: dict[int, Exception] = {}  # by the address of the record
        self._vgprs, self._agprs = register_counts(kernel)
        self._may_reach_scratch = may_reach_scratch(kernel)
        self._blocks: dict[tuple[int, int], _Block] = {}
        self._lock = threading.Lock()

    def holds(self, pc: int) -> bool:
        return 0 <= pc - self.text_address < self.text_size and pc % 4 == 0

    def add_block(self, pc: int, key: int) -> None:
        with self._lock:
            if (pc, key) not in self._blocks:
                self._blocks[pc, key] = block = self._translate(pc, key)
                # Other threads follow these links without a lock, so the block is whole before it is linked.
                slot = (pc - self.text_address) // 4
                BlockHeader.at(ctypes.addressof(block.memory)).other = int(self.table[slot])
                self.table[slot] = ctypes.addressof(block.memory)

    def _dialect(self, bits: int, is_recorded: bool) -> _Dialect:
        configuration = self._configuration
        if is_recorded:
            configuration = configuration._replace(hooks=(*configuration.hooks, recording.RecordingHook()))
        return _dialect(Context(configuration, bits, self._may_reach_scratch))

    def _translate(self, pc: int, key: int) -> _Block:
        bits, target, text = key & ~RECORDED, self._configuration.target, self._text
        records, sites, row_starts = bytearray(BlockHeader.record_size), [], []
        dialect, is_recorded, stop = self._dialect(bits, False), False, None
        while True:
            sites.append((pc, bits, len(records)))
            if key & RECORDED:
                is_recorded = not self._recorded_pcs or any(low <= pc <= high for low, high in self._recorded_pcs)
                dialect = self._dialect(bits, is_recorded)
            if is_recorded:
                row_starts.append((len(records), len(sites) - 1, len(self.listing)))
                records += bytes(recording.RowStart.record_size)
                self.listing.append((pc, bits))
            try:
                offset = pc - self.text_address
                code = text[offset : offset + instruction_size(text, offset, target)].tobytes()
                translated = dialect.known.get(code) or dialect.translate(code)
                if translated.vgprs > self._vgprs or translated.agprs > self._agprs:
                    allocated = f"{self._vgprs} VGPRs" + f" and {self._agprs} AGPRs" * target.accumulators
                    raise RegisterOverflowError(f"the instruction names a register beyond the kernel's {allocated}")
            except (UnsupportedError, RegisterOverflowError) as error:
                stop = len(records), error
                records += struct.pack("<Q", handlers.planned_stop())
                break
            pc += len(code)
            records += translated.record
            if translated.next_pc_at:
                struct.pack_into("<I", records, len(records) - len(translated.record) + translated.next_pc_at, pc)
            if translated.vgpr_msb is not None:
                bits = bits & ~mode.VGPR_MSB | translated.vgpr_msb
                dialect = self._dialect(bits, is_recorded)
            if translated.ends_block:
                break
            if len(sites) == _LONGEST_BLOCK or pc - self.text_address >= self.text_size:
                records += handlers.Goto.new(handler=handlers.goto(), pc=pc)
                break
        records[: BlockHeader.record_size] = bytes(
            BlockHeader.new(handler=handlers.enter_block(), key=key, instructions=len(sites))
        )
        for place, index, listed in row_starts:
            handler = recording.row_start_handler(self._configuration.lanes)
            start = recording.RowStart.new(
                handler=handler, pc=sites[index][0], listed=listed, remaining=len(sites) - index
            )
            records[place : place + recording.RowStart.record_size] = bytes(start)
        memory = (ctypes.c_char * len(records)).from_buffer(records)
        if stop:
            self.planned_stops[ctypes.addressof(memory) + stop[0]] = stop[1]
        return _Block(memory, sites)

    @property
    def table_address(self) -> int:
        return address_of(self.table)

    def site_of(self, record: int) -> Site | None:
        """The instruction that a record belongs to. There is none for a block's header."""
        with self._lock:
            for memory, sites in self._blocks.values():
                offset = record - ctypes.addressof(memory)
                if BlockHeader.record_size <= offset < len(memory):
                    index = max(index for index, site in enumerate(sites) if site[2] <= offset)
                    return Site(*sites[index][:2], len(sites) - index)
        return None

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
