"""The registers that an instruction touches. A set of them is an integer, with a bit for each as hooks number it."""

import re
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

from difftest.isa import instruction as isa
from difftest.isa.decoder import decode
from difftest.isa.instruction import Family, Instruction, Kind, Operand, Variant
from difftest.machine.lowering import Context, banked_operands
from difftest.state import mode
from difftest.state.records import FIRST_AGPR, FIRST_VECTOR_ID, SCC_REGISTER

REGISTERS = FIRST_VECTOR_ID + 1024
SCALARS = (1 << FIRST_VECTOR_ID) - 1
VECTORS = (1 << REGISTERS) - 1 & ~SCALARS
SCC, M0, EXEC = 1 << SCC_REGISTER, 1 << isa.M0, 3 << isa.EXEC

MEMORY_FAMILIES = (Family.SMEM, Family.DS, Family.FLAT, Family.BUFFER, Family.TENSOR)
SCALAR_FAMILIES = (Family.SALU, Family.SMEM, Family.TENSOR)

_ACCUMULATES = re.compile(r"[sv]_(pk_)?f?mac_|v_dot\d+(c|acc)_|v_s[mw][fm]mac|s_(addk|mulk|bitset)|v_cvt_pkaccum")
_SWAPS = re.compile(r"v_swap|v_permlane\d+_swap")
_WRITES_ALL_OF_IT = re.compile(r"(?!.*(lane|cmov|mix|cvt|ashr_pk))\w*(32|64)$")
_READS_VCC = re.compile("v_div_fmas|s_cbranch_vcc")
_READS_SCC = re.compile("s_(addc|subb|add_co_ci|sub_co_ci|cselect|cmov|cbranch_scc)")
_READS_M0 = re.compile(r".*(movrel|swaprel|_addtid_|_load_lds_)|ds_(append|consume)|s_barrier_init|cluster_load")
_WRITES_EXEC = re.compile(r"v_cmpx|.*(save|wr)exec")
_STORES_HALF = re.compile(r"\w+_(store|write)_(d16_hi_)?(b8|b16|byte|short)")
_INDEXES = re.compile(r"[sv]_(movrel|swaprel)")
_CROSSES_LANES = re.compile(r"v_(s?[mw][fm]ma|read\w*lane|writelane|permlane)|ds_(b?permute|swizzle)|.*_tr_?b?\d")


class Footprint(NamedTuple):
    instruction: Instruction
    roles: dict[str, int]  # of the operands that it names
    reads: int
    writes: int
    inputs: int  # all that its results may depend on, such as a destination of which it keeps a part
    lane_by_lane: bool  # it touches vector registers only in the lanes of EXEC


def registers(first: int, count: int) -> int:
    return (1 << count) - 1 << first


def _named(operand: Operand, lanes: int) -> int:
    kind, number, dwords = operand
    if kind in (Kind.VGPR, Kind.AGPR):
        return registers(FIRST_VECTOR_ID + FIRST_AGPR * (kind is Kind.AGPR) + number, dwords)
    if kind is Kind.SPECIAL:
        return {isa.SCC: SCC, isa.VCCZ: registers(isa.VCC, lanes // 32)}.get(number, 0)
    return registers(number, dwords) if kind is Kind.SGPR and number != isa.NULL else 0


def _selected(instruction: Instruction, role: str, pair: int) -> int:
    """A packed f32 instruction may take both of its values from one register of a pair."""
    if not (instruction.name.startswith("v_pk_") and pair.bit_count() == 2 and instruction.name.endswith("f32")):
        return pair
    low, high = (instruction.modifiers.get(name, 0) >> int(role[-1]) & 1 for name in ("op_sel", "op_sel_hi"))
    first = pair & -pair
    return first << low | first << high


def _returns_into_data(instruction: Instruction) -> bool:
    policy = instruction.modifiers
    is_asked = policy.get("glc") or policy.get("sc0") or policy.get("th", 0) & 1
    return "_atomic_" in instruction.name and "vdst" not in instruction.operands and bool(is_asked)


def _footprint(instruction: Instruction, context: Context) -> Footprint:
    if instruction.halves:
        first, second = (_footprint(half, context) for half in instruction.halves)
        unions = first.reads | second.reads, first.writes | second.writes, first.inputs | second.inputs
        return Footprint(instruction, {}, *unions, True)
    name, lanes = instruction.name, context.configuration.lanes
    roles = {role: _named(operand, lanes) for role, operand in banked_operands(instruction, context).items()}
    if "_async_to_lds" in name:
        roles["lds_addr"] = roles.pop("vdst")
    destinations = roles.get("vdst", 0) | roles.get("sdst", 0)
    sources = (_selected(instruction, role, named) for role, named in roles.items() if not role.endswith("dst"))
    reads = reduce(or_, sources, 0)
    reads |= destinations if _ACCUMULATES.match(name) or _SWAPS.match(name) else 0
    reads |= registers(isa.VCC, lanes // 32) if _READS_VCC.match(name) else 0
    reads |= SCC if _READS_SCC.match(name) else 0
    reads |= M0 if _READS_M0.match(name) or instruction.modifiers.get("lds") else 0
    writes = destinations | (EXEC if _WRITES_EXEC.match(name) else 0)
    writes |= roles["src0"] if _SWAPS.match(name) else 0
    writes |= roles["data0"] if _returns_into_data(instruction) else 0
    writes |= M0 if name.startswith("s_set_gpr_idx") and not name.endswith("off") else 0
    is_whole = instruction.variant is Variant.PLAIN and bool(_WRITES_ALL_OF_IT.match(name))
    if instruction.family in MEMORY_FAMILIES:
        is_whole = "_d16" not in name and "_block" not in name
    inputs = reads | (0 if is_whole else writes) | (SCC if instruction.family is Family.SALU else 0)
    lane_by_lane = instruction.variant in (Variant.PLAIN, Variant.SDWA) and not _CROSSES_LANES.match(name)
    if _INDEXES.match(name) or (context.mode & mode.GPR_INDEXING and instruction.family is Family.VALU):
        # Which registers of this file it touches is only known at run time.
        file = registers(0, isa.VCC) if instruction.family is Family.SALU else VECTORS
        return Footprint(instruction, roles, reads & ~file, writes & ~file, inputs | file | M0, lane_by_lane)
    return Footprint(instruction, roles, reads, writes, inputs, lane_by_lane)


def lone_half(footprint: Footprint, sram_ecc: bool) -> tuple[int, int]:
    """The register of which a load or store touches only one half, and which half. (0, 0) if there is none."""
    name, roles = footprint.instruction.name, footprint.roles
    if _STORES_HALF.match(name):
        register = roles["data0"] & ~roles.get("addr", 0)
    else:  # with SRAM ECC a register is only ever written whole
        register = footprint.writes * ("_d16" in name and "format" not in name and not sram_ecc)
    return (register.bit_length() - 1, int("d16_hi" in name)) if register else (0, 0)


@lru_cache(maxsize=1 << 16)
def footprint_of(code: bytes, context: Context) -> Footprint:
    return _footprint(decode(code, 0, context.configuration.target, context.configuration.lanes), context)
