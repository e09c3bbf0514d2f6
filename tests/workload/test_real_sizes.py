"""Problems that run on sparse buffers, and in part. Wide strides make them span gigabytes at little cost."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from difftest.cli.main import main
from difftest.workload.tensile import operands, windows
from difftest.workload.tensile.defaults import Recipe
from difftest.workload.tensile.library import LibraryFiles
from difftest.workload.tensile.problem import GemmProblem, Size, Strides
from difftest.workload.tensile.tiles import TileGrid

MANY_TILES = ("--size", "75,50,2,13", "--padding", 1)
BENCH = "hipblaslt-bench --transA T --precision f32_r --solution_index 10"


@pytest.fixture
def replay_log(replay, tmp_path):
    def replayed(library, lines, *options):
        (tmp_path / "gemms.log").write_text("".join(f"{BENCH} {line}\n" for line in lines))
        return replay(tmp_path / "gemms.log", "--library", library, *options)

    return replayed


@pytest.mark.parametrize(
    ("fault", "strides"), [("WRAPS_D_AT_4_GIB", f"--ldd {2**20}"), ("WRAPS_A_AT_4_GIB", f"--lda {2**20}")]
)
def test_an_overflow_of_32_bits_is_caught_past_4_gib_and_only_there(replay_log, own_library, fault, strides):
    past, within = (f"-m {extent} -n {extent} -k 5 {strides}" for extent in (1030, 100))
    status, report = replay_log(own_library(fault), [past, within], "--tiles", 12)
    assert (status, [case["status"] for case in report["results"]]) == (1, ["failed", "passed"])
    assert report["results"][0]["tiles"]["total"] == 129 * 129
    assert replay_log(own_library(), [past], "--tiles", 12)[0] == 0


def test_a_large_problem_runs_in_part_unasked(replay, tmp_path):
    library = Path(__file__).resolve().parents[2] / "corpus/tensilelite/library"
    status, report = replay(library, "--size", "8300,8300,1,8", "--export", tmp_path / "out")
    assert (status, report["results"][0]["tiles"]) == (0, {"checked": 256, "total": 260 * 260})
    assert not (tmp_path / "out").exists() and any("add --tiles all" in note for note in report["notes"])


def test_a_partial_check_says_so_everywhere(own_library, tmp_path, capsys):
    files = {kind: tmp_path / f"report.{kind}" for kind in ("json", "html", "markdown", "results")}
    arguments = [own_library(), *MANY_TILES, "--tiles", 20, *(f"--{kind}={path}" for kind, path in files.items())]
    for again in ([], ["--resume"]):
        assert main(["replay", *map(str, arguments), *again]) == 0
        for text in (capsys.readouterr().out, *(files[kind].read_text() for kind in ("json", "html", "markdown"))):
            assert "1 case ran only in part: 20 of 140 tiles." in text
        (case,) = json.loads(files["json"].read_text())["results"]
        assert (case["tiles"], case["reason"]) == ({"checked": 20, "total": 140}, "Only 20 of its 140 tiles were run.")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("DROPS_A_TERM", "D is wrong in 1 of "),
        ("SKIPS_A_STORE", "D[1,49,74] is poison"),
        ("WRITES_A_GAP", "D[1,49,75] is 0.0"),
        ("WRITES_AN_INPUT", "a store reaches outside every writable buffer"),
        ("READS_PAST_A", "of workgroup 9,6,1"),
        ("LOSES_A_TILE", "D[0,24,40] is poison"),
        ("WRITES_ANOTHER_TILE", "D[0,20,20] is 1.0, expected 0.0"),
    ],
)
def test_a_sample_finds_each_mistake(replay, own_library, fault, reason):
    status, report = replay(own_library(fault), *MANY_TILES, "--tiles", 8)
    (case,) = report["results"]
    assert status == 1 and reason in case["reason"] and case["tiles"]["checked"] <= 9
    assert replay(*shlex.split(report["next_command"])[2:])[1]["results"][0]["reason"] == case["reason"]


def test_a_sample_has_the_tiles_on_both_sides_of_each_boundary(own_library):
    size = Size(m=4000, n=3000, batch=1, k=16)
    problem = GemmProblem(size=size, alpha=1, beta=0, strides=(Strides("A", 2**18), Strides("D", 2**19)))
    grid = TileGrid(LibraryFiles(own_library()).open().solution(0), problem)
    chosen = [grid.window(tile) for tile in grid.sample(1)]
    assert len(chosen) < 16
    for m, n in [(0, 0), (3999, 0), (0, 2999), (3999, 2999), (3999, 1023), (0, 1024), (3999, 2047), (0, 2048)]:
        assert any(m in each.m and n in each.n for each in chosen), (m, n)
    assert all(any(m in each.m for each in chosen) for m in (2047, 2048))


def test_pieces_expect_what_numpy_gives_for_the_whole(own_library, monkeypatch):
    for module in (operands, windows):
        monkeypatch.setattr(module, "PIECE", 300)
    solution = LibraryFiles(own_library()).open().solution(0)
    (problem,) = Recipe(Size(37, 29, 3, 21), padding=2).problems_for(solution, 0)
    buffers = operands.operands(solution.problem_type, problem)
    a, b, c = (buffers[name].data[..., :-2].astype(float) for name in "ABC")
    assert np.abs(a).min() >= 1 and len(np.unique(a.reshape(-1, 21), axis=0)) == 3 * 37
    expected = problem.alpha * b @ a.swapaxes(1, 2) + problem.beta * c
    assert np.array_equal(buffers["D"].expect.values[..., :-2], expected)


def test_a_problem_that_would_overrun_the_synchronizer_is_skipped(replay, own_library):
    predicate = {"type": "SynchronizerSizeCheck", "value": [8, 8, 10, 10, 4, 2]}  # 400 words a tile, and so 1,024 tiles
    library = own_library(problemPredicate=predicate, sizeMapping={"globalSplitU": 2, "globalAccumulation": 3})
    fitting, other = replay(library, "--size", "256,128,2,8", "--size", "256,129,2,8")[1]["results"]
    assert fitting["status"] != "skipped" and other["reason"] == "its predicate SynchronizerSizeCheck does not hold"


def test_a_bad_line_costs_only_itself(replay_log, own_library):
    lines = ["-m 8 -n 8 -k 8 --lda 2", "--solution_index 99", "-m 2000000 -n 2000000", "-m eight", "-m 8 -n 8 -k 8"]
    status, report = replay_log(own_library(), lines)
    assert (status, report["cases"]["passed"], report["cases"]["unsupported"]) == (3, 1, 4)
    reasons = " ".join(case["reason"] for case in report["results"])
    assert all(reasons.count(f"gemms.log:{line}") for line in (1, 2, 3, 4))
    assert "leading dimension cannot be 2" in reasons and "no solution 99" in reasons and "the limit is" in reasons


@pytest.mark.parametrize("target", ["gfx90a", "gfx1200"])
def test_real_kernels_that_shuffle_workgroups_and_split_k_pass_in_part(replay, shared, tmp_path, target):
    def is_wanted(mapping):
        return mapping.macro_tile[0] * mapping.macro_tile[1] <= 4096 and abs(mapping.work_group_mapping) > 1

    path = min((shared / "data/hipblaslt" / target).glob("TensileLibrary_BB_*.dat"))
    library = LibraryFiles(path).open()
    solution = next(each for each in map(library.solution, range(100)) if is_wanted(each.size_mapping))
    line = "hipblaslt-bench -m 300 -n 700 -k 1024 --batch_count 2 --beta 1 --precision bf16_r"
    line += f" --solution_index {solution.index}"
    line += f" --transA {'NT'[solution.problem_type.transposes_a]} --transB {'NT'[solution.problem_type.transposes_b]}"
    (tmp_path / "gemms.log").write_text(f"{line} --splitk 1\n{line} --splitk 3 --c_equal_d\n")
    status, report = replay(tmp_path / "gemms.log", "--library", path, "--tiles", 14)
    assert (status, [case["tiles"]["checked"] for case in report["results"]]) == (0, [14, 14])
