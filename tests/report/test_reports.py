import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from rich.console import Console

from difftest.api.compare import compare
from difftest.report import layout
from difftest.report.html import render_html
from difftest.report.json import render_json
from difftest.report.junit import render_junit
from difftest.report.record import Case
from difftest.report.terminal import print_verdict
from difftest.report.verdict import Verdict
from tests.analysis.toy import Toy, edit

HOSTILE = "[/bold]<script>alert(1)</script>\x1b[2J:smile:"


@pytest.fixture(scope="module")
def diverged():
    return compare(Toy().trace(), Toy(edit("v_rcp_f32 v7, v6", "v_rcp_f32 v7, v5")).trace())


def sweep(*statuses):
    cases = [
        Case(name=f"case {nth}", status=status, reason=f"c[{nth}] is 1.{nth}") for nth, status in enumerate(statuses)
    ]
    return Verdict.of_sweep("sweep", cases)


def printed(verdict, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_verdict(verdict, console)
    return console.file.getvalue()


class Page(HTMLParser):
    def __init__(self, verdict):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(render_html(verdict))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_json_has_the_documented_keys(diverged):
    report = json.loads(render_json(diverged))
    expected = {"dispatch": 0, "workgroup": [0, 0, 0], "wave": 0, "step": 27, "pc": 0x104C, "kind": "value"}
    expected |= {"instruction": "v_rcp_f32 v7, v6", "lanes": list(range(32)), "certainty": "proved"}
    assert {key: report["divergence"][key] for key in expected} == expected
    assert (report["format"], report["verdict"], report["findings"]) == (1, "diverge", [])
    assert report["cases"] == {"passed": 0, "failed": 1, "unsupported": 0, "skipped": 0}
    assert report["stats"].keys() == {"instructions", "seconds"}


@pytest.mark.parametrize("width", [80, 120])
def test_the_terminal_report_fits_one_screen(diverged, width):
    long_name = replace(diverged, divergence=replace(diverged.divergence, kernel="Cijk_" + "MT128x128_" * 50))
    lines = printed(long_name, width).splitlines()
    assert sum(1 + max(len(line) - 1, 0) // width for line in lines) <= 26
    assert lines[0].startswith("diverge: v_rcp_f32 at pc 0x104c gives a different value in lanes 0-31")
    assert any(line.startswith(" B >") and line.endswith("v_rcp_f32 v7, v5") for line in lines)
    assert any("v5 (B only) lane 0" in line and "v_xor_b32" in line for line in lines)


def test_names_stay_text_everywhere(diverged):
    divergence = replace(diverged.divergence, kernel=HOSTILE, instruction=HOSTILE, unobserved=(HOSTILE,))
    case = Case(name=HOSTILE, status="failed", reason=HOSTILE, command=HOSTILE)
    verdict = replace(diverged, summary=HOSTILE, sides=(HOSTILE, HOSTILE), divergence=divergence, results=(case,))
    spelled_out, page = HOSTILE.replace("\x1b", "\\x1b"), Page(verdict)
    for text in (printed(verdict), page.text, ElementTree.fromstring(render_junit(verdict)).find(".//failure").text):
        assert spelled_out in text
        assert "\x1b" not in text
    assert [tag for tag, _ in page.tags].count("script") == 3  # the code, and a sweep's two blocks of data


def test_the_page_stands_alone(diverged):
    links = [value for _, each in Page(diverged).tags for name, value in each.items() if name in ("src", "href")]
    assert [link for link in links if not link.startswith("#")] == ["data:,"]


@pytest.mark.parametrize(
    ("statuses", "judgement", "red"),
    [
        (["passed", "skipped"], "agree", 0),
        (["passed", "unsupported", "failed"], "diverge", 2),
        (["passed", "unsupported"], "unsupported", 1),
        (["skipped"], "inconclusive", 1),
        ([], "inconclusive", 1),
    ],
)
def test_junit_is_green_only_when_the_sweep_is(statuses, judgement, red):
    verdict = sweep(*statuses)
    suite = ElementTree.fromstring(render_junit(verdict))[0]
    assert verdict.verdict == judgement
    assert int(suite.get("failures")) + int(suite.get("errors")) == red
    assert len(suite.findall(".//failure") + suite.findall(".//error")) == red


def test_cases_are_grouped_by_cause():
    verdict = sweep("passed", "failed", "failed", "unsupported")
    groups = [(cause.status, len(cause.cases)) for cause in layout.causes(verdict.results)]
    assert groups == [("failed", 2), ("unsupported", 1), ("passed", 1)]
    assert "2 failed: c[...] is ...\n" in printed(verdict) and "1 unsupported: c[3] is 1.3" in printed(verdict)


def test_one_instruction_with_other_operands_is_one_cause():
    texts = ["v_foo v1, s[2:3]", "v_foo v83, -v[4:5] clamp", "v_bar v1, s[2:3]"]
    cases = [Case(name="", status="unsupported", reason=f"pc {len(text):#x}, `{text}`: no") for text in texts]
    assert [len(cause.cases) for cause in layout.causes(cases)] == [2, 1]


@pytest.mark.parametrize(
    ("value", "dtype", "meaning"),
    [
        ("0x3fc00000", "f32", "1.5"),
        ("0xc0003f80", "bf16", "1, -2"),
        ("0xffffffff", "i32", "-1"),
        ("0x3c00", "f16", "1"),
        ("0x3ff00000", "f64", ""),
        ("not written", "f32", ""),
    ],
)
def test_values_are_typed(value, dtype, meaning):
    assert layout.typed(value, dtype) == meaning
