"""A verdict as a notebook shows it."""

from html import escape

from difftest.report.formats import render
from difftest.report.record import Report

_SHORT, _TALL = 260, 640  # pixels


def mime_bundle(verdict: Report) -> dict[str, str]:
    """A frame keeps the page's style and script apart from the notebook's."""
    height = _TALL if verdict.exit_status or verdict.slices or verdict.results else _SHORT
    style = f"width: 100%; height: {height}px; border: 0; resize: vertical"
    page = escape(render(verdict, "html"))
    frame = f'<iframe title="difftest report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
    return {"text/plain": render(verdict), "text/html": f"<div>{frame}</div>"}
