"""Applies a model to whole registers: operand types, modifiers, MODE, DPP, SDWA and EXEC, as the manuals give them."""

import inspect
import math
import re
from functools import cache
from typing import NamedTuple

from difftest.isa.instruction import VCC, Family, Kind, Variant
from tests.semantics.alu import float_models, integer_models  # noqa: F401 (they fill the table)
from tests.semantics.alu.reals import BF16, F16, F32, FORMATS, Format, Real, scaled
from tests.semantics.alu.table import Context, Out, model_of

DX10_CLAMP, IEEE, FP16_OVERFLOW = 1 << 8, 1 << 9, 1 << 23

# On gfx9, other 16-bit results clear the high half.
_KEEPS_OTHER_HALF = re.compile(
    r"v_(mad|madak|madmk|mac|fma|div_fixup|m..3|bitop3|fma_mixlo|cvt_sr|ashr_pk)_[bfiu]|v_(add|sub)_i16"
)
_SDWA_FIELDS = [(0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32)]


class Integer(NamedTuple):
    width: int
    low: int
    high: int

    def saturated(self, value):
        return max(self.low, min(self.high, value))


@cache
def type_named(name):
    if name in FORMATS:
        return FORMATS[name]
    width = int(name[1:])
    return (
        Integer(width, -(2 ** (width - 1)), 2 ** (width - 1) - 1) if name[0] == "i" else Integer(width, 0, 2**width - 1)
    )


def typed(kind, bits):
    bits %= 1 << kind.width
    return Real(kind, bits) if isinstance(kind, Format) else bits - (bits > kind.high) * (1 << kind.width)


def types_in(name):
    return [type_named(word) for word in re.findall(r"_(bf16|[bfiu]\d+)(?=_|$)", name)] or [type_named("u32")]


@cache
def signature(name):
    """The result's type, and each parameter's name and type. Sources are renamed to their roles."""
    model, types = model_of(name), types_in(name)
    parameters, number = [], 0
    for parameter in inspect.signature(model.function).parameters:
        role, kind = parameter.partition("_")[0], types_in(parameter)[0] if "_" in parameter else types[-1]
        if role not in ("m", "old", "carry", "imm"):
            role, number = f"src{number}", number + 1
        parameters.append((role, kind))
    return type_named(model.result) if model.result else types[0], parameters


def is_packed(name):
    return name.startswith("v_pk_")


def dpp_source(control, lane):
    """None where there is no such lane."""
    row, place, amount = lane // 16 * 16, lane % 16, control % 16
    if control < 0x100:
        return lane // 4 * 4 + (control >> lane % 4 * 2) % 4
    within_row = {0x10: place + amount, 0x11: place - amount, 0x12: (place - amount) % 16, 0x15: amount}
    within_row[0x16] = place ^ amount
    if control >> 4 in within_row:
        return row + within_row[control >> 4] if 0 <= within_row[control >> 4] < 16 else None
    source = {
        0x130: lane + 1,
        0x134: (lane + 1) % 64,
        0x138: lane - 1,
        0x13C: (lane - 1) % 64,
        0x140: row + 15 - place,
        0x141: lane // 8 * 8 + 7 - lane % 8,
        0x142: row - 1 if lane > 15 else lane,
        0x143: 31 if lane > 31 else lane,
    }[control]
    return source if 0 <= source < 64 else None


class Oracle:
    """For one instruction in one mode. A state is the bench's inputs, with a list of lanes for each VGPR."""

    def __init__(self, instruction, target, lanes, mode):
        self.instruction, self.lanes, self.mode, self.name = instruction, lanes, mode, instruction.name
        self.operands, self.model = instruction.operands, model_of(instruction.name)
        self.result, self.parameters = signature(self.name)
        self.destination = self.operands.get("vdst") or self.operands.get("sdst")
        self.is_scalar = self.name.startswith(("s_", "v_s_"))
        self.modern, model = target.generation >= 120, self.model
        moded = next((kind for kind in types_in(self.name) if isinstance(kind, Format)), F32)
        direction = mode >> 2 * (moded is not F32) & 3 if model.direction is None else model.direction
        flush_out = self._flushes(self.result, 2) if model.flush_out is None else model.flush_out
        self.context = Context(
            self.name,
            target.name,
            target.generation,
            instruction.modifiers,
            self.result,
            direction,
            self.modern or bool(mode & IEEE),
            self._flushes(moded, 1),
            flush_out,
        )

    def _flushes(self, kind, side):
        return kind is not BF16 and not self.mode >> (4 if kind is F32 else 6) & side

    def _modifier(self, name):
        return self.instruction.modifiers.get(name, 0)

    def _flag(self, name, bit):
        return self._modifier(name) >> bit & 1

    def _raw(self, state, operand, lane):
        if operand.kind in (Kind.LITERAL, Kind.LITERAL64):
            return operand.number
        if operand.kind is Kind.SGPR and operand.number == VCC:
            return state["vcc"]
        numbers = range(operand.number, operand.number + operand.dwords)
        words = (state[f"s{n}"] if operand.kind is Kind.SGPR else state[f"v{n}"][lane] for n in numbers)
        return sum(word << 32 * index for index, word in enumerate(words))

    def _source(self, bits, number, kind, upper):
        negate, absolute = self._flag("neg", number), self._flag("abs", number)
        if "_mix" in self.name:
            kind = (BF16 if "bf16" in self.name else F16) if self._flag("op_sel_hi", number) else F32
            absolute = self._flag("neg_hi", number)
        if self.instruction.variant is Variant.SDWA:
            low, width = _SDWA_FIELDS[self._modifier(f"src{number}_sel")]
            bits = typed(type_named(f"{'ui'[self._flag('sext', number)]}{width}"), bits >> low)
        elif is_packed(self.name) and self.instruction.family is Family.PACKED:
            bits >>= kind.width * self._flag("op_sel_hi" if upper else "op_sel", number)
            negate = self._flag("neg_hi" if upper else "neg", number)
        elif kind.width == 16:
            bits >>= 16 * (upper or self._flag("op_sel", number) or "cvt_hi" in self.name)
        value = self._admitted(typed(kind, bits))
        value = abs(value) if absolute else value
        return -value if negate else value

    def _admitted(self, value):
        if not isinstance(value, Real):
            return value
        flushes = self._flushes(value.form, 1) if self.model.flush_in is None else self.model.flush_in
        return value.flushed() if flushes else value

    def _arguments(self, state, lane, first_source, upper):
        for role, kind in self.parameters:
            if role == "m":
                yield self.context._replace(lane=lane, exec=state["exec"] % 2**self.result.width)
            elif role == "imm":
                yield typed(type_named("i16" if kind.low else "u16"), self._modifier("simm16"))
            elif role == "carry":
                is_named = "src2" in self.operands and "div" not in self.name
                mask = self._raw(state, self.operands["src2"], 0) if is_named else state["vcc"]
                yield state["scc"] if self.is_scalar else mask >> lane & 1
            elif role == "old":
                high = upper or self._flag("op_sel", 3)
                yield self._admitted(typed(kind, self._raw(state, self.destination, lane) >> 16 * high))
            else:
                bits = first_source if role == "src0" else self._raw(state, self.operands[role], lane)
                yield self._source(bits, int(role[3]), kind, upper)

    def _nan(self, sources):
        nan = next((value for value in sources if value.nan), None)
        if nan is None:
            return self.result.invalid
        is_narrowed = nan.form.width > self.result.width or ("_mix" in self.name and self.result is not F32)
        return self.result.converted_nan(nan.quieted() if self.context.ieee or is_narrowed else nan)

    def _float_bits(self, value, sources):
        form, m = self.result, self.context
        heeds_denormals = not re.match("v_(sin|cos)_f32", self.name)
        scales = self._modifier("omod") and (self.modern or ((m.flush_out or not heeds_denormals) and not m.ieee))
        if not isinstance(value, Real) and value != value:
            value = self._nan(sources)
        elif not isinstance(value, Real):
            flushes = m.flush_out or scales
            value = form.round(value, m.direction, denormals=not (flushes and self.model.full_precision))
            value = value.flushed() if m.flush_out else value

        def saturated(value):
            saturates = form.width == 16 and self.mode & FP16_OVERFLOW and math.isinf(value)
            return Real(form, value.bits - 1) if saturates else value

        if "div_fixup" in self.name:
            divisor, dividend = (source.flushed() if m.flush_in else source for source in sources[1:])
            sources = [dividend] if divisor else [math.inf]
        value = value if math.inf in map(abs, sources) else saturated(value)
        if "rtz" in self.name and m.target.startswith(("gfx103", "gfx11", "gfx120")):
            return value.bits
        if scales and math.isfinite(value):
            exact = scaled(value, [0, 1, 2, -1][self._modifier("omod")]) if value.exponent else 0
            value = saturated(form.round(exact, m.direction, denormals=False))
        if self._modifier("clamp") and (not value.nan or self.modern or self.mode & DX10_CLAMP):
            value = form.round(min(value, 1) if value > 0 else 0)
        return value.bits

    def _bits(self, value, sources):
        if isinstance(self.result, Format):
            return self._float_bits(value, [source for source in sources if isinstance(source, Real)])
        value = value.bits if isinstance(value, Real) else value
        return (self.result.saturated(value) if self._modifier("clamp") else value) % 2**self.result.width

    def _lane(self, state, lane, first_source):
        """The result's bits and width, and the model's other outputs."""
        parts, out = [], Out()
        for upper in range(1 + is_packed(self.name)):
            sources = list(self._arguments(state, lane, first_source, upper))
            out = self.model.function(*sources)
            out = out if isinstance(out, Out) else Out(flag=out) if isinstance(out, bool) else Out(out)
            if isinstance(out.value, list):
                parts += [self._bits(part, sources[index : index + 1]) for index, part in enumerate(out.value)]
            elif out.value is not None:
                parts.append(self._bits(out.value, sources))
        width = self.result.width
        return sum(part << width * index for index, part in enumerate(parts)), width * len(parts), out

    def _placed(self, bits, width, old):
        if self.instruction.variant is Variant.SDWA:
            low, width = _SDWA_FIELDS[self._modifier("dst_sel")]
            field, kept = bits % 2**width, old & ~(2**width - 1 << low)
            return [field << low, typed(type_named(f"i{width}"), field) << low, field << low | kept][
                self._modifier("dst_unused")
            ]
        if width != 16:
            return bits
        if self._flag("op_sel", 3) or "mixhi" in self.name:
            return old & 0xFFFF | bits << 16
        return bits | old & 0xFFFF0000 if self.context.generation > 90 or _KEEPS_OTHER_HALF.match(self.name) else bits

    def _first_source(self, state, lane):
        """None if the lane is not written."""
        variant, source = self.instruction.variant, lane
        if variant is Variant.DPP8:
            source = lane // 8 * 8 + (self._modifier("dpp8") >> lane % 8 * 3) % 8
        elif variant is Variant.DPP16:
            if not (self._flag("row_mask", lane // 16) and self._flag("bank_mask", lane // 4 % 4)):
                return None
            source = dpp_source(self._modifier("dpp_ctrl"), lane)
        if source is None or not (state["exec"] >> source & 1 or self._modifier("fi")):
            return 0 if variant is Variant.DPP8 or self._modifier("bound_ctrl") else None
        return self._raw(state, self.operands["src0"], source) if "src0" in self.operands else 0

    def _set_scalar(self, state, operand, bits):
        if operand.number == VCC:
            state["vcc"] = bits
        else:
            state.update({f"s{operand.number + i}": bits >> 32 * i & 0xFFFF_FFFF for i in range(operand.dwords)})

    def _after_scalar(self, state):
        after = dict(state)
        first = self._raw(state, self.operands["src0"], 0) if "src0" in self.operands else 0
        bits, width, out = self._lane(state, 0, first)
        if width:
            self._set_scalar(after, self.destination, bits)
        if self.model.nonzero or out.flag is not None:
            after["scc"] = int(bits != 0 if out.flag is None else out.flag)
        if out.exec is not None:
            after["exec"] = (state["exec"] >> width << width | out.exec) % 2**self.lanes
        return after

    def after(self, state):
        if self.is_scalar:
            return self._after_scalar(state)
        after, flags = (
            {name: list(value) if name[1].isdigit() and name[0] == "v" else value for name, value in state.items()},
            0,
        )
        for lane in range(self.lanes):
            if state["exec"] >> lane & 1 and (first := self._first_source(state, lane)) is not None:
                bits, width, out = self._lane(state, lane, first)
                flags |= bool(out.flag) << lane
                if width:
                    bits = self._placed(bits, width, self._raw(state, self.destination, lane))
                    for index in range(self.destination.dwords):
                        after[f"v{self.destination.number + index}"][lane] = bits >> 32 * index & 0xFFFF_FFFF
        if "sdst" in self.operands:
            self._set_scalar(after, self.operands["sdst"], flags)
        if "cmpx" in self.name:
            after["exec"] = flags
        return after
