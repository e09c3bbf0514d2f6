"""Traces both sides whole, or else the stretch in which their digests first differ."""

from msgspec.structs import replace

from difftest.analysis.compare import compare_traces
from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Agreement, Note, Obstacle, Race
from difftest.bisection.emulated.inputs import have_same_start
from difftest.bisection.emulated.window import Interval, first_window
from difftest.bisection.runs import SideRun, Tracer, tracing
from difftest.bisection.side import IsEmulated
from difftest.machine.address_space import AddressSpace
from difftest.machine.checkpoints import INTERVAL
from difftest.machine.recorder import START_SLACK
from difftest.machine.settings import Settings
from difftest.workload.model import Workload

_TRACED_WHOLE = 1_000_000  # instructions
_TRACED_WHOLE_IF_BUILDS_DIFFER = 20_000_000


def against_emulation(workload: Workload, side: IsEmulated, settings: Settings) -> Evidence:
    ours = SideRun(workload, settings)
    theirs = SideRun(*side.counterpart(workload, settings), AddressSpace(workload.copy(), ()).regions)
    same_start = have_same_start(ours.workload, theirs.workload)
    with tracing(bounded=2) as tracer:
        if evidence := _from_the_start(tracer, ours, theirs, same_start):
            return tracer.completing(evidence, ours)
    with tracing(bounded=2) as tracer:
        return tracer.completing(_by_digests(tracer, ours, theirs, same_start), ours)


def _from_the_start(tracer: Tracer, ours: SideRun, theirs: SideRun, same_start: bool) -> Evidence | None:
    """None if the runs are too long, or if as much of their traces as there is room for settles nothing."""
    limit = ours.settings.max_instructions
    # Whole traces can align builds that differ, which digests cannot, so those get them for longer.
    traceable = _TRACED_WHOLE if same_start else _TRACED_WHOLE_IF_BUILDS_DIFFER
    length = ours(traceable).instructions
    if min(length, limit or length) > traceable:
        return None
    # A side that runs far longer has diverged already.
    first, second = tracer.record(ours), tracer.record(theirs, limit=limit or 4 * length + 100_000)
    evidence = compare_traces(first, second, same_initial_memory=same_start)
    if not tracer.is_cut_short:
        return evidence
    evidence.notes.append(Note("untraced-end"))
    return evidence if _blames(evidence, tracer) else None


def _blames(evidence: Evidence, tracer: Tracer) -> bool:
    """A trace that is cut short at a barrier looks like a deadlock."""
    return bool(evidence.site) and not (tracer.is_cut_short and Race("deadlock") in evidence.doubts)


def _by_digests(tracer: Tracer, ours: SideRun, theirs: SideRun, same_start: bool) -> Evidence:
    found = first_window((ours, theirs))
    if not isinstance(found, Interval):
        tracer.runs += found
        agreement = Agreement("digests", compared=found[0].instructions, interval=INTERVAL)
        return Evidence(sides=(ours.workload.name, theirs.workload.name), agreement=agreement)
    start = max(found.start - START_SLACK, *(savepoint.instructions for savepoint in found.savepoints))
    traces = [
        tracer.record(side, limit=found.stop + START_SLACK, start=start, resume=savepoint)
        for side, savepoint in zip((ours, theirs), found.savepoints, strict=True)
    ]
    tracer.runs = [
        replace(run, findings=tuple(each for each in run.findings if each.kind != "endless")) for run in tracer.runs
    ]
    evidence = compare_traces(*traces, same_initial_memory=same_start)
    if not _blames(evidence, tracer):
        obstacle = Obstacle("no-room" if tracer.is_cut_short else "untraceable", stop=found.stop)
        return replace(evidence, site=None, doubts=[], obstacle=obstacle)
    if start:
        evidence.notes.append(Note("untraced-start", start=found.start))
    return evidence
