"""What every report is rendered from. Its fields are the keys of the JSON report; docs/verdicts.md explains them."""

from collections import Counter
from typing import Literal

import msgspec

from difftest.analysis.coverage import KernelCoverage
from difftest.analysis.evidence import Judgement
from difftest.analysis.observations import (
    Coverage,
    Launch,
    NonFinite,
    OutputMap,
    Pattern,
    ProgramEnd,
    Site,
    Slice,
    Source,
    Stats,
    Suspect,
)
from difftest.errors import INTERNAL_ERROR
from difftest.machine.outcome import Finding, Printed
from difftest.workload.expect import OutputCheck

CaseStatus = Literal["passed", "failed", "unsupported", "skipped"]
Standing = CaseStatus | Literal["known", "unexpected pass"]

CRASHED = "difftest crashed"  # begins the reason of such a case

EXIT_STATUS: dict[Judgement, int] = {
    "agree": 0,
    "ran": 0,
    "diverge": 1,
    "fault": 1,
    "unsupported": 3,
    "inconclusive": 4,
}


class Divergence(Site, frozen=True, kw_only=True):
    """The blamed instruction, placed as on the first side."""

    certainty: Literal["proved", "suspected"]
    unobserved: tuple[str, ...] = ()  # why it is only suspected
    hints: tuple[str, ...] = ()  # causes that explain every differing lane


class TileShare(msgspec.Struct, frozen=True):
    checked: int
    total: int


class Case(msgspec.Struct, frozen=True, kw_only=True):
    """One member of a sweep."""

    name: str
    status: CaseStatus
    reason: str = ""
    command: str = ""  # reproduces it alone
    instructions: int = 0
    seconds: float = 0.0
    known: str | None = None  # why a file of known failures lists it, if it passed or failed as described there
    tiles: TileShare | None = None  # if only some of a GEMM's were run

    @property
    def crashed(self) -> bool:
        return self.reason.startswith(CRASHED)

    @property
    def standing(self) -> Standing:
        """Its status, in the light of the known failures."""
        if self.known is None:
            return self.status
        return "unexpected pass" if self.status == "passed" else "known"


class CaseCounts(msgspec.Struct, frozen=True):
    passed: int = 0
    failed: int = 0
    unsupported: int = 0
    skipped: int = 0


class Report(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    verdict: Judgement
    summary: str  # the answer in one sentence
    sides: tuple[str, ...] = ()  # what was judged: one workload or sweep, or two sides
    divergence: Divergence | None = None
    findings: tuple[Finding, ...] = ()
    hazards_checked: bool = False
    compared: Coverage | None = None
    outputs: tuple[OutputCheck, ...] = ()
    coverage: tuple[KernelCoverage, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    suspects: tuple[Suspect, ...] = ()  # the likeliest first
    non_finite: tuple[NonFinite, ...] = ()  # what made a NaN or an infinity, and then what led to that
    reproduced_by: tuple[str, ...] = ()  # fault models that give the other side's outputs
    slices: tuple[Slice, ...] = ()
    runs: int = 0  # of an executor
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    cases: CaseCounts = CaseCounts()  # always counted from `results`, or else from `verdict`
    results: tuple[Case, ...] = ()  # of a sweep
    stats: Stats = Stats()
    next_command: str | None = None
    program: ProgramEnd | None = None  # under `app`
    printed: Printed | None = None  # by the kernels, on the emulator
    launches: tuple[Launch, ...] = ()
    sources: tuple[Source, ...] = ()  # of the instructions named above, where there is DWARF
    output_map: OutputMap | msgspec.UnsetType = msgspec.UNSET

    @property
    def exit_status(self) -> int:
        standings = {case.standing for case in self.results}
        if standings & {"failed", "unexpected pass"}:
            return EXIT_STATUS["diverge"]
        if "unsupported" in standings:
            return INTERNAL_ERROR if any(case.crashed for case in self.results) else EXIT_STATUS["unsupported"]
        return 0 if "known" in standings else EXIT_STATUS[self.verdict]

    @property
    def status(self) -> CaseStatus:
        """What this verdict counts as in a sweep."""
        return _CASE_STATUS[self.verdict]

    def as_case(self, name: str, command: str) -> Case:
        reason = "" if self.status == "passed" else self.summary
        instructions, seconds = self.stats.instructions, self.stats.seconds
        return Case(
            name=name, status=self.status, reason=reason, command=command, instructions=instructions, seconds=seconds
        )

    def __post_init__(self) -> None:
        statuses: list[str] = [case.status for case in self.results] if self.results else [self.status]
        msgspec.structs.force_setattr(self, "cases", CaseCounts(**Counter(statuses)))


_CASE_STATUS: dict[Judgement, CaseStatus] = {
    "agree": "passed",
    "ran": "passed",
    "diverge": "failed",
    "fault": "failed",
    "unsupported": "unsupported",
    "inconclusive": "skipped",
}
