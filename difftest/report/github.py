"""The verdict for GitHub Actions: a Markdown summary, and annotations."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from difftest.report import layout
from difftest.report.record import Report
from difftest.report.terminal import render_text
from difftest.wording import printable

_MOST_ANNOTATIONS = 10  # GitHub drops a step's further errors


def render_markdown(verdict: Report) -> str:
    """Users' text goes only inside a fence, where it can be neither a link, a mention nor markup."""
    report = render_text(verdict)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", report))])
    lines = [f"### {'❌' if verdict.exit_status else '✅'} difftest: {layout.headline(verdict)}", ""]
    if tally := layout.standings(verdict.results):
        lines += [_row(list(tally)), _row(["--:"] * len(tally)), _row([f"{each:,}" for each in tally.values()]), ""]
    return "\n".join([*lines, f"{fence}text", report + fence, ""])


def annotations(verdict: Report) -> Iterator[str]:
    """Workflow commands: one for each cause of a sweep's failure, or one with the whole report."""
    if not verdict.exit_status:
        return
    causes = [cause for cause in layout.causes(verdict.results) if cause.status in layout.ALARMING]
    for cause in causes[:_MOST_ANNOTATIONS]:
        case = cause.cases[0]
        message = "\n".join(map(printable, [case.name, cause.reason, case.command]))
        yield _error(f"difftest: {len(cause.cases):,} {cause.status}", message, case.name)
    if not causes:
        yield _error(f"difftest: {verdict.verdict}", render_text(verdict).rstrip(), next(iter(verdict.sides), ""))


@contextmanager
def commands_suspended() -> Iterator[None]:
    """The runner obeys commands in whatever a step prints, and a kernel's name could spell one."""
    token = uuid.uuid4().hex
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"::{token}::")


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _error(title: str, message: str, file: str) -> str:
    properties = {"title": title}
    if os.path.isfile(file):  # noqa: PTH113 (Path's own raises on a name as long as a TensileLite case's)
        properties["file"] = os.path.relpath(file, os.environ.get("GITHUB_WORKSPACE", Path.cwd()))
    listed = ",".join(f"{key}={_escaped(printable(value), '%:,')}" for key, value in properties.items())
    return f"::error {listed}::" + _escaped(message, "%\n")


def _escaped(text: str, letters: str) -> str:
    return text.translate({ord(letter): f"%{ord(letter):02X}" for letter in letters})
