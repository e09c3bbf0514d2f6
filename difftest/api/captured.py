"""Bisects against what another tool recorded."""

import msgspec

from difftest.analysis.describe import sentence
from difftest.analysis.verdict import Verdict
from difftest.api.follower import Follower
from difftest.api.side_runs import Emulator, SideRun
from difftest.bisection.captured.instants import judge_dump
from difftest.bisection.captured.paths import judge_paths
from difftest.bisection.captured.reads import judge_reads
from difftest.bisection.captured.variation import varying_source
from difftest.trace.header import Filter, promised_waves
from difftest.trace.importers.debug_agent import Dump
from difftest.trace.importers.paths import PathCapture
from difftest.trace.index import TraceIndex
from difftest.trace.reader import Trace
from difftest.trace.wave import Waves

_ELSEWHERE = 0x1357_9BDF_1000  # a distance that changes both halves of every address


def against_trace(emulator: Emulator, ours: SideRun, capture: Trace, limit: int | None) -> Verdict:
    theirs = Waves(capture)
    selection = _held_by(theirs)
    verdict = Follower(emulator, ours, theirs, selection, limit).verdict()
    if verdict.verdict == "inconclusive" and selection != capture.header.filter:
        note = "If the capture is meant to hold only these waves, list them in its header's `filter`."
        verdict = msgspec.structs.replace(verdict, notes=(*verdict.notes, note))
    return verdict


def against_unnamed_waves(emulator: Emulator, ours: SideRun, capture: PathCapture | Dump, limit: int | None) -> Verdict:
    waves = Waves(emulator.record(ours, limit))
    verdict = _matched(emulator, ours, waves, capture, limit)
    if (blamed := verdict.divergence) and (source := varying_source(waves, blamed)):
        summary = (
            f"The sides differ at {blamed.instruction} ({blamed.place}), but that depends on {source},"
            " which may rightly give another result."
        )
        return msgspec.structs.replace(verdict, verdict="inconclusive", summary=summary, divergence=None)
    return verdict


def _matched(
    emulator: Emulator, ours: SideRun, waves: Waves, capture: PathCapture | Dump, limit: int | None
) -> Verdict:
    if isinstance(capture, PathCapture) and not capture.reads:
        return judge_paths(waves, capture)
    regions = [msgspec.structs.replace(each, address=each.address - _ELSEWHERE) for each in waves.header.regions]
    moved = emulator.record(SideRun(ours.workload, regions=[each for each in regions if each.address > 0]), limit)
    emulator.outcomes.pop()
    if isinstance(capture, Dump):
        return judge_dump(waves, Waves(moved), capture)
    found = judge_reads(waves, Waves(moved), capture)
    if isinstance(found, int):
        return judge_paths(waves, capture, found)
    return Verdict(verdict="diverge", summary=sentence(found), sides=(waves.trace.name, capture.name), divergence=found)


def _held_by(index: TraceIndex) -> Filter:
    """The trace's own filter, narrowed to the waves that it holds."""
    header = index.header
    if len(index.keys) >= sum(promised_waves(dispatch, header.filter) for dispatch in header.dispatches):
        return header.filter
    if header.filter.pcs or index.faulted_rows:  # a missing wave may then be a symptom
        return header.filter
    keys = [index.key(wave) for wave in range(len(index.keys))]
    return Filter(tuple(sorted({key.workgroup for key in keys})), tuple(sorted({key.wave for key in keys})))
