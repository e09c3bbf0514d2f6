"""Every way to write a verdict down, by name."""

from collections.abc import Callable
from typing import Literal

from difftest.errors import BadInputError
from difftest.report.github import render_markdown
from difftest.report.html import render_html
from difftest.report.json import render_json
from difftest.report.junit import render_junit
from difftest.report.record import Report
from difftest.report.terminal import render_text

Format = Literal["text", "html", "json", "junit", "markdown"]

_RENDERERS: dict[Format, Callable[[Report], str]] = {
    "text": render_text,
    "html": render_html,
    "json": render_json,
    "junit": render_junit,
    "markdown": render_markdown,
}


def render(verdict: Report, format: Format = "text") -> str:
    """The report that a command would print or write."""
    if format not in _RENDERERS:
        raise BadInputError(f"there is no report format {format!r}; the formats are {', '.join(_RENDERERS)}")
    return _RENDERERS[format](verdict)
