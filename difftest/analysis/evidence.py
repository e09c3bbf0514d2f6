"""What a run or a comparison has shown. Strategies add to it, and the verdict follows from it once, at the end."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import msgspec
from numpy.typing import NDArray

from difftest.analysis.coverage import Tally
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
    Step,
    Suspect,
)
from difftest.analysis.remarks import Licence, Remark
from difftest.machine.outcome import Finding, Hazards, Printed, Run
from difftest.workload.expect import OutputCheck

Judgement = Literal["agree", "diverge", "fault", "unsupported", "inconclusive", "ran"]


class Evidence(msgspec.Struct, kw_only=True):
    sides: tuple[str, ...] = ()
    site: Site | None = None
    doubts: list[Remark] = []  # that the site is the cause
    load_offset: int | None = None  # of the other side's addresses, where only a load's results were seen
    patterns: tuple[Pattern, ...] = ()  # of outputs that differ between the sides
    models: Mapping[str, bool] = {}  # fault models that give the other side's outputs, and whether byte for byte
    shared_fault: Step | None = None  # where both sides stop
    obstacle: Remark | None = None
    agreement: Remark | None = None
    stops: tuple[Finding, ...] = ()  # of the emulator
    hazards: Hazards | None = None
    outputs: tuple[OutputCheck, ...] = ()  # against `expect`
    program: ProgramEnd | None = None
    refusal: str = ""  # what was not supported

    # The rest explains the judgement, and never changes it.
    slices: tuple[Slice, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    non_finite: tuple[NonFinite, ...] = ()
    notes: list[Remark] = []
    printed: Printed | None = None
    assumptions: tuple[str, ...] = ()
    compared: Coverage | None = None
    tallies: tuple[Tally, ...] = ()
    stats: Stats = Stats()
    runs: int = 0  # of an executor
    observed: Mapping[str, NDArray[Any]] = {}  # what its first run left
    next_command: Sequence[str] = ()  # the arguments of `difftest`
    launches: tuple[Launch, ...] = ()
    sources: tuple[Source, ...] = ()
    output_map: OutputMap | None = None

    @classmethod
    def of_run(cls, name: str, run: Run) -> Self:
        stats = Stats(run.instructions, run.seconds)
        return cls(
            sides=(name,),
            stops=run.findings,
            hazards=run.hazards,
            assumptions=run.assumptions,
            stats=stats,
            printed=run.printed,
        )

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those that fail."""
        return (*self.stops, *(each for each in (self.hazards or Hazards()).findings if not each.allowed))

    @property
    def races(self) -> tuple[Finding, ...]:
        """Those that fail, and that another schedule may bring out."""
        return tuple(each for each in self.findings if each.kind in ("race", "missing-wait"))

    @property
    def allowed(self) -> tuple[Finding, ...]:
        return tuple(each for each in (self.hazards or Hazards()).findings if each.allowed)

    @property
    def licence(self) -> Remark | None:
        return next((doubt for doubt in self.doubts if isinstance(doubt, Licence)), None)

    @property
    def blamed(self) -> Site | None:
        return None if self.licence else self.site

    @property
    def is_proved(self) -> bool:
        return self.site is not None and not self.doubts

    @property
    def judgement(self) -> Judgement:
        if self.licence:
            return "inconclusive"
        if self.site or self.patterns:
            return "diverge"
        if self.obstacle:
            return "inconclusive"
        if self.shared_fault or self.findings:
            return "fault"
        if self.refusal:
            return "unsupported"
        if self.program and self.program.status:
            return "fault"
        if any(check.wrong for check in self.outputs):  # even if another side is wrong alike
            return "diverge"
        return "agree" if self.agreement or any(check.elements for check in self.outputs) else "ran"
