"""The table from mnemonics to semantics."""

import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from difftest.semantics.facts import Action
from difftest.state.step import WaveStep

Emitter = Callable[[WaveStep], None]
E = TypeVar("E", bound=Emitter)


class Definition(NamedTuple):
    emit: Emitter | None  # None if the instruction changes nothing that we model
    immediates: tuple[str, ...] = ()  # modifiers that come from the record, so that one handler serves every value
    ends_block: bool = False  # it may jump or change MODE


DEFINITIONS: dict[str, Definition] = {}
DECLARED: dict[str, dict[str, Any]] = {}  # the fields of `Facts` that each opcode sets
REASONS: dict[str, str] = {}  # why an opcode has no definition


def expand(patterns: str) -> list[str]:
    """Names apart by spaces, with a shell's braces: `v_{min,max}_u32`."""
    if "{" not in patterns:  # thousands are defined one by one
        return patterns.split()
    names: list[str] = []
    for pattern in patterns.split():
        parts = [part.split(",") for part in re.split("[{}]", pattern)]
        names += map("".join, itertools.product(*parts))
    return names


def define(patterns: str, definition: Definition, **facts: Any) -> None:
    for name in expand(patterns):
        assert name not in DEFINITIONS, f"{name} is defined twice"
        DEFINITIONS[name], DECLARED[name] = definition, facts


def instruction(patterns: str, *immediates: str, ends_block: bool = False, **facts: Any) -> Callable[[E], E]:
    """For an instruction that works on the step itself. One that maps values to a value uses `alu.operands`."""
    ends_block |= "flow" in facts

    def register(emit: E) -> E:
        define(patterns, Definition(emit, (*immediates, "next_pc") if ends_block else immediates, ends_block), **facts)
        return emit

    return register


def without_effect(patterns: str, action: Action = Action.HINT, **facts: Any) -> None:
    define(patterns, Definition(None), action=action, **facts)


def unsupported(patterns: str, reason: str, **facts: Any) -> None:
    """A capture may still hold it, so `facts` are those that the answers for an unknown instruction get wrong."""
    for name in expand(patterns):
        REASONS[name], DECLARED[name] = reason, facts
