"""The verdict as one page that needs no network. Its template, style and script are in page/."""

from difftest.analysis.verdict import Verdict
from difftest.report import histories, layout
from difftest.wording import printable, ranges, shorten


def render_html(verdict: Verdict) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("difftest.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(shorten=shorten, ranges=ranges, pc=layout.pc_text, typed=layout.typed)
    return environment.get_template("report.html").render(verdict=verdict, layout=layout, histories=histories) + "\n"
