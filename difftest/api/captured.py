"""Bisects against what another tool recorded."""

import msgspec

from difftest.analysis import mnemonics
from difftest.analysis.captures.addresses import learn_regions
from difftest.analysis.captures.adoption import Adoption
from difftest.analysis.captures.instants import judge_dump
from difftest.analysis.captures.paths import judge_paths
from difftest.analysis.captures.reads import judge_reads
from difftest.analysis.captures.relays import rounded_loads
from difftest.analysis.compare import compare_traces
from difftest.analysis.describe import sentence
from difftest.analysis.verdict import Verdict
from difftest.api.side_runs import Emulator, SideRun
from difftest.errors import BadInputError
from difftest.machine.address_space import AddressSpace
from difftest.trace.header import Filter, promised_waves
from difftest.trace.importers.debug_agent import Dump
from difftest.trace.importers.paths import PathCapture
from difftest.trace.index import TraceIndex
from difftest.trace.reader import Trace
from difftest.trace.wave import Waves
from difftest.wording import count

_ELSEWHERE = 0x1357_9BDF_1000  # a distance that changes both halves of every address


def against_trace(emulator: Emulator, ours: SideRun, capture: Trace, limit: int | None) -> Verdict:
    theirs = Waves(capture)
    selection, header = _held_by(theirs), capture.header
    if not header.regions and len(theirs.keys):
        learnt = learn_regions(ours.workload, Waves(emulator.record(ours, limit, selection)), theirs)
        emulator.outcomes.clear()
        try:
            ours.regions = AddressSpace(ours.workload.copy(), learnt).regions
        except BadInputError:  # they overlap, so one of those values is itself wrong
            ours.regions = AddressSpace(ours.workload.copy(), ()).regions
        header = msgspec.structs.replace(header, regions=tuple(ours.regions))
    verdict = _adopting(emulator, ours, capture.with_header(header), Adoption(ours.workload, theirs), selection, limit)
    is_partial = len(theirs.keys) < sum(promised_waves(dispatch, Filter()) for dispatch in header.dispatches)
    if is_partial and verdict.divergence and mnemonics.is_load(verdict.divergence.instruction):
        captured, ours.interventions = set(map(theirs.key, range(len(theirs.keys)))), ()
        whole = emulator.record(ours, limit, Filter(tuple({key.workgroup for key in captured})))
        emulator.outcomes.pop()
        if relays := set(rounded_loads(whole, captured)):
            emulator.outcomes.clear()
            adoption = Adoption(ours.workload, theirs, relays)
            verdict = _adopting(emulator, ours, capture.with_header(header), adoption, selection, limit)
    if verdict.verdict == "inconclusive" and selection != header.filter:
        note = "If the capture is meant to hold only these waves, list them in its header's `filter`."
        verdict = msgspec.structs.replace(verdict, notes=(*verdict.notes, note))
    return verdict


def _adopting(
    emulator: Emulator, ours: SideRun, capture: Trace, adoption: Adoption, selection: Filter, limit: int | None
) -> Verdict:
    ours.interventions = list(adoption.interventions())
    first = emulator.record(ours, limit, selection)
    # What still differs is past its bound, so the sides' arithmetic now counts as the same.
    header = msgspec.structs.replace(capture.header, arithmetic=first.header.arithmetic)
    verdict = compare_traces(first, capture.with_header(header))
    notes = list(verdict.notes)
    if adoption.relayed:
        notes.append(f"{count(adoption.relayed, 'load')} of what other waves rounded agreed only roughly.")
    if adoption.rounded:
        notes.append(
            f"{count(adoption.rounded, 'result')} differed within the error bound; the capture's were adopted."
        )
    return msgspec.structs.replace(verdict, notes=tuple(notes))


def against_unnamed_waves(emulator: Emulator, ours: SideRun, capture: PathCapture | Dump, limit: int | None) -> Verdict:
    first = emulator.record(ours, limit)
    if isinstance(capture, PathCapture) and not capture.reads:
        return judge_paths(Waves(first), capture)
    regions = [msgspec.structs.replace(each, address=each.address - _ELSEWHERE) for each in first.header.regions]
    moved = emulator.record(SideRun(ours.workload, regions=[each for each in regions if each.address > 0]), limit)
    emulator.outcomes.pop()
    if isinstance(capture, Dump):
        return judge_dump(Waves(first), Waves(moved), capture)
    found = judge_reads(waves := Waves(first), Waves(moved), capture)
    if isinstance(found, int):
        return judge_paths(waves, capture, found)
    return Verdict(verdict="diverge", summary=sentence(found), sides=(first.name, capture.name), divergence=found)


def _held_by(index: TraceIndex) -> Filter:
    """The trace's own filter, narrowed to the waves that it holds."""
    header = index.header
    if len(index.keys) >= sum(promised_waves(dispatch, header.filter) for dispatch in header.dispatches):
        return header.filter
    if header.filter.pcs or index.faulted_rows:  # a missing wave may then be a symptom
        return header.filter
    keys = [index.key(wave) for wave in range(len(index.keys))]
    return Filter(tuple(sorted({key.workgroup for key in keys})), tuple(sorted({key.wave for key in keys})))
