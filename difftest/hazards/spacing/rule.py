"""The form of a rule."""

from collections.abc import Callable
from typing import NamedTuple

from difftest.codeobject.kernel import Kernel
from difftest.hazards.spacing.gaps import Alone, Gap, States
from difftest.hazards.spacing.operation import Operation

Part = tuple[str, str]  # classes of instructions, as `Behaviour.is_in` takes them, and which of their registers count


class Condition(NamedTuple):
    """The registers for which a rule is in force at a place, by what came before it. -1 is all of them."""

    change: Callable[[Operation], tuple[int, int]]  # those that an instruction takes out, and then those that it adds
    initial: Callable[[Kernel], int] = lambda kernel: 0


class Rule(NamedTuple):
    """Two instructions that share a register must have a gap between them."""

    first: Part
    second: Part
    gap: Gap
    source: str  # the function of LLVM's AMDGPU back end that enforces it, or the manual that states it
    states: int | States = 0  # the size of a gap that is padding
    condition: Condition | None = None
    kind: str = "wait-states"
    when: str = ""  # for the message, if the rule does not always hold
    needs_xnack: bool = False


def forbidden(part: Part, fault: str, cure: str, source: str, condition: Condition | None = None) -> Rule:
    """For an instruction that meets a hardware bug by itself."""
    return Rule(part, part, Alone(fault, cure), source, condition=condition)


def mode_bit(register: int, bit: int, value: bool = True) -> Condition:
    """That a bit of a hardware register has this value. It starts clear."""

    def change(operation: Operation) -> tuple[int, int]:
        setting = operation.setting(register, bit)
        return (0, 0) if setting is None else (-1, -(setting == value))

    return Condition(change, lambda kernel: -(not value))
