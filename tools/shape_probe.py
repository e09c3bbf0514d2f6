"""Finds the shape of one opcode by changing its fields and reading what LLVM prints.

The encoding offers candidates for each operand and modifier. A candidate is kept if it predicts LLVM's text.
"""

import re
from collections.abc import Callable, Iterator
from itertools import product

from difftest.isa.decoder import read_operand
from difftest.isa.encodings.layout import (
    AGPR_CODE,
    ALWAYS_OFF,
    HIGH_HALF,
    LITERAL_CODE,
    VGPR_CODE,
    Encoding,
    OperandSlot,
    role_of,
)
from difftest.isa.instruction import Family, IsaOperand, Kind
from difftest.isa.opcodes import Table
from difftest.isa.registers import range_name
from difftest.isa.shape import OperandShape, Shape
from difftest.isa.syntax.constants import STYLES, constant_text
from difftest.isa.syntax.immediates import IMMEDIATE_STYLES
from difftest.isa.syntax.modifiers import LISTS, SYNTAXES, WRAPPERS, ModifierContext
from difftest.isa.targets import Target

Printer = Callable[[int], str | None]  # from an instruction, with any literal above it, to the text after its mnemonic

_MARK = 40  # a register number that suits every alignment, and that no seed holds
_MARKED = re.compile(rf"\b([vsa])(?:{_MARK}\b|\[{_MARK}:(\d+)\])(\.[lh])?")
_LITERALS = (0x12345678, 0x3F800000, 0x3C00, 0x3F80, 0x3FF00000, 0xFFF0, 0xFFFFFFF0, 0x10001, 0x12343C00, 5)
_IMMEDIATES = (0, 1, 2, 3, 15, 65, 0x91, 0x1234, 0x8001, 0xC07F, 0xFF9F, 0xFFFF)
_FLAT_ROLES = "vdst", "addr", "data0", "saddr"
_WRAPPED = {"neg": r"-|neg\(", "abs": r"\|", "sext": r"sext\("}

# The text does not tell a result from a source, or a branch from a number, so the mnemonic has to.
_READS_SDST = r"s_cmpk|s_setreg|s_waitcnt|s_cbranch"
_LOADS = r"_load_|s_mem(real)?time"
_ONLY_FOR = {
    "src0.read": _READS_SDST,
    "src2.addend": r"mk_",
    "src2.mask": r"cndmask",
    "vdst.returned": r"atomic",
    "vdst.lds": _LOADS,
}
_BRANCHES = r"s_branch|s_cbranch|s_call|s_subvector"

# LLVM prints the modifiers of ALU instructions in this order, and all others in that of SYNTAXES.
_ALU_ORDER = (
    "bitop3 index_key matrix_a_fmt matrix_b_fmt matrix_a_scale matrix_b_scale matrix_a_scale_fmt matrix_b_scale_fmt "
    "matrix_a_reuse matrix_b_reuse op_sel op_sel_hi neg.neg_lo neg_hi byte_sel.source byte_sel.result scale_sel "
    "cbsz abid blgp blgp.neg clamp omod"
)
_ORDER = list(dict.fromkeys([*WRAPPERS, *_ALU_ORDER.split(), *SYNTAXES]))


def operand_texts(text: str) -> list[str]:
    return re.split(r", (?![^(]*\))", text) if text else []


class ShapeProbe:
    def __init__(
        self, target: Target, table: Table, encoding: Encoding, name: str, seed: int, printers: list[Printer]
    ) -> None:
        """There is a printer for each wave size."""
        self._target, self._table, self._encoding, self._name, self._seed = target, table, encoding, name, seed
        self._printers = printers
        self._print = printers[0]
        self._seed_text = self._print(seed) or ""

    def shape(self, suffix: str, plain_printer: Printer, literal_bytes: int) -> Shape:
        """`plain_printer` is LLVM without the feature that makes it print 16-bit registers."""
        if self._encoding.family == Family.GRAPHICS:
            return Shape(suffix, (), {}, self._filler([], {}))
        operands = self._operands(literal_bytes)
        modifiers = self._modifiers(operands)
        ordered = [operands[position] for position in sorted(operands)]
        halves = self._halves(ordered, plain_printer)
        return Shape(suffix, tuple(ordered), modifiers, self._filler(ordered, modifiers), halves)

    def _filler(self, operands: list[OperandShape], modifiers: dict[str, str]) -> int:
        encoding = self._encoding
        filler = self._seed & ~encoding.mask & ~encoding.opcode.mask
        for operand in operands:
            if operand.dwords:
                filler &= ~encoding.slots[operand.key].own_mask
        for key, places in modifiers.items():
            if not places:
                filler &= ~encoding.modifier_bits(key).mask
        return filler

    def _halves(self, operands: list[OperandShape], plain_printer: Printer) -> str:
        word = self._seed
        for operand in operands:
            if operand.is_half:
                word |= self._encoding.slots[operand.key].write(VGPR_CODE)
        if not any(operand.is_half for operand in operands) or plain_printer(word) in (None, self._print(word)):
            return "always"
        op_sel = self._encoding.modifiers.get("op_sel")
        texts = [plain_printer(word | op_sel.write(1 << bit)) or "" for bit in range(4)] if op_sel else []
        return "never" if any("op_sel" in text for text in texts) else "high"

    def _admits(self, key: str) -> bool:
        if not all(re.search(names, self._name) for prefix, names in _ONLY_FOR.items() if key.startswith(prefix)):
            return False
        role = role_of(key)
        if self._encoding.family in (Family.SMEM, Family.BUFFER) and role in ("sdst", "vdst", "data0"):
            return (role != "data0") == bool(re.search(_LOADS, self._name))
        if self._encoding.name == "sopk" and role == "sdst":
            return not re.search(_READS_SDST, self._name)
        return role != "src1" or "literal" in key or "mk_" not in self._name

    def _operands(self, literal_bytes: int) -> dict[float, OperandShape]:
        found: dict[float, OperandShape] = {}
        for key, slot in self._encoding.slots.items():
            roles = {role_of(operand.key) for operand in found.values()}
            if slot.bits.mask and role_of(key) not in roles and self._admits(key) and (placed := self._slot(key, slot)):
                position, operand = placed
                found[position + 0.5 * (position in found)] = operand
            elif slot is ALWAYS_OFF:
                found[_FLAT_ROLES.index(key)] = OperandShape(key, (1,))
        keys = [operand.key for operand in found.values()]
        if "vdst.returned.acc" in keys and "data0" in keys:  # LLVM honours the bit even where there is none
            found[0] = found[0]._replace(key="vdst.returned")
        if self._encoding.family == Family.SMEM and "prefetch" in self._name:
            found[len(found) - 1] = OperandShape("offset", style="hex")
        if self._encoding.family in (Family.SALU, Family.SMEM):
            found |= self._immediate(found)
        if "src2.mask" in self._encoding.slots and self._admits("src2.mask"):
            found[len(found)] = OperandShape("src2.mask", (1,))
        texts = operand_texts(self._seed_text)
        for position, text in enumerate(texts):
            if position in found:
                continue
            if text.startswith("vcc"):
                key = "sdst.vcc" if position < 2 else "src2.vcc"
                found[position] = OperandShape(key, _collapse([size // 32 for size in self._target.wave_sizes]))
            elif literal_bytes:
                found[position] = self._literal(position, literal_bytes)
        return found

    def _literal(self, position: int, literal_bytes: int) -> OperandShape:
        role = "src0" if self._encoding.name == "sopk" else f"src{position - 1}"
        key = f"{role}.literal{'64' if literal_bytes == 8 else ''}"
        return OperandShape(key, (literal_bytes // 4,), style=self._style(self._encoding.slots[key], position))

    def _trials(self, slot: OperandSlot) -> Iterator[int]:
        codes = [slot.base + _MARK] if slot.base else [VGPR_CODE + _MARK] * (slot.bits.width > 8) + [_MARK]
        if slot.acc.mask:
            codes.append(AGPR_CODE + _MARK)
        if slot.has_halves:
            codes.append(VGPR_CODE + HIGH_HALF + _MARK)
        # A wide field that sizes an operand is a base register, which is either there or off.
        settings = (0, 0x7C, 0x7D, 0x7F) if slot.sized_by.width > 3 else range(1 << slot.sized_by.width)
        for code, setting in product(codes, settings):
            word = self._seed & ~slot.own_mask & ~slot.sized_by.mask | slot.write(code) | slot.sized_by.write(setting)
            yield word
            if slot.enable.mask and slot.disabled is None:
                yield word & ~slot.enable.mask

    def _slot(self, key: str, slot: OperandSlot) -> tuple[int, OperandShape] | None:
        if slot.off is not None and self._encoding.family == Family.TENSOR:
            return int(key[-1]), OperandShape(key, (4,))  # the optional groups come and go together
        shown = [(word, text) for word in self._trials(slot) if (text := self._print(word)) is not None]
        marks = [(word, text, mark) for word, text in shown if (mark := _MARKED.search(text))]
        if not marks:
            return None
        first_word, _, first = marks[0]
        for word, text in shown:
            mark = _MARKED.search(text)
            expected = self._predict(slot, _dwords(first), word)
            if expected != (mark and mark[0].removesuffix(mark[3] or "")):
                return None
        is_optional = key == "addr" or key.startswith("vdst.returned")  # no plainer slot could stand in for these
        if slot.size and not is_optional and len({slot.dwords(word, 1) for word, _ in shown}) < 2:
            return None
        if slot.acc.mask and all(mark[1] != "a" for _, _, mark in marks):
            return None
        if slot.has_halves and all(mark[3] != ".h" for _, _, mark in marks):
            return None
        position = len(operand_texts(first.string[: first.end()])) - 1
        if self._encoding.family == Family.FLAT:
            position = _FLAT_ROLES.index(role_of(key))
        by_wave_size = [_MARKED.search(printer(first_word) or "") or first for printer in self._printers]
        dwords = _collapse([_dwords(mark) for mark in by_wave_size])
        takes_constants = not slot.registers_only and (slot.base == 0 or slot.scalar.mask)
        style = self._style(slot, position) if takes_constants and self._encoding.family != Family.BUFFER else ""
        return position, OperandShape(key, dwords, bool(first[3]), "" if style == "b32" else style)

    def _predict(self, slot: OperandSlot, dwords: int, word: int) -> str | None:
        if slot.dwords(word, dwords) is None:
            return "reserved"
        operand = read_operand(slot, dwords, self._target, word)
        return operand and range_name(operand, self._target)

    def _style(self, slot: OperandSlot, position: int) -> str:
        printers = [printer for printer in self._printers if printer(self._seed) is not None]
        return "/".join(dict.fromkeys(self._style_in(printer, slot, position) for printer in printers))

    def _style_in(self, printer: Printer, slot: OperandSlot, position: int) -> str:
        literal_shift = 8 * self._encoding.size
        constants = [(code, IsaOperand(Kind.INLINE, code)) for code in (242, 248) if slot.bits.mask]
        if slot.base == 254:
            return "f64"
        if self._encoding.takes_literal or self._encoding.name in ("vopdx", "vopdy"):
            constants += [(LITERAL_CODE, IsaOperand(Kind.LITERAL, value)) for value in _LITERALS]
        seen = []
        for code, operand in constants:
            text = printer(self._seed & ~slot.own_mask | slot.write(code) | operand.number << literal_shift)
            shown = text and operand_texts(text)[position].split(" ")[0]
            if shown and shown != hex(code):  # LLVM leaves the code itself in v_fmac with DPP
                seen.append((operand, shown))
        for style in STYLES:
            if all(constant_text(operand, style) == text for operand, text in seen):
                return style
        raise LookupError(f"no style fits operand {position} of {self._name}: {[text for _, text in seen]}")

    def _immediate(self, operands: dict[float, OperandShape]) -> dict[float, OperandShape]:
        encoding = self._encoding
        bits = encoding.alternatives.get("simm16") or encoding.modifiers.get("simm16")
        if bits is None or any(
            encoding.slots[operand.key].bits.mask & bits.mask for operand in operands.values() if operand.dwords
        ):
            return {}
        values = {bits.read(bits.write(value)) for value in _IMMEDIATES}
        texts = {value: self._print(self._seed & ~bits.mask | bits.write(value)) for value in values}
        shown = {value: operand_texts(text) for value, text in texts.items() if text is not None}
        if len({tuple(text) for text in shown.values()}) < 2:
            return {}
        position = next(index for index in range(len(shown[1])) if index not in operands)
        seen = {value: "".join(text[position : position + 1]) for value, text in shown.items()}
        for style in ["branch"] if re.search(_BRANCHES, self._name) else IMMEDIATE_STYLES:
            syntax = IMMEDIATE_STYLES[style]
            if all(syntax(value, self._target, self._table) == text for value, text in seen.items()):
                return {position: OperandShape("simm16", style=style)}
        raise LookupError(f"no style fits the immediate of {self._name}: {seen}")

    def _modifiers(self, operands: dict[float, OperandShape]) -> dict[str, str]:
        offered = self._encoding.modifiers | self._encoding.alternatives
        taken = 0
        for operand in operands.values():
            taken |= self._encoding.slots[operand.key].own_mask if operand.dwords else 0
        sources = {role_of(shape.key)[-1]: int(at) for at, shape in operands.items() if shape.key.startswith("src")}
        found = {}
        for key in _ORDER:
            if key not in offered or offered[key].mask & taken:
                continue
            if key in WRAPPERS:
                places = self._wrapper_places(key, sources)
            elif key in LISTS:
                places = self._list_places(key)
            else:
                places = "" if self._is_shown(key) else None
            if places is not None:
                found[key] = places
        if "offset.swizzle" in found:
            found.pop("offset", None)
        if self._name == "buffer_store_lds_dword":
            return {"offset": "", "lds": ""} | found
        return found

    def _toggled(self, key: str) -> Iterator[tuple[int, int, str]]:
        bits = self._encoding.modifier_bits(key)
        for printer, bit in product(self._printers, range(bits.width)):
            word = self._seed ^ bits.write(1 << bit)
            if (text := printer(word)) is not None:
                yield bit, word, text

    def _is_shown(self, key: str) -> bool:
        if key == "offset" and self._encoding.family == Family.SMEM:
            return False  # it shares the place of soffset
        bits = self._encoding.modifier_bits(key)
        context = ModifierContext({}, self._target, self._table)
        for word, text in [(self._seed, self._seed_text), *((word, text) for _, word, text in self._toggled(key))]:
            expected = SYNTAXES[key](bits.read(word), context)
            is_new = word == self._seed or f" {expected} " not in f" {self._seed_text} "
            if expected and is_new and f" {expected} " in f" {text} ":
                return True
        return False

    def _wrapper_places(self, key: str, sources: dict[str, int]) -> str | None:
        places = (
            str(bit)
            for bit, _, text in self._toggled(key)
            if str(bit) in sources and re.match(_WRAPPED[WRAPPERS[key]], operand_texts(text)[sources[str(bit)]])
        )
        return "".join(dict.fromkeys(places)) or None

    def _list_places(self, key: str) -> str | None:
        def entries(text: str) -> list[str] | None:
            match = re.search(rf"\b{LISTS[key]}:\[([01,]+)\]", text)
            return match[1].split(",") if match else None

        before = entries(self._seed_text)
        lists = {bit: after for bit, _, text in self._toggled(key) if (after := entries(text))}
        if not lists:
            return None
        length = len(next(iter(lists.values())))
        bits = self._encoding.modifier_bits(key)
        usually_set = (before is not None) != bool(self._seed & bits.write(1 << min(lists)))
        before = before or [str(int(usually_set))] * length
        places = (
            next((str(bit) for bit, after in lists.items() if after[place] != before[place]), "-")
            for place in range(length)
        )
        return "".join(places) + "!" * usually_set


def _dwords(mark: re.Match[str]) -> int:
    return int(mark[2] or _MARK) - _MARK + 1


def _collapse(widths: list[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(widths))
