"""Writes difftest/isa/tables by probing LLVM 22's disassembler: `python -m tools.generate_opcodes [TARGET...]`."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, reduce
from itertools import product
from operator import or_

from difftest.isa.encodings import encodings_of
from difftest.isa.encodings.layout import Bits, Encoding, role_of
from difftest.isa.instruction import Family, Variant
from difftest.isa.opcodes import REMOVED, TABLES, Opcode, Table, load_table, names_section, single_encodings
from difftest.isa.syntax.immediates import message_mask
from difftest.isa.targets import TARGETS, Target
from difftest.wording import ranges
from tools.llvm_disassembler import Disassembler
from tools.shape_probe import Printer, ShapeProbe

_SUFFIX = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")
_DUAL_MOVE = 8

# LLVM refuses an opcode unless certain fields hold certain values. Combinations of these are tried until it accepts.
_VGPR_OR_NOT = (0, 0x100)
_LONG_SOURCES = {"40:32": _VGPR_OR_NOT, "49:41": _VGPR_OR_NOT, "58:50": (*_VGPR_OR_NOT, 0x80)}
_SCALED = {"58:50": (0, 0x100), "104:96": (0x100,), "113:105": (0x100,), "122:114": (0x100,), "78,124:123": (0, 7)}
_SEEDS: dict[str, dict[str, tuple[int, ...]]] = {
    "sop1": {"7:0": (0, 0x80, 0x7D)},
    "vop1": {"8:0": _VGPR_OR_NOT},
    "vop2": {"8:0": _VGPR_OR_NOT},
    "vopc": {"8:0": _VGPR_OR_NOT},
    "vop3": _LONG_SOURCES | {"7:0": (0, 0x7E)},
    "vop3p": _LONG_SOURCES | {"14,60:59": (0, 4, 3, 7)},
    "scale": _SCALED | {"40:32": (0x100,), "49:41": (0x100,), "75": (0, 1)},
    "scale16": _SCALED,
    "vopdx": {"8:0": _VGPR_OR_NOT},
    "vopdy": {"40:32": _VGPR_OR_NOT},
    "vopd3x": {"8:0": _VGPR_OR_NOT},
    "vopd3y": {"40:32": _VGPR_OR_NOT},
    "tensor": {"0": (1,), "22": (1,), "63:56": (0x7C,), "95:80": (0x7C7C,)},
    "image": {"11:8": (1, 3, 15), "25:22": (0, 1, 3, 15), "7": (0, 1), "15": (0, 1), "12": (0, 1), "4": (0, 1)},
    **dict.fromkeys(("interp", "interp_p1", "interp_p2", "vinterp"), _LONG_SOURCES),
    "sample": {"25:22": (1, 15)},
}


def _seeds(encoding: Encoding, opcode: int) -> Iterator[int]:
    fixed = encoding.mask | encoding.opcode.mask
    choices = [
        [Bits(bits).write(value) for value in values] for bits, values in _SEEDS.get(role_of(encoding.name), {}).items()
    ]
    if encoding.variant == Variant.DPP16:
        choices.append([encoding.modifiers["dpp_ctrl"].write(control) for control in (0, 0x150)])
    if encoding.variant == Variant.SDWA and "dst_sel" in encoding.modifiers:
        choices.append([encoding.modifiers["dst_sel"].write(selector) for selector in (0, 6)])
    if encoding.family in (Family.DS, Family.FLAT, Family.BUFFER):
        offered = encoding.modifiers | encoding.alternatives
        choices += [[0, offered[key].write(1)] for key in ("gds", "glc", "th", "lds") if key in offered]
    for key in ("saddr", "soffset"):
        if (slot := encoding.slots.get(key)) and slot.off is not None:
            choices.append([slot.write(None), 0])
    extras = {reduce(or_, choice, 0) & ~fixed for choice in product(*choices)}
    for extra in sorted(extras, key=lambda bits: (bits.bit_count(), bits)):
        yield encoding.match | encoding.opcode.write(opcode) | extra


class _TargetProbe:
    def __init__(self, target: Target) -> None:
        self._target = target
        true16 = "+real-true16" if target.true16 else ""
        self._disassemblers = [Disassembler(target, size, true16) for size in target.wave_sizes]
        self._plain = Disassembler(target, target.wave_sizes[0])
        self._encodings = encodings_of(target.generation)
        self._patterns = [(encoding.mask, encoding.match, encoding) for encoding in self._encodings]
        self._table: Table = defaultdict(dict)

    def table(self) -> Table:
        seeded = [
            (encoding, opcode, *found)
            for encoding in single_encodings(self._target)
            for opcode in range(1 << encoding.opcode.width)
            if (found := self._find_seed(encoding, opcode))
        ]
        self._add_symbols({mnemonic: (encoding, seed) for encoding, _, seed, mnemonic, _ in seeded})
        for encoding, opcode, seed, mnemonic, size in seeded:
            name = _SUFFIX.sub("", mnemonic, count=1)
            printers = [self._printer(disassembler, encoding, mnemonic) for disassembler in self._disassemblers]
            probe = ShapeProbe(self._target, self._table, encoding, name, seed, printers)
            plain_printer = self._printer(self._plain, encoding, mnemonic)
            shape = probe.shape(mnemonic.removeprefix(name), plain_printer, size - encoding.size)
            if self._table[names_section(encoding)].setdefault(opcode, name) != name:
                raise LookupError(f"{encoding.name} gives opcode {opcode} a second name, {name}")
            self._table[encoding.name][opcode] = str(shape)
        return {title: section for title, section in self._table.items() if section}

    def seed_word(self, form: Opcode) -> int:
        found = self._find_seed(form.encoding, form.opcode)
        if found is None:
            raise LookupError(f"LLVM does not know {form.name} as {form.encoding.name}")
        return found[0]

    def _disassemble(self, disassembler: Disassembler, encoding: Encoding, word: int) -> tuple[str, str, int] | None:
        """The mnemonic, the rest of the text, and the size. One half of a dual instruction is paired with a move."""
        halves = next((dual.halves for dual in self._encodings if encoding in dual.halves), ())
        for other in halves:
            if other is not encoding:
                word |= other.opcode.write(_DUAL_MOVE)
        result = disassembler(word.to_bytes(24, "little"))
        if result is None:
            return None
        text = result[0].split(" :: ")[halves.index(encoding)].replace("v_dual_", "v_") if halves else result[0]
        mnemonic, _, rest = text.partition(" ")
        return mnemonic, rest.strip(), result[1]

    def _printer(self, disassembler: Disassembler, encoding: Encoding, mnemonic: str) -> Printer:
        def text_of(word: int) -> str | None:
            result = self._disassemble(disassembler, encoding, word)
            return result[1] if result and result[0] == mnemonic else None

        return text_of

    def _find_seed(self, encoding: Encoding, opcode: int) -> tuple[int, str, int] | None:
        first = encoding.match | encoding.opcode.write(opcode)
        owner = next(other for mask, match, other in self._patterns if first & mask == match)
        if encoding not in (owner, *owner.halves):
            return None
        for seed in _seeds(encoding, opcode):
            result = self._disassemble(self._disassemblers[0], encoding, seed)
            if result and result[2] >= encoding.size:
                return seed, result[0], result[2]
        return None

    def _add_symbols(self, seeds: dict[str, tuple[Encoding, int]]) -> None:
        """The names of hardware registers, messages, versions and buffer formats."""
        messages = range(message_mask(self._target) + 1)
        for title, mnemonic, key, values, pattern in (
            ("hwreg", "s_getreg_b32", "simm16", range(64), r"hwreg\(([A-Z]\w+)"),
            ("sendmsg", "s_sendmsg", "simm16", [m for m in messages if m & messages[-1] == m], r"sendmsg\((M.+)\)"),
            ("version", "s_version", "simm16", range(256), r"(UC_\w+)"),
            ("format", "tbuffer_load_format_x", "format", range(128), r"(format:\S+)"),
        ):
            if mnemonic in seeds:
                encoding, seed = seeds[mnemonic]
                printer = self._printer(self._disassemblers[0], encoding, mnemonic)
                for value in values:
                    if match := re.search(pattern, printer(seed | encoding.modifier_bits(key).write(value)) or ""):
                        self._table[title][value] = match[1]


@cache
def _probe(target: Target) -> _TargetProbe:
    return _TargetProbe(target)


def seed_word(target: Target, form: Opcode) -> int:
    """An instance of the form that LLVM accepts."""
    return _probe(target).seed_word(form)


def probe_table(target: Target) -> Table:
    return _TargetProbe(target).table()


def _difference_lines(table: Table, base: Table) -> Iterator[str]:
    for title in sorted(table.keys() | base.keys()):
        new, old = table.get(title, {}), base.get(title, {})
        numbers_by_value = defaultdict(list)
        for number in sorted(new.keys() | old.keys()):
            if new.get(number) != old.get(number):
                numbers_by_value[new.get(number, REMOVED)].append(number)
        if numbers_by_value:
            yield f"\n[{title}]"
            yield from (f"{ranges(numbers).replace(' ', '')} {value}" for value, numbers in numbers_by_value.items())


def table_text(target: Target, table: Table) -> str:
    """The table as its difference from whichever earlier target of its generation makes that shortest."""
    earlier = list(TARGETS.values())[: list(TARGETS).index(target.name)]
    versions = [list(_difference_lines(table, {}))] + [
        [f"like {other.name}", *_difference_lines(table, load_table(other.name))]
        for other in earlier
        if other.generation == target.generation
    ]
    return "\n".join(["# Generated by tools/generate_opcodes.py.", *min(versions, key=len), ""])


def main(names: list[str]) -> None:
    for name in names or TARGETS:
        target = TARGETS[name]
        (TABLES / f"{name}.txt").write_text(table_text(target, probe_table(target)), encoding="ascii")
        print(name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
