"""Adds to a verdict what its reports show beside it: the launches, source lines, and a map of a wrong output."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from numpy.typing import NDArray

from difftest.analysis.verdict import Launch, Source, Verdict
from difftest.codeobject.lines import SourceLines
from difftest.errors import BadInputError, DifftestError
from difftest.machine.settings import Settings
from difftest.workload.dtypes import bits_of
from difftest.workload.expect import wrong_elements
from difftest.workload.model import Workload

if TYPE_CHECKING:
    from difftest.bisection.outputs.owners import Owners

_MOST_INSTRUCTIONS_RETRACED = 50_000_000  # some seconds


def with_sources(verdict: Verdict, sides: Sequence[Workload]) -> Verdict:
    """`sides` are those whose code is known, in the verdict's order."""
    lines, sources = cache(SourceLines), []
    for side, dispatch, pc in dict.fromkeys(_mentioned(verdict)):
        if pc is not None and side < len(sides) and dispatch < len(sides[side].dispatches):
            with suppress(BadInputError):  # damaged DWARF must not cost the verdict
                table = lines(sides[side].dispatches[dispatch].kernel.code_object)
                if found := table.line_at(pc):
                    sources.append(Source(side, dispatch, pc, *found))
    launches = tuple(
        Launch(
            each.kernel.name,
            each.kernel.code_object.target.name,
            each.kernel.wave_size,
            each.workgroups,
            each.workgroup_size,
        )
        for each in sides[0].dispatches
    )
    following = verdict.next_command if sides[0].files else None  # a command needs a manifest
    return replace(verdict, sources=tuple(sources), launches=launches, next_command=following)


def _mentioned(verdict: Verdict) -> Iterator[tuple[int, int, int | None]]:
    if divergence := verdict.divergence:
        yield divergence.only_on or 0, divergence.dispatch, divergence.pc
        for side, steps in enumerate(divergence.context):
            yield from ((side, step.dispatch, step.pc) for step in steps)
    yield from ((0, suspect.dispatch, suspect.pc) for suspect in verdict.suspects)
    if verdict.output_map and (store := verdict.output_map.first_wrong_store):
        yield 0, store.dispatch, store.pc
    if len(verdict.sides) == 1:  # otherwise a finding may be either side's
        yield from ((0, each.dispatch, pc) for each in verdict.findings for pc in (each.pc, each.other_pc))


def with_map_of_expectation(verdict: Verdict, start: Workload, finished: Workload, settings: Settings) -> Verdict:
    """`settings` are those of the run, which is repeated from `start` to learn who stored what."""
    from difftest.bisection.outputs.output_map import map_output  # only a failure pays for pyarrow

    name = next(check.buffer for check in verdict.outputs if check.wrong)
    buffer = finished.buffers[name]
    assert buffer.expect
    owners = None
    if verdict.stats.instructions <= _MOST_INSTRUCTIONS_RETRACED:
        owners = _retrace(start, settings)
        if (bits_of(start.buffers[name].data) != bits_of(buffer.data)).any():  # stores race, and the runs differ
            owners = None
    wrong = wrong_elements(buffer.data, buffer.expect).reshape(-1)
    return replace(
        verdict, output_map=map_output(name, buffer, buffer.expect.values, wrong, ("got", "expected"), owners)
    )


def with_map_of_difference(
    verdict: Verdict, start: Workload, outputs: Callable[[int], Mapping[str, NDArray[Any]]]
) -> Verdict:
    """Maps the first buffer in which side B's outputs differ from those of `start`, which is not changed.

    `outputs` is given a limit of instructions.
    """
    from difftest.analysis.elements import OutputJudge
    from difftest.bisection.outputs.output_map import map_output

    if verdict.stats.instructions > _MOST_INSTRUCTIONS_RETRACED:
        return verdict
    finished = start.copy()
    if not (theirs := outputs(_MOST_INSTRUCTIONS_RETRACED)) or not (owners := _retrace(finished, Settings())):
        return verdict
    for name, wrong in OutputJudge(start, finished).wrong(theirs).items():
        return replace(
            verdict, output_map=map_output(name, finished.buffers[name], theirs[name], wrong, ("A", "B"), owners)
        )
    return verdict


def _retrace(workload: Workload, settings: Settings) -> "Owners | None":
    """None if the run does not reach its end."""
    from difftest.bisection.outputs.owners import run_for_owners

    with suppress(DifftestError):  # the verdict stands without a map
        owners, outcome = run_for_owners(workload, settings.limited_to(_MOST_INSTRUCTIONS_RETRACED))
        if not outcome.findings:
            return owners
    return None
