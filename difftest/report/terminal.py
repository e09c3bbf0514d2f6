"""The verdict for a terminal: the answer, then the evidence, then what to do next."""

import io
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from difftest.analysis.verdict import Difference, Divergence, Step, Transfer, Verdict
from difftest.report import histories, layout
from difftest.report.layout import SIDE_LABELS, pc_text
from difftest.wording import count, printable, shorten

_COLOURS = {"good": "green", "bad": "red", "unsure": "yellow"}
_PIPED_WIDTH = 120
_STEPS_BEFORE, _STEPS_AFTER = 2, 1
_MOST_DIFFERENCES = 4
_MOST_OPERANDS = 4
_MOST_FINDINGS = 3
_MOST_CAUSES = 8


def print_verdict(verdict: Verdict, console: Console | None = None) -> None:
    console = console or _standard_output()
    label = (f"{layout.headline(verdict)}: ", f"bold {_COLOURS[layout.tone(verdict)]}")
    # The terminal wraps long lines itself, so that they can be copied and searched as single lines.
    console.print(Text.assemble(label, _text(verdict.summary, "bold")), soft_wrap=True)
    for part in _evidence(verdict, console.width):
        console.print(part, soft_wrap=True)
    if verdict.next_command:
        console.print(_remark("next", verdict.next_command), soft_wrap=True)


def render_text(verdict: Verdict, width: int = _PIPED_WIDTH) -> str:
    text = io.StringIO()
    print_verdict(verdict, Console(file=text, width=width, color_system=None, force_jupyter=False))
    return text.getvalue()


def _standard_output() -> Console:
    console = _Console()
    return console if console.is_terminal else _Console(width=_PIPED_WIDTH)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means a divergence."""
        raise BrokenPipeError


def _text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def _remark(label: str, words: str) -> Text:
    return Text.assemble((f"{label}: ", "bold cyan"), _text(words))


def _evidence(verdict: Verdict, width: int) -> Iterator[Text]:
    if len(verdict.sides) == 2:
        names = [
            f"{label}: {shorten(name, width // 2 - 8)}" for label, name in zip(SIDE_LABELS, verdict.sides, strict=True)
        ]
        yield _text("  " + "   ".join(names), "dim")
    if verdict.divergence:
        yield from _divergence(verdict.divergence, width)
    for line in list(layout.finding_lines(verdict))[:_MOST_FINDINGS]:
        yield _remark("finding", line)
    for check in verdict.outputs:
        if check.wrong or not verdict.divergence:
            share = f"{check.wrong:,} of {check.elements:,} wrong" if check.wrong else f"{check.elements:,} right"
            yield _remark("output", f"{'A: ' if verdict.compared else ''}{check.buffer}: {share} ({check.tolerance})")
    for passage in histories.passages(verdict, brief=True):
        yield _remark(passage.label, passage.heading)
        yield from (_text(f"  {line}") for line in passage.lines)
    yield from _sweep(verdict, width)
    yield from (_remark("note", note) for note in verdict.notes)
    yield from (_remark("assumed", assumption) for assumption in verdict.assumptions)
    if extent := layout.extent_text(verdict):
        yield _text(extent, "dim")


def _divergence(divergence: Divergence, width: int) -> Iterator[Text]:
    yield _text(f"  in {shorten(divergence.kernel, width - 6)}", "dim")
    yield Text()
    yield from _listing(divergence, width)
    yield Text()
    differences = [
        [_text(each.location), Text("" if each.lane is None else str(each.lane)), *_values(each, divergence.dtype)]
        for each in divergence.differences
    ]
    yield from _table(
        ["what", "lane", *SIDE_LABELS], differences, _MOST_DIFFERENCES, width, divergence.unlisted_differences
    )
    operands = [
        [_text(line.registers), _text(line.values), _text(line.origin, "dim")]
        for line in layout.operand_lines(divergence)
    ]
    yield from _table(["operand", "value", "from"], operands, _MOST_OPERANDS, width)
    if divergence.transfer:
        yield from _transfer(divergence.transfer, divergence.feeds_transfer, width)
    if divergence.symptom:
        yield _remark("shows in", layout.step_text(divergence.symptom))
    yield from (_remark("unproved", reason) for reason in divergence.unobserved)
    if not divergence.unobserved:
        yield _remark("proved", "every input of this instruction is the same on both sides.")


def _transfer(transfer: Transfer, is_fed: bool, width: int) -> Iterator[Text]:
    if is_fed:
        yield _remark("feeds", layout.step_text(transfer.steps[0]))
    differing = [
        [_text(each.name), *(_text(text, "bold red") for text in each.texts)]
        for each in transfer.fields
        if each.differs
    ]
    yield from _table(["field", *SIDE_LABELS], differing, len(differing), width)
    alike = layout.descriptor_text((each.name, each.texts[0]) for each in transfer.fields if not each.differs)
    yield _remark("other fields" if differing else "descriptor", alike)
    yield from (_remark(label, text) for label, text in layout.tile_lines(transfer))


def _listing(divergence: Divergence, width: int) -> Iterator[Text]:
    def line(mark: str, step: Step, style: str) -> Text:
        text = _text(f"{mark:>4} {step.step:7} {pc_text(step.pc):>8} | {step.instruction or '?'}", style)
        text.truncate(width, overflow="ellipsis")
        return text

    side, other = divergence.only_on or 0, divergence.other
    for step in divergence.context[side]:
        if step.step == divergence.step:
            yield line(f"{SIDE_LABELS[side]} >" if divergence.changed else ">", step, "bold red")
            if divergence.changed and other:
                yield line("B >", other, "bold red")
            elif divergence.changed:
                yield _text(f"{SIDE_LABELS[1 - side]:>2} > {'|':>18} (no such instruction)", "bold red")
        elif -_STEPS_BEFORE <= step.step - divergence.step <= _STEPS_AFTER:
            yield line("", step, "dim")


def _values(difference: Difference, dtype: str | None) -> Iterator[Text]:
    for side, value in enumerate(difference.values):
        pieces = (_text(piece, "bold red" if marked else "") for piece, marked in layout.marked(difference, side))
        meaning = layout.typed(value, dtype)
        yield Text.assemble(*pieces, _text(f" ({meaning})" if meaning else "", "dim"))


def _sweep(verdict: Verdict, width: int) -> Iterator[Text]:
    causes = [cause for cause in layout.causes(verdict.results) if cause.status != "passed"]
    for cause in causes[:_MOST_CAUSES]:
        example = cause.cases[0]
        yield _remark(f"{len(cause.cases):,} {cause.status}", cause.reason)
        yield _text(f"    {'such as ' if len(cause.cases) > 1 else ''}{shorten(example.name, width - 12)}", "dim")
        if example.command and cause.status != "skipped":
            yield _text(f"    {example.command}")
    if len(causes) > _MOST_CAUSES:
        yield _text(f"{count(len(causes) - _MOST_CAUSES, 'more cause')}; --html or --json lists them.", "dim")


def _table(headings: list[str], rows: list[list[Text]], most: int, width: int, unlisted: int = 0) -> Iterator[Text]:
    """rich's own tables pad each line to the full width, which makes a log untidy."""
    if not rows:
        return
    shown = [[Text(heading, "bold") for heading in headings], *rows[: most if len(rows) == most else most - 1]]
    widths = [max(cell.cell_len for cell in column) for column in zip(*shown, strict=True)]
    for row in shown:
        line = Text.assemble(
            *(Text("  ") + cell + " " * (size - cell.cell_len) for cell, size in zip(row, widths, strict=True))
        )
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
        yield line
    if len(rows) >= len(shown):
        yield Text(f"  and {len(rows) - len(shown) + 1 + unlisted:,} more", "dim")
    yield Text()
