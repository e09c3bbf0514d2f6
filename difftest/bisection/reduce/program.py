"""Assembly for one wave that sets up an instruction's inputs, runs it, and stores what it wrote."""

from collections.abc import Collection, Iterable, Iterator
from itertools import count

import numpy as np

from difftest.bisection.executor.assembly import Assembly, sgpr, vgpr
from difftest.bisection.reduce.situation import Situation
from difftest.isa.decoder import decode
from difftest.isa.instruction import EXEC, NULL, TTMP0, VCC, IsaOperand, Kind
from difftest.isa.printer import format_instruction
from difftest.isa.registers import register_name
from difftest.machine.host_memory import round_up
from difftest.state import mode
from difftest.workload.model import Buffer, BufferPointer

KERNEL = "instruction"

_FEWEST_SGPRS = 102
_ACCESSES = {"lds": ("ds_read_b32", "ds_write_b32"), "scratch": ("scratch_load_dword", "scratch_store_dword")}
_WAVE_ID_FIELD = 5 << 16 | 25  # of ttmp8, as `s_bfe_u32` selects it


class Program:
    """`vectors` has a row of inputs for each lane. `results` has one for each vector register, then the scalars."""

    def __init__(self, situation: Situation, watched: Collection[str], given: Iterable[str] = ()) -> None:
        """`watched` are the registers to store besides those that the instruction writes, and `given` more to set."""
        self._situation, row = situation, situation.row
        self._target, self._lanes = situation.kernel.code_object.target, situation.lanes
        self._scalar_numbers = {self._name(sgpr(number)): number for number in range(EXEC + 2) if number != NULL}
        written = [*row.writes, *(name for name in watched if self._is_register(name))]
        self.vector_results, self.scalar_results = self._by_file(written)
        self.vector_inputs, self._scalar_inputs = self._by_file([*row.reads, *given, *written, *self._named()])
        self._writes_mode = "mode" in (*row.writes, *watched)
        self.scalar_results += ["mode"] * self._writes_mode + ["taken"] * situation.is_branch
        # Only a launch can set the ids in ttmp registers, so the grid reaches as far as the wave that had them.
        reads_ids = any(name.startswith("ttmp") for name in self._scalar_inputs)
        (x, y, z), self._wave = (row.key.workgroup, row.key.wave) if reads_ids else ((0, 0, 0), 0)
        self.workgroups, self.workgroup_size = (x + 1, y + 1, z + 1), ((self._wave + 1) * self._lanes, 1, 1)
        self.buffers = self._buffers()
        self.args = [BufferPointer(name) for name in self.buffers]
        self._choose_temporaries()
        self._parts = [self._set_up(), self._store_results()]

    def _name(self, register: IsaOperand) -> str:
        return register_name(register.kind, register.number, self._target)

    def _is_register(self, name: str) -> bool:
        return name == "scc" or name in self._scalar_numbers or bool(_vector(name))

    def _named(self) -> Iterator[str]:
        """The scalar operands, of which the emulator reads only the dwords that it needs."""
        for operand in self._situation.instruction.operands.values():
            if operand.kind == Kind.SGPR and operand.number != NULL:
                yield from (self._name(sgpr(operand.number + nth)) for nth in range(operand.dwords))

    def _by_file(self, names: Iterable[str]) -> tuple[list[str], list[str]]:
        own = set(filter(self._is_register, names))
        vectors = sorted(filter(_vector, own), key=lambda name: (name[0], int(name[1:])))
        return vectors, sorted(own.difference(vectors), key=lambda name: self._scalar_numbers.get(name, -1))

    def _buffers(self) -> dict[str, Buffer]:
        situation, names = self._situation, self.vector_inputs
        buffers = {"results": Buffer(np.zeros((len(self.vector_results) + 1, self._lanes), np.uint32))}
        if names:
            pointers = {
                4 * (lane * len(names) + names.index(name)): pointer
                for (name, lane), pointer in situation.pointers.items()
                if name in names
            }
            buffers["vectors"] = Buffer(np.stack([situation.registers[name] for name in names], 1), pointers=pointers)
        if situation.uses_lds:
            buffers["lds"] = Buffer(situation.lds.view(np.uint32).copy())
        if situation.uses_scratch:
            buffers["scratch"] = Buffer(situation.scratch.view(np.uint32).T.copy())
        if situation.pointers:
            buffers["memory"] = Buffer(situation.memory.copy())
        return buffers

    def _choose_temporaries(self) -> None:
        taken = {self._scalar_numbers[name] // 2 for name in self._scalar_inputs if name != "scc"}
        pairs = (sgpr(2 * number, 2) for number in count(1) if number not in taken)
        self._kernarg, self._base, self._saved_exec, self._spare = (next(pairs) for _ in range(4))
        idle = (vgpr(number) for number in count() if f"v{number}" not in self.vector_inputs)
        self._offsets, self._data = next(idle), next(idle)

    def _point_at(self, code: Assembly, pointer: BufferPointer, low: int | None = None) -> None:
        """Loads it as an argument, into `base` unless another register is given."""
        self.args += [pointer] * (pointer not in self.args)
        for half in 0, 1:
            register = sgpr((self._base.number if low is None else low) + half)
            code("s_load_dword", sdst=register, sbase=self._kernarg, offset=8 * self.args.index(pointer) + 4 * half)
        code.settle()

    def _copy_private_memory(self, code: Assembly, inwards: bool) -> None:
        """LDS and scratch, from or to the buffers of those names."""
        offsets, data, counter, place = self._offsets, self._data, *(sgpr(self._spare.number + nth) for nth in (0, 1))
        for space in filter(self.buffers.__contains__, _ACCESSES):
            load, store = _ACCESSES[space]
            address = {"addr": offsets} if space == "lds" else {"saddr": place}
            self._point_at(code, BufferPointer(space))
            code.lane_offsets(offsets)
            code.alu("s_mov_b32", place, 0)
            code.begin_loop(space, counter, self.buffers[space].data.size // self._lanes)
            if inwards:
                code("global_load_dword", vdst=data, addr=offsets, saddr=self._base)
                code.settle()
                code(store, data0=data, **address)
            else:
                code(load, vdst=data, **address)
            code.alu("s_add_u32", place, place, 4)
            code.settle()
            if not inwards:
                code("global_store_dword", addr=offsets, data0=data, saddr=self._base)
            code.end_loop(space, counter, offsets)
            code.settle()

    def _end_other_waves(self, code: Assembly) -> None:
        x, y, z = (size - 1 for size in self.workgroups)
        if self._wave:
            code.alu("s_bfe_u32", sgpr(self._spare.number), sgpr(TTMP0 + 8), _WAVE_ID_FIELD)
        for register, value in (
            (sgpr(TTMP0 + 9), x),
            (sgpr(TTMP0 + 7), y | z << 16),
            (sgpr(self._spare.number), self._wave),
        ):
            if value:
                code("s_cmp_lg_u32", src0=register, src1=value)
                code("s_cbranch_scc0", simm16=1)
                code("s_endpgm")

    def _set_up(self) -> Assembly:
        situation, code = self._situation, Assembly(self._target, self._lanes)
        self._end_other_waves(code)
        code.alu("s_mov_b64", self._kernarg, sgpr(0, 2))
        self._copy_private_memory(code, inwards=True)
        if self.vector_inputs:
            self._point_at(code, BufferPointer("vectors"))
            code.lane_offsets(self._offsets)
            code.alu("v_mul_u32_u24", self._offsets, len(self.vector_inputs), self._offsets)
        for nth, register in enumerate(filter(None, map(_vector, self.vector_inputs))):
            landing = register if register.kind == Kind.VGPR else self._data
            code("global_load_dword", vdst=landing, addr=self._offsets, saddr=self._base, offset=4 * nth)
            if register.kind == Kind.AGPR:
                code.settle()
                code.alu("v_accvgpr_write_b32", register, landing)
        pointers = {self._scalar_numbers.get(name): each for (name, _), each in situation.pointers.items()}
        for name in self._scalar_inputs:
            number, value = self._scalar_numbers.get(name), int(situation.registers[name][0])
            if number is None:
                code("s_cmp_lg_u32", src0=value, src1=0)
            elif number in pointers:
                self._point_at(code, pointers[number], number)
            elif number - 1 not in pointers and number < EXEC and not name.startswith("ttmp"):
                code.alu("s_mov_b32", sgpr(number), value)
        if situation.is_branch:
            code.alu("s_mov_b32", sgpr(self._spare.number), 1)
            if self._target.stale_vccz:
                code.alu("s_mov_b64", sgpr(VCC, 2), sgpr(VCC, 2))
        code.activate(situation.row.exec)
        code.set_banks(situation.banks)
        return code

    def _store_results(self) -> Assembly:
        code, spare, scc = Assembly(self._target, self._lanes), *(sgpr(self._spare.number + nth) for nth in (0, 1))
        code.label("start", self._situation.banks)
        if self._situation.is_branch:
            code.raw(code.encoded("s_mov_b32", sdst=spare, src0=0))  # the branch skips just this
        code.settle()
        if self._writes_mode:
            code.read_mode(spare)
            code.set_banks(0, always=self._target.vgpr_banks)
        sources = {name: sgpr(number) for name, number in self._scalar_numbers.items()}
        sources |= {"scc": scc, "mode": spare, "taken": spare}
        code.alu("s_cselect_b32", scc, 1, 0)
        for half in range(self._lanes // 32):
            sources[self._name(sgpr(EXEC + half))] = saved = sgpr(self._saved_exec.number + half)
            code.alu("s_mov_b32", saved, sgpr(EXEC + half))
        code.activate(-1)
        self._point_at(code, BufferPointer("results"))
        code.lane_offsets(self._offsets)
        for register in filter(None, map(_vector, self.vector_results)):
            code.store_register(self._offsets, register, self._data, self._base)
        code.store_scalars([sources[name] for name in self.scalar_results], self._offsets, self._data, self._base)
        self._copy_private_memory(code, inwards=False)
        code("s_endpgm")
        return code

    @property
    def offset(self) -> int:
        """Of the instruction, from the kernel's entry."""
        return self._parts[0].size

    def source(self, instruction: str) -> str:
        """`instruction` is a line of assembly."""
        before, after = (self._listing(part.link(0, lambda _, to: to)) for part in self._parts)
        lines = [
            *(".text", f".globl {KERNEL}", ".p2align 8", f".type {KERNEL},@function", f"{KERNEL}:"),
            *before,
            *("", "  // The instruction under test", f"  {instruction}", ""),
            *after,
            *("", ".rodata", ".p2align 6", f".amdhsa_kernel {KERNEL}"),
            *(f"  .amdhsa_{name} {value}" for name, value in self._descriptor().items()),
            *(".end_amdhsa_kernel", "", ".amdgpu_metadata", *self._metadata(), ".end_amdgpu_metadata"),
        ]
        return "\n".join(lines) + "\n"

    def _listing(self, code: bytes) -> Iterator[str]:
        while code:
            instruction = decode(code, 0, self._target, self._lanes)
            yield f"  {format_instruction(instruction, self._target, self._lanes)}"
            code = code[instruction.size :]

    def _allocation(self) -> tuple[int, int]:
        """The VGPRs, and those with the accumulators."""
        registers = [self._data, *filter(None, map(_vector, self.vector_inputs))]
        vgprs, agprs = (
            round_up(max((each.number + 1 for each in registers if each.kind == kind), default=0), 8)
            for kind in (Kind.VGPR, Kind.AGPR)
        )
        return vgprs, vgprs + agprs if self._target.unified_registers else max(vgprs, agprs)

    def _descriptor(self) -> dict[str, int]:
        bits, (vgprs, total) = self._situation.mode, self._allocation()
        floats = "round_mode_32", "round_mode_16_64", "denorm_mode_32", "denorm_mode_16_64"
        fields = {
            "user_sgpr_kernarg_segment_ptr": 1,
            "kernarg_size": 8 * len(self.args),
            "group_segment_fixed_size": self._lds_bytes,
            "next_free_vgpr": total,
            "next_free_sgpr": _FEWEST_SGPRS,
            **{f"float_{name}": bits >> 2 * nth & 3 for nth, name in enumerate(floats)},
            "fp16_overflow": int(bool(bits & mode.FP16_OVERFLOW)),
        }
        if self._scratch_bytes:
            fields |= {"enable_private_segment": 1, "private_segment_fixed_size": self._scratch_bytes}
        if self.workgroups[1:] != (1, 1):
            fields |= {"system_sgpr_workgroup_id_y": 1, "system_sgpr_workgroup_id_z": 1}
        if self._target.unified_registers:
            fields["accum_offset"] = vgprs
        if self._target.ieee_mode:
            fields |= {"ieee_mode": int(bool(bits & mode.IEEE)), "dx10_clamp": int(bool(bits & mode.DX10_CLAMP))}
        if len(self._target.wave_sizes) > 1:
            fields["wavefront_size32"] = int(self._lanes == 32)
        return fields

    @property
    def _lds_bytes(self) -> int:
        return len(self._situation.lds) * self._situation.uses_lds

    @property
    def _scratch_bytes(self) -> int:
        return int(self._situation.scratch.shape[1]) * self._situation.uses_scratch

    def _metadata(self) -> Iterator[str]:
        """HIP finds a kernel by this."""
        fields = {
            "symbol": f"{KERNEL}.kd",
            "kernarg_segment_size": 8 * len(self.args),
            "kernarg_segment_align": 8,
            "group_segment_fixed_size": self._lds_bytes,
            "private_segment_fixed_size": self._scratch_bytes,
            "wavefront_size": self._lanes,
            "max_flat_workgroup_size": self.workgroup_size[0],
            "sgpr_count": _FEWEST_SGPRS,
            "vgpr_count": self._allocation()[1],
        }
        yield from ("---", "amdhsa.version: [1, 2]", "amdhsa.kernels:", f"  - .name: {KERNEL}")
        yield from (f"    .{name}: {value}" for name, value in fields.items())
        yield "    .args:"
        for nth in range(len(self.args)):
            yield f"      - {{ .offset: {8 * nth}, .size: 8, .value_kind: global_buffer, .address_space: global }}"
        yield "..."


def _vector(name: str) -> IsaOperand | None:
    is_vector = name[0] in "va" and name[1:].isdigit()
    return IsaOperand(Kind.VGPR if name[0] == "v" else Kind.AGPR, int(name[1:])) if is_vector else None
