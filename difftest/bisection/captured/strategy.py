"""Bisects against what another tool recorded."""

import msgspec

from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Licence, Note
from difftest.bisection.captured.follower import Follower
from difftest.bisection.captured.instants import judge_dump
from difftest.bisection.captured.paths import judge_paths
from difftest.bisection.captured.reads import judge_reads
from difftest.bisection.captured.variation import varying_source
from difftest.bisection.runs import SideRun, Tracer, tracing
from difftest.machine.settings import Settings
from difftest.trace.header import Filter, promised_waves
from difftest.trace.importers.debug_agent import Dump
from difftest.trace.importers.formats import Capture
from difftest.trace.importers.paths import PathCapture
from difftest.trace.index import TraceIndex
from difftest.trace.reader import Trace
from difftest.trace.wave import Waves
from difftest.workload.model import Workload

_ELSEWHERE = 0x1357_9BDF_1000  # a distance that changes both halves of every address


def against_capture(workload: Workload, capture: Capture, settings: Settings) -> Evidence:
    ours = SideRun(workload, settings)
    with tracing() as tracer:
        if isinstance(capture, Trace):
            evidence = _against_trace(tracer, ours, capture)
        else:
            waves = Waves(tracer.record(ours))
            evidence = _against_unnamed_waves(tracer, ours, waves, capture)
            evidence.sides = workload.name, capture.name
            if evidence.site and (source := varying_source(waves, evidence.site)):
                evidence.doubts.append(Licence("varying-source", instruction=source))
        is_ours = isinstance(capture, Trace) and capture.header.producer == "difftest"
        if evidence.site and not is_ours and any(run.printed for run in tracer.runs):
            evidence.doubts.append(Licence("printing"))
        return tracer.completing(evidence, ours)


def _against_trace(tracer: Tracer, ours: SideRun, capture: Trace) -> Evidence:
    ours.regions, theirs = capture.header.regions, Waves(capture)
    selection = _held_by(theirs)
    evidence = Follower(tracer, ours, theirs, selection).evidence()
    if evidence.judgement == "inconclusive" and selection != capture.header.filter:
        evidence.notes.append(Note("unlisted-waves"))
    return evidence


def _against_unnamed_waves(tracer: Tracer, ours: SideRun, waves: Waves, capture: PathCapture | Dump) -> Evidence:
    if isinstance(capture, PathCapture) and not capture.reads:
        return judge_paths(waves, capture)
    regions = [msgspec.structs.replace(each, address=each.address - _ELSEWHERE) for each in waves.header.regions]
    moved = Waves(tracer.record(SideRun(ours.workload, ours.settings, [each for each in regions if each.address > 0])))
    tracer.runs.pop()
    return judge_dump(waves, moved, capture) if isinstance(capture, Dump) else judge_reads(waves, moved, capture)


def _held_by(index: TraceIndex) -> Filter:
    """The trace's own filter, narrowed to the waves that it holds."""
    header = index.header
    if len(index.keys) >= sum(promised_waves(dispatch, header.filter) for dispatch in header.dispatches):
        return header.filter
    if header.filter.pcs or index.faulted_rows:  # a missing wave may then be a symptom
        return header.filter
    keys = [index.key(wave) for wave in range(len(index.keys))]
    return Filter(tuple(sorted({key.workgroup for key in keys})), tuple(sorted({key.wave for key in keys})))
