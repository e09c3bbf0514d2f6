"""An instruction as the rules see it: the classes that it is in, and its sets of registers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import compress
from operator import itemgetter
from typing import Self

import msgspec

from difftest.hazards.footprint import EXEC, M0, SCALARS, SCC, VECTORS, Footprint, footprint_of, in_half, registers
from difftest.hazards.queues import awaited, queue_of
from difftest.isa import instruction as isa
from difftest.isa.instruction import Family, Instruction, Kind, Variant
from difftest.isa.targets import Target
from difftest.machine.lowering import Context
from difftest.semantics.facts import Action, Facts, Flow, Implicit, Lanes, Pipe, Queue
from difftest.semantics.registry import expand

VCC, SGPRS = registers(isa.VCC, 2), registers(0, isa.M0) & ~registers(isa.VCC, 2)
MODE, STATUS, SCHEDULING_MODE = 1, 2, 26  # hardware registers
ANYTHING = 1 << 135  # no register has this bit, or those of the hardware registers
NAMED = (ANYTHING - 1) | VECTORS

_FIRST_HARDWARE_REGISTER = 136
_SCRATCH_BASES = {isa.FLAT_SCRATCH_BASE_LO: 1 << 102, isa.FLAT_SCRATCH_BASE_HI: 1 << 103}  # forwarded as these SGPRs
_WHOLE_DWORD = 6  # of dst_sel
_DEALLOCATE_VGPRS = 3
_BUGGY_LEAP = 63  # dwords
_ALWAYS_SHIFTING = expand("v_cvt_scalef32_sr_pk_fp4_{f32,f16,bf16}")  # as AMD found by experiment
_WIDE_MULTIPLY_ADDS = "v_mad_u64_u32", "v_mad_i64_i32"
_SGPRS_AND_VCC = SGPRS | VCC
_TOUCHES = "reads_sgpr", "reads_vcc", "writes_sgpr", "writes_exec", "writes_vector"
_DECISIVE_MODIFIERS = "simm16", "lds", "cbsz", "blgp", "matrix_a_fmt", "matrix_b_fmt"  # all that a behaviour depends on
_KIND = itemgetter(0)
_MOST_KNOWN = 1 << 16
_SMALL_FLOATS = "fp8", "bf8", "fp4"


@dataclass(frozen=True, eq=False, slots=True)
class Behaviour:
    """All that matters of an instruction but its registers. Equal ones are the same object."""

    classes: frozenset[str]
    waits: tuple[tuple[str, int], ...]  # each counter, with the count that it waits for
    states: int  # that it counts as
    passes: int  # of a matrix instruction

    def is_in(self, classes: str) -> bool:
        """`a|b !c` is those in a or b, and not in c."""
        return all(
            self.classes.isdisjoint(term.lstrip("!").split("|")) == term.startswith("!") for term in classes.split()
        )


_behaviour, _KNOWN = cache(Behaviour), dict[object, Behaviour]()


def _passes(instruction: Instruction, facts: Facts, target: Target) -> int:
    if not facts.terms or facts.pipe is not Pipe.MATRIX:
        return 0
    depth, (factor, _), size, is_sparse = facts.terms
    if not target.accumulators:
        formats = (instruction.modifiers.get(f"matrix_{name}_fmt", 0) for name in "ab")
        is_quick = (factor in _SMALL_FLOATS and depth == 64 and not is_sparse) or set(formats) == {4}
        return 16 if factor == "iu8" else 4 if is_quick else 8
    if factor == "f64":
        return 4 if size == 4 else 8
    if size == 4:
        return 2
    if factor == "f8f6f4":
        has_bytes = min(instruction.modifiers.get(name, 0) for name in ("cbsz", "blgp")) < 2
        return size // 2 if has_bytes else size // 4
    is_one_block = instruction.operands["vdst"].dwords * 64 == size**2
    return size // 4 if target.fast_mfma and is_one_block and factor != "f32" else size // 2


def _members(holds: Mapping[str, object]) -> list[str]:
    return [name for name, is_member in holds.items() if is_member]


def _vector_classes(instruction: Instruction, facts: Facts) -> list[str]:
    if facts.terms and facts.pipe is Pipe.MATRIX:
        holds = {"sparse": facts.terms.is_sparse, "scaled": "scale0" in instruction.operands}
        return ["matrix", facts.terms.factors[0], *_members(holds)]
    agprs = {role for role, operand in instruction.operands.items() if operand.kind is Kind.AGPR}
    widths = tuple(operand.dwords for role, operand in instruction.operands.items() if role.startswith("src"))
    return _members(
        {
            "valu": True,
            "v_nop": facts.action is Action.HINT,
            "transcendental": facts.pipe is Pipe.TRANSCENDENTAL,
            "dot": facts.pipe is Pipe.DOT,
            "div_fmas": Implicit.VCC in facts.reads and not instruction.halves,
            "takes_mask": facts.action in (Action.CARRY, Action.SELECT),
            "fma_f64": (facts.action, facts.result) == (Action.FMA, "f64"),
            "mad64": instruction.name in _WIDE_MULTIPLY_ADDS,
            "shift64": facts.result in ("b64", "i64") and widths == (1, 2),
            "lane_select": facts.lanes in (Lanes.READ_ONE, Lanes.WRITE_ONE),
            "lane_read": facts.lanes in (Lanes.READ_ONE, Lanes.FIRST),
            "permlane": facts.lanes is Lanes.PERMUTED,
            "swap": facts.lanes is Lanes.PERMUTED and Implicit.SOURCE in facts.writes,
            "accvgpr_read": agprs == {"src0"},
            "accvgpr_write": agprs == {"vdst"},
            "has_special": any(operand.kind is Kind.SPECIAL for operand in instruction.operands.values()),
            "dpp": instruction.variant is Variant.DPP16,
            "has_literal": any(operand.kind is Kind.LITERAL for operand in instruction.operands.values()),
        }
    )


def _scalar_classes(instruction: Instruction, facts: Facts) -> list[str]:
    sets = Implicit.HARDWARE_REGISTER in facts.writes
    gets = Implicit.HARDWARE_REGISTER in facts.reads
    immediate = instruction.modifiers.get("simm16", 0)
    return _members(
        {
            "salu": True,
            "scalar_operation": instruction.operands and not facts.is_inert,  # so not of the SOPP encoding
            "s_nop": facts.action is Action.NOP,
            "delay": facts.action is Action.HINT,
            "wait": facts.action is Action.WAIT,
            "setreg": sets,
            "getreg": gets,
            "sets_mode": sets and immediate & 63 == MODE,
            "sets_first_bit_of_mode": sets and immediate == MODE,
            "sets_scheduling": sets and immediate & 63 == SCHEDULING_MODE,
            "gets_status": gets and immediate & 63 == STATUS,
            "sets_banks": facts.action is Action.SET_BANKS,
            "branch": facts.is_transfer,
            "leaps_63": facts.flow in (Flow.BRANCH, Flow.CONDITIONAL) and immediate == _BUGGY_LEAP,
            "tests_vcc": facts.is_conditional and Implicit.VCC in facts.reads,
            "sets_denormals": facts.quirk == "denormals",
            "prefetches": facts.quirk == "prefetch",
            "call": facts.flow in (Flow.CALL, Flow.INDIRECT_CALL),
            "message": facts.action is Action.MESSAGE or facts.queue is Queue.SCALAR,
            "deallocates": facts.action is Action.MESSAGE and immediate == _DEALLOCATE_VGPRS,
            "signal": facts.action is Action.SIGNAL,
            "signal_is_first": facts.action is Action.SIGNAL and Implicit.SCC in facts.writes,
            "barrier_wait": facts.action is Action.AWAIT,
        }
    )


def _memory_classes(footprint: Footprint, facts: Facts, target: Target) -> list[str]:
    instruction, family = footprint.instruction, footprint.instruction.family
    queue = queue_of(instruction, target, bool(footprint.writes))
    return _members(
        {
            "smem": family is Family.SMEM,
            "lds": family is Family.DS,
            "vmem": family in (Family.FLAT, Family.BUFFER),
            "buffer": family is Family.BUFFER,
            "flat": facts.space == "flat",
            "hint": facts.action is Action.HINT,
            "cache": facts.action in (Action.INVALIDATE, Action.WRITE_BACK),
            "atomic": facts.is_atomic,
            "float_atomic": facts.update.startswith("float"),
            "async_arrive": facts.update == "arrive" and not footprint.writes,
            "wide_store": footprint.roles.get("data0", 0).bit_count() > 2,
            "offset_in_sgpr": footprint.roles.get("soffset"),
            "on_loadcnt": queue is Queue.LOAD,
            "on_storecnt": queue is Queue.STORE,
            "on_dscnt": queue is Queue.LDS or facts.space == "flat",
            "on_asynccnt": queue in (Queue.ASYNC_LOAD, Queue.ASYNC_STORE),
        }
    )


def _shifts_result(instruction: Instruction, facts: Facts) -> bool:
    """To another place in its register than the lowest bits."""
    if instruction.variant is Variant.SDWA:
        return instruction.modifiers.get("dst_sel", _WHOLE_DWORD) != _WHOLE_DWORD
    if instruction.family is not Family.VALU:
        return facts.half == 1
    chosen = instruction.modifiers.get("op_sel", 0)
    return bool(chosen & (12 if facts.result in _SMALL_FLOATS else 8)) or instruction.name in _ALWAYS_SHIFTING


def _classified(footprint: Footprint, target: Target, touches: tuple[bool, ...]) -> Behaviour:
    instruction, facts = footprint.instruction, footprint.facts
    if instruction.family is Family.SALU:
        classes = _scalar_classes(instruction, facts)
    elif instruction.family in (Family.VALU, Family.PACKED, Family.DUAL):
        classes = _vector_classes(instruction, facts)
    else:
        classes = _memory_classes(footprint, facts, target)
    classes += [*compress(_TOUCHES, touches), *["uses_m0"] * facts.samples_m0]
    waits = tuple(awaited(instruction, target).items()) if facts.action is Action.WAIT else ()
    states = 1 + (instruction.modifiers.get("simm16", 0) & 15) * (facts.action is Action.NOP)
    return _behaviour(frozenset(classes), waits, states, _passes(instruction, facts, target))


def _behaviour_of(footprint: Footprint, target: Target) -> Behaviour:
    """Most instructions differ from another only in their registers."""
    (name, _, _, operands, modifiers, variant, _, _), roles, reads, writes, _, _, _ = footprint
    touches = reads & SGPRS > 0, reads & VCC > 0, writes & _SGPRS_AND_VCC > 0, writes & EXEC > 0, writes > SCALARS
    decisive = (*map(modifiers.get, _DECISIVE_MODIFIERS),) if modifiers else ()
    if len(_KNOWN) > _MOST_KNOWN:  # each immediate makes another key
        _KNOWN.clear()
    key = target.name, name, variant, touches, roles.get("soffset", 0) > 0, decisive, *map(_KIND, operands.values())
    return _KNOWN.get(key) or _KNOWN.setdefault(key, _classified(footprint, target, touches))


def _footprint_in(half: int | None, code: bytes, context: Context) -> Footprint:
    footprint = footprint_of(code, context)
    return footprint if half is None else in_half(footprint, half, context.configuration.target)


class Operation(msgspec.Struct, eq=False, gc=False):
    """A sweep keeps very many, so one does not hold on to its footprint."""

    code: bytes
    context: Context
    half: int | None
    behaviour: Behaviour
    passes: int
    reads: int
    writes: int

    # By the numbers of a rulebook's chapters and conditions, once it has filled them in.
    firsts: tuple[int, ...] = ()  # the registers through which it can be the first of a pair
    watched: tuple[int, ...] = ()  # and those through which it can be the second, or replace the first
    effects: tuple[tuple[int, int], ...] = ()  # empty if it changes no condition

    @classmethod
    def of(cls, code: bytes, context: Context, half: int | None = None) -> Self:
        """With `half`, it lacks the VGPRs of which it touches only the other."""
        footprint = _footprint_in(half, code, context)
        behaviour = _behaviour_of(footprint, context.configuration.target)
        return cls(code, context, half, behaviour, behaviour.passes, footprint.reads, footprint.writes)

    @property
    def roles(self) -> dict[str, int]:
        return _footprint_in(self.half, self.code, self.context).roles

    @property
    def facts(self) -> Facts:
        return footprint_of(self.code, self.context).facts

    @property
    def instruction(self) -> Instruction:
        return footprint_of(self.code, self.context).instruction

    def is_a(self, name: str) -> bool:
        return name in self.behaviour.classes

    @property
    def addend(self) -> int:
        return (self.writes if self.is_a("sparse") else self.roles.get("src2", self.reads & self.writes)) & VECTORS

    def named(self, *roles: str) -> int:
        found, own = 0, self.roles
        for role in roles:
            found |= own.get(role, 0)
        return found

    def special(self, registers_of: dict[int, int]) -> int:
        """The registers that stand for its special sources."""
        found = self.instruction.operands.values()
        return sum({registers_of.get(each.number, 0) for each in found if each.kind is Kind.SPECIAL})

    def setting(self, register: int, bit: int) -> bool | None:
        """Whether it sets that bit of a hardware register, if it writes it. A value from an SGPR counts as clear."""
        if "setreg" not in self.behaviour.classes:
            return None
        code = self.instruction.modifiers.get("simm16", 0)
        place = bit - (code >> 6 & 31)
        if not (code & 63 == register and 0 <= place <= code >> 11):
            return None
        source = self.instruction.operands["src0"]
        return source.kind is Kind.LITERAL and bool(source.number >> place & 1)


def _partly_written(op: Operation) -> int:
    keeps = op.facts.half is not None or op.instruction.modifiers.get("dst_unused") == 2
    return op.writes * (keeps or (op.facts.result in _SMALL_FLOATS and op.writes.bit_count() == 1))


REGISTER_SETS: dict[str, Callable[[Operation], int]] = {
    "anything": lambda op: ANYTHING,
    "reads": lambda op: op.reads,
    "writes": lambda op: op.writes,
    "vector_reads": lambda op: op.reads & VECTORS,
    "vector_writes": lambda op: op.writes & VECTORS,
    "vector_uses": lambda op: (op.reads | op.writes) & VECTORS,
    "vector_inputs": lambda op: (op.reads | _partly_written(op)) & VECTORS,
    "scalar_reads": lambda op: op.reads & SCALARS,
    "scalar_writes": lambda op: op.writes & SCALARS,
    "sgpr_reads": lambda op: op.reads & (SGPRS | VCC),
    "sgpr_writes": lambda op: op.writes & SGPRS,
    "m0_writes": lambda op: op.writes & M0,
    "vcc_writes": lambda op: op.writes & VCC,
    "sgpr_or_vcc_writes": lambda op: op.writes & (SGPRS | VCC),
    "reads_and_exec": lambda op: op.reads | EXEC,
    "scalar_reads_and_exec": lambda op: op.reads & SCALARS | EXEC,
    "named_result": lambda op: op.named("sdst"),
    "constants": lambda op: (op.named("src0", "src1") if op.is_a("takes_mask") else op.reads) & SCALARS,
    "factors": lambda op: (op.named("src0", "src1") | op.reads & ~op.addend) & VECTORS,
    "factors_and_index": lambda op: (op.named("src0", "src1") | op.named("src2") * op.is_a("sparse")) & VECTORS,
    "matrices": lambda op: op.named("vdst", "src0", "src1", "src2") & VECTORS,
    "addend": lambda op: op.addend,
    "src0": lambda op: op.named("src0"),
    "src1": lambda op: op.named("src1"),
    "data": lambda op: op.named("data0"),
    "shifted_result": lambda op: op.writes & VECTORS if _shifts_result(op.instruction, op.facts) else 0,
    "overwritten_sources": lambda op: op.reads & op.writes,
    "overwritten_factors": lambda op: op.named("src0", "src1") & op.writes & VECTORS,
    "all_of_vcc": lambda op: VCC * (op.writes & VCC == VCC),
    "zero_tests": lambda op: op.special({isa.VCCZ: VCC, isa.EXECZ: EXEC}),
    "scratch_base": lambda op: op.special(_SCRATCH_BASES),
    "scratch_base_aliases": lambda op: op.writes & sum(_SCRATCH_BASES.values()),
    "hardware_register": lambda op: 1 << _FIRST_HARDWARE_REGISTER + (op.instruction.modifiers.get("simm16", 0) & 63),
    "status": lambda op: VCC | EXEC,
    "all": lambda op: -1,
    "vcc": lambda op: VCC,
    "exec": lambda op: EXEC,
    "m0": lambda op: M0,
    "scc": lambda op: SCC,
}
