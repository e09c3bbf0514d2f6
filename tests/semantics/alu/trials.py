"""Builds instructions with seeded random modifiers and operands, runs them, and compares with the oracle."""

import random
import re
from typing import NamedTuple

import numpy as np

from difftest.isa.encoder import encode
from difftest.isa.encodings.layout import role_of
from difftest.isa.instruction import OP_SEL_BITS, VCC, Family, Instruction, Kind, Variant
from difftest.isa.printer import format_instruction
from difftest.isa.targets import Generation
from tests.semantics.alu.oracle import DX10_CLAMP, FP16_OVERFLOW, IEEE, Oracle, is_packed, signature, type_named
from tests.semantics.alu.reals import BF16, F16, F32, Format, random_float, random_integer, tame_float
from tests.semantics.alu.table import model_of
from tests.semantics.bench import run_each
from tools.coverage_table import plain_instruction

USUAL_MODE = 0xF0 | DX10_CLAMP | IEEE

_REGISTERS = 16
_FIRST_REGISTER = {"src0": 0, "src1": 4, "src2": 8, "vdst": 12, "sdst": 12}
_VECTOR_SAMPLES, _SCALAR_SAMPLES = 128, 32


class Trial(NamedTuple):
    instruction: Instruction
    mode: int = USUAL_MODE


def dpp_controls(target):
    rows = [kind + amount for kind in (0x100, 0x110, 0x120) for amount in range(1, 16)] + [0x140, 0x141]
    if target.generation is Generation.GFX9:
        return [*rows, 0x130, 0x134, 0x138, 0x13C, 0x142, 0x143, *range(0x150, 0x160)]
    return [*rows, *range(0x150, 0x170)]


def _random_operand(kind, dwords, rng, floats=random_float):
    if isinstance(kind, Format):
        parts = (floats(kind, rng) for _ in range(max(1, 32 * dwords // kind.width)))
        return sum(part << kind.width * index for index, part in enumerate(parts)) % 2 ** (32 * dwords)
    width = min(kind.width if kind.width in (16, 64) else 32, 32 * dwords)
    return sum(random_integer(width, rng) << low for low in range(0, 32 * dwords, width))


def _types(instruction):
    result, parameters = signature(instruction.name)
    types = {"vdst": result, "sdst": result} | dict(parameters)
    if "_mix" in instruction.name:
        short = BF16 if "bf16" in instruction.name else F16
        types |= {f"src{n}": short if instruction.modifiers.get("op_sel_hi", 0) >> n & 1 else F32 for n in range(3)}
    return types


def plain_trial(form, target, lanes, rng):
    instruction = plain_instruction(form, target, lanes)
    types, operands = _types(instruction), {}
    for role, operand in instruction.operands.items():
        if operand.kind in (Kind.LITERAL, Kind.LITERAL64):
            operands[role] = operand._replace(number=_random_operand(types[role], operand.dwords, rng))
        else:
            operands[role] = operand if operand.number == VCC else operand._replace(number=_FIRST_REGISTER[role])
    modifiers = {"simm16": random_integer(16, rng)} if "imm" in types else {}
    if "bitop3" in form.shape.modifiers:
        modifiers["bitop3"] = rng.randrange(1, 256)
    if is_packed(form.name) and instruction.family is Family.PACKED:
        modifiers["op_sel_hi"] = 7 if "src2" in operands else 3
    return Trial(_with_modifiers(instruction._replace(operands=operands), modifiers))


def _with_modifiers(instruction, modifiers):
    return instruction._replace(
        modifiers={name: value for name, value in (instruction.modifiers | modifiers).items() if value}
    )


def _meaningful_bits(form, instruction):
    """For each modifier, the bits that this form has and that the manuals give a meaning to."""
    types, name = _types(instruction), form.name
    sources = {OP_SEL_BITS[role]: kind for role, kind in types.items() if role.startswith("src")}
    floats = sum(bit for bit, kind in sources.items() if isinstance(kind, Format))
    halves = sum(bit for bit, kind in sources.items() if kind.width == 16 or instruction.family is Family.PACKED)
    is_float = isinstance(types["vdst"], Format) and "_cmp" not in name
    is_half = (
        types["vdst"].width <= 16 and ("_pk" not in name or "sat_pk" in name or "ashr" in name) and "_pack" not in name
    )
    meaningful = {
        "neg": floats,
        "abs": floats,
        "neg_hi": floats,
        "op_sel_hi": 7,
        "omod": 3 * (is_float and "_pk" not in name),
    }
    meaningful |= {"op_sel": halves | 8 * (is_half and "vdst" in instruction.operands)}
    meaningful |= {"clamp": is_float or model_of(name).saturates, "sext": sum(sources) & ~floats}
    present = {
        role_of(key): sum(1 << int(place) for place in places if place.isdigit()) if places else 3
        for key, places in form.shape.modifiers.items()
        if key != "neg.sext"
    }
    short_halves = [role_of(shape.key) for shape in form.shape.operands if shape.key.endswith(".half")]
    present["op_sel"] = present.get("op_sel", 0) | sum(OP_SEL_BITS[role] for role in short_halves)
    return {key: bits & present[key] for key, bits in meaningful.items() if key in present}


def _lane_modifiers(form, instruction, target, rng):
    shown = form.shape.modifiers
    match instruction.variant:
        case Variant.DPP8:
            return {"dpp8": rng.getrandbits(24), "fi": int(form.encoding.name.endswith("fi"))}
        case Variant.DPP16:
            masks = {mask: rng.choice([15, rng.randrange(16)]) for mask in ("row_mask", "bank_mask")}
            control = rng.choice([rng.randrange(256), *rng.sample(dpp_controls(target), 3)])
            fetches = rng.getrandbits(1) * (target.generation > Generation.GFX9)
            return masks | {"dpp_ctrl": control, "bound_ctrl": rng.getrandbits(1), "fi": fetches}
        case Variant.SDWA:
            selectors = {key: rng.randrange(7) for key in ("src0_sel", "src1_sel", "dst_sel") if key in shown}
            return selectors | {"dst_unused": rng.randrange(3) * ("dst_sel" in shown)}
    return {}


def varied_trial(form, target, lanes, rng, **fixed):
    """With random modifiers, a random MODE, and some sources in SGPRs."""
    instruction = plain_trial(form, target, lanes, rng).instruction
    for shape in form.shape.operands:
        role, operand = role_of(shape.key), instruction.operands.get(role_of(shape.key))
        is_free = role.startswith("src") and form.encoding.slots[shape.key].bits.width == 9 and "half" not in shape.key
        if is_free and not re.match("v_pk_.*f32", form.name) and rng.randrange(4) == 0:
            instruction.operands[role] = operand._replace(kind=Kind.SGPR)
    chosen = {key: rng.getrandbits(4) & bits for key, bits in _meaningful_bits(form, instruction).items()}
    for key in chosen.keys() & {"clamp", "omod"}:
        chosen[key] *= rng.randrange(3) == 0  # they hide much of the result
    mode = rng.getrandbits(10) | FP16_OVERFLOW * (rng.randrange(4) == 0)
    return Trial(_with_modifiers(instruction, chosen | _lane_modifiers(form, instruction, target, rng) | fixed), mode)


def _random_values(instruction, types, rng, is_tame):
    """Operands are often equal or opposite, since that is where ties and cancellation are."""
    values = {}
    for role, operand in instruction.operands.items():
        kind = types.get(role, type_named("u32"))
        values[role] = _random_operand(kind, operand.dwords, rng, tame_float if is_tame else random_float)
        alike = [other for other in values if other != role and types.get(other) == kind]
        if alike and rng.randrange(4) == 0:
            values[role] = values[rng.choice(alike)] ^ rng.choice([0, 0, 1, 1 << kind.width - 1])
    return values


def random_state(instruction, lanes, is_full, rng, is_tame=False):
    """A tame one has no special case in any lane, so that the paths which skip them run too."""
    state = {"exec": 2**lanes - 1 if is_full else rng.getrandbits(lanes) | rng.getrandbits(lanes)}
    state |= {"vcc": 0 if is_tame else rng.getrandbits(lanes), "scc": rng.getrandbits(1)}
    types, has_lanes = _types(instruction), instruction.family is not Family.SALU
    columns = [_random_values(instruction, types, rng, is_tame) for _ in range(lanes if has_lanes else 1)]
    for role, (kind, number, dwords) in instruction.operands.items():
        for index in range(dwords if kind in (Kind.VGPR, Kind.SGPR) and number != VCC else 0):
            words = [column[role] >> 32 * index & 0xFFFF_FFFF for column in columns]
            state |= {f"v{number + index}": words} if kind is Kind.VGPR else {f"s{number + index}": words[0]}
    return state


def assembly(trial, target, lanes):
    def set_mode(mode):
        mask = 0xFF if target.generation >= Generation.GFX12 else 0x3FF
        return f"s_setreg_imm32_b32 hwreg(1, 0, 24), {mode & (mask | FP16_OVERFLOW)}"

    code = ".byte " + ", ".join(map(str, encode(trial.instruction, target, lanes)))
    return code if trial.mode == USUAL_MODE else f"{set_mode(trial.mode)}\n{code}\n{set_mode(USUAL_MODE)}"


def difference(state, expected, left):
    """Registers that a state does not name hold zeros, and must stay so."""
    found = {"vcc": left.vcc, "scc": left.scc, "exec": left.exec}
    found |= {f"s{number}": value for number, value in enumerate(left.s[:_REGISTERS].tolist())}
    found |= {f"v{number}": values for number, values in enumerate(left.v.tolist())}
    for name, values in found.items():
        wanted = expected.get(name, [0] * len(values) if isinstance(values, list) else 0)
        if values != wanted:
            lane = int(np.argmax(np.array(values) != wanted)) if isinstance(values, list) else 0
            if name == "vcc" or name == "exec":
                lane = (values ^ wanted).bit_length() - 1

            def at_lane(value, lane=lane):
                return hex(value[lane] if isinstance(value, list) else value)

            given = " ".join(f"{key}={at_lane(value)}" for key, value in state.items())
            return f"{name} lane {lane} is {at_lane(values)}, not {at_lane(wanted)}, from {given}"
    return None


def failures(target, lanes, trials, seed=0):
    cases, owners = [], []
    for trial in trials:
        instruction = trial.instruction
        rng, snippet = random.Random(f"{seed} {instruction.name}"), assembly(trial, target, lanes)
        oracle = Oracle(instruction, target, lanes, trial.mode)
        samples = _SCALAR_SAMPLES if oracle.is_scalar else _VECTOR_SAMPLES // lanes
        for sample in range(samples + bool(re.search(r"_b?f\d", instruction.name))):
            cases.append((snippet, random_state(instruction, lanes, sample % 2, rng, is_tame=sample == samples)))
            owners.append(oracle)
    found = {}
    for (_, state), oracle, left in zip(cases, owners, run_each(target.name, cases, lanes=lanes), strict=True):
        if oracle not in found and (wrong := difference(state, oracle.after(state), left)):
            found[oracle] = f"{format_instruction(oracle.instruction, target, lanes)} in mode {oracle.mode:#x}: {wrong}"
    return list(found.values())
