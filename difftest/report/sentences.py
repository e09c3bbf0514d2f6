"""Puts evidence into words."""

import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from string import Formatter
from typing import Any

from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import SYNCHRONISATION, NonFinite, ProgramEnd, Site, Slice, Step
from difftest.analysis.remarks import Caveat, OtherStart, Remark
from difftest.report.phrases import PHRASES
from difftest.wording import count, ranges, wave_name
from difftest.workload.allowances import OVER_READ

_DEEDS = {
    "value": "gives a different value",
    "address": "touches different memory",
    "exec": "leaves a different EXEC",
    "control": "sends the wave a different way",
}


class _Wording(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Remark):
            return word(value)
        if isinstance(value, Evidence):
            return summary(value)
        if type(value) is tuple:
            return ", ".join(value)
        return count(value, format_spec) if format_spec[:1].isalpha() else format(value, format_spec)


def word(remark: Remark) -> str:
    return _Wording().format(PHRASES[type(remark)][remark.topic], **remark.facts)


def summary(evidence: Evidence) -> str:
    caveats = [word(note) for note in evidence.notes if isinstance(note, Caveat)]
    return " ".join(
        [
            _answer(evidence),
            *_origin_sentences(evidence.non_finite),
            *caveats,
            *allowed_sentences(allowed_kinds(evidence)),
        ]
    )


def allowed_kinds(evidence: Evidence) -> tuple[str, ...]:
    return tuple(OVER_READ if each.over_read else each.kind for each in evidence.allowed)


def allowed_sentences(kinds: Sequence[str]) -> list[str]:
    """One or none."""
    tally = ", ".join(f"{number:,} {kind}" for kind, number in Counter(kinds).items())
    return [f"{count(len(kinds), 'finding')} {'were' if kinds[1:] else 'was'} allowed: {tally}."] if kinds else []


def _answer(evidence: Evidence) -> str:
    """The cases are in the order of `Evidence.judgement`."""
    if (site := evidence.site) and evidence.licence:
        return f"The sides differ at {site.instruction} ({site.place}), but {word(evidence.licence)}."
    if site or evidence.patterns:
        return _divergence(evidence)
    if evidence.obstacle:
        return word(evidence.obstacle)
    if step := evidence.shared_fault:
        return f"Both sides fault alike, at {step.place}: {step.instruction}."
    for first in evidence.findings[:1]:
        is_compared = evidence.agreement and not evidence.program
        if is_compared and evidence.stops:
            return f"The recorded steps agree, but the run stopped outside them: {first.message}."
        place = f"pc {first.pc:#x}, step {first.step} of {wave_name(first.dispatch, first.workgroup, first.wave)}"
        luck = "The sides agree here, but the kernel has a hazard: " * bool(is_compared)
        is_lucky = evidence.outputs and not (
            is_compared or evidence.stops or any(each.wrong for each in evidence.outputs)
        )
        return f"{luck}{first.message.rstrip('.')} ({place})." + " The outputs were right this time." * bool(is_lucky)
    if evidence.refusal:
        return f"{evidence.refusal.rstrip('.')}."
    if (program := evidence.program) and (program.status or not evidence.agreement):
        nothing = f" Nothing {'else ' * bool(evidence.allowed)}was found in its kernels."
        return program_sentence(program) + nothing * bool(program.dispatches)
    if wrong := next((check for check in evidence.outputs if check.wrong), None):
        fault = f"{wrong.buffer} is wrong in {wrong.wrong:,} of {count(wrong.elements, 'element')}: {wrong.detail}."
        return f"{fault} The other side is no different. {word(evidence.agreement)}" if evidence.agreement else fault
    if evidence.agreement:
        return word(evidence.agreement)
    if elements := sum(check.elements for check in evidence.outputs):
        names = ", ".join(check.buffer for check in evidence.outputs)
        return f"Every output is as expected: {count(elements, 'element')} of {names}."
    if evidence.slices:
        return store_sentence(evidence.slices[0])
    return "The workload ran to its end. It has no `expect`, so no output was checked."


def program_sentence(program: ProgramEnd) -> str:
    status = program.status
    ending = f"exited with {status}" if status >= 0 else f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"The program {ending} after {count(program.dispatches, 'dispatch')}."


def _divergence(evidence: Evidence) -> str:
    site, doubts = evidence.site, {doubt.topic: doubt.facts for doubt in evidence.doubts}
    if facts := doubts.get("all-but-modelled-outputs"):
        under_it = f" Under it, {_deed(site)}" if site else ""
        return f"Suspected: the fault model {facts['model']} reproduces the outputs {facts['how']}.{under_it}"
    if "only-stores" in doubts:
        if not evidence.slices:
            return f"{evidence.patterns[0].first} is {' in A and '.join(evidence.patterns[0].values)} in B."
        ours, theirs = evidence.slices
        return f"The first store that differs is to {ours.element}: {ours.value} against {theirs.value}."
    if site and "only-a-fault" in doubts:
        return f"{_mention(site)} fails in {'AB'[site.only_on or 0]} ({site.place})."
    if site and "by-values" in doubts:
        return f"Suspected: {_mention(site)} of {'AB'[site.only_on or 0]}{_where(site)} ({site.place})."
    if site and "all-but-outputs" not in doubts:
        if start := next((doubt for doubt in evidence.doubts if isinstance(doubt, OtherStart) and doubt.facts), None):
            return f"The sides start differently: {word(start)}. That may be why {_deed(site)}"
        return "Suspected: " * bool(doubts) + _deed(site)
    first, store = evidence.patterns[0], store_sentence(evidence.slices[0], nothing="nothing")
    share = f"{first.wrong:,} of {count(first.elements, 'element')} of {first.buffer}"
    return f"{share} differ, {first.where}. In the emulator, {store}"


def _origin_sentences(origins: Sequence[NonFinite]) -> Iterator[str]:
    for nth, each in enumerate(origins):
        subject = f"The {each.value} behind that" if nth else f"The {each.value} in {each.element}"
        where = ", ".join(filter(None, (each.source, "" if each.lane is None else f"lane {each.lane}", each.place)))
        operands = " and ".join(f"{name} = {value}" for name, value in each.operands)
        if each.loaded_from:
            yield f"{subject} was in memory from the start, at {each.loaded_from}."
        else:
            yield f"{subject} is made by {_mention(each)}{f' from {operands}' * bool(operands)} ({where})."


def _deed(site: Site) -> str:
    barrier = any(difference.location == SYNCHRONISATION for difference in site.differences)
    deed = "orders the waves differently" if barrier else _DEEDS[site.kind]
    return f"{_mention(site)} {deed}{_where(site)} ({site.place}).{_consequence(site)}"


def _where(site: Site) -> str:
    if site.lanes:
        listed = ranges(site.lanes)
        return f" in lane{'s' * (len(site.lanes) > 1)} {listed}" if len(listed) < 30 else f" in {len(site.lanes)} lanes"
    if site.transfer and (element := site.transfer.element) and not site.feeds_transfer:
        return f" at {element.name}, {next(side.address for side in element.sides if side)}"
    return f" at {site.addresses[0]}" if site.addresses else ""


def _consequence(site: Site) -> str:
    if not (site.transfer and site.feeds_transfer):
        return ""
    step, field = site.transfer.steps[0], next(each for each in site.transfer.fields if each.differs)
    return f" It feeds {field.name} of {_mention(step)}, which is {field.texts[0]} in A and {field.texts[1]} in B."


def _mention(step: Step) -> str:
    name = next(iter((step.instruction or "").lower().split()), "the instruction")
    return name if step.pc is None else f"{name} at pc {step.pc:#x}"


def store_sentence(found: Slice, nothing: str = "Nothing") -> str:
    if not found.links and found.space != "buffer":
        return f"{found.element} is as it was at the start: no instruction has written it."
    if not found.links:
        return f"{nothing} stores {found.element}, which keeps its first value, {found.value}."
    store = found.links[0]
    lane = f"lane {store.lanes[0]} of " if store.lanes else ""
    deed = "written" if found.space == "register" else "stored"
    return f"{found.element} is {found.value}, {deed} by {lane}{_mention(store)} ({store.place})."
