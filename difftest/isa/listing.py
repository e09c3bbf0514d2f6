"""A stretch of code as the lines of `llvm-objdump -d`."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.instruction import Instruction
from difftest.isa.printer import branch_target, format_instruction
from difftest.isa.targets import Target

_TEXT_COLUMNS = 59
_PADDING = re.compile(rb"(?:\0{4}){2,}")
_PLAIN_NAME = re.compile(r"[\w.$@]+", re.ASCII)
_ENDS_BLOCK = ("s_branch", "s_cbranch", "s_endpgm", "s_set_pc", "s_add_pc", "s_code_end")


class ListingMark(NamedTuple):
    """A symbol. Only a label, which is any but a function, can stand in the text of a branch."""

    address: int
    name: str
    is_label: bool


class Line(NamedTuple):
    text: str
    address: int
    instruction: Instruction | None = None


class Listing:
    def __init__(self, code: bytes | memoryview, address: int, target: Target, marks: Iterable[ListingMark]) -> None:
        self._code, self._address, self._target = code, address, target
        ordered = sorted(marks)
        # Of the symbols at one address, llvm-objdump heads the code with the last by name, and branches to the first.
        self._headings = {address: ".text"} | {mark.address: mark.name for mark in ordered}
        self._labels = {mark.address: _quoted(mark.name) for mark in reversed(ordered) if mark.is_label}
        self._starts = sorted(self._headings)
        self._text = lru_cache(maxsize=1 << 16)(self._text_of)

    def lines(self, start: int, end: int, wave_size_at: Callable[[int], int]) -> Iterator[Line]:
        inner = self._starts[bisect_right(self._starts, start) : bisect_left(self._starts, end)]
        for first, last in pairwise([start, *inner, end] if start < end else []):
            yield Line("", first)
            yield Line(f"{first:016x} <{self._place(first)}>:", first)
            yield from self._block(first, last, wave_size_at(first))

    def _block(self, pc: int, end: int, wave_size: int) -> Iterator[Line]:
        code, vgpr_msb = self._code, 0
        while pc < end:
            offset = pc - self._address
            if not code[offset] and (padding := _PADDING.match(code, offset, end - self._address)):
                yield Line("\t\t...", pc)
                pc += padding.end() - offset
                continue
            try:
                instruction = decode(code, offset, self._target, wave_size)
            except UndecodableError:
                yield Line(_data_line(bytes(code[offset : offset + 4]), pc), pc)
                pc, vgpr_msb = pc + 4, 0
                continue
            yield Line(self._instruction_line(instruction, pc, wave_size, vgpr_msb), pc, instruction)
            if instruction.name == "s_set_vgpr_msb":
                vgpr_msb = instruction.modifiers.get("simm16", 0) & 0xFF
            elif vgpr_msb and instruction.name.startswith(_ENDS_BLOCK):
                vgpr_msb = 0
            pc += instruction.size

    def _instruction_line(self, instruction: Instruction, pc: int, wave_size: int, vgpr_msb: int) -> str:
        offset = pc - self._address
        encoded = bytes(self._code[offset : offset + instruction.size])
        text, words, is_branch = self._text(encoded, wave_size, vgpr_msb)
        if is_branch and (destination := branch_target(instruction, self._target, pc)) is not None:
            text = format_instruction(instruction, self._target, wave_size, pc=pc, labels=self._labels)
            is_call = "sdst" in instruction.operands
            if destination not in self._labels and self._starts[0] <= destination and not is_call:
                words += f" <{self._place(destination)}>"
        return _line(text, pc, words)

    def _text_of(self, encoded: bytes, wave_size: int, vgpr_msb: int) -> tuple[str, str, bool]:
        instruction = decode(encoded, 0, self._target, wave_size)
        text = format_instruction(instruction, self._target, wave_size, vgpr_msb=vgpr_msb)
        words = " ".join(reversed(encoded[::-1].hex(" ", 4).upper().split()))
        return text, words, branch_target(instruction, self._target, 0) is not None

    def _place(self, address: int) -> str:
        start = self._starts[bisect_right(self._starts, address) - 1]
        return self._headings[start] + (f"+{address - start:#x}" if address > start else "")


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else '"' + name.replace('"', '\\"') + '"'


def _line(text: str, pc: int, words: str) -> str:
    return f"\t{text:{_TEXT_COLUMNS}}// {pc:012X}: {words}"


def _data_line(data: bytes, pc: int) -> str:
    if len(data) == 4:
        return _line(f".long 0x{data[::-1].hex()}", pc, data[::-1].hex().upper())
    return _line(".byte " + ", ".join(f"{byte:#04x}" for byte in data), pc, data.hex(" ").upper())
