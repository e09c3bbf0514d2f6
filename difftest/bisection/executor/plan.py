"""What all probes of one dispatch share: the registers that they keep, and where their dumps go."""

import math
from collections.abc import Container, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from difftest.analysis.writers import accesses_in
from difftest.bisection.executor.assembly import sgpr, vgpr
from difftest.bisection.executor.stash import SCRATCH_BYTES, InLanes, InScalars, InScratch, Stash
from difftest.codeobject.metadata import Argument
from difftest.codeobject.rewrite import with_room, with_scratch
from difftest.errors import UnsupportedError
from difftest.isa.instruction import EXEC, FLAT_SCRATCH, M0, VCC, IsaOperand
from difftest.isa.registers import register_name
from difftest.isa.vgpr_banks import BANK_SIZE
from difftest.machine.execution import execute
from difftest.machine.host_memory import round_up
from difftest.machine.recorder import Recording
from difftest.machine.settings import MAX_INSTRUCTIONS, Settings
from difftest.machine.start import (
    Addresses,
    StartState,
    may_reach_scratch,
    register_counts,
    scratch_bytes,
    waves_in_workgroup,
)
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.workload.arguments import argument_size, explicit_slots
from difftest.workload.copies import Original
from difftest.workload.model import ArgumentValue, Buffer, BufferPointer, Structure, Workload

MARK = 42  # in the first word of a slot's start and of its last row
START_WORDS = 5  # a mark, and the addresses of the arguments and of the prologue

_ROOM = 80 << 10  # the largest probe, which dumps 1,024 VGPRs, takes about three quarters of it
_GUARD = 4096  # between a buffer's end and the dumps, for stores that stray a little
_FEWEST_VGPRS = 16
_MOST_DUMPED_SCRATCH = 16 << 10  # bytes of each lane


class _Usage:
    """A sink that notes which instructions, registers and scratch a run uses."""

    def __init__(self, has_scratch: bool) -> None:
        self._has_scratch, self.scratch_bytes = has_scratch, 0
        self.pcs: set[int] = set()
        self.registers: set[str] = set()
        self.texts: set[str] = set()

    def write(self, batch: pa.RecordBatch) -> None:
        self.pcs.update(pc.unique(batch["pc"]).to_pylist())
        for names in (batch["reads"].flatten(), *(batch[name].flatten().field(0) for name in ("writes", "state"))):
            self.registers.update(pc.unique(names).to_pylist())
        self.texts.update(pc.unique(batch["instruction"]).to_pylist())
        if self._has_scratch:
            self.scratch_bytes = int(accesses_in(batch, "scratch", store=True)[2].max(initial=self.scratch_bytes))


class Plan:
    """A wave's *slot* is rows of one dword a lane: what it saw at its start, its registers, scratch, and LDS."""

    def __init__(self, workload: Workload, settings: Settings, spared: Container[str] = ()) -> None:
        """The workload has one dispatch. The dumps go behind a `spared` buffer only if there is no other."""
        (self.dispatch,) = workload.dispatches
        self.workload, self.settings, original = workload, settings, self.dispatch.kernel
        self.target, self.lanes, descriptor = original.code_object.target, original.wave_size, original.descriptor
        self.start = StartState(self.dispatch, Addresses(0, 0, 0), b"")
        self.waves = waves_in_workgroup(self.dispatch)
        self.pointers = dict(_pointers(self.dispatch.args, explicit_slots(original, self.dispatch.args)))
        self._refuse_what_cannot_be_probed()
        can_reach_scratch = self.target.architected_scratch or may_reach_scratch(original)
        usage = _Usage(can_reach_scratch and scratch_bytes(self.dispatch) > 0)
        recording = Recording(lambda _: nullcontext(usage))
        execute(workload.copy(), settings.limited_to(MAX_INSTRUCTIONS), recording=recording)
        self.reads_mode = any(facts_of(text).sets_mode for text in usage.texts)
        self.sets_banks = any(facts_of(text).action is Action.SET_BANKS for text in usage.texts)
        # Some executors cannot read the pc, so a probe does so only if the kernel does.
        self.reads_pc = any(facts_of(text).reads_pc for text in usage.texts)

        roomy, room = with_room(original.code_object, _ROOM)
        self.kernel = replace(original, code_object=roomy)
        self.free = np.zeros(len(roomy.text) // 4, bool)
        self.free[: len(original.code_object.text) // 4] = self.free[-len(room) // 4 :] = True
        for address in usage.pcs:
            self.free[(address - roomy.text_address) // 4 :][: original.instruction_at(address).size // 4] = False

        self.kernarg_register = 4 * descriptor.enable_private_segment_buffer + 2 * (
            descriptor.enable_dispatch_ptr + descriptor.enable_queue_ptr
        )
        self.launched = set(self.start.scalars(0, (0, 0, 0)))
        self.sgprs = [*range(self.target.sgprs), VCC, VCC + 1, M0]
        self.exec_registers = [EXEC + half for half in range(self.lanes // 32)]
        self._choose_registers(usage.registers)

        self.lds_bytes = round_up(descriptor.group_segment_size + self.dispatch.lds, 4 * self.lanes)
        self.start_rows = math.ceil((START_WORDS + 2 * len(self.pointers)) / self.lanes)
        self.scalar_rows = math.ceil(len(self.sgprs) / self.lanes)
        self.scratch_dwords = math.ceil(usage.scratch_bytes / 4) * (usage.scratch_bytes <= _MOST_DUMPED_SCRATCH)
        register_rows = 1 + self.vgprs + self.agprs + self.scalar_rows + self.scratch_dwords
        self.slot_bytes = 4 * self.lanes * (self.start_rows + register_rows + 1) + self.lds_bytes
        self.carrier_offset, carrier = min(
            self.pointers.items(), key=lambda item: (item[1].buffer in spared, self._size_of(item[1]))
        )
        self.carrier = carrier.buffer
        self.dumps_start = round_up(self._size_of(carrier), 256) + _GUARD
        self.dumps_from_pointer = self.dumps_start - carrier.offset
        self.with_dumps = Original(replace(workload, buffers=self._buffers()))

    def name(self, register: IsaOperand) -> str:
        return register_name(register.kind, register.number, self.target)

    def _size_of(self, pointer: BufferPointer) -> int:
        return self.workload.buffers[pointer.buffer].data.nbytes

    def _refuse_what_cannot_be_probed(self) -> None:
        dispatch, descriptor = self.dispatch, self.dispatch.kernel.descriptor
        if not (descriptor.enable_kernarg_segment_ptr and self.pointers):
            raise UnsupportedError("a probe needs a kernel with a pointer among its arguments")
        if any(self.workload.buffers[each.buffer].symbol for each in self.pointers.values()):
            raise UnsupportedError("a probe cannot follow an argument that points into a device variable")
        if dispatch.is_partial:
            raise UnsupportedError("a probe cannot tell the waves of a partial workgroup apart")
        if math.prod(dispatch.workgroup_size[descriptor.workitem_id_dimensions :]) > 1:
            raise UnsupportedError("the kernel is not given all its work-item ids, so a probe cannot tell waves apart")

    def _choose_registers(self, used: set[str]) -> None:
        self.vgprs, self.agprs = register_counts(self.kernel)
        idle = [vgpr(number) for number in range(min(self.vgprs, BANK_SIZE)) if f"v{number}" not in used]
        while self.vgprs < (_FEWEST_VGPRS if idle else BANK_SIZE):
            self.kernel = replace(self.kernel, descriptor=self.kernel.descriptor.with_more_vgprs())
            self.vgprs, self.agprs = register_counts(self.kernel)
            idle.append(vgpr(self.vgprs - 1))
        self.spare: IsaOperand | None = idle[-1] if idle else None
        self.needed: set[str] = set()  # VGPRs that no dump may give up, where none is spare
        scalars = [sgpr(number) for number in self.sgprs[4:] if self.name(sgpr(number)) not in used]
        scalars.sort(key=lambda register: register.number < VCC)
        self.stash: Stash
        if len(scalars) >= 2:
            self.stash = InScalars((scalars[-2], scalars[-1]))
        else:
            self.stash = InLanes(self.spare) if self.spare else self._last_resort(used)
        # A dump needs the banks at 0 before it can touch a VGPR, so what they were must wait in an SGPR.
        self.mode_keeper = scalars[-3] if self.sets_banks and len(scalars) >= 3 else None

    def keep(self, names: set[str]) -> None:
        """Later dumps save these VGPRs, even the spare one."""
        self.needed |= names
        if self.spare and self.name(self.spare) in names:
            self.spare = None

    def other_scratch(self, first: IsaOperand, differing: Container[str]) -> IsaOperand | None:
        """A VGPR that a dump can give up in place of the first. There is none if the first holds the stash."""
        if first in self.stash.registers:
            return None
        others = (each for each in map(vgpr, reversed(range(min(self.vgprs, BANK_SIZE)))) if each != first)
        return next((each for each in others if self.name(each) not in differing), None)

    def _last_resort(self, used: set[str]) -> Stash:
        """Older targets reach scratch memory only through a register, but their base for it is a plain pair."""
        if self.target.architected_scratch:
            offset = scratch_bytes(self.dispatch)
            if offset + SCRATCH_BYTES <= self.target.largest_scratch_offset:
                self.kernel = with_scratch(self.kernel, offset + SCRATCH_BYTES)
                return InScratch(offset)
        elif used.isdisjoint(map(self.name, pair := (sgpr(FLAT_SCRATCH), sgpr(FLAT_SCRATCH + 1)))):
            return InScalars(pair)
        raise UnsupportedError("the kernel uses every VGPR and SGPR, and scratch too, which leaves no room for a probe")

    def _buffers(self) -> dict[str, Buffer]:
        """The dumps lie behind one of the kernel's own buffers, so that its arguments stay as they are."""
        buffers = {name: replace(buffer, expect=None) for name, buffer in self.workload.buffers.items()}
        own = buffers[self.carrier].data.reshape(-1).view(np.uint8)
        data = np.zeros(self.dumps_start + self.waves * self.slot_bytes, np.uint8)
        data[: len(own)] = own
        buffers[self.carrier] = replace(buffers[self.carrier], data=data, address=None)
        return buffers


def _pointers(args: Sequence[ArgumentValue], slots: Sequence[Argument]) -> Iterator[tuple[int, BufferPointer]]:
    """Each by its offset in the kernarg segment."""
    for value, slot in zip(args, slots, strict=True):
        offset = slot.offset
        for field in value.fields if isinstance(value, Structure) else [value]:
            if isinstance(field, BufferPointer):
                yield offset, field
            offset += argument_size(field)
