"""Every way to write a verdict down, by name."""

from pkgutil import resolve_name
from typing import Literal

from difftest.errors import BadInputError
from difftest.report.record import Report

Format = Literal["text", "html", "json", "junit", "markdown"]

_RENDERERS: dict[Format, str] = {  # each is imported when it is asked for
    "text": "terminal:render_text",
    "html": "html:render_html",
    "json": "json:render_json",
    "junit": "junit:render_junit",
    "markdown": "github:render_markdown",
}


def render(verdict: Report, format: Format = "text") -> str:
    """The report that a command would print or write."""
    if format not in _RENDERERS:
        raise BadInputError(f"there is no report format {format!r}; the formats are {', '.join(_RENDERERS)}")
    return str(resolve_name(f"difftest.report.{_RENDERERS[format]}")(verdict))
