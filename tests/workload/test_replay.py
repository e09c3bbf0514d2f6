"""`difftest replay` on a GEMM of our own, into which mistakes can be planted, and on real libraries."""

import json
import re
import shlex

import pytest

from difftest.cli.main import main

SIZE = ("--size", "11,9,2,13")


@pytest.mark.parametrize("target", ["gfx90a", "gfx1250"])
def test_a_right_kernel_agrees_at_its_default_sizes(replay, own_library, target):
    status, report = replay(own_library(solutions=2, target=target))
    assert (status, report["verdict"], report["cases"]["passed"]) == (0, "agree", 8)
    assert report["stats"]["instructions"] > 0


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("DROPS_A_TERM", "D is wrong in 1 of 216 elements: D[1,8,10] is "),
        ("SKIPS_A_STORE", "D is wrong in 1 of 216 elements: D[1,8,10] is poison"),
        ("WRITES_A_GAP", "D is wrong in 1 of 216 elements: D[1,8,11] is 0.0"),
        ("WRITES_AN_INPUT", "C is wrong in 1 of 216 elements: C[1,8,10] is 0.0"),
        ("IGNORES_BETA", "D is wrong in 198 of 216 elements"),
        ("READS_PAST_A", "of wave 0 of workgroup 1,1,1"),
    ],
)
def test_each_mistake_fails_with_a_command_that_repeats_it(replay, own_library, fault, reason):
    status, report = replay(own_library(fault), *SIZE, "--padding", 1, "--seed", 5)
    (case,) = report["results"]
    assert (status, case["status"]) == (1, "failed")
    assert reason in case["reason"]
    assert replay(*shlex.split(case["command"])[2:])[1]["results"][0]["reason"] == case["reason"]


def test_further_sizes_reach_what_three_shapes_miss(replay, own_library):
    library, three = own_library("WRONG_AT_AN_EDGE_WITHOUT_BETA"), "--shape ragged --shape whole --shape small"
    status, before = replay(library, *three.split())
    assert status == 0 and before["coverage"][0]["executed"] < before["coverage"][0]["instructions"]
    status, after = replay(library)
    assert (status, after["cases"]["failed"]) == (1, 1)
    assert after["coverage"][0]["executed"] > before["coverage"][0]["executed"]
    case = after["results"][-1]
    assert replay(*shlex.split(case["command"])[2:])[1]["results"][0]["reason"] == case["reason"]


def test_an_exhaustive_series_has_every_remainder_and_resumes_whole(replay, own_library, tmp_path):
    arguments = own_library(), "--shape", "exhaustive", "--results", tmp_path / "results.parquet"
    first, second = replay(*arguments)[1], replay(*arguments, "--resume")[1]
    sizes = [case["name"].split()[4].split(",") for case in first["results"]]
    assert [sorted(int(size[axis]) % 8 for size in sizes) for axis in (0, 1)] == [list(range(8))] * 2
    assert (second["results"], second["coverage"]) == (first["results"], first["coverage"])


def test_an_export_fails_in_the_same_way(replay, own_library, tmp_path):
    _, report = replay(own_library("DROPS_A_TERM"), *SIZE, "--export", tmp_path / "out")
    (manifest,) = (tmp_path / "out").rglob("*.toml")
    assert manifest.read_text().startswith('arithmetic = "fast"')
    assert report["next_command"] == f"difftest run {manifest}"
    assert main(["run", str(manifest), "--json", str(tmp_path / "run.json")]) == 1
    assert json.loads((tmp_path / "run.json").read_text())["summary"] == report["results"][0]["reason"]


def test_the_command_of_a_case_keeps_its_limit(replay, own_library):
    (case,) = replay(own_library(), *SIZE, "--max-instructions", 50)[1]["results"]
    assert replay(*shlex.split(case["command"])[2:])[0] == 1


def test_a_known_failure_is_not_offered_as_the_next_step(replay, own_library, tmp_path):
    (tmp_path / "known.toml").write_text('[[known]]\ncase = "*"\nwhy = "it drops a term"')
    status, report = replay(own_library("DROPS_A_TERM"), *SIZE, "--known-failures", tmp_path / "known.toml")
    assert (status, report["next_command"]) == (0, None)


def test_a_rejected_size_is_skipped_and_nothing_compared_is_inconclusive(replay, own_library):
    library = own_library(problemPredicate={"type": "And", "value": [{"type": "Free0SizeMultiple", "value": 8}]})
    status, report = replay(library, *SIZE)
    assert (status, report["verdict"]) == (4, "inconclusive")
    assert [(case["status"], case["reason"]) for case in report["results"]] == [
        ("skipped", "M must be a multiple of 8")
    ]
    assert replay(library)[1]["cases"]["passed"] == 4
    assert replay(library, "--sample", 0)[0] == 4


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"problemPredicate": {"type": "PhaseOfTheMoon"}}, "the predicate PhaseOfTheMoon is not supported"),
        ({"options": ["-Dbeta=gamma"]}, "the kernel argument 'gamma' is not supported"),
        (
            {"sizeMapping": {"globalSplitU": 2, "globalAccumulation": 2}},
            "it needs helper kernels; put Kernels.so-000-gfx90a.hsaco beside the library",
        ),
        ({"problemType": {"sparse": 1, "metadataLayout": 1}}, "a sparse A with metadataLayout 1 is not supported"),
        ({"problemType": {"mxBlockA": 32, "mxScaleFormat": 1}}, "MX scaling of A on gfx90a is not supported"),
        ({"sizeMapping": {"streamK": 3, "streamKAtomic": 1}}, "atomic Stream-K is not supported"),
        ({"problemType": {"aType": "ComplexFloat"}}, "a mix of real and complex types is not supported"),
        ({"internalArgsSupport": {"version": 4}}, "KernArgsVersion 4 is not supported"),
    ],
)
def test_what_we_would_have_to_guess_is_unsupported(replay, own_library, changes, reason):
    status, report = replay(own_library(**changes), *SIZE)
    assert (status, report["results"][0]["reason"]) == (3, reason)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size", "64x64"], "write M,N,BATCH,K"),
        (["--size", "1000000,1000000,1,1"], "the limit is"),
        (["--solution", "99"], "there is no solution 99"),
        (["--epilogue", "swoosh"], "'swoosh' is not one of plain, linear"),
        (["--shard", "0/2"], "with I from 1 to N"),
        (["--resume"], "--resume needs --results"),
    ],
)
def test_bad_options(own_library, capsys, arguments, message):
    assert main(["replay", str(own_library()), "--jobs", "1", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_recent_library_runs_and_says_what_is_assumed(replay, own_library):
    predicates = [{"type": "ClusterDimCheck", "value": [8, 8, 0, 1, 1]}, {"type": "UseGateResidual", "value": False}]
    library = own_library(
        target="gfx1250",
        problemType={"computeInputTypeA": "Float", "computeInputTypeB": "Float"},
        problemPredicate={"type": "And", "value": [*predicates, {"type": "StrideAEqual", "index": 1, "value": 13}]},
    )
    _, report = replay(library, *SIZE, "--size", "8,8,1,8")
    assert [case["reason"] for case in report["results"]] == ["", "its predicate StrideAEqual does not hold"]
    assert "newer than hipBLASLt 7.2" in report["assumptions"][0]


def test_a_report_never_replaces_the_code_object(own_library, capsys):
    library = own_library()
    assert main(["replay", str(library), "--json", str(library.with_name("TensileLibrary_gfx90a.co"))]) == 2
    assert "it is also an input" in capsys.readouterr().err


def test_shards_partition_a_seeded_sample(replay, own_library):
    def names(*arguments):
        return [case["name"] for case in replay(library, *SIZE, "--sample", 5, *arguments)[1]["results"]]

    library = own_library(solutions=30)
    assert len(names()) == 5 and names() != names("--seed", 1)
    assert sorted(names("--shard", "1/2") + names("--shard", "2/2")) == names()


def test_a_sample_of_every_real_library(replay, shared):
    libraries = sorted((shared / "data/hipblaslt").glob("*/*.dat"))
    assert libraries
    for library in libraries:
        status, report = replay(library, "--sample", 2)
        failed = [case for case in report["results"] if case["status"] != "passed"]
        early = r"gfx90a .* needs 19 wait states after `v_mfma.* and has 18"  # see docs/tensilelite.md
        assert [case for case in failed if not re.match(early, f"{case['name']} {case['reason']}")] == []
        assert status == bool(failed)
