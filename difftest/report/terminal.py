"""The verdict for a terminal: the answer, then the evidence, then what to do next."""

import io
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from difftest.analysis.observations import Difference, Transfer
from difftest.machine.outcome import Finding
from difftest.report import histories, layout
from difftest.report.coverage import coverage_sentence
from difftest.report.layout import SIDE_LABELS
from difftest.report.record import Divergence, Report
from difftest.report.screen import (
    Line,
    Prose,
    blamed_lines,
    cut,
    instruction_line,
    listed,
    placed,
    plain,
    remark,
    source_line,
    table,
    with_place,
)
from difftest.wording import count, shorten

_COLOURS = {"good": "green", "bad": "red", "unsure": "yellow"}
_PIPED_WIDTH = 120
_MOST_ROWS = 3
_MOST_FINDINGS = 3
_MOST_CAUSES = 4


def print_verdict(verdict: Report, console: Console | None = None) -> None:
    """In a pipe a sentence stays on one line, where grep can find it."""
    console = console or standard_console()
    for line in _report(verdict, console.width):
        if isinstance(line, Prose) and console.is_terminal:
            for nth, piece in enumerate(line.text.wrap(console, max(console.width - 2, 20), overflow="fold")):
                piece.rstrip()
                console.print(Text("  " * bool(nth)) + piece, soft_wrap=True)
        else:
            console.print(line.text if isinstance(line, Prose) else line, soft_wrap=True)


def render_text(verdict: Report) -> str:
    text = io.StringIO()
    console = Console(file=text, width=_PIPED_WIDTH, color_system=None, force_terminal=False, force_jupyter=False)
    print_verdict(verdict, console)
    return text.getvalue()


def standard_console(stderr: bool = False) -> Console:
    console = _Console(stderr=stderr)
    if not console.is_terminal:
        return _Console(stderr=stderr, width=_PIPED_WIDTH)
    return _Console(stderr=stderr, color_system=None) if console.no_color else console


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means a divergence."""
        raise BrokenPipeError


def _report(verdict: Report, width: int) -> Iterator[Line]:
    if verdict.printed:
        yield from map(Text, [*str(verdict.printed).removesuffix("\n").split("\n"), ""])
    label = (f"{layout.headline(verdict)}: ", f"bold {_COLOURS[layout.tone(verdict)]}")
    yield Prose(Text.assemble(label, plain(verdict.summary, "bold")))
    yield from _subject(verdict, width)
    sources = layout.Sources(verdict)
    evidence: list[Line] = []
    if verdict.divergence:
        evidence += [Text(), *_listing(verdict.divergence, sources, width)]
        if not (len(verdict.slices) == 2 and layout.names_only_a_store(verdict)):  # the summary has both values
            evidence += _tables(verdict.divergence, width)
    elif all(finding.allowed for finding in verdict.findings):
        evidence += _wrong_output(verdict, sources, width)
    for finding in verdict.findings[: 1 if verdict.divergence else _MOST_FINDINGS]:
        evidence += _finding(finding, verdict, sources, width)
    evidence += _sweep(verdict, width)
    yield from [*evidence, Text()] if evidence else ()
    yield from _remarks(verdict, sources, width)


def _subject(verdict: Report, width: int) -> Iterator[Text]:
    parts = []
    if len(verdict.sides) == 2:
        names = (shorten(name, max(width // 2 - 6, 12)) for name in verdict.sides)
        parts.append("   ".join(f"{label}: {name}" for label, name in zip(SIDE_LABELS, names, strict=True)))
    if kernel := layout.kernel_of(verdict):
        target = f" for {kernel.target}" if kernel.target else ""
        lead = f"{verdict.findings[0].kind} in" if verdict.verdict == "fault" and verdict.findings else "in"
        parts.append(f"{lead} {shorten(kernel.name, max(width - 4 - len(lead + target), 12))}{target}")
    joined = "   ".join(parts)
    yield from (plain(f"  {part}", "dim") for part in ([joined] if 0 < len(joined) <= width - 2 else parts))


def _remarks(verdict: Report, sources: layout.Sources, width: int) -> Iterator[Line]:
    if verdict.divergence and verdict.divergence.transfer:
        yield from _transfer_remarks(verdict.divergence.transfer, verdict.divergence.feeds_transfer)
    yield from (remark(*each) for each in layout.conclusions(verdict))
    if unshown := verdict.findings[1 if verdict.divergence else _MOST_FINDINGS :]:
        yield remark("findings", f"{len(unshown):,} more; --html or --json lists them.")
    is_proved = verdict.divergence and verdict.divergence.certainty == "proved"
    outputs = layout.output_lines(verdict, right_ones=not verdict.divergence, patterns=not is_proved)
    yield from (remark(*each) for each in outputs)
    yield from _suspects(verdict, sources, width)
    if len(verdict.slices) == 2:
        yield from histories.parting_lines(verdict.slices, width)
    elif len(verdict.slices) == len(verdict.sides) == 1 and verdict.slices[0].links:
        yield from histories.slice_lines(verdict.slices[0], width)
    if verdict.coverage and (verdict.results or verdict.status == "passed"):
        yield remark("coverage", coverage_sentence(verdict.coverage))
    yield from (remark("note", note) for note in verdict.notes)
    yield from (remark("assumed", assumption) for assumption in verdict.assumptions)
    if extent := layout.extent_text(verdict):
        yield Prose(plain(extent, "dim"))
    if verdict.next_command:
        yield remark("next", verdict.next_command).text


def _tables(divergence: Divergence, width: int) -> Iterator[Text]:
    transfer = divergence.transfer
    if layout.lists_differences(divergence):
        headings = layout.difference_columns(divergence, _MOST_ROWS)
        rows = [_difference(each, headings, divergence.dtype) for each in divergence.differences]
        yield from table(headings, rows, _MOST_ROWS, width, divergence.unlisted_differences)
    if transfer:
        fields = [each for each in transfer.fields if each.differs]
        rows = [[plain(each.name), *(plain(text, "bold red") for text in each.texts)] for each in fields]
        yield from table(["field", *SIDE_LABELS], rows, len(rows), width)
    else:
        operands = [
            [
                plain(line.registers + f" lane {line.lane}" * bool(line.by_lane)),
                plain(line.values),
                plain(line.origin, "dim"),
            ]
            for line in layout.operand_lines(divergence)
        ]
        yield from table(["operand", "value", "from"], operands, _MOST_ROWS, width)


def _listing(divergence: Divergence, sources: layout.Sources, width: int) -> Iterator[Text]:
    side, other = divergence.only_on or 0, divergence.other
    source = sources.at(divergence.dispatch, divergence.pc, side)
    yield from source_line(source, divergence.instruction, width)
    mark = f"{SIDE_LABELS[side]} >" if divergence.changed else ">"
    blamed = blamed_lines(mark, divergence.step, divergence.pc, placed(divergence.instruction, source), width)
    is_crowded = len(blamed) > 1 or divergence.transfer  # a descriptor needs the room
    if divergence.changed and other:
        blamed += blamed_lines("B >", other.step, other.pc, other.instruction or "?", width)
    elif divergence.changed:
        blamed.append(listed(f"{SIDE_LABELS[1 - side]} >{'':17}", "(no such instruction)", "bold red", width))
    for step in divergence.context[side] or [divergence]:
        if step.step == divergence.step:
            yield from blamed
        elif abs(step.step - divergence.step) == 1 and not is_crowded:
            yield instruction_line("", step.step, step.pc, step.instruction or "?", width)


def _difference(difference: Difference, headings: list[str], dtype: str | None) -> list[Text]:
    cells = {
        "what": plain(difference.location),
        "lane": Text("" if difference.lane is None else str(difference.lane)),
        "bits": Text(layout.differing_bits(difference), "dim"),
    }
    for side, value in enumerate(difference.values):
        pieces = (plain(piece, "bold red" if marked else "") for piece, marked in layout.marked(difference, side))
        meaning = layout.typed(value, dtype)
        cells[SIDE_LABELS[side]] = Text.assemble(*pieces, plain(f" ({meaning})" if meaning else "", "dim"))
    return [cells[heading] for heading in headings]


def _transfer_remarks(transfer: Transfer, is_fed: bool) -> Iterator[Prose]:
    if is_fed:
        yield remark("feeds", layout.step_text(transfer.steps[0]))
    alike = [(each.name, each.texts[0]) for each in layout.telling_first(transfer) if not each.differs]
    yield remark("descriptor" if len(alike) == len(transfer.fields) else "other fields", layout.descriptor_text(alike))
    yield from (remark(*each) for each in layout.tile_lines(transfer))


def _finding(finding: Finding, verdict: Report, sources: layout.Sources, width: int) -> Iterator[Line]:
    yield Text()
    if finding.message not in verdict.summary:
        yield remark(finding.kind, finding.message)
    for nth, site in enumerate(layout.sites(finding)):
        source = sources.at(finding.dispatch, site.pc)
        yield from source_line(source, site.instruction, width)
        if nth:
            yield instruction_line("", "", site.pc, placed(site.instruction, source), width)
        else:
            yield from blamed_lines(">", finding.step, site.pc, placed(site.instruction, source), width)
        if nth and site.instruction not in finding.message:
            yield listed("", f"  {site.place}", "dim", width)
    yield from (remark(*each) for each in layout.finding_remarks(finding))


def _wrong_output(verdict: Report, sources: layout.Sources, width: int) -> Iterator[Line]:
    for check in [check for check in verdict.outputs if check.wrong][:1]:
        rows = [list(map(plain, row)) for row in layout.wrong_rows(check)]
        yield from table(["element", "got", "expected"], rows, len(rows), width, check.wrong - len(rows))
        if verdict.output_map and (store := verdict.output_map.first_wrong_store):
            source = sources.at(store.dispatch, store.pc)
            yield from (Text(), remark("stored", f"a wrong element comes from {store.place}."))
            yield from source_line(source, store.instruction, width)
            yield instruction_line(">", store.step, store.pc, placed(store.instruction, source), width)


def _suspects(verdict: Report, sources: layout.Sources, width: int) -> Iterator[Line]:
    if verdict.suspects:
        yield remark("suspects", "in B, " * verdict.suspects[0].side + "the likeliest first")
    for each in verdict.suspects[:5]:
        source = sources.at(each.dispatch, each.pc, each.side)
        words = with_place(each.instruction, source.short if source else "", width)
        yield listed(f"{each.score:.2f} {each.pc:#8x}", words, "", width)
        if each is verdict.suspects[0]:
            yield listed("", f"  {each.reason}", "dim", width)


def _sweep(verdict: Report, width: int) -> Iterator[Line]:
    causes = [cause for cause in layout.causes(verdict.results) if cause.status != "passed" or cause.reason]
    if causes:
        yield Text()
    for cause in causes[:_MOST_CAUSES]:
        example, style = cause.cases[0], f"bold {_COLOURS.get(layout.TONES[cause.status], 'dim')}"
        yield Prose(Text.assemble((f"{len(cause.cases):,} {cause.status}: ", style), plain(cause.reason)))
        is_rerun = example.command and cause.status in layout.ALARMING
        if not (is_rerun and example.name in example.command):
            name = shorten(example.name, max(width - 12, 12))
            yield cut(plain(f"    {'such as ' * (len(cause.cases) > 1)}{name}", "dim"), width)
        if is_rerun:
            yield plain(f"    {example.command}")
    if len(causes) > _MOST_CAUSES:
        yield plain(f"{count(len(causes) - _MOST_CAUSES, 'more cause')}; --html or --json lists them.", "dim")
