"""The verdict as one page that needs no network. Its templates, style and scripts are in page/."""

import base64
import gzip
import re
from functools import cache
from typing import TYPE_CHECKING

import msgspec

from difftest.analysis.observations import OutputMap
from difftest.report import coverage, figures, histories, layout
from difftest.report.record import Report
from difftest.wording import count, printable, ranges, shorten, wave_name

if TYPE_CHECKING:
    from jinja2 import Template

_LONGEST_TEXT = 4000  # characters; it bounds the page, whatever a name holds


def render_html(verdict: Report) -> str:
    return _template().render(verdict=verdict, sources=layout.Sources(verdict)) + "\n"


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("difftest.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: _shown(value) if type(value) is str else value,
    )
    environment.filters.update(shorten=shorten, ranges=ranges, counted=count, pc=layout.pc_text, typed=layout.typed)
    environment.filters.update(grouped="{:,}".format, prose=_prose, sweep_data=_sweep_data, map_data=_map_data)
    environment.globals.update(layout=layout, figures=figures, histories=histories, wave_name=wave_name)
    environment.globals.update(labels=layout.SIDE_LABELS, coverage=coverage)
    return environment.get_template("report.html")


def _prose(text: str) -> str:
    """Sets `this` as code."""
    from markupsafe import Markup, escape

    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(_shown(text)))))


def _shown(text: str) -> str:
    return printable(shorten(text, _LONGEST_TEXT))


def _packed(data: object) -> str:
    """Bulk data is gzipped JSON, which the page's scripts unpack."""
    from markupsafe import Markup

    return Markup(base64.b64encode(gzip.compress(msgspec.json.encode(data), 6, mtime=0)).decode())


def _sweep_data(causes: list[layout.Cause]) -> str:
    return _packed(
        [
            (number, *map(printable, (case.name, layout.case_reason(case), case.command)), round(case.seconds, 3))
            for number, cause in enumerate(causes)
            for case in cause.cases
        ]
    )


def _map_data(picture: OutputMap) -> str:
    keys = ("shape", "labels", "columns", "cell", "width", "places", "levels", "values", "writers")
    stores = picture.stores and [
        (each.dispatch, each.workgroup, each.wave, each.step, each.pc, printable(each.instruction or ""))
        for each in picture.stores
    ]
    return _packed(
        {key: getattr(picture, key) for key in keys} | {"buffer": printable(picture.buffer), "stores": stores}
    )
