"""What the terminal and the page both show of a verdict, as plain strings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from difftest.analysis.meanings import beside, numbers_in
from difftest.analysis.observations import DescriptorField, Difference, Operand, Source, Step, Transfer
from difftest.kernel_names import demangled
from difftest.machine.outcome import Finding
from difftest.report.record import EXIT_STATUS, Case, Divergence, Report
from difftest.wording import count, ranges, shorten, wave_name
from difftest.workload.expect import OutputCheck

SIDE_LABELS = ("A", "B")
_ORIGINS = {"launch": "the launch", "unwritten": "never written", "unrecorded": "before the recording"}
_PARTICULARS = re.compile(r"(`\w+) [^`]*`|(?<![\w.])-?\d[\w.,+-]*")
_DECIDERS = {  # for each thing about a tile's element, the fields of the descriptor that it follows from
    "fate": r"(tensor|tile)_dim\d|iterate_count|global_addr_increment|gather|index\d+",
    "address": r"global_addr\w*|tensor_dim\d_stride|data_size|index\d+",
    "lds": r"lds_addr\w*|pad_\w+|tile_dim\d|data_size",
    "value": r"global_addr|lds_addr|data_size",
}
ALARMING = ("failed", "unexpected pass", "unsupported")
TONES = {
    "failed": "bad",
    "unexpected pass": "bad",
    "unsupported": "unsure",
    "known": "unsure",
    "skipped": "quiet",
    "passed": "good",
}
_STATUS_ORDER = list(TONES)


class OperandLine(NamedTuple):
    registers: str
    values: str
    origin: str
    producer: Step | None
    side: int  # the producer's
    lane: int  # whose values those are
    by_lane: list[str]  # empty for scalar registers


class Involved(NamedTuple):
    """One of the instructions that a finding involves."""

    pc: int
    instruction: str
    place: str


class KernelName(NamedTuple):
    name: str
    target: str


class Sources:
    def __init__(self, verdict: Report) -> None:
        self._lines = {(each.side, each.dispatch, each.pc): each for each in verdict.sources}

    def at(self, dispatch: int, pc: int | None, side: int = 0) -> Source | None:
        return None if pc is None else self._lines.get((side, dispatch, pc))


class Cause(NamedTuple):
    """The cases of a sweep that ended the same way."""

    status: str
    reason: str  # with "..." where the cases' differ
    cases: list[Case]


def headline(verdict: Report) -> str:
    """The verdict, unless known failures decide the exit status."""
    standings = {case.standing for case in verdict.results}
    if "failed" in standings or not standings & {"known", "unexpected pass"}:
        return verdict.verdict
    if "unexpected pass" in standings:
        return "unexpected pass"
    return "unsupported" if "unsupported" in standings else "known failures"


def tone(verdict: Report) -> Literal["good", "bad", "unsure"]:
    if verdict.exit_status == 1:
        return "bad"
    return "unsure" if EXIT_STATUS[verdict.verdict] else "good"


def pc_text(pc: int | None) -> str:
    return "?" if pc is None else f"{pc:#x}"


def typed(value: str, dtype: str | None) -> str:
    """The elements of a hex word, low first; empty where that would say nothing more."""
    is_word = re.fullmatch(r"0x([0-9a-f]{2}){1,4}", value)
    return numbers_in(bytes.fromhex(value[2:])[::-1], dtype) if is_word else ""


def marked(difference: Difference, side: int) -> list[tuple[str, bool]]:
    """A value in pieces, with those marked whose hex digits are not the other side's."""
    ours, theirs = difference.values[side], difference.values[1 - side]
    if len(ours) != len(theirs) or not (ours.startswith("0x") and theirs.startswith("0x")):
        return [(ours, False)]
    pieces = groupby(zip(ours, theirs, strict=True), lambda digits: digits[0] != digits[1])
    return [("".join(digit for digit, _ in digits), differs) for differs, digits in pieces]


def differing_bits(difference: Difference) -> str:
    """Empty unless both values are hex words."""
    if not all(re.fullmatch("0x[0-9a-f]+", value) for value in difference.values):
        return ""
    mask = int(difference.values[0], 16) ^ int(difference.values[1], 16)
    bits = [bit for bit in range(mask.bit_length()) if mask >> bit & 1]
    return listed if len(listed := ranges(bits)) <= 14 else f"{len(bits)} of {bits[0]}-{bits[-1]}"


def lists_differences(divergence: Divergence) -> bool:
    """Not for a blamed transfer, whose elements say more than its accesses do."""
    transfer = divergence.transfer
    return bool(divergence.differences) and not (transfer and transfer.element and not divergence.feeds_transfer)


def difference_columns(divergence: Divergence, most_rows: int | None = None) -> list[str]:
    has_lanes = any(each.lane is not None for each in divergence.differences[:most_rows])
    has_bits = divergence.kind != "address" and any(map(differing_bits, divergence.differences))
    return ["what", *["lane"] * has_lanes, *SIDE_LABELS, *["bits"] * has_bits]


def names_only_a_store(verdict: Report) -> bool:
    """Whether the divergence is just where a wrong element was stored, and blames nothing."""
    found = verdict.divergence
    if not found or found.certainty == "proved" or found.operands:
        return False
    return found.as_step() in [each.links[0].as_step() for each in verdict.slices if each.links]


def says_more(source: Source, instruction: str | None) -> bool:
    """A line of assembly only repeats its instruction."""
    return bool(source.text) and not (instruction or "").startswith(source.text.split()[0])


def is_active(divergence: Divergence, lane: int) -> bool:
    return divergence.exec is None or bool(divergence.exec >> lane & 1)


def operand_lines(divergence: Divergence, most_words: int = 2) -> Iterator[OperandLine]:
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
        only = f" ({SIDE_LABELS[first.sides[0]]} only)" if len(first.sides) == 1 and divergence.other else ""
        lanes = range(len(first.values) if len(first.values) > 1 else 0)
        name, values = (span if len(group) > 1 else first.register) + only, _operand_values(group, lane, most_words)
        by_lane = [_operand_values(group, each, most_words) for each in lanes]
        yield OperandLine(name, values, _origin(first), first.producer, first.sides[0], lane, by_lane)


def listed_steps(divergence: Divergence, side: int) -> list[Step]:
    """Those around the instruction, and before them any others that wrote its operands."""
    producers = (each.producer for each in divergence.operands if each.producer and each.sides[0] == side)
    return sorted({*producers, *divergence.context[side]}, key=lambda step: step.step)


def step_text(step: Step) -> str:
    return f"{step.instruction or 'the instruction'} (pc {pc_text(step.pc)}, {step.place})"


def kernel_of(verdict: Report) -> KernelName | None:
    """The one that the verdict points into."""
    named = verdict.divergence or next(iter(verdict.findings), None)
    if not named:
        return None
    launch = verdict.launches[named.dispatch] if named.dispatch < len(verdict.launches) else None
    name = named.kernel or (launch and launch.kernel)
    return KernelName(demangled(name), launch.target if launch else "") if name else None


def conclusions(verdict: Report) -> Iterator[tuple[str, str]]:
    """How sure the blame is, and what it suggests. Each has a label."""
    if divergence := verdict.divergence:
        yield from (("hint", hint) for hint in divergence.hints)
        if divergence.symptom:
            yield "shows in", step_text(divergence.symptom)
        yield from (("unproved", f"{reason}.") for reason in divergence.unobserved)
        if divergence.certainty == "proved":
            yield "proved", "every input of this instruction is the same on both sides."
    if verdict.reproduced_by:
        yield "reproduced by", ", ".join(verdict.reproduced_by)


def output_lines(verdict: Report, right_ones: bool = True, patterns: bool = True) -> Iterator[tuple[str, str]]:
    for check in verdict.outputs:
        if check.wrong or right_ones:
            share = f"{check.wrong:,} of {check.elements:,} wrong" if check.wrong else f"{check.elements:,} right"
            unstored = f", {check.poisoned:,} of them poison" * bool(check.poisoned)
            yield (
                "output" + " of A" * (len(verdict.sides) == 2),
                f"{check.buffer}: {share}{unstored} ({check.tolerance})",
            )
    for each in verdict.patterns if patterns else ():
        share = f"{each.wrong:,} of {each.elements:,} in {each.buffer}, {each.where} ({each.tolerance})"
        yield "differ", f"{share}; {each.first} is {each.values[0]} in A and {each.values[1]} in B"


def wrong_rows(check: OutputCheck) -> list[tuple[str, str, str]]:
    return [
        (f"{check.buffer}[{','.join(map(str, each.index))}]", each.got, each.expected) for each in check.first_wrong
    ]


def deciding_fields(transfer: Transfer) -> list[DescriptorField]:
    """Those that differ. If none does, those that decide the way in which the first differing element differs."""
    ours, theirs = transfer.element.sides if transfer.element else (None, None)
    if any(field.differs for field in transfer.fields) or not (ours or theirs):
        return [field for field in transfer.fields if field.differs]
    aspect = next((name for name in _DECIDERS if getattr(ours, name, 0) != getattr(theirs, name, 0)), "value")
    deciders = _DECIDERS[aspect] if ours and theirs else r"count|tile_dim\d|iterate_\w+"
    in_use = (field for field in transfer.fields if field.values[0] or field.name == "count")
    return [field for field in in_use if re.fullmatch(deciders, field.name)]


def telling_first(transfer: Transfer) -> list[DescriptorField]:
    deciding = deciding_fields(transfer)
    return sorted(transfer.fields, key=lambda field: (field not in deciding, not field.values[0]))


def tile_lines(transfer: Transfer) -> Iterator[tuple[str, str]]:
    """Each with a label."""
    if element := transfer.element:
        yield "differs", f"{count(transfer.differing_elements, 'element')}, first {element.name}"
        for label, side in zip(SIDE_LABELS, element.sides, strict=True):
            value = f", value {side.value}" if side and side.value else ""
            yield f"in {label}", f"{side.fate}: {side.address}, {side.lds}{value}" if side else "not in the tile"
    first, second = transfer.masked
    if first != second or not first.startswith("none"):
        yield "masked", first if first == second else f"in A {first}. In B {second}"


def descriptor_text(fields: Iterable[tuple[str, str]]) -> str:
    listed = [f"{name}={text}" for name, text in fields if text != "0" or name == "count"]
    return f"{' '.join(listed)} (the rest are 0)"


def sites(finding: Finding) -> Iterator[Involved]:
    wave = wave_name(finding.dispatch, finding.workgroup, finding.wave)
    yield Involved(finding.pc, finding.instruction, f"step {finding.step} of {wave}")
    if finding.other_pc is not None:
        number = finding.wave if finding.other_wave is None else finding.other_wave
        other = wave_name(finding.dispatch, finding.other_workgroup or finding.workgroup, number)
        place = "in the same wave" if other == wave else f"in {other}"
        yield Involved(finding.other_pc, finding.other_instruction or "?", place)


def finding_remarks(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.kernel:
        repeats = f", and in {finding.dispatches - 1:,} more" * (finding.dispatches > 1)
        yield "kernel", f"{shorten(finding.kernel, 400)}, in dispatch {finding.dispatch:,}{repeats}"
    if finding.test:
        yield "test", finding.test
    if finding.lanes and "lane" not in finding.message:
        yield "lanes", ranges(finding.lanes)
    if finding.descriptor:
        texts = ((name, f"{value:#x}" if value > 999 else str(value)) for name, value in finding.descriptor)
        yield "descriptor", descriptor_text(texts)
    if finding.same_cause:
        yield "same cause", f"{count(len(finding.same_cause), 'more pair')} of instructions."
    if finding.schedule:
        yield "damage", f"it changes an output under `--schedule {finding.schedule}`."
    if finding.allowed:
        yield "allowed", "this finding does not fail the run."
    elif finding.cure:
        yield "cure", f"{finding.cure}."


def extent_text(verdict: Report) -> str:
    """How much was done, in one line."""
    parts = []
    if compared := verdict.compared:
        parts.append(f"Compared {count(compared.instructions, 'instruction')} of {count(compared.waves, 'wave')}.")
        if compared.rows[0] != compared.rows[1]:
            parts.append(f"A has {count(compared.rows[0], 'row')} and B {compared.rows[1]:,}.")
    elif verdict.stats.instructions:
        parts.append(f"Ran {count(verdict.stats.instructions, 'instruction')} in {verdict.stats.seconds:.3f} s.")
    if verdict.runs:
        parts.append(f"The executor made {count(verdict.runs, 'run')}.")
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
    found = [Cause(status, _shared_reason(members), members) for (status, _), members in groups.items()]
    return sorted(found, key=lambda cause: (_STATUS_ORDER.index(cause.status), -len(cause.cases)))


def _shared_reason(cases: list[Case]) -> str:
    first, *others = dict.fromkeys(map(case_reason, cases))
    if any(_PARTICULARS.sub(r"\1#", other) != _PARTICULARS.sub(r"\1#", first) for other in others):
        return cases[0].known or first
    theirs = [_PARTICULARS.finditer(other) for other in others]

    def shared(ours: re.Match[str]) -> str:
        if {next(each)[0] for each in theirs} <= {ours[0]}:
            return ours[0]
        return f"{ours[1]} ...`" if ours[1] else "..." + ours[0][len(ours[0].rstrip(".,")) :]

    return _PARTICULARS.sub(shared, first)


def _operand_values(group: list[Operand], lane: int, most: int) -> str:
    ours = _words([(each.values, each.meanings) for each in group], lane, most)
    theirs = _words([(each.other_values, each.other_meanings) for each in group], lane, most)
    return f"A {ours}, B {theirs}" if group[0].other_values else ours


def _words(registers: list[tuple[tuple[int, ...], tuple[str, ...]]], lane: int, most: int) -> str:
    shown = registers if len(registers) <= most else registers[: most - 1]
    words = [f"{values[lane % len(values)]:#010x}" if values else "unknown" for values, _ in shown]
    meant = filter(None, (meanings[lane % len(meanings)] for _, meanings in shown if meanings))
    return beside(" ".join(words), "; ".join(meant)) + " ..." * (shown != registers)


def _origin(operand: Operand) -> str:
    if producer := operand.producer:
        return f"step {producer.step}: {producer.instruction or '?'}"
    return _ORIGINS[operand.origin]
