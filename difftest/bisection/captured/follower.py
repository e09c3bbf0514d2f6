"""Emulates a workload along a capture, taking over what may rightly differ, and compares the two."""

from msgspec.structs import replace

from difftest.analysis.compare import compare_traces
from difftest.analysis.describe import suspect_at
from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Difference
from difftest.analysis.remarks import Caveat, Licence, Note, Obstacle, Race, Remark, Unseen
from difftest.bisection.captured.addresses import learn_regions, regions_behind
from difftest.bisection.captured.adoption import Adoption, Step
from difftest.bisection.captured.contention import Contention
from difftest.bisection.captured.orders import Misfit
from difftest.bisection.captured.padding import Padding, fetches_arguments
from difftest.bisection.captured.relays import rounded_loads
from difftest.bisection.runs import SideRun, Tracer
from difftest.errors import BadInputError
from difftest.machine.address_space import AddressSpace
from difftest.semantics.catalog import facts_of
from difftest.trace.header import Filter, promised_waves
from difftest.trace.index import WaveKey
from difftest.trace.reader import Trace
from difftest.trace.regions import name_address
from difftest.trace.wave import Waves


class Follower:
    def __init__(self, tracer: Tracer, ours: SideRun, theirs: Waves, selection: Filter) -> None:
        self._tracer, self._ours, self._theirs = tracer, ours, theirs
        self._selection = selection
        self._placings: list[set[tuple[str, int]]] = []  # the addresses learnt, if the header has none; the best last
        self._adopts_padding = False  # until it may help, as it stops every wave at each scalar load
        self._captured = set(map(theirs.key, range(len(theirs.keys))))
        self._is_partial = len(theirs.keys) < sum(promised_waves(each, Filter()) for each in theirs.header.dispatches)

    def evidence(self) -> Evidence:
        if self._theirs.header.regions or not self._captured:
            return self._judge()
        self._learn(self._tracer.record(self._ours, self._selection), every_wave=False)
        return self._doubting_addresses(self._judge())

    def _learn(self, trace: Trace, *, every_wave: bool) -> bool:
        """Whether that moves anything."""
        workload = self._ours.workload
        learnt = learn_regions(workload, Waves(trace), self._theirs, every_wave=every_wave)
        if (placing := {(each.name, each.address) for each in learnt}) in self._placings:
            return False
        self._placings.append(placing)
        try:
            self._ours.regions = AddressSpace(workload.copy(), learnt).regions
        except BadInputError:  # one lies on a buffer whose address the workload gives, or outside guest memory
            self._placings.append(set())
            self._ours.regions = AddressSpace(workload.copy(), ()).regions
        return True

    def _doubting_addresses(self, evidence: Evidence) -> Evidence:
        known = {name for name, _ in self._placings[-1]}
        if buffers := len(known & self._ours.workload.buffers.keys()):
            evidence.notes.insert(0, Note("learnt-addresses", buffers=buffers))
        if not (site := evidence.site):
            return evidence
        known |= {name for name, buffer in self._ours.workload.buffers.items() if buffer.address is not None}
        unknown = regions_behind(site, [each for each in self._ours.regions if each.name not in known])
        if unknown and evidence.doubts:
            evidence.doubts.append(Licence("unknown-address", region=unknown[0]))
        elif site.kind == "address" and self._theirs.faulted_rows:
            evidence.doubts.append(Unseen("learnt-addresses"))
        return evidence

    def _judge(self) -> Evidence:
        """Atomics are left alone at first, as the emulator's own order lets it check more."""
        evidence, whole = self._compare(Adoption(self._ours.workload, self._theirs))
        if not _blames_memory(evidence):
            return evidence
        texts = (text for batch in whole.batches() for text in batch["instruction"].unique().to_pylist())
        if any(facts_of(text).is_atomic for text in texts):
            return self._following_atomics()
        if relays := self._relays(whole):
            return self._compare(Adoption(self._ours.workload, self._theirs, relays))[0]
        return evidence

    def _compare(self, adoption: Adoption, *, surveys: bool = False) -> tuple[Evidence, Trace]:
        """If memory is blamed, or it `surveys`, the trace has every wave of the captured workgroups."""
        tracer, ours, capture = self._tracer, self._ours, self._theirs.trace
        tracer.runs.clear()
        padding = Padding(ours.workload, ours.regions) if self._adopts_padding else None
        ours.interventions = list(adoption.interventions(padding))
        trace = tracer.record(ours, self._selection)
        # What still differs is past its bound, so the sides' arithmetic now counts as the same.
        header = replace(capture.header, arithmetic=trace.header.arithmetic, regions=tuple(ours.regions))
        evidence = compare_traces(trace, capture.with_header(header))
        if (filtered := Note("filtered", side="first")) in evidence.notes:  # we chose that filter, to suit the capture
            evidence.notes.remove(filtered)
            if Note("filtered", side="second") not in evidence.notes:
                evidence.notes.insert(0, Note("partial-capture"))
        if not padding and evidence.site and fetches_arguments(evidence.site.instruction):
            self._adopts_padding = True
            return self._compare(adoption, surveys=surveys)
        if self._placings and _blames_memory(evidence) and self._learn(trace, every_wave=True):
            return self._compare(adoption, surveys=surveys)
        if (self._is_partial or self._selection.pcs) and (surveys or _blames_memory(evidence)):
            trace = tracer.record(ours, Filter(tuple({key.workgroup for key in self._captured})))
            tracer.runs.pop()
        if padding and padding.differed:
            evidence.notes.append(Note("adopted-padding"))
        if adoption.relayed:
            evidence.notes.append(Note("adopted-relays", loads=len(adoption.relayed)))
        if adoption.rounded:
            evidence.notes.append(Note("adopted-rounding", results=len(adoption.rounded)))
        return evidence, trace

    def _relays(self, whole: Trace) -> set[Step]:
        return set(rounded_loads(whole, self._captured)) if self._is_partial else set()

    def _following_atomics(self) -> Evidence:
        """An adopted load may lead a wave to others, so this goes on until no more are found."""
        relays, unsettled = set[Step](), set[tuple[int, int]]()
        while True:
            adoption = Adoption(self._ours.workload, self._theirs, relays, unsettled)
            evidence, whole = self._compare(adoption, surveys=True)
            contention = Contention(whole, self._theirs, adoption.updates)
            known = len(relays) + len(unsettled)
            if _blames_memory(evidence):
                relays, unsettled = relays | self._relays(whole), unsettled.union(contention.unsettled_loads())
            if len(relays) + len(unsettled) == known:
                break
        if evidence.agreement and contention.misfits:
            first = min(contention.misfits, key=lambda each: (each.updates[0].key.dispatch, each.updates[0].step))
            found = _blame(Waves(whole), first)
            evidence.site, evidence.doubts, evidence.agreement = found.site, found.doubts, None
        adopted = [each for updates in adoption.updates.values() for each in updates if each.is_adopted]
        if obstacle := self._obstacle(evidence, adoption, bool(adopted), unsettled):
            evidence.site, evidence.doubts, evidence.obstacle = None, [], obstacle
        unchecked = sum((each.key, each.step, each.lane) not in contention.explained for each in adopted)
        if adopted:
            evidence.notes.append(Note("adopted-atomics" if unchecked else "adopted-order", updates=len(adopted)))
        if unchecked and not evidence.site:
            evidence.notes.append(Caveat("unchecked-atomics", updates=unchecked))
        return evidence

    def _obstacle(
        self, evidence: Evidence, adoption: Adoption, has_adopted: bool, unsettled: set[tuple[int, int]]
    ) -> Remark | None:
        """To a judgement that rests on what was adopted."""
        site, runs, obstacle = evidence.site, self._tracer.runs, None
        if has_adopted or adoption.unverified:
            self._ours.finished = None  # its memory is of no run that a machine could make
            if runs[-1].findings and not evidence.shared_fault and (not site or _blames_memory(evidence)):
                obstacle = Obstacle("atomics-unfollowed", reason=runs[-1].findings[0].message)
                runs[-1] = replace(runs[-1], findings=())
        # A wave that was given another's flag may have run ahead of the data behind it.
        is_open = not site or (_blames_memory(evidence) and not facts_of(site.instruction).is_atomic)
        loads: list[tuple[WaveKey, int, str | None]] = [
            (*at, text) for at, text in adoption.unverified.items() if is_open
        ]
        if site and _blames_memory(evidence) and (site.dispatch, site.pc) in unsettled:  # to LDS, so not adopted
            loads.append((WaveKey(site.dispatch, site.workgroup, site.wave), site.step, site.instruction))
        if not loads or evidence.shared_fault:
            return obstacle
        wave, step, text = loads[0]
        return Obstacle("loads-after-atomics", loads=len(loads), step=step, wave=wave, instruction=text)


def _blames_memory(evidence: Evidence) -> bool:
    """For the data that an instruction found there."""
    blamed = evidence.site
    if not blamed or blamed.kind != "value":
        return False
    return facts_of(blamed.instruction).is_load


def _blame(ours: Waves, misfit: Misfit) -> Evidence:
    first, *others = misfit.updates
    place, digits = name_address(ours.header, first.space, first.address), 2 * first.size + 2
    values = f"{misfit.due:#0{digits}x}", f"{first.seen:#0{digits}x}"
    doubt = Race("atomic-order", place=place)
    if others:
        doubt = Race("atomic-order-of-two", place=place, step=others[0].step, wave=others[0].key)
    return suspect_at(
        ours.named(first.key), first.step, "value", [Difference(place, max(first.lane, 0), values)], doubt
    )
