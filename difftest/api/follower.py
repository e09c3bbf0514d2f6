"""Emulates a workload along a capture, taking over what may rightly differ, and compares the two."""

from msgspec.structs import replace

from difftest.analysis import mnemonics
from difftest.analysis.compare import compare_traces
from difftest.analysis.describe import sentence, suspect_at
from difftest.analysis.verdict import Difference, Divergence, Verdict
from difftest.api.side_runs import Emulator, SideRun
from difftest.bisection.captured.addresses import learn_regions, regions_behind
from difftest.bisection.captured.adoption import Adoption, Step
from difftest.bisection.captured.contention import Contention
from difftest.bisection.captured.orders import Misfit
from difftest.bisection.captured.padding import Padding, fetches_arguments
from difftest.bisection.captured.relays import rounded_loads
from difftest.errors import BadInputError
from difftest.machine.address_space import AddressSpace
from difftest.trace.header import Filter, promised_waves
from difftest.trace.reader import Trace
from difftest.trace.regions import name_address
from difftest.trace.wave import Waves
from difftest.wording import count


class Follower:
    def __init__(self, emulator: Emulator, ours: SideRun, theirs: Waves, selection: Filter, limit: int | None) -> None:
        self._emulator, self._ours, self._theirs = emulator, ours, theirs
        self._selection, self._limit = selection, limit
        self._placings: list[set[tuple[str, int]]] = []  # the addresses learnt, if the header has none; the best last
        self._adopts_padding = False  # until it may help, as it stops every wave at each scalar load
        self._captured = set(map(theirs.key, range(len(theirs.keys))))
        self._is_partial = len(theirs.keys) < sum(promised_waves(each, Filter()) for each in theirs.header.dispatches)

    def verdict(self) -> Verdict:
        if self._theirs.header.regions or not self._captured:
            return self._judge()
        self._learn(self._emulator.record(self._ours, self._limit, self._selection), every_wave=False)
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

    def _doubting_addresses(self, verdict: Verdict) -> Verdict:
        known = {name for name, _ in self._placings[-1]}
        if buffers := len(known & self._ours.workload.buffers.keys()):
            note = (
                f"The addresses of {count(buffers, 'buffer')} were learnt from the capture's pointers, taken as right."
            )
            verdict = replace(verdict, notes=(note, *verdict.notes))
        if not (blamed := verdict.divergence):
            return verdict
        known |= {name for name, buffer in self._ours.workload.buffers.items() if buffer.address is not None}
        unknown = regions_behind(blamed, [each for each in self._ours.regions if each.name not in known])
        if unknown and blamed.unobserved:
            summary = (
                f"The sides differ at {blamed.instruction} ({blamed.place}), but the capture's address of {unknown[0]}"
                " could not be learnt. Give it in the header's `regions`."
            )
            return replace(verdict, verdict="inconclusive", summary=summary, divergence=None)
        if blamed.kind == "address" and self._theirs.faulted_rows:
            reason = "the buffers' addresses were learnt from the capture, so a pointer that it loaded may be wrong"
            blamed = replace(blamed, certainty="suspected", unobserved=(*blamed.unobserved, reason))
            return replace(verdict, summary=sentence(blamed), divergence=blamed)
        return verdict

    def _judge(self) -> Verdict:
        """Atomics are left alone at first, as the emulator's own order lets it check more."""
        verdict, whole = self._compare(Adoption(self._ours.workload, self._theirs))
        if not _blames_memory(verdict):
            return verdict
        texts = (text for batch in whole.batches() for text in batch["instruction"].unique().to_pylist())
        if any(map(mnemonics.updates_memory, texts)):
            return self._following_atomics()
        if relays := self._relays(whole):
            return self._compare(Adoption(self._ours.workload, self._theirs, relays))[0]
        return verdict

    def _compare(self, adoption: Adoption, *, surveys: bool = False) -> tuple[Verdict, Trace]:
        """If memory is blamed, or it `surveys`, the trace has every wave of the captured workgroups."""
        emulator, ours, capture = self._emulator, self._ours, self._theirs.trace
        emulator.outcomes.clear()
        padding = Padding(ours.workload, ours.regions) if self._adopts_padding else None
        ours.interventions = list(adoption.interventions(padding))
        trace = emulator.record(ours, self._limit, self._selection)
        # What still differs is past its bound, so the sides' arithmetic now counts as the same.
        header = replace(capture.header, arithmetic=trace.header.arithmetic, regions=tuple(ours.regions))
        verdict = compare_traces(trace, capture.with_header(header))
        if not padding and verdict.divergence and fetches_arguments(verdict.divergence.instruction):
            self._adopts_padding = True
            return self._compare(adoption, surveys=surveys)
        if self._placings and _blames_memory(verdict) and self._learn(trace, every_wave=True):
            return self._compare(adoption, surveys=surveys)
        if (self._is_partial or self._selection.pcs) and (surveys or _blames_memory(verdict)):
            trace = emulator.record(ours, self._limit, Filter(tuple({key.workgroup for key in self._captured})))
            emulator.outcomes.pop()
        notes = list(verdict.notes)
        if padding and padding.differed:
            notes.append("The capture has other bytes between or after the arguments, which were adopted.")
        if adoption.relayed:
            notes.append(f"{count(len(adoption.relayed), 'load')} of what other waves rounded agreed only roughly.")
        if adoption.rounded:
            results = count(len(adoption.rounded), "result")
            notes.append(f"{results} differed within the error bound; the capture's were adopted.")
        return replace(verdict, notes=tuple(notes)), trace

    def _relays(self, whole: Trace) -> set[Step]:
        return set(rounded_loads(whole, self._captured)) if self._is_partial else set()

    def _following_atomics(self) -> Verdict:
        """An adopted load may lead a wave to others, so this goes on until no more are found."""
        relays, unsettled = set[Step](), set[tuple[int, int]]()
        while True:
            adoption = Adoption(self._ours.workload, self._theirs, relays, unsettled)
            verdict, whole = self._compare(adoption, surveys=True)
            contention = Contention(whole, self._theirs, adoption.updates)
            known = len(relays) + len(unsettled)
            if _blames_memory(verdict):
                relays, unsettled = relays | self._relays(whole), unsettled.union(contention.unsettled_loads())
            if len(relays) + len(unsettled) == known:
                break
        if verdict.verdict == "agree" and contention.misfits:
            waves = Waves(whole)
            found = min(
                (_blame(waves, each) for each in contention.misfits), key=lambda each: (each.dispatch, each.step)
            )
            verdict = replace(verdict, verdict="diverge", summary=sentence(found), divergence=found)
        return self._owning_up(verdict, adoption, contention, unsettled)

    def _owning_up(
        self, verdict: Verdict, adoption: Adoption, contention: Contention, unsettled: set[tuple[int, int]]
    ) -> Verdict:
        """Says what was adopted, and withholds a judgement that rests on it."""
        adopted = [each for updates in adoption.updates.values() for each in updates if each.is_adopted]
        unchecked = sum((each.key, each.step, each.lane) not in contention.explained for each in adopted)
        blamed, stops, doubt = verdict.divergence, self._emulator.outcomes[-1].findings, None
        if adopted or adoption.unverified:
            self._ours.finished = None  # its memory is of no run that a machine could make
            if stops and verdict.verdict != "fault" and (not blamed or _blames_memory(verdict)):
                doubt = f"the emulator could not follow the capture's order of atomics: {stops[0].message}"
                self._emulator.outcomes[-1] = replace(self._emulator.outcomes[-1], findings=())
        # A wave that was given another's flag may have run ahead of the data behind it.
        is_open = not blamed or (_blames_memory(verdict) and not mnemonics.updates_memory(blamed.instruction))
        loads = [f"step {step} of {key}, {text}" for (key, step), text in adoption.unverified.items() if is_open]
        if blamed and _blames_memory(verdict) and (blamed.dispatch, blamed.pc) in unsettled:
            loads.append(f"{blamed.place}, {blamed.instruction}")  # a load to LDS, which is not adopted
        if loads and verdict.verdict != "fault":
            doubt = (
                f"{count(len(loads), 'load')} gave other data, as the order of atomics may explain; first {loads[0]}"
            )
        if doubt:
            summary = f"No instruction is blamed, but {doubt}."
            verdict = replace(verdict, verdict="inconclusive", summary=summary, divergence=None)
        if not adopted:
            return verdict
        note = f"{count(len(adopted), 'atomic update')} found other values in the capture, which were adopted."
        if not unchecked:
            note += " Some order of the atomics gives them."
        elif not verdict.divergence:
            caveat = f" The values of {count(unchecked, 'atomic update')} were adopted, and could not be checked."
            verdict = replace(verdict, summary=verdict.summary + caveat)
        return replace(verdict, notes=(*verdict.notes, note))


def _blames_memory(verdict: Verdict) -> bool:
    """For the data that an instruction found there."""
    blamed = verdict.divergence
    if not blamed or blamed.kind != "value":
        return False
    return mnemonics.is_load(blamed.instruction) or mnemonics.updates_memory(blamed.instruction)


def _blame(ours: Waves, misfit: Misfit) -> Divergence:
    first, *others = misfit.updates
    place, digits = name_address(ours.header, first.space, first.address), 2 * first.size + 2
    values = f"{misfit.due:#0{digits}x}", f"{first.seen:#0{digits}x}"
    reason = f"no order of the atomics at {place} gives what each found there in the capture"
    if others:
        reason += f"; the wrong one may instead be step {others[0].step} of {others[0].key}"
    return suspect_at(
        ours.named(first.key), first.step, "value", [Difference(place, max(first.lane, 0), values)], reason
    )
