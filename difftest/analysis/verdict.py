"""The answer of every judging command. Its fields are the keys of the JSON report; docs/verdicts.md explains them."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, Self

import msgspec

from difftest.errors import UnsupportedError
from difftest.machine.outcome import Finding

Judgement = Literal["agree", "diverge", "fault", "unsupported", "inconclusive", "ran"]
DivergenceKind = Literal["value", "address", "exec", "control"]
CaseStatus = Literal["passed", "failed", "unsupported", "skipped"]

EXIT_STATUS: dict[Judgement, int] = {
    "agree": 0,
    "ran": 0,
    "diverge": 1,
    "fault": 1,
    "unsupported": 3,
    "inconclusive": 4,
}


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """One execution of one instruction."""

    dispatch: int
    workgroup: tuple[int, int, int]
    wave: int
    step: int
    pc: int | None
    instruction: str | None


class Difference(msgspec.Struct, frozen=True):
    """One thing that the instruction did differently."""

    location: str  # a register, or memory as buffer plus offset
    lane: int | None
    values: tuple[str, str]  # one for each side: hex, an address, or words such as "not written"


class Operand(msgspec.Struct, frozen=True):
    """An input of the blamed instruction."""

    register: str
    values: tuple[int, ...]  # one for each lane, or one for a scalar register; empty if unknown
    producer: Step | None  # None if the wave started with it, or it was written outside the recording
    sides: tuple[int, ...] = (0, 1)  # the sides whose instruction reads it


class Divergence(Step, frozen=True, kw_only=True):
    """The blamed instruction, placed as on the first side."""

    kind: DivergenceKind
    certainty: Literal["proved", "suspected"]
    lanes: tuple[int, ...] = ()
    addresses: tuple[str, ...] = ()  # as buffer plus offset
    kernel: str = ""
    wave_size: int = 64
    exec: int | None = None
    other: Step | None = None  # the same place on the second side
    differences: tuple[Difference, ...] = ()
    operands: tuple[Operand, ...] = ()
    unobserved: tuple[str, ...] = ()  # why it is only suspected
    symptom: Step | None = None  # where the difference first shows, if that is not the blamed instruction
    context: tuple[tuple[Step, ...], tuple[Step, ...]] = ((), ())  # the wave's steps around it, on each side


class Coverage(msgspec.Struct, frozen=True, kw_only=True):
    """How much of two traces was compared."""

    instructions: int  # pairs of rows
    waves: int  # in common
    rows: tuple[int, int]
    unmatched_waves: tuple[int, int] = (0, 0)


class OutputResult(msgspec.Struct, frozen=True, kw_only=True):
    """A buffer against what was expected of it."""

    buffer: str
    elements: int
    wrong: int
    tolerance: str
    detail: str = ""  # the first wrong element


class Case(msgspec.Struct, frozen=True, kw_only=True):
    """One member of a sweep."""

    name: str
    status: CaseStatus
    reason: str = ""
    command: str = ""  # reproduces it alone
    instructions: int = 0
    seconds: float = 0.0


class CaseCounts(msgspec.Struct, frozen=True):
    passed: int = 0
    failed: int = 0
    unsupported: int = 0
    skipped: int = 0


class Stats(msgspec.Struct, frozen=True):
    instructions: int = 0
    seconds: float = 0.0


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    verdict: Judgement
    summary: str  # the answer in one sentence
    sides: tuple[str, ...] = ()  # what was judged: one workload or sweep, or two sides
    divergence: Divergence | None = None
    findings: tuple[Finding, ...] = ()
    hazards_checked: bool = False
    compared: Coverage | None = None
    outputs: tuple[OutputResult, ...] = ()
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    cases: CaseCounts = CaseCounts()
    results: tuple[Case, ...] = ()  # of a sweep
    stats: Stats = Stats()
    next_command: str | None = None

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    @property
    def status(self) -> CaseStatus:
        """What this verdict counts as in a sweep."""
        return _CASE_STATUS[self.verdict]

    def __post_init__(self) -> None:
        if self.cases == CaseCounts():
            statuses = [case.status for case in self.results] if self.results else [self.status]
            msgspec.structs.force_setattr(self, "cases", CaseCounts(**Counter(statuses)))

    @classmethod
    def of_unsupported(cls, error: UnsupportedError) -> Self:
        return cls(verdict="unsupported", summary=str(error))

    @classmethod
    def of_sweep(cls, name: str, results: Sequence[Case], assumptions: Sequence[str] = ()) -> Self:
        """A failure outranks an unsupported case, and a sweep in which nothing ran is inconclusive."""
        counts = Counter(case.status for case in results)
        judgement = next((judged for status, judged in _SWEEP_RANKING if counts[status]), "inconclusive")
        tally = ", ".join(f"{counts[status]:,} {status}" for status, _ in _SWEEP_RANKING if counts[status])
        return cls(
            verdict=judgement,
            summary=f"Of {count(len(results), 'case')}: {tally}." if results else "There were no cases to run.",
            sides=(name,),
            results=tuple(results),
            assumptions=tuple(dict.fromkeys(assumptions)),
            stats=Stats(sum(case.instructions for case in results), sum(case.seconds for case in results)),
        )


_CASE_STATUS: dict[Judgement, CaseStatus] = {
    "agree": "passed",
    "ran": "passed",
    "diverge": "failed",
    "fault": "failed",
    "unsupported": "unsupported",
    "inconclusive": "skipped",
}
_SWEEP_RANKING: tuple[tuple[CaseStatus, Judgement], ...] = (
    ("failed", "diverge"),
    ("unsupported", "unsupported"),
    ("passed", "agree"),
    ("skipped", "inconclusive"),
)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
