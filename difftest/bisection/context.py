"""Adds to evidence what reports show beside it: the launches, and the source lines of its instructions."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePosixPath

from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Launch, Source
from difftest.codeobject.kernel import Kernel
from difftest.codeobject.lines import SourceLines
from difftest.errors import BadInputError
from difftest.workload.model import Workload
from difftest.workload.reach import Reach

_HIP_ASSERTION = re.compile(r"([^\0]+?):([1-9]\d{0,8}): .*Device-side assertion")
_lines_of = lru_cache(maxsize=4)(SourceLines)


def add_sources(evidence: Evidence, *sides: Workload) -> None:
    """`sides` are those whose code is known, in order."""
    asserted: dict[int | None, str] = {each.pc: each.message for each in evidence.stops if each.kind == "assertion"}
    for side, dispatch, pc in dict.fromkeys(_mentioned(evidence)):
        if side < len(sides) and dispatch < len(sides[side].dispatches):
            kernel = sides[side].dispatches[dispatch].kernel
            evidence.sources += tuple(sources_of(kernel, side, dispatch, [pc], sides[side].reach, asserted.get(pc)))
    evidence.launches = tuple(
        Launch(kernel.name, kernel.code_object.target.name, kernel.wave_size, each.workgroups, each.workgroup_size)
        for each in sides[0].dispatches
        for kernel in [each.kernel]
    )
    if not sides[0].files:  # a command needs a manifest
        evidence.next_command = ()


def sources_of(
    kernel: Kernel,
    side: int,
    dispatch: int,
    pcs: Iterable[int | None],
    reach: Reach | None = None,
    assertion: str | None = None,
) -> Iterator[Source]:
    """All of HIP's assertions trap in one function of its own, so only the message says where one is."""
    stated, may_quote = _HIP_ASSERTION.match(assertion or ""), reach.holds if reach else None
    for pc in (pc for pc in pcs if pc is not None):
        with suppress(BadInputError):  # damaged DWARF must not cost the verdict
            lines = _lines_of(kernel.code_object)
            if stated:
                yield Source(side, dispatch, pc, *lines.line_in(PurePosixPath(stated[1]), int(stated[2]), may_quote))
            elif found := lines.line_at(pc, may_quote):
                yield Source(side, dispatch, pc, *found)


def _mentioned(evidence: Evidence) -> Iterator[tuple[int, int, int | None]]:
    if site := evidence.blamed:
        yield site.only_on or 0, site.dispatch, site.pc
        yield from ((each.sides[0], step.dispatch, step.pc) for each in site.operands if (step := each.producer))
        for side, steps in enumerate(site.context):
            yield from ((side, step.dispatch, step.pc) for step in steps)
    yield from ((suspect.side, suspect.dispatch, suspect.pc) for suspect in evidence.suspects)
    if evidence.output_map and (store := evidence.output_map.first_wrong_store):
        yield 0, store.dispatch, store.pc
    if len(evidence.sides) == 1:  # otherwise a finding may be either side's
        yield from (
            (0, each.dispatch, pc)
            for each in (*evidence.findings, *evidence.allowed)
            for pc in (each.pc, each.other_pc)
        )
