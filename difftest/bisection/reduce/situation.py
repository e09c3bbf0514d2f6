"""All that one step of a wave can see: its registers, scratch and LDS, and the memory around its accesses."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from difftest.analysis.observations import Step
from difftest.bisection.runs import record
from difftest.errors import UnsupportedError
from difftest.isa.instruction import Kind
from difftest.isa.registers import register_name
from difftest.isa.vgpr_banks import BANK_SIZE, vgpr_bank
from difftest.machine.settings import Settings
from difftest.machine.start import lds_bytes, scratch_bytes
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Pipe
from difftest.state import mode
from difftest.trace.arrays import Array, lane_flags
from difftest.trace.executed import Executed, executed_rows
from difftest.trace.header import Filter
from difftest.trace.reader import Trace
from difftest.trace.row import Access
from difftest.workload.model import BufferPointer, Workload

_POINTER_PLACES = {"addr": 0, "saddr": 0, "sbase": 0, "rsrc": 0, "group0": 2}  # the dword at which each begins
_IDS = "ttmp6", "ttmp7", "ttmp8", "ttmp9"  # which the launch sets, since gfx12
_ADDRESS_BITS = 48
_MARGIN = 4096  # bytes on each side of those accessed, for a side that strays a little
_FILLER = 0x5A  # outside the buffers, so that a stray load shows
_WIDEST = 1 << 28  # bytes


class Situation:
    def __init__(self, workload: Workload, step: Step, settings: Settings) -> None:
        """The workload has only the step's dispatch."""
        (dispatch,) = workload.dispatches
        self.kernel, self.lanes = dispatch.kernel, dispatch.kernel.wave_size
        _, trace = record(workload.copy(), settings, Filter((step.workgroup,)))
        self._header = trace.header
        self.registers: dict[str, Array] = defaultdict(lambda: np.zeros(self.lanes, np.uint32))
        self.lds = np.zeros(lds_bytes(dispatch), np.uint8)
        self.scratch = np.zeros((self.lanes, scratch_bytes(dispatch)), np.uint8)
        stores: list[Access] = []
        self.row = self._replay(trace, step, stores)
        self.instruction = self.kernel.instruction_at(self.row.pc)
        self.facts = facts_of(self.instruction)
        self.mode = int(self.registers["mode"][0])
        self.banks = mode.vgpr_msb_immediate(self.mode)
        self.pointers: dict[tuple[str, int], BufferPointer] = {}  # by the register of the low half, and the lane
        self.memory = np.zeros(0, np.uint8)
        self._refuse_what_needs_its_place()
        if addresses := dict(self._addresses()):
            self._cut_out_memory(workload, addresses, stores)

    def _replay(self, trace: Trace, step: Step, stores: list[Access]) -> Executed:
        """Collects the earlier stores to global memory."""
        for batch in trace.batches():
            for offset, row in enumerate(executed_rows(batch)):
                is_own = row.key.wave == step.wave
                for entry in batch["state"][offset].as_py() if is_own and not row.step else ():
                    self.registers[entry["register"]][:] = entry["values"]
                if is_own and (row.step, row.pc) == (step.step, step.pc):
                    return row
                for name, write in row.writes.items() if is_own else ():
                    np.copyto(self.registers[name], write.values, where=lane_flags(write.lanes, self.lanes))
                for access in (access for access in row.memory if access.store):
                    if access.space == "lds":
                        _overlay(self.lds, 0, access)
                    elif access.space == "global":
                        stores.append(access)
                    elif is_own:
                        _overlay(self.scratch.reshape(-1), -access.lanes[:, None] * self.scratch.shape[1], access)
        raise UnsupportedError("the emulator gets to that step only with the other side's values")

    def _addresses(self) -> Iterator[tuple[tuple[str, int], int]]:
        """The 64-bit operands that hold a global address, with any descriptor bits above it."""
        target, operands = self.kernel.code_object.target, self.instruction.operands
        spaces = {access.space for access in self.row.memory}
        if self.facts.space in ("lds", "scratch") or (self.facts.space == "flat" and spaces == {"lds"}):
            return
        for role, operand in operands.items():
            if role not in _POINTER_PLACES or operand.dwords < 2 or (role == "addr" and "rsrc" in operands):
                continue
            is_vector = operand.kind == Kind.VGPR
            first = operand.number + _POINTER_PLACES[role]
            first += BANK_SIZE * vgpr_bank(self.instruction, role, self.banks) * is_vector
            low, high = (register_name(operand.kind, first + half, target) for half in (0, 1))
            for lane in np.flatnonzero(lane_flags(self.row.exec if is_vector else 1, self.lanes)).tolist():
                yield (low, lane), int(self.registers[low][lane]) | int(self.registers[high][lane]) << 32

    def _cut_out_memory(self, workload: Workload, addresses: dict[tuple[str, int], int], stores: list[Access]) -> None:
        own = [access for access in self.row.memory if access.space == "global" and len(access.addresses)]
        first = min((int(access.addresses.min()) for access in own), default=min(addresses.values()) % 2**_ADDRESS_BITS)
        end = max((int(access.addresses.max()) + access.size for access in own), default=first + _MARGIN)
        if end - first > _WIDEST:
            raise UnsupportedError("its accesses lie too far apart")
        start = (first // _MARGIN - 1) * _MARGIN
        self.memory = np.full(end + _MARGIN - start, _FILLER, np.uint8)
        for region in self._header.regions:  # of arguments and code, only what the step loads is kept
            low, high = max(region.address, start), min(region.address + region.size, end + _MARGIN)
            if low < high and region.name in workload.buffers:
                data = workload.buffers[region.name].data.reshape(-1).view(np.uint8)
                self.memory[low - start : high - start] = data[low - region.address : high - region.address]
        for access in (*stores, *(access for access in own if not access.store)):
            _overlay(self.memory, start, access)
        for place, address in addresses.items():
            self.pointers[place] = BufferPointer("memory", (address - start + 2**63) % 2**64 - 2**63)

    @property
    def uses_lds(self) -> bool:
        is_copy = self.facts.action in (Action.COPY_TO_LDS, Action.COPY_FROM_LDS)
        is_reached = any(access.space == "lds" for access in self.row.memory)
        return len(self.lds) > 0 and (self.facts.pipe is Pipe.LDS or is_copy or is_reached)

    @property
    def uses_scratch(self) -> bool:
        return self.facts.space == "scratch"

    @property
    def is_branch(self) -> bool:
        return self.facts.is_conditional

    def _refuse_what_needs_its_place(self) -> None:
        facts, writes, target = self.facts, self.row.writes, self.kernel.code_object.target
        is_jump = facts.is_transfer and not self.is_branch
        if is_jump or facts.is_barrier or facts.reads_pc:
            raise UnsupportedError("it depends on the code or the waves around it")
        if self.mode & mode.GPR_INDEXING or ("mode" in writes and writes["mode"].values[0] & mode.GPR_INDEXING):
            raise UnsupportedError("it runs with indexed registers, or turns them on")
        if facts.sets_mode and "mode" not in writes:
            raise UnsupportedError("what it changes cannot be read back")
        reaches_scratch = self.uses_scratch or any(access.space == "scratch" for access in self.row.memory)
        if reaches_scratch and not (self.uses_scratch and target.architected_scratch):
            raise UnsupportedError("it reaches scratch through a descriptor or an address that the runtime gives")
        traps = [name for name in (*self.row.reads, *writes) if name.startswith("ttmp")]
        if traps and (not target.architected_sgprs or any(name in writes or name not in _IDS for name in traps)):
            raise UnsupportedError("it names a register of the trap handler, which a kernel cannot set")


def _overlay(memory: Array, base: int | Array, access: Access) -> None:
    assert access.data is not None
    places = access.addresses[:, None].astype(np.int64) - base + np.arange(access.size)
    inside = (places >= 0) & (places < len(memory))
    memory[places[inside]] = access.data[inside]
