"""Adds to evidence what reports show beside it: the launches, and the source lines of its instructions."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Launch, Source
from difftest.codeobject.lines import SourceLines
from difftest.errors import BadInputError
from difftest.workload.model import Workload


def add_sources(evidence: Evidence, *sides: Workload) -> None:
    """`sides` are those whose code is known, in order."""
    lines = cache(SourceLines)
    for side, dispatch, pc in dict.fromkeys(_mentioned(evidence)):
        if pc is not None and side < len(sides) and dispatch < len(sides[side].dispatches):
            with suppress(BadInputError):  # damaged DWARF must not cost the verdict
                if found := lines(sides[side].dispatches[dispatch].kernel.code_object).line_at(pc):
                    evidence.sources += (Source(side, dispatch, pc, *found),)
    evidence.launches = tuple(
        Launch(kernel.name, kernel.code_object.target.name, kernel.wave_size, each.workgroups, each.workgroup_size)
        for each in sides[0].dispatches
        for kernel in [each.kernel]
    )
    if not sides[0].files:  # a command needs a manifest
        evidence.next_command = ()


def _mentioned(evidence: Evidence) -> Iterator[tuple[int, int, int | None]]:
    if site := evidence.blamed:
        yield site.only_on or 0, site.dispatch, site.pc
        for side, steps in enumerate(site.context):
            yield from ((side, step.dispatch, step.pc) for step in steps)
    yield from ((0, suspect.dispatch, suspect.pc) for suspect in evidence.suspects)
    if evidence.output_map and (store := evidence.output_map.first_wrong_store):
        yield 0, store.dispatch, store.pc
    if len(evidence.sides) == 1:  # otherwise a finding may be either side's
        yield from ((0, each.dispatch, pc) for each in evidence.findings for pc in (each.pc, each.other_pc))
