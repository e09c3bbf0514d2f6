"""Assembles the few instructions that probes use, on any target."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from difftest.isa.assembler import assembled, common_forms
from difftest.isa.instruction import EXEC, NULL, IsaOperand, Kind
from difftest.isa.targets import Target
from difftest.isa.vgpr_banks import BANK_SIZE
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Lanes

BRANCH_BYTES = 4

_WHOLE_MODE = 31 << 11 | 1  # the operand of s_getreg
_COUNTERS = "loadcnt", "storecnt", "dscnt", "kmcnt", "asynccnt", "tensorcnt"
_DEPENDENCY_WAITS = "s_waitcnt_depctr", "s_wait_alu", "s_wait_xcnt"


def sgpr(number: int, dwords: int = 1) -> IsaOperand:
    return IsaOperand(Kind.SGPR, number, dwords)


def vgpr(number: int) -> IsaOperand:
    return IsaOperand(Kind.VGPR, number)


class _Branch(NamedTuple):
    name: str
    to: str | int  # a label, or an ELF address


class Assembly:
    def __init__(self, target: Target, wave_size: int) -> None:
        self.target, self.wave_size = target, wave_size
        self.size = 0
        self.hooks: dict[int, int] = {}  # the offsets in this code, by the ELF address that is to branch there
        self._labels: dict[str, int] = {}
        self._items: list[bytes | _Branch] = []
        self._banks = 0
        self._banks_at: dict[str | int, int] = {}

    def __call__(self, name: str, **fields: IsaOperand | int) -> None:
        """VGPRs have their full numbers: on targets with more than 256, the banks are switched as needed."""
        banks, facts = 0, facts_of(name)
        for role, operand in fields.items():
            if isinstance(operand, IsaOperand) and operand.kind == Kind.VGPR:
                bank, number = divmod(operand.number, BANK_SIZE)
                banks |= bank << {"vdst": 6, "data0": 2, "src1": 2}.get(role, 0)
                fields[role] = vgpr(number)
        if not facts.is_scalar:
            self.set_banks(banks)
        # CDNA needs wait states on both sides of a move from a lane to an SGPR.
        needs_pause = self.target.software_wait_states and facts.lanes in (Lanes.FIRST, Lanes.READ_ONE)
        pause = self.encoded("s_nop", simm16=4) if needs_pause else b""
        if "sdst" in fields or not facts.is_alu:
            pause += self._dependency_wait
        self.raw(pause + self.encoded(name, **fields) + pause)

    @cached_property
    def _dependency_wait(self) -> bytes:
        """From gfx10 on, it waits until earlier instructions have read and written their registers."""
        return b"".join(self.encoded(name) for name in _DEPENDENCY_WAITS if name in common_forms(self.target))

    def border(self) -> None:
        """Goes between the kernel's instructions and the probe's, so that no hardware bug spans the two."""
        self.raw(self._dependency_wait)
        self._separate_accesses()
        for _ in range(self.wave_size // 8 * self.target.sgpr_read_bug):
            self.raw(self.encoded("ds_nop"))  # the hardware forgets which SGPRs the VALU has read

    def _separate_accesses(self) -> None:
        """RDNA 1 goes wrong if only a branch lies between an LDS access and a global one."""
        if self.target.rdna1_bugs:
            self("s_waitcnt_vscnt", src0=sgpr(NULL))

    def encoded(self, name: str, **fields: IsaOperand | int) -> bytes:
        return assembled(self.target, self.wave_size, name, tuple(fields.items()))

    def alu(self, name: str, result: IsaOperand, *sources: IsaOperand | int) -> None:
        role = "sdst" if result.kind == Kind.SGPR else "vdst"
        self(name, **{role: result}, **{f"src{nth}": source for nth, source in enumerate(sources)})

    def raw(self, code: bytes) -> None:
        self._items.append(code)
        self.size += len(code)

    def label(self, name: str, banks: int | None = None) -> None:
        """`banks` is what `s_set_vgpr_msb` has set on the way here: by default, at an earlier branch to it, or now."""
        self._labels[name] = self.size
        self._banks = self._banks_at.get(name, self._banks) if banks is None else banks

    def hook(self, pc: int, banks: int = 0) -> None:
        """A branch to here is to replace that instruction."""
        self.hooks[pc], self._banks = self.size, banks
        self.border()

    def branch(self, to: str | int, name: str = "s_branch") -> None:
        if isinstance(to, int):
            self.border()
        self._items.append(_Branch(name, to))
        self._banks_at[to] = self._banks
        self.size += BRANCH_BYTES

    def set_banks(self, banks: int, always: bool = False) -> None:
        if always or banks != self._banks:
            self.raw(self.encoded("s_set_vgpr_msb", simm16=self._banks << 8 | banks))
            self._banks = banks

    def settle(self) -> None:
        """Waits for every memory access, and leaves the wait states that CDNA needs between any two instructions."""
        if self.target.split_counters:
            for name in (f"s_wait_{counter}" for counter in _COUNTERS):
                if name in common_forms(self.target):
                    self(name)
        else:
            self("s_waitcnt")
            if self.target.store_counter:
                self("s_waitcnt_vscnt", src0=sgpr(NULL))
        for _ in range(3 if self.target.software_wait_states else 0):
            self("s_nop", simm16=7)

    def barrier(self, signalled: bool = False) -> None:
        """`signalled` says that the wave is between the halves of a barrier of the kernel's own."""
        if not self.target.split_barriers:
            self("s_barrier")
            return
        if signalled:
            self("s_barrier_wait", simm16=0xFFFF)
        self("s_barrier_signal", src0=-1)
        self("s_barrier_wait", simm16=0xFFFF)

    def activate(self, lanes: int) -> None:
        for half in range(self.wave_size // 32):
            self.alu("s_mov_b32", sgpr(EXEC + half), lanes >> 32 * half)
        self.settle()

    def invert_exec(self) -> None:
        for half in range(self.wave_size // 32):
            self.alu("s_xor_b32", sgpr(EXEC + half), sgpr(EXEC + half), -1)
        self.settle()

    def in_every_lane(self, name: str, **fields: IsaOperand | int) -> None:
        """Needs no register to keep EXEC in, but changes SCC."""
        for _ in range(2):
            self(name, **fields)
            self.invert_exec()

    def read_mode(self, result: IsaOperand) -> None:
        self("s_getreg_b32", sdst=result, simm16=_WHOLE_MODE)

    def set_scc(self, value: bool) -> None:
        self("s_cmp_eq_u32", src0=0, src1=int(not value))

    def add_to_address(self, pair: IsaOperand, distance: IsaOperand | int) -> None:
        low, high = sgpr(pair.number), sgpr(pair.number + 1)
        self.alu("s_add_u32", low, low, distance)
        self.alu("s_addc_u32", high, high, distance >> 32 if isinstance(distance, int) else 0)

    def write_lanes(self, vector: IsaOperand, lanes: Iterable[int], sources: Iterable[IsaOperand | int]) -> None:
        for lane, source in zip(lanes, sources, strict=True):
            self.alu("v_writelane_b32", vector, source, lane)

    def read_lanes(self, vector: IsaOperand, lanes: Iterable[int], results: Iterable[IsaOperand]) -> None:
        for lane, result in zip(lanes, results, strict=True):
            self.alu("v_readlane_b32", result, vector, lane)

    def store_scalars(
        self, sources: Sequence[IsaOperand | int], offsets: IsaOperand, data: IsaOperand, base: IsaOperand
    ) -> None:
        """One row of a dump, whose lanes are these values. `offsets` moves on to the next row."""
        self.alu("v_mov_b32", data, 0)
        self.write_lanes(data, range(len(sources)), sources)
        self.store_row(offsets, data, base)
        self.settle()

    def store_row(self, offsets: IsaOperand, data: IsaOperand, base: IsaOperand) -> None:
        self("global_store_dword", addr=offsets, data0=data, saddr=base)
        self.alu("v_add_u32", offsets, 4 * self.wave_size, offsets)

    def store_register(self, offsets: IsaOperand, register: IsaOperand, spare: IsaOperand, base: IsaOperand) -> None:
        """As one row. An accumulator goes through `spare`."""
        if register.kind == Kind.AGPR:
            self.alu("v_accvgpr_read_b32", spare, register)
            self("s_nop", simm16=3)
        self.store_row(offsets, spare if register.kind == Kind.AGPR else register, base)

    def begin_loop(self, label: str, counter: IsaOperand, passes: int) -> None:
        self.alu("s_mov_b32", counter, passes - 1)
        self.set_banks(0)
        self.label(label)

    def end_loop(self, label: str, counter: IsaOperand, addresses: IsaOperand) -> None:
        """`addresses` moves on by a dword for each lane."""
        self.alu("v_add_u32", addresses, 4 * self.wave_size, addresses)
        self.alu("s_sub_u32", counter, counter, 1)
        self._separate_accesses()
        self.branch(label, "s_cbranch_scc0")

    def lane_offsets(self, register: IsaOperand) -> None:
        self.alu("v_mbcnt_lo_u32_b32", register, -1, 0)
        if self.wave_size == 64:
            self.alu("v_mbcnt_hi_u32_b32", register, -1, register)
        self.alu("v_lshlrev_b32", register, 2, register)

    def jump(self, address: int, to: int, name: str = "s_branch") -> bytes:
        return self.encoded(name, simm16=(to - address - BRANCH_BYTES) // 4 % 2**16)

    def link(self, address: int, first_hop: Callable[[int, int], int]) -> bytes:
        """`first_hop` gives an address within a branch's reach that leads to the one wanted."""
        code = bytearray()
        for item in self._items:
            here = address + len(code)
            if isinstance(item, _Branch):
                to = address + self._labels[item.to] if isinstance(item.to, str) else item.to
                item = self.jump(here, first_hop(here, to), item.name)
            code += item
        return bytes(code)
