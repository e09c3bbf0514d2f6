"""What a run of the machine comes to."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import msgspec

from difftest.wording import count, printable
from difftest.workload.noise import Narrowing

if TYPE_CHECKING:
    from difftest.trace.reader import Trace

Use = Literal["used", "unused", "unknown"]


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """Something wrong that the kernel did."""

    kind: str  # such as `race` or `trap`; a checker may bring its own
    message: str
    dispatch: int
    workgroup: tuple[int, int, int]
    wave: int
    step: int
    pc: int
    instruction: str
    other_pc: int | None = None
    lanes: tuple[int, ...] = ()
    addresses: tuple[int, ...] = ()
    descriptor: tuple[tuple[str, int], ...] = ()  # a tensor transfer's fields
    other_instruction: str | None = None
    other_workgroup: tuple[int, int, int] | None = None  # of a conflicting access
    other_wave: int | None = None
    cure: str = ""
    same_cause: tuple[tuple[int, int | None], ...] = ()  # the `pc` and `other_pc` of more pairs that the cure is for
    schedule: str = ""  # under which it was seen to change an output
    over_read: Use | None = None  # for a load near a buffer: what became of the bytes outside it
    needs_xnack: bool = False  # it is a fault only on a GPU that has XNACK on
    allowed: bool = False  # so it does not fail
    kernel: str = ""  # these are for a finding in a program
    test: str = ""  # the googletest test that was running
    dispatches: int = 1  # that had it

    @property
    def pcs(self) -> frozenset[int]:
        """Of all the instructions that it is about."""
        return frozenset(pc for pair in ((self.pc, self.other_pc), *self.same_cause) for pc in pair if pc is not None)

    @property
    def identity(self) -> object:
        """Within one code object, findings that share this are the same."""
        return self.kind, self.over_read, frozenset((self.pc, self.other_pc))


class Hazards(msgspec.Struct, frozen=True):
    findings: tuple[Finding, ...] = ()  # they do not stop the run
    omitted: tuple[str, ...] = ()  # notes on what was not checked, or was let pass on a guess
    flag_accesses: frozenset[tuple[int, int]] = frozenset()  # by dispatch and pc; what they find may depend on timing
    are_checked: bool = True  # if not, it has only over-reads, which every run sees


class Printed(msgspec.Struct, frozen=True):
    """What kernels wrote with printf."""

    text: str
    omitted: int = 0  # bytes after it, which were past the limit

    def __str__(self) -> str:
        """Safe for a terminal."""
        shown = "".join(piece if piece in "\t\n" else printable(piece) for piece in re.split("([\t\n])", self.text))
        return shown + f"\n... and {count(self.omitted, 'more byte')}\n" * bool(self.omitted)


class Run(msgspec.Struct, frozen=True):
    instructions: int  # one for each instruction that each wave executed
    seconds: float  # the dispatches, translation included
    findings: tuple[Finding, ...] = ()  # a fault stops the run
    assumptions: tuple[str, ...] = ()  # behaviours that the run relied on and that our sources leave open
    hazards: Hazards | None = None  # if they were checked, or a load read outside its buffer
    narrowings: tuple[Narrowing, ...] = ()  # if rounding was perturbed, for each dispatch that had any
    trace: "Trace | None" = None  # if a launch was asked for one
    printed: Printed | None = None

    @property
    def over_reads(self) -> tuple[Finding, ...]:
        return tuple(each for each in (self.hazards or Hazards()).findings if each.over_read)


def over_reads_of(runs: Iterable[Run]) -> Hazards | None:
    """All that these unchecked runs have found."""
    findings = tuple(dict.fromkeys(each for run in runs for each in run.over_reads))
    return Hazards(findings, are_checked=False) if findings else None
