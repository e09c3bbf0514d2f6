import base64
import gzip
import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from difftest.semantics.faults import FAULTS
from difftest.trace.reader import Trace
from difftest.trace.writer import TraceWriter
from tests.analysis.toy import Toy

ROOT = Path(__file__).resolve().parents[2]
TRACES = ROOT / "traces"
EXPECTED = (np.arange(128, dtype=np.int32) << 3).reshape(2, 64)[:, ::-1].ravel()


@pytest.fixture
def difftest(command, workloads):
    return command


pytestmark = pytest.mark.usefixtures("workloads")


def report():
    return json.loads(Path("r.json").read_text())


@pytest.mark.parametrize(
    ("name", "status", "verdict"),
    [
        ("good", 0, "agree"),
        ("unchecked", 0, "ran"),
        ("wrong", 1, "diverge"),
        ("wild", 1, "fault"),
        ("unknown", 3, "unsupported"),
    ],
)
def test_run_writes_every_report_whatever_the_verdict(difftest, name, status, verdict):
    assert difftest(f"run {name}.toml --json r.json --html r.html --junit r.xml", status).startswith(f"{verdict}: ")
    assert report()["verdict"] == verdict
    assert f"difftest: {verdict}" in Path("r.html").read_text()
    suite = ElementTree.parse("r.xml").getroot()[0]
    assert int(suite.get("failures")) + int(suite.get("errors")) == bool(status)


def test_run_saves_buffers_and_a_filtered_trace(difftest):
    difftest("run good.toml --save saved --trace t.parquet --workgroup 1 --wave 1")
    assert np.array_equal(np.load("saved/out.npy"), EXPECTED)
    table = Trace.open("t.parquet").to_arrow()
    assert (table["workgroup_x"].unique().to_pylist(), table["wave"].unique().to_pylist()) == ([1], [1])
    pc = table["pc"][3].as_py()
    difftest(f"run good.toml --trace t.arrow --pc {pc:#x}")
    assert Trace.open("t.arrow").to_arrow()["pc"].to_pylist() == [pc] * 4


@pytest.mark.parametrize(
    "line",
    [
        "run good.toml --json good.toml",
        "run good.toml --html out.npy",
        "run good.toml --trace exchange.cl",
        "run good.toml --save .",
        "run good.toml --trace same --json same",
        "bisect unchecked.toml --against good.toml --junit out.npy",
        "check good.toml --json out.npy",
    ],
)
def test_no_output_replaces_an_input(difftest, line):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "will not write" in difftest(line, 2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rnu good.toml", "run"),
        ("run", "WORKLOAD"),
        ("run missing.toml", "missing.toml"),
        ("run good.toml --threads 0", "threads"),
        ("run good.toml --wave 1", "need --trace"),
        ("run good.toml --trace t --pc 9-3", "empty range"),
        ("run good.toml --trace t --workgroup a", "X[,Y,Z]"),
        ("run good.toml --fault no-such-model", "no-such-model"),
        ("compare good.toml good.toml", "not a trace"),
        ("bisect good.toml --against nothing", "does not exist"),
        ("check nowhere", "does not exist"),
    ],
)
def test_bad_input_names_its_cause(difftest, line, words):
    assert words in difftest(line, 2)


def test_an_internal_error_is_not_a_verdict(difftest, monkeypatch):
    monkeypatch.setattr(Trace, "open", lambda path: 1 / 0)
    assert "fault in difftest" in difftest("compare a b", 70)


@pytest.mark.parametrize(
    "line",
    [
        "compare good.arrow wrong.arrow",
        "bisect good.toml --against wrong.arrow",
        "bisect good.toml --against wrong.toml",
    ],
)
def test_each_way_finds_the_changed_shift(difftest, line):
    difftest("run good.toml --trace good.arrow")
    difftest("run wrong.toml --trace wrong.arrow", 1)
    difftest(f"{line} --json r.json", 1)
    found = report()["divergence"]
    assert found["instruction"].startswith(("v_lshlrev_b32", "v_dual_lshlrev_b32"))
    assert (found["kind"], found["certainty"], found["lanes"]) == ("value", "proved", list(range(1, 32)))
    assert found["differences"][0]["values"] == ["0x00000008", "0x00000004"]
    difftest(report()["next_command"].removeprefix("difftest "))


def test_bisect_emulates_at_the_traces_addresses_and_only_its_waves(difftest):
    Path("moved.toml").write_text(Path("good.toml").read_text().replace('"iota"', '"iota", address = 0x7700000000'))
    difftest("run moved.toml --trace t.arrow --wave 1")
    difftest("bisect good.toml --against t.arrow --json r.json")
    rows = len(Trace.open("t.arrow").to_arrow())
    assert report()["compared"] == {"instructions": rows, "waves": 2, "rows": [rows, rows], "unmatched_waves": [0, 0]}
    assert not any("pointers" in note for note in report()["notes"])


def test_bisect_against_a_run_that_was_cut_off_is_inconclusive(difftest):
    difftest("run good.toml --trace t.arrow")
    whole = Trace.open("t.arrow")
    with TraceWriter("cut.arrow", whole.header) as writer:
        writer.write(whole.batch(0).slice(0, 5))
    assert "stops before the end" in difftest("bisect good.toml --against cut.arrow", 4)


def test_check_runs_a_folder(difftest):
    Path("other-tool.toml").write_text("answer = 42")
    assert "difftest run wrong.toml" in difftest("check . --json r.json", 1)
    assert report()["cases"] == {"passed": 2, "failed": 2, "unsupported": 1, "skipped": 0}
    Path("empty").mkdir()
    assert "no cases" in difftest("check empty", 4)
    assert difftest("check unchecked.toml").startswith("ran: ")


def test_a_fault_model_is_listed_and_can_be_a_side(difftest):
    assert [line.split()[0] for line in difftest("faults").splitlines()] == list(FAULTS)
    difftest("run good.toml --fault tdm-zero-count --trace t.arrow")
    assert Trace.open("t.arrow").header.faults == ("tdm-zero-count",)
    difftest("bisect good.toml --against fault:tdm-zero-count --json r.json")
    assert report()["sides"] == ["good.toml", "fault:tdm-zero-count"]
    assert "no fault model" in difftest("bisect good.toml --against fault:other", 2)


@pytest.mark.parametrize("name", ["gemm", "tensor"])
def test_an_example_page_is_what_its_command_makes(difftest, monkeypatch, tmp_path, name):
    def unpacked(page):
        """Another zlib may pack the same data otherwise."""
        return re.sub(
            r"H4sI[\w+/=]+", lambda data: gzip.decompress(base64.b64decode(data[0])).decode(), page.read_text()
        )

    monkeypatch.chdir(ROOT)
    (command,) = re.findall(
        rf"^\$ difftest (.*) --html reports/{name}.html", Path("reports/README.md").read_text(), re.M
    )
    difftest(f"{command} --html {tmp_path / 'page.html'}", 1)
    is_current = unpacked(tmp_path / "page.html") == unpacked(Path(f"reports/{name}.html"))
    assert is_current, "rebuild it as reports/README.md says"


def test_the_kept_trace_of_format_1_opens(difftest):
    trace = Trace.open(TRACES / "format-1.arrow")
    rows = trace.to_arrow().sort_by([("workgroup_x", "ascending"), ("wave", "ascending")]).to_pylist()
    stores = [each for row in rows for each in row["memory"] if each["store"] and each["space"] == "global"]
    assert trace.header.format == 1
    assert b"".join(store["data"] for store in stores) == EXPECTED.tobytes()
    assert "out+0x180, then +0x4 a lane" in difftest(f"show {TRACES / 'format-1.arrow'} --workgroup 1 --wave 1")


def test_show_pages(difftest):
    Toy().save("t.arrow")
    page = difftest("show t.arrow --workgroup 1 --wave 3 --step 27 --limit 2")
    assert "v_rcp_f32" in page
    assert "v8 (lanes 0-15) = 0x00103380, then +0x4 a lane" in page
    assert page.endswith("More follows, from --workgroup 1,0,0 --wave 3 --step 29\n")
    assert "lane 15 stores 4 bytes at out+0x3bc" in difftest("show t.arrow --pc 0x1054 --all-lanes")
    assert "No row matches" in difftest("show t.arrow --dispatch 1")


@pytest.mark.parametrize("line", ["show t.arrow --limit 0", "compare t.arrow t.arrow"])
def test_a_closed_pipe_is_quiet(line):
    Toy().save("t.arrow")
    command = [sys.executable, "-m", "difftest", *line.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_next_commands_lead_from_a_wrong_output_through_hazards_to_its_history(difftest):
    steps = ["run wrong.toml --no-hazards"]
    for _ in range(3):
        difftest(f"{steps[-1]} --json r.json", 1)
        steps.append(report()["next_command"].removeprefix("difftest "))
    assert steps[1:3] == ["run wrong.toml", "bisect wrong.toml"]
    assert "made from: " in difftest(steps[3])


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("run exchange.cl", "`difftest init` drafts one"),
        ("run case", "give the manifest, case/workload.toml"),
        ("run good.toml --trace t.jsonl", ".arrow or .parquet"),
        ("disasm good.toml --kernel other", "launches no kernel 'other'"),
    ],
)
def test_a_first_mistake_gets_advice(difftest, line, advice):
    Path("case").mkdir()
    Path("case/workload.toml").touch()
    assert advice in difftest(line, 2)


def test_a_manifest_is_listed_as_it_is_built(difftest):
    difftest("bisect wrong.toml --against good.toml --json r.json", 1)
    found = report()["divergence"]
    line = rf"{re.escape(found['instruction'])} *// 0*{found['pc']:X}:"
    assert re.search(line, difftest("disasm wrong.toml"))
    assert not re.search(line, difftest("disasm good.toml"))
