"""The table from mnemonics to semantics."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from difftest.state.step import Step

Emitter = Callable[[Step], None]
E = TypeVar("E", bound=Emitter)


class Accuracy(NamedTuple):
    """How close a result is to the hardware's, and how we know."""

    bound: str
    evidence: str


EXACT = Accuracy("exact", "the ISA manuals define the result")
MEASURED = Accuracy("exact", "the manuals are wrong or silent; rules that rocJITsu measured on gfx1100 and gfx1201")
SECOND_HAND = Accuracy("exact", "as rocJITsu reads the gfx1250 manual; no measurement is published")


class Definition(NamedTuple):
    emit: Emitter | None  # None if the instruction changes nothing that we model
    immediates: tuple[str, ...] = ()  # modifiers that come from the record, so that one handler serves every value
    ends_block: bool = False  # it may jump or change MODE
    accuracy: Accuracy = EXACT


DEFINITIONS: dict[str, Definition] = {}
REASONS: dict[str, str] = {}  # why an opcode has no definition


def expand(patterns: str) -> list[str]:
    """Names apart by spaces, with a shell's braces: `v_{min,max}_u32`."""
    names: list[str] = []
    for pattern in patterns.split():
        parts = [part.split(",") for part in re.split("[{}]", pattern)]
        names += map("".join, itertools.product(*parts))
    return names


def define(patterns: str, definition: Definition) -> None:
    for name in expand(patterns):
        assert name not in DEFINITIONS, f"{name} is defined twice"
        DEFINITIONS[name] = definition


def instruction(
    patterns: str, *immediates: str, ends_block: bool = False, accuracy: Accuracy = EXACT
) -> Callable[[E], E]:
    """For an instruction that works on the step itself. One that maps values to a value uses `alu.operands`."""

    def register(emit: E) -> E:
        needed = (*immediates, "next_pc") if ends_block else immediates
        define(patterns, Definition(emit, needed, ends_block, accuracy))
        return emit

    return register


def without_effect(patterns: str) -> None:
    define(patterns, Definition(None))


def unsupported(patterns: str, reason: str) -> None:
    REASONS.update(dict.fromkeys(expand(patterns), reason))
