"""The registers that an instruction touches. A set of them is an integer, with a bit for each as hooks number it."""

from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

from difftest.isa import instruction as isa
from difftest.isa.decoder import decode
from difftest.isa.encodings.layout import role_of
from difftest.isa.instruction import Family, Instruction, IsaOperand, Kind, Variant
from difftest.isa.opcodes import form_of
from difftest.isa.targets import Target
from difftest.machine.lowering import Context, banked_operands
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Facts, Implicit, Queue
from difftest.state import mode
from difftest.state.records import FIRST_AGPR, FIRST_VECTOR_ID, SCC_REGISTER

REGISTERS = FIRST_VECTOR_ID + 1024
SCALARS = (1 << FIRST_VECTOR_ID) - 1
VECTORS = (1 << REGISTERS) - 1 & ~SCALARS
SCC, M0, EXEC = 1 << SCC_REGISTER, 1 << isa.M0, 3 << isa.EXEC

MEMORY_FAMILIES = (Family.SMEM, Family.DS, Family.FLAT, Family.BUFFER, Family.TENSOR)
SCALAR_FAMILIES = (Family.SALU, Family.SMEM, Family.TENSOR)


class Footprint(NamedTuple):
    instruction: Instruction
    roles: dict[str, int]  # of the operands that it names
    reads: int
    writes: int
    inputs: int  # all that its results may depend on, such as a destination of which it keeps a part
    lane_by_lane: bool  # it touches vector registers only in the lanes of EXEC
    facts: Facts


def registers(first: int, count: int) -> int:
    return (1 << count) - 1 << first


@lru_cache(maxsize=1 << 14)
def _named(operand: IsaOperand, lanes: int) -> int:
    kind, number, dwords = operand
    if kind in (Kind.VGPR, Kind.AGPR):
        return registers(FIRST_VECTOR_ID + FIRST_AGPR * (kind is Kind.AGPR) + number, dwords)
    if kind is Kind.SPECIAL:
        return {isa.SCC: SCC, isa.VCCZ: registers(isa.VCC, lanes // 32)}.get(number, 0)
    return registers(number, dwords) if kind is Kind.SGPR and number != isa.NULL else 0


def _selected(instruction: Instruction, role: str, pair: int) -> int:
    """A packed f32 instruction may take both of its values from one register of a pair."""
    if pair.bit_count() != 2:
        return pair
    low, high = (instruction.modifiers.get(name, 0) >> int(role[-1]) & 1 for name in ("op_sel", "op_sel_hi"))
    first = pair & -pair
    return first << low | first << high


def _returns_into_data(instruction: Instruction) -> bool:
    policy = instruction.modifiers
    is_asked = policy.get("glc") or policy.get("sc0") or policy.get("th", 0) & 1
    return facts_of(instruction).is_atomic and "vdst" not in instruction.operands and bool(is_asked)


def _footprint(instruction: Instruction, context: Context) -> Footprint:
    if instruction.halves:
        first, second = (_footprint(half, context) for half in instruction.halves)
        unions = first.reads | second.reads, first.writes | second.writes, first.inputs | second.inputs
        return Footprint(instruction, {}, *unions, True, facts_of(instruction))
    facts, lanes = facts_of(instruction), context.configuration.lanes
    roles = {role: _named(operand, lanes) for role, operand in banked_operands(instruction, context).items()}
    if facts.action is Action.COPY_TO_LDS and facts.queue is Queue.ASYNC_LOAD:
        roles["lds_addr"] = roles.pop("vdst")
    destinations = roles.get("vdst", 0) | roles.get("sdst", 0)
    reads, writes = 0, destinations
    for role, named in roles.items():
        if not role.endswith("dst"):
            reads |= _selected(instruction, role, named) if facts.is_packed else named
    if facts.reads or facts.writes:
        implicit = {
            Implicit.VCC: registers(isa.VCC, lanes // 32),
            Implicit.M0: M0,
            Implicit.DESTINATION: destinations,
            Implicit.SOURCE: roles.get("src0", 0),
        }
        reads = reduce(or_, (named for each, named in implicit.items() if each in facts.reads), reads)
        writes = reduce(or_, (named for each, named in implicit.items() if each in facts.writes), writes)
        reads, writes = reads | SCC * (Implicit.SCC in facts.reads), writes | EXEC * (Implicit.EXEC in facts.writes)
    if facts.update and _returns_into_data(instruction):
        writes |= roles["data0"]
    is_whole = instruction.variant is Variant.PLAIN and not (facts.merges or M0 & writes)
    inputs = reads | (0 if is_whole else writes) | (SCC if instruction.family is Family.SALU else 0)
    lane_by_lane = not facts.crosses_lanes
    if facts.indexes or (context.mode & mode.GPR_INDEXING and instruction.family is Family.VALU):
        # Which registers of this file it touches is only known at run time.
        file = registers(0, isa.VCC) if instruction.family is Family.SALU else VECTORS
        return Footprint(instruction, roles, reads & ~file, writes & ~file, inputs | file | M0, lane_by_lane, facts)
    return Footprint(instruction, roles, reads, writes, inputs, lane_by_lane, facts)


def exec_read_by(footprint: Footprint) -> int:
    return EXEC * (footprint.instruction.family not in SCALAR_FAMILIES or Implicit.EXEC in footprint.facts.reads)


def lone_half(footprint: Footprint, sram_ecc: bool) -> tuple[int, int]:
    """The register of which a load or store touches only one half, and which half. (0, 0) if there is none."""
    facts, roles = footprint.facts, footprint.roles
    if facts.action is Action.STORE and facts.size in (1, 2):
        register = roles["data0"] & ~roles.get("addr", 0)
    else:  # with SRAM ECC a register is only ever written whole
        register = footprint.writes * (facts.action is Action.LOAD and facts.half is not None and not sram_ecc)
    return (register.bit_length() - 1, facts.half or 0) if register else (0, 0)


def in_half(footprint: Footprint, half: int, target: Target) -> Footprint:
    """Without the VGPRs of which it touches only the other half."""
    instruction, roles, facts = footprint.instruction, footprint.roles, footprint.facts
    if instruction.halves:
        return footprint
    if instruction.family in MEMORY_FAMILIES:
        is_narrow = facts.half is not None or (facts.action is Action.STORE and facts.size in (1, 2))
        halves = dict.fromkeys(("vdst", "data0") * is_narrow, facts.half or 0)
    else:
        narrow = (role_of(each.key) for each in form_of(instruction, target).shape.operands if each.is_half)
        halves = {role: int(instruction.modifiers.get("op_sel", 0) & isa.OP_SEL_BITS[role] > 0) for role in narrow}
        halves |= {} if facts.half is None else {"vdst": facts.half}
    kept = {role: named & (-1 if halves.get(role, half) == half else SCALARS) for role, named in roles.items()}
    sources = reduce(or_, (named for role, named in kept.items() if role != "vdst"), SCALARS)
    result = kept.get("vdst", VECTORS)
    reads = footprint.reads & (sources | result * (Implicit.DESTINATION in facts.reads))
    writes = footprint.writes & (SCALARS | result | sources * (Implicit.SOURCE in facts.writes))
    return footprint._replace(roles=kept, reads=reads, writes=writes)


@lru_cache(maxsize=1 << 16)
def footprint_of(code: bytes, context: Context) -> Footprint:
    return _footprint(decode(code, 0, context.configuration.target, context.configuration.lanes), context)
