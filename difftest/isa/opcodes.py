"""The generated opcode tables, one for each target. `tools/generate_opcodes.py` writes them.

A table is a text file of sections. `[vop2 names]` gives mnemonics and `[vop2.sdwa]` gives shapes. Their lines hold
a list of numbers, a space and a value. A first line `like OTHER` starts from another table, and the value `-` removes.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from difftest.errors import UnsupportedError
from difftest.isa.encodings import encodings_of
from difftest.isa.encodings.layout import Encoding, role_of
from difftest.isa.instruction import Family, Instruction
from difftest.isa.shape import Shape, parse_shape
from difftest.isa.targets import Target

TABLES = Path(__file__).with_name("tables")
REMOVED = "-"

Table = dict[str, dict[int, str]]


class Opcode(NamedTuple):
    """One opcode in one encoding."""

    encoding: Encoding
    opcode: int
    name: str
    shape: Shape


@cache
def load_table(processor: str) -> Table:
    path = TABLES / f"{processor}.txt"
    if not path.is_file():
        raise UnsupportedError(f"there is no opcode table for {processor}")
    table: Table = {}
    section: dict[int, str] = {}
    for line in path.read_text(encoding="ascii").splitlines():
        head, _, value = line.partition(" ")
        if head.isdigit() and value != REMOVED:
            section[int(head)] = value
        elif head == "like":
            table = {title: dict(entries) for title, entries in load_table(value).items()}
        elif line.startswith("["):
            section = table.setdefault(line[1:-1], {})
        elif line and head != "#":
            for number in _numbers(head):
                section[number] = value
                if value == REMOVED:
                    del section[number]
    return table


def _numbers(ranges: str) -> list[int]:
    bounds = (item.partition("-") for item in ranges.split(","))
    return [number for first, _, last in bounds for number in range(int(first), int(last or first) + 1)]


def names_section(encoding: Encoding) -> str:
    return f"{role_of(encoding.name)} names"


def find_form(target: Target, encoding: Encoding, opcode: int) -> Opcode | None:
    table = load_table(target.name)
    shape = table.get(encoding.name, {}).get(opcode)
    return (
        None if shape is None else Opcode(encoding, opcode, table[names_section(encoding)][opcode], parse_shape(shape))
    )


def single_encodings(target: Target) -> list[Encoding]:
    """The target's encodings, with each dual one replaced by its halves."""
    return [part for encoding in encodings_of(target.generation) for part in encoding.halves or (encoding,)]


@cache
def _forms_in(target: Target, encoding_name: str) -> dict[str, Opcode]:
    forms = (
        find_form(target, encoding, opcode)
        for encoding in single_encodings(target)
        if encoding.name == encoding_name
        for opcode in load_table(target.name).get(encoding_name, ())
    )
    return {form.name: form for form in forms if form}


def all_forms(target: Target) -> list[Opcode]:
    return [form for encoding in single_encodings(target) for form in _forms_in(target, encoding.name).values()]


def form_of(instruction: Instruction, target: Target) -> Opcode:
    form = _forms_in(target, instruction.encoding).get(instruction.name)
    if form is None:
        raise ValueError(f"{target.name} has no {instruction.name} in the encoding {instruction.encoding!r}")
    return form


def opcode_names(target: Target) -> dict[str, Family]:
    """Every name that the decoder can give on this target, those of the halves of dual instructions included."""
    return {form.name: form.encoding.family for form in all_forms(target)}
