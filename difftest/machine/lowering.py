"""Splits a decoded instruction into its form, which selects a handler, and the numbers that go in its record."""

from functools import cache, lru_cache
from typing import NamedTuple

import msgspec

from difftest.isa.instruction import M0, NULL, TTMP0, Family, Instruction, IsaOperand, Kind, Variant
from difftest.isa.registers import register_name
from difftest.isa.targets import Target
from difftest.isa.vgpr_banks import BANK_SIZE, vgpr_bank
from difftest.semantics.catalog import definition_of, facts_of
from difftest.semantics.facts import Action, Implicit
from difftest.state import mode
from difftest.state.constants import INLINE_FLOATS, inline_integer
from difftest.state.form import PATTERNS, Form, OperandForm, Origin
from difftest.state.records import FIRST_AGPR, FIRST_VECTOR_ID, MODE_REGISTER, SCC_REGISTER, SINK, VECTOR_FILE, ZEROS
from difftest.state.step import Configuration

_MEMORY = (Family.SMEM, Family.FLAT, Family.BUFFER, Family.TENSOR)
_WITH_PATTERNS = (Family.DS, Family.FLAT, Family.BUFFER)
_CACHE_POLICY = ("glc", "slc", "dlc", "scc", "sc0", "sc1", "nt", "nv", "th", "scope")
_DEVICE_SCOPE = 2
_SLOT_MASK = 0xFFFF_FFFF


class Context(msgspec.Struct, frozen=True, cache_hash=True):
    """What the meaning of an instruction's bytes depends on."""

    configuration: Configuration
    mode: int
    may_reach_scratch: bool  # through a buffer descriptor


class Lowered(NamedTuple):
    form: Form
    slots: list[int]  # a slot for next_pc holds 0
    vgprs: int  # one more than the highest that it names
    agprs: int


def _without_trap_writes(instruction: Instruction, written: IsaOperand) -> Instruction:
    """Outside the trap handler, a write to a TTMP register is ignored, and so is the SCC that comes with it."""
    null = written._replace(number=NULL)
    if facts_of(instruction).writes == Implicit.SCC:
        move = f"s_mov_b{32 * null.dwords}"
        return instruction._replace(name=move, operands={"sdst": null, "src0": null}, modifiers={})
    return instruction._replace(operands=instruction.operands | {"sdst": null})


def lower(instruction: Instruction, context: Context) -> Lowered:
    """A sweep calls this millions of times, so each part of the work is remembered."""
    if (written := instruction.operands.get("sdst")) and TTMP0 <= written.number < M0 and written.kind is Kind.SGPR:
        instruction = _without_trap_writes(instruction, written)
    name, family, _, _, modifiers, variant, halves, _ = instruction
    immediates, sets_banks = _traits(name, family)
    forms, slots, vgprs, agprs, lanes = [], list[int](), 0, 0, context.configuration.lanes
    for role, operand in banked_operands(instruction, context).items():
        form, values, own_vgprs, own_agprs = _lowered_operand(role, operand, lanes)
        forms.append(form)
        slots += values
        vgprs, agprs = own_vgprs if own_vgprs > vgprs else vgprs, own_agprs if own_agprs > agprs else agprs
    if immediates:
        modifiers = {"vgpr_msb": mode.vgpr_msb_field(modifiers.get("simm16", 0))} if sets_banks else modifiers.copy()
        slots += [modifiers.pop(each, 0) & _SLOT_MASK for each in immediates]
    half_forms: tuple[Form, ...] = ()
    for each in halves:
        half = lower(each, context)
        half_forms, slots, vgprs = (*half_forms, half.form), slots + half.slots, max(vgprs, half.vgprs)
    setting = context.mode, context.may_reach_scratch, context.configuration.target.gpr_indexing
    whole = _form(setting, name, family, variant, tuple(forms), tuple(modifiers.items()), half_forms)
    return Lowered(whole, slots, vgprs, agprs)


@cache
def _traits(name: str, family: Family) -> tuple[tuple[str, ...], bool]:
    """An opcode's immediates, and whether it sets the banks of VGPRs."""
    bare = Instruction(name, family, 0, {}, {})
    immediates = definition_of(bare).immediates + (PATTERNS,) * (family in _WITH_PATTERNS)
    return immediates, facts_of(bare).action is Action.SET_BANKS


@lru_cache(maxsize=1 << 15)
def _lowered_operand(role: str, operand: IsaOperand, lanes: int) -> tuple[OperandForm, tuple[int, ...], int, int]:
    """Its form and its slots, and one more than the highest VGPR and AGPR that it names."""
    source, values = _fetched(operand, role.endswith("dst"), lanes)
    kind, number, dwords = operand
    if role == "data0" and source is Origin.UNIFORM and number != NULL:  # a scalar atomic writes it too
        source, values = Origin.SCALAR, values[:1]
    form, end = OperandForm(role, source, dwords, number if source is Origin.FIXED else 0), number + dwords
    return form, tuple(each & _SLOT_MASK for each in values), end * (kind is Kind.VGPR), end * (kind is Kind.AGPR)


@lru_cache(maxsize=1 << 15)
def _form(
    setting: tuple[int, bool, bool],
    name: str,
    family: Family,
    variant: Variant,
    operands: tuple[OperandForm, ...],
    modifiers: tuple[tuple[str, int], ...],
    halves: tuple[Form, ...],
) -> Form:
    """The setting is MODE, whether a descriptor may reach scratch, and whether the target can index registers."""
    bits, may_reach_scratch, has_indexing = setting
    form = Form(name, family, variant, operands, modifiers, _traits(name, family)[0], 0, halves)
    kept = tuple(sorted(item for item in _modifiers(form, may_reach_scratch).items() if item[1]))
    is_indexable = family is Family.VALU and has_indexing
    relevant = mode.FLOAT_FIELDS * facts_of(form).obeys_float_mode | mode.GPR_INDEXING * is_indexable
    return form._replace(modifiers=kept, mode=bits & relevant)


def banked_operands(instruction: Instruction, context: Context) -> dict[str, IsaOperand]:
    """With the high bits that MODE gives to VGPR numbers."""
    if not context.configuration.target.vgpr_banks:
        return instruction.operands
    banks = mode.vgpr_msb_immediate(context.mode)
    return {
        role: operand._replace(number=operand.number + BANK_SIZE * vgpr_bank(instruction, role, banks))
        if operand.kind is Kind.VGPR
        else operand
        for role, operand in instruction.operands.items()
    }


def _fetched(operand: IsaOperand, is_written: bool, lanes: int) -> tuple[Origin, list[int]]:
    kind, number, dwords = operand
    if kind in (Kind.VGPR, Kind.AGPR):
        return Origin.VECTOR, [VECTOR_FILE + 4 * lanes * (number + FIRST_AGPR * (kind is Kind.AGPR))]
    if kind is Kind.SGPR:
        offset = 4 * (number if number != NULL else SINK if is_written else ZEROS)
        return (Origin.SCALAR, [offset]) if is_written or dwords > 1 else (Origin.UNIFORM, [offset, 0])
    if kind is Kind.SPECIAL or (kind is Kind.INLINE and number in INLINE_FLOATS):
        return Origin.FIXED, []
    if kind is Kind.LITERAL64:
        return Origin.LITERAL64, [number, number >> 32]
    value = inline_integer(number) if kind is Kind.INLINE else number
    if dwords == 1:
        return Origin.UNIFORM, [4 * ZEROS, value]
    return Origin.INTEGER if kind is Kind.INLINE else Origin.LITERAL, [value]


def _modifiers(form: Form, may_reach_scratch: bool) -> dict[str, int]:
    """There are no caches, so all that matters of a cache policy is whether other workgroups may be involved."""
    modifiers, facts = dict(form.modifiers), facts_of(form)
    if form.family not in _MEMORY:
        return modifiers
    policy = {name: modifiers.pop(name, 0) for name in _CACHE_POLICY}
    if facts.is_atomic:
        modifiers["returns"] = policy["glc"] | policy["sc0"] | policy["th"] & 1
    elif facts.space != "scratch":
        modifiers["coherent"] = policy["glc"] | policy["scc"] | policy["sc1"] | (policy["scope"] >= _DEVICE_SCOPE)
    if form.family is Family.BUFFER and any(operand.role == "rsrc" for operand in form.operands):
        modifiers["may_reach_scratch"] = int(may_reach_scratch)
    return modifiers


@cache
def register_names(target: Target) -> list[str]:
    """By the numbers that hooks use."""
    names = [register_name(Kind.SGPR, number, target) for number in range(SCC_REGISTER)]
    names += [""] * (FIRST_VECTOR_ID - len(names))
    names[SCC_REGISTER], names[MODE_REGISTER] = "scc", "mode"
    for number in range(1024):
        names.append(f"a{number - FIRST_AGPR}" if target.accumulators and number >= FIRST_AGPR else f"v{number}")
    return names
