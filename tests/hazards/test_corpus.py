"""Each kernel fault in the corpus gets its answer, and its cured twin is clean."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.cli.main import main
from tests.hazards.snippets import workload_of

CORPUS = Path(__file__).parents[2] / "corpus" / "hazards"

# The kind, the two instructions, and the lanes where they are the point.
ANSWERS = {
    "tensor-wait/faulty": ("missing-wait", "ds_load_b32", "tensor_load_to_lds", None),
    "async-refill/faulty": ("race", "global_load_async_to_lds_b32", "ds_load_b32", None),
    "early-barrier/faulty": ("race", "ds_write_b32", "ds_read_b32", None),
    "stale-cache/faulty": ("race", "global_load_dword", "global_store_dword", None),
    "store-data/faulty": ("wait-states", "v_add_u32_e32", "buffer_store_dwordx4", None),
    "store-data/faulty-gfx942": ("wait-states", "v_add_u32_e32", "buffer_store_dwordx4", None),
    "half-exec/faulty": ("uninitialized", "global_store_dword", "v_accvgpr_write_b32", range(32, 64)),
    "lost-carry/faulty": ("out-of-bounds", "global_load_dword", "s_add_u32", range(64)),
}


@pytest.fixture
def report(tmp_path):
    def run(*arguments):
        status = main([*map(str, arguments), "--json", str(tmp_path / "report.json")])
        return status, json.loads((tmp_path / "report.json").read_text())

    return run


@pytest.mark.parametrize("name", ANSWERS)
def test_a_fault_shows_unless_the_checks_are_off(report, capsys, name):
    kind, instruction, other, lanes = ANSWERS[name]
    status, verdict = report("run", CORPUS / f"{name}.toml", "--no-hazards")
    assert (status, verdict["hazards_checked"]) == (0, False)
    status, verdict = report("run", CORPUS / f"{name}.toml", "--straddle")
    (finding,) = verdict["findings"]
    assert (status, verdict["verdict"], verdict["hazards_checked"], finding["kind"]) == (1, "fault", True, kind)
    assert (finding["instruction"].split()[0], finding["other_instruction"].split()[0]) == (instruction, other)
    assert lanes is None or finding["lanes"] == list(lanes)
    assert " ".join(finding["cure"].split()[:3]) in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("options", [[], ["--straddle"]])
def test_check_fails_the_faulty_and_passes_the_cured(report, options):
    status, verdict = report("check", CORPUS, *options, "--jobs", 1)
    failed = {case["name"]: case["command"] for case in verdict["results"] if case["status"] != "passed"}
    assert failed.keys() == {str(CORPUS / f"{name}.toml") for name in ANSWERS if options or "carry" not in name}
    assert all(command.split()[3:] == options for command in failed.values())
    assert (status, verdict["hazards_checked"]) == (1, True)


@pytest.mark.parametrize("name", ["early-barrier", "tensor-wait"])
def test_a_host_without_mask_registers_finds_the_same(name):
    command = [sys.executable, "-m", "difftest", "run", CORPUS / name / "faulty.toml", "--hazards"]
    cpu = "x86-64-v3" if platform.machine() == "x86_64" else ""
    finished = subprocess.run(command, env=os.environ | {"DIFFTEST_CPU": cpu}, capture_output=True, text=True)
    assert finished.returncode == 1, finished.stderr
    assert ANSWERS[f"{name}/faulty"][2] in finished.stdout


def test_replay_checks_hazards(report):
    library = CORPUS.parent / "tensilelite/library/TensileLibrary.yaml"
    status, verdict = report("replay", library, "--shape", "ragged", "--jobs", 1)
    assert (status, verdict["hazards_checked"]) == (0, True)


def test_a_finding_names_its_row_of_the_trace(tmp_path):
    (finding,) = difftest.run(CORPUS / "early-barrier/faulty.toml", trace=tmp_path / "t.arrow").findings
    rows = difftest.Trace.open(tmp_path / "t.arrow").to_arrow().select(["wave", "step", "pc"]).to_pylist()
    assert [row["pc"] for row in rows if (row["wave"], row["step"]) == (finding.wave, finding.step)] == [finding.pc]


def test_hazards_are_not_checked_under_a_fault_model():
    assert not difftest.run(CORPUS / "tensor-wait/cured.toml", faults=["tdm-zero-count"]).hazards_checked
    with pytest.raises(difftest.BadInputError, match="fault model"):
        difftest.Device(hazards=True, faults=["tdm-zero-count"])


def test_the_verdict_on_a_race_is_the_same_on_any_number_of_threads():
    """Each workgroup adds 1 to the same words, with no atomic."""
    add = "global_load_dword v2, v1, s[4:5]; s_waitcnt vmcnt(0); v_add_u32 v2, 1, v2; global_store_dword v1, v2, s[4:5]"
    workload = workload_of("gfx942", add, workgroups=20_000)
    expected = np.arange(1, 1025, dtype=np.uint32) + 20_000 * (np.arange(1024) < 64)
    difftest.expect(workload, "arg0", expected, poison=False)
    for judge in difftest.run, difftest.bisect:
        ((judgement, _),) = {
            (each.verdict, each.summary) for each in (judge(workload.copy(), threads=threads) for threads in (1, 2, 8))
        }
        assert judgement == "fault"


@pytest.mark.parametrize("sides", [("faulty", None), ("faulty", "faulty"), ("faulty", "cured"), ("cured", "faulty")])
def test_sides_that_agree_only_by_luck_do_not_pass(sides):
    first, second = (side and CORPUS / f"early-barrier/{side}.toml" for side in sides)
    verdict = difftest.bisect(first, second)
    assert (verdict.verdict, verdict.exit_status, verdict.findings[0].kind) == ("fault", 1, "race")
    assert verdict.next_command == f"difftest run {CORPUS}/early-barrier/faulty.toml"
    assert difftest.bisect(first, second, allow=["race"]).verdict == "agree"
    assert difftest.bisect(first, second, hazards=False).verdict == "agree"


def test_two_builds_give_the_instruction_with_the_wrong_truth_table():
    verdict = difftest.bisect(CORPUS / "bitop3/faulty.toml", CORPUS / "bitop3/cured.toml")
    assert (verdict.verdict, verdict.divergence.certainty) == ("diverge", "suspected")
    assert verdict.divergence.instruction.endswith("bitop3:0x6c")


def test_bisect_looks_for_hazards_unasked_and_puts_first_the_one_that_feeds_a_wrong_element(tmp_path):
    """Both loads are used too early. Only the second reaches the half of the output that is wrong."""
    copies = (
        f"global_load_dword v{n}, v1, s[4:5] offset:{at}; global_store_dword v1, v{n}, s[6:7] offset:{at}"
        for at, n in ((0, 2), (256, 3))
    )
    workload = workload_of("gfx942", "; ".join(copies))
    difftest.run(workload.copy(), save=tmp_path)
    agreement = difftest.bisect(workload, tmp_path)
    assert (agreement.verdict, agreement.hazards_checked) == ("fault", True)
    theirs = np.load(tmp_path / "arg1.npy")
    theirs[64:128] = 0
    np.save(tmp_path / "arg1.npy", theirs)
    verdict = difftest.bisect(workload, tmp_path)
    assert (verdict.verdict, verdict.hazards_checked) == ("diverge", True)
    assert [finding.message.split()[3] for finding in verdict.findings] == ["v3", "v2"]
    assert "feeds what differs" in verdict.summary
