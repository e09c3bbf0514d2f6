"""What the terminal and the page both show of a verdict, as plain strings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from difftest.analysis.verdict import EXIT_STATUS, Case, Difference, Divergence, Operand, Step, Transfer, Verdict
from difftest.wording import count, wave_name
from difftest.workload.dtypes import DTYPES, is_float

SIDE_LABELS = ("A", "B")
_ORIGINS = {"launch": "the launch", "unwritten": "never written", "unrecorded": "before the recording"}
_PARTICULARS = re.compile(r"(`\w+) [^`]*`|(?<![\w.])-?\d[\w.,+-]*")
ALARMING = ("failed", "unexpected pass", "unsupported")
_STATUS_ORDER = (*ALARMING, "known", "skipped", "passed")


class OperandLine(NamedTuple):
    registers: str
    values: str
    origin: str


class Cause(NamedTuple):
    """The cases of a sweep that ended the same way."""

    status: str
    reason: str  # the first case's
    cases: list[Case]


def headline(verdict: Verdict) -> str:
    """The verdict, unless known failures decide the exit status."""
    standings = {case.standing for case in verdict.results}
    if "failed" in standings or not standings & {"known", "unexpected pass"}:
        return verdict.verdict
    if "unexpected pass" in standings:
        return "unexpected pass"
    return "unsupported" if "unsupported" in standings else "known failures"


def tone(verdict: Verdict) -> Literal["good", "bad", "unsure"]:
    if verdict.exit_status == 1:
        return "bad"
    return "unsure" if EXIT_STATUS[verdict.verdict] else "good"


def pc_text(pc: int | None) -> str:
    return "?" if pc is None else f"{pc:#x}"


def typed(value: str, dtype: str | None) -> str:
    """The elements of a hex word, low first; empty where that would say nothing more."""
    if dtype not in DTYPES or not re.fullmatch(r"0x([0-9a-f]{2}){1,4}", value):
        return ""
    data, element = bytes.fromhex(value[2:])[::-1], DTYPES[dtype]
    if len(data) % element.itemsize:
        return ""
    elements = np.frombuffer(data, element)
    if not is_float(element):
        return ", ".join(map(str, elements.tolist()))
    return ", ".join(str(each) if element.itemsize > 2 else f"{float(each):.5g}" for each in elements)


def marked(difference: Difference, side: int) -> list[tuple[str, bool]]:
    """A value in pieces, with those marked whose hex digits are not the other side's."""
    ours, theirs = difference.values[side], difference.values[1 - side]
    if len(ours) != len(theirs) or not (ours.startswith("0x") and theirs.startswith("0x")):
        return [(ours, False)]
    pieces = groupby(zip(ours, theirs, strict=True), lambda digits: digits[0] != digits[1])
    return [("".join(digit for digit, _ in digits), differs) for differs, digits in pieces]


def operand_lines(divergence: Divergence) -> Iterator[OperandLine]:
    """Neighbouring registers that one instruction wrote share a line. Vectors show the first differing lane."""
    active = divergence.exec or 1
    lane = divergence.lanes[0] if divergence.lanes else (active & -active).bit_length() - 1

    def kinship(entry: tuple[int, Operand]) -> tuple[object, ...]:
        place, operand = entry
        numbered = re.fullmatch(r"(\D+)(\d+)", operand.register)
        family = (numbered[1], int(numbered[2]) - place) if numbered else operand.register
        return family, operand.origin, operand.producer, operand.sides, bool(operand.other_values)

    for _, entries in groupby(enumerate(divergence.operands), kinship):
        group = [operand for _, operand in entries]
        first = group[0]
        span = re.sub(r"(\D+)(\d+) \D+(\d+)", r"\1[\2:\3]", f"{first.register} {group[-1].register}")
        values = _words([operand.values for operand in group], lane)
        if first.other_values:
            values = f"A {values}, B {_words([operand.other_values for operand in group], lane)}"
        name = (span if len(group) > 1 else first.register) + (f" lane {lane}" if len(first.values) > 1 else "")
        only = f" ({SIDE_LABELS[first.sides[0]]} only)" if len(first.sides) == 1 and divergence.other else ""
        yield OperandLine(name + only, values, _origin(first))


def step_text(step: Step) -> str:
    return f"{step.instruction or 'the instruction'} (pc {pc_text(step.pc)}, {step.place})"


def tile_lines(transfer: Transfer) -> Iterator[tuple[str, str]]:
    """Each with a label."""
    if element := transfer.element:
        yield "differs", f"{count(transfer.differing_elements, 'element')}, first {element.name}"
        for label, side in zip(SIDE_LABELS, element.sides, strict=True):
            value = f", value {side.value}" if side and side.value else ""
            yield f"in {label}", f"{side.fate}: {side.address}, {side.lds}{value}" if side else "not in the tile"
    first, second = transfer.masked
    yield "masked", first if first == second else f"in A {first}. In B {second}"


def descriptor_text(fields: Iterable[tuple[str, str]]) -> str:
    listed = [f"{name}={text}" for name, text in fields if text != "0" or name == "count"]
    return f"{' '.join(listed)} (the rest are 0)"


def finding_lines(verdict: Verdict) -> Iterator[str]:
    for finding in verdict.findings:
        wave = wave_name(finding.dispatch, finding.workgroup, finding.wave)
        place = f"pc {finding.pc:#x}, step {finding.step} of {wave}"
        fields = descriptor_text(
            (name, f"{value:#x}" if value > 999 else str(value)) for name, value in finding.descriptor
        )
        descriptor = f". Its descriptor has {fields}" if finding.descriptor else ""
        cure = f". To cure it, {finding.cure}." if finding.cure else ""
        yield f"{finding.kind}: {finding.instruction} ({place}): {finding.message}{descriptor}{cure}"


def extent_text(verdict: Verdict) -> str:
    """How much was done, in one line."""
    parts = []
    if compared := verdict.compared:
        rows = (
            f"{count(compared.waves, 'wave')} in common; A has {count(compared.rows[0], 'row')}, B {compared.rows[1]:,}"
        )
        parts.append(f"Compared {count(compared.instructions, 'instruction')}; {rows}.")
    elif verdict.stats.instructions:
        parts.append(f"Ran {count(verdict.stats.instructions, 'instruction')} in {verdict.stats.seconds:.3f} s.")
    if parts:
        parts.append(f"Hazards were {'' if verdict.hazards_checked else 'not '}checked.")
    return " ".join(parts)


def case_reason(case: Case) -> str:
    if case.known is None:
        return case.reason
    return f"{case.known}: {case.reason}" if case.reason else f"It is listed as a known failure: {case.known}"


def standings(cases: Sequence[Case]) -> dict[str, int]:
    """How many ended in each way, the worst first."""
    tally: Counter[str] = Counter(case.standing for case in cases)
    return {standing: tally[standing] for standing in _STATUS_ORDER if tally[standing]}


def causes(cases: Sequence[Case]) -> list[Cause]:
    """Reasons that differ only in their numbers and operands are one cause. The worst and commonest come first."""
    groups = defaultdict(list)
    for case in cases:
        groups[case.standing, case.known or _PARTICULARS.sub(r"\1#", case.reason)].append(case)
    found = [Cause(status, case_reason(members[0]), members) for (status, _), members in groups.items()]
    return sorted(found, key=lambda cause: (_STATUS_ORDER.index(cause.status), -len(cause.cases)))


def _words(registers: list[tuple[int, ...]], lane: int) -> str:
    words = [f"{values[lane % len(values)]:#010x}" if values else "unknown" for values in registers]
    return " ".join(words if len(words) <= 2 else [words[0], "..."])


def _origin(operand: Operand) -> str:
    if producer := operand.producer:
        return f"step {producer.step}: {producer.instruction or '?'}"
    return _ORIGINS[operand.origin]
