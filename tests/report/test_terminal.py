import io
import re
from pathlib import Path

import pytest
from msgspec.structs import replace
from rich.console import Console

import difftest
from difftest.analysis.observations import Difference, Link, Slice
from difftest.report import layout
from difftest.report.terminal import print_verdict
from tests.report.conftest import CORPUS


def on_a_terminal(verdict, width):
    console = Console(file=io.StringIO(), width=width, force_terminal=True, color_system=None)
    print_verdict(verdict, console)
    return console.file.getvalue().splitlines()


@pytest.mark.parametrize("width", [80, 120])
def test_a_report_fits_one_screen(swizzled, half_done, width, monkeypatch):
    monkeypatch.chdir(CORPUS)
    long_name = replace(swizzled, divergence=replace(swizzled.divergence, kernel="Cijk_" + "MT128x128_" * 50))
    transfer = difftest.bisect("tdm-iterate-bounds/workload.toml", "fault:tdm-iterate-bounds")
    for verdict in (long_name, half_done, transfer):
        lines = on_a_terminal(replace(verdict, next_command="difftest show"), width)
        assert max(map(len, lines)) <= width
        assert len(lines) <= 24


def test_the_source_line_and_the_differing_bits_are_shown(swizzled):
    number = next(nth for nth, line in enumerate((CORPUS / "gemm/gemm.cl").open(), 1) if "__asm__" in line)
    report = difftest.render(swizzled)
    assert f'gemm.cl:{number} | __asm__("v_and_b32' in report
    assert re.search(r"v2 +32 +0x00000000 +0x00000004 +2\n", report)
    assert layout.differing_bits(Difference("v0", 0, ("0x8000000f", "0x00000000"))) == "0-3, 31"


def test_a_wrong_output_is_shown_with_its_store(half_done):
    assert re.search(
        r"wave 2 of workgroup 1,0,0.\n.*gemm.cl:\d+ \| for .* c\[.*\n.*global_store", difftest.render(half_done)
    )


def test_a_line_is_quoted_only_from_a_source_file(workloads):
    """A code object from elsewhere could name any file, and reports get published."""
    Path("private.txt").write_text("not for the report\n" * 100)
    Path("exchange.cl").write_text(f'#line 1 "{Path("private.txt").resolve()}"\n' + Path("exchange.cl").read_text())
    report = difftest.render(difftest.run("wild.toml"))
    assert "private.txt:" in report
    assert "not for the report" not in report


@pytest.mark.parametrize(
    ("environment", "coloured"),
    [({"FORCE_COLOR": "1"}, True), ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False), ({}, False)],
)
def test_only_a_willing_terminal_gets_escape_codes(swizzled, monkeypatch, capsys, environment, coloured):
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"TERM": "xterm", **environment}.items():
        monkeypatch.setenv(name, value)
    print_verdict(swizzled)
    assert ("\x1b" in capsys.readouterr().out) == coloured


def test_a_long_instruction_wraps_where_it_is_blamed():
    verdict = difftest.bisect(CORPUS / "lds-direct-offset/workload.toml", "fault:lds-direct-offset")
    listing = " ".join(line.partition("|")[2].strip() for line in on_a_terminal(verdict, 60))
    assert verdict.divergence.instruction in listing


def test_two_builds_show_only_where_their_histories_part(swizzled):
    def history(side):
        place = {"dispatch": 0, "workgroup": (0, 0, 0), "wave": 0, "executions": 1, "lanes": (0,), "result": ""}
        links = (
            Link(
                **place, step=step, pc=4 * step, instruction=f"{side}_{step}", steers=step < 3, unmatched=step % 5 == 1
            )
            for step in reversed(range(40))
        )
        return Slice(side=side, element="c[0]", value="1", links=tuple(links))

    report = difftest.render(replace(swizzled, slices=(history("left"), history("right"))))
    assert re.findall(r"(\w) ! .*\| (\w+)", report) == [("A", "left_6"), ("B", "right_6")]


def test_a_hazard_is_named_by_its_kind():
    assert "\n  race in " in difftest.render(difftest.run(CORPUS / "hazards/early-barrier/faulty.toml", hazards=True))


def test_a_races_headline_says_whether_it_was_lucky():
    workload = difftest.load_workload(CORPUS / "hazards/early-barrier/faulty.toml")
    assert difftest.run(workload).summary.endswith("The outputs were right this time.")
    next(each.expect for each in workload.buffers.values() if each.expect).values.flat[0] += 1000
    assert "right this time" not in difftest.run(workload).summary
