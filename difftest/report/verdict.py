"""The answer of every judging command. It is made here, once, and nobody edits it."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Self

import msgspec
from msgspec.structs import asdict

from difftest.analysis.coverage import KernelCoverage, coverage_of
from difftest.analysis.evidence import Evidence, Judgement
from difftest.analysis.observations import Stats
from difftest.analysis.remarks import Caveat
from difftest.errors import UnsupportedError
from difftest.report.hints import hints_of
from difftest.report.record import Case, CaseStatus, Divergence, Report
from difftest.report.sentences import program_sentence, store_sentence, summary, word
from difftest.wording import count

_SWEEP_RANKING: dict[CaseStatus, Judgement] = {
    "failed": "diverge",
    "unsupported": "unsupported",
    "passed": "agree",
    "skipped": "inconclusive",
}


class Verdict(Report, frozen=True, kw_only=True):
    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        return cls(
            verdict=evidence.judgement,
            summary=summary(evidence),
            sides=evidence.sides,
            divergence=_divergence(evidence),
            findings=(*evidence.findings, *evidence.allowed),
            hazards_checked=bool(evidence.hazards and evidence.hazards.are_checked),
            compared=evidence.compared,
            outputs=evidence.outputs,
            coverage=coverage_of(evidence.tallies),
            patterns=evidence.patterns,
            suspects=evidence.suspects,
            non_finite=evidence.non_finite,
            reproduced_by=tuple(evidence.models),
            slices=evidence.slices,
            runs=evidence.runs,
            notes=tuple(_notes(evidence)),
            assumptions=evidence.assumptions,
            stats=evidence.stats,
            next_command=shlex.join(["difftest", *evidence.next_command]) if evidence.next_command else None,
            program=evidence.program,
            printed=evidence.printed,
            launches=evidence.launches,
            sources=evidence.sources,
            output_map=evidence.output_map or msgspec.UNSET,
        )

    @classmethod
    def of_unsupported(cls, error: UnsupportedError, *sides: str) -> Self:
        return cls(verdict="unsupported", summary=str(error), sides=sides)

    @classmethod
    def of_sweep(
        cls,
        name: str,
        cases: Sequence[Case],
        assumptions: Sequence[str] = (),
        notes: Sequence[str] = (),
        next_command: str | None = None,
        *,
        hazards_checked: bool = False,
        outputs_checked: bool = True,
        coverage: Sequence[KernelCoverage] = (),
    ) -> Self:
        """A failure outranks an unsupported case, and a sweep in which nothing ran is inconclusive."""
        counts = Counter(case.status for case in cases)
        statuses = [status for status in _SWEEP_RANKING if counts[status]]
        tally = f"Of {count(len(cases), 'case')}: {', '.join(f'{counts[each]:,} {each}' for each in statuses)}."
        judgement = _SWEEP_RANKING[statuses[0] if cases else "skipped"]
        return cls(
            verdict=judgement if outputs_checked else "ran",
            summary=" ".join([tally, *_partial_cases(cases), *_known_failures(cases)])
            if cases
            else "There were no cases to run.",
            sides=(name,),
            hazards_checked=hazards_checked,
            notes=tuple(dict.fromkeys(notes)),
            assumptions=tuple(dict.fromkeys(assumptions)),
            results=tuple(cases),
            coverage=tuple(coverage),
            stats=Stats(sum(case.instructions for case in cases), sum(case.seconds for case in cases)),
            next_command=next_command,
        )

    def __bool__(self) -> bool:
        """Whether something was checked, and passed. So `assert run(workload)` means what it seems to."""
        return self.verdict != "ran" and not self.exit_status

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from difftest.report.notebook import mime_bundle  # only a notebook pays for the renderers

        return mime_bundle(self)


def _divergence(evidence: Evidence) -> Divergence | None:
    if not (site := evidence.blamed):
        return None
    return Divergence(
        **asdict(site),
        certainty="proved" if evidence.is_proved else "suspected",
        unobserved=tuple(dict.fromkeys(map(word, evidence.doubts))),
        hints=hints_of(site, evidence.load_offset),
    )


def _notes(evidence: Evidence) -> Iterator[str]:
    notes = (note for note in evidence.notes if not isinstance(note, Caveat))
    yield from (word(note) for note in notes if note.facts.get("difference") not in evidence.doubts)
    if evidence.program and (evidence.findings or evidence.site or evidence.obstacle) and evidence.program.dispatches:
        yield program_sentence(evidence.program)
    if evidence.slices and evidence.judgement == "fault":
        yield f"Up to that point: {store_sentence(evidence.slices[0])}"
    yield from evidence.hazards.omitted if evidence.hazards else ()


def _partial_cases(cases: Sequence[Case]) -> Iterator[str]:
    if shares := [case.tiles for case in cases if case.tiles]:
        checked, total = sum(each.checked for each in shares), sum(each.total for each in shares)
        yield f"{count(len(shares), 'case')} ran only in part: {checked:,} of {count(total, 'tile')}."


def _known_failures(cases: Sequence[Case]) -> Iterator[str]:
    standings = Counter(case.standing for case in cases)
    if standings["known"]:
        new = standings["failed"] + standings["unsupported"]
        yield f"Known failures: {standings['known']:,}; new: {new or 'none'}."
    if standings["unexpected pass"]:
        yield f"{count(standings['unexpected pass'], 'case')} passed unexpectedly."
