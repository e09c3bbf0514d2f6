"""The files other than libraries that `difftest replay` reads."""

import math
import os
import struct

import msgspec
import numpy as np
import pytest

from difftest.cli.main import main
from difftest.codeobject import load_code_object
from difftest.errors import BadInputError
from difftest.workload.arguments import pack_arguments
from difftest.workload.tensile.sources.plan import Selection, plan

INI = """library-file=/elsewhere/source/library/TensileLibrary.yaml
code-object=/elsewhere/source/library/TensileLibrary_gfx90a.co

problem-size=16,8,1,4
problem-size = 5,3,2,7
a-strides=-1,9,50
d-strides=-1,6,-1
Init-A=SerialIdx
init-b=Two  # the client allows a comment here
init-c=Random
init-alpha=One
init-beta=Zero
"""
BENCH = (
    "hipblaslt-bench --api_method c -m 5 -n 3 -k 7 --lda 9 --ldb 7 --ldc 5 --ldd 6 --stride_a 0 --alpha 0.300000 "
    "--beta -1 --transA T --transB N --batch_count 2 --a_type f32_r --b_type f32_r --c_type f32_r --d_type f32_r "
    "--scale_type f32_r --bias_type non-supported type --compute_type f32_r"
)


def workloads(source, **selection):
    return [case.workload("") for case in plan([source], Selection(**selection))]


@pytest.fixture
def ini(own_library):
    path = own_library(suffix=".yaml").parents[1] / "ClientParameters.ini"
    path.write_bytes(b"\xef\xbb\xbf" + INI.replace("\n", "\r\n").encode())
    return path


def test_a_moved_client_folder(replay, ini):
    status, report = replay(ini.parent)
    assert (status, report["cases"]["passed"]) == (0, 2)
    assert report["results"][1]["command"].endswith("--line 5 --solution 10")
    (workload,) = workloads(ini, line=5)
    a = workload.buffers["A"].data
    assert a[:7].tolist() == list(range(7)) and a[9] == 7 and a[50] == 35
    assert workload.buffers["D"].expect.values[0, 0, :2].tolist() == [2 * sum(range(7)), 2 * sum(range(7, 14))]


def test_dumps_give_the_inputs_and_a_second_opinion(replay, ini):
    ini.write_text("".join(INI.splitlines(keepends=True)[:4]) + "init-alpha=One\ninit-beta=Zero\n")
    a, b = np.random.default_rng(0).random((16, 4), np.float32), np.random.default_rng(1).random((8, 4), np.float32)
    d = b @ a.T
    for name, array in (("A", a), ("D", d)):
        array.tofile(ini.with_name(f"tensor_{name}.bin"))
    assert "random values of B that were not dumped" in replay(ini)[1]["results"][1]["reason"]
    b.tofile(ini.with_name("tensor_B.bin"))
    assert replay(ini)[1]["cases"]["passed"] == 2
    d[2, 3] += 0.01
    d.tofile(ini.with_name("tensor_D.bin"))
    assert [case["reason"][:43] for case in replay(ini)[1]["results"]] == [
        "",
        "D is wrong in 1 of 128 elements: D[0,2,3] i",
    ]


def test_the_real_client_file(shared, own_library):
    library = own_library(suffix=".yaml", problemType={"operationIdentifier": "Contraction_l_Ailk_Bljk_Cijk_Dijk"})
    library.with_name("TensileLibrary_gfx90a.co").rename(library.with_name("TensileLibrary_gfx942.co"))
    ini = library.parents[1] / "ClientParameters.ini"
    ini.write_bytes((shared / "data/samples/ClientParameters.ini").read_bytes())
    problems = [case.request.problems_for(case.solution, 0)[0] for case in plan([ini], Selection())]
    assert [(str(problem.size), problem.alpha, problem.beta) for problem in problems] == [
        ("64,64,1,128", 1, 1),
        ("67,35,2,70", 1, 1),
    ]


def test_a_lazy_master_file(own_library):
    library = own_library(solutions=2)
    tree = {"type": "Hardware", "rows": [{"library": {"type": "Placeholder", "value": library.stem}}]}
    master = library.with_name("TensileLibrary_lazy_gfx90a.dat")
    master.write_bytes(msgspec.msgpack.encode({"solutions": [], "library": tree}))
    for sources in ([master], [library.parent], [master, library, library.with_name("TensileLibrary_gfx90a.co")]):
        assert [case.index for case in plan(sources, Selection(shapes=["whole"]))] == [10, 11]


def test_bench_lines(replay, own_library, tmp_path):
    library, log = own_library(solutions=3), tmp_path / "log"
    indexed = f"{BENCH} --algo_method index --solution_index 11"
    log.write_text(f"epoch 1\n{indexed}\n[rank 0] {indexed}\n\n{BENCH}\n{indexed} --batch_mode 1\n")
    _, report = replay(log, "--library", library.parent)
    assert sorted((case["name"], case["status"]) for case in report["results"]) == [
        ("gfx90a solution 10 at log:5", "passed"),
        ("gfx90a solution 11 at log:2", "passed"),
        ("gfx90a solution 11 at log:5", "passed"),
        ("gfx90a solution 11 at log:6", "unsupported"),
        ("gfx90a solution 12 at log:5", "passed"),
    ]
    (workload,) = workloads(log, libraries=[library], line=2)
    scalars = pack_arguments(workload.dispatches[0], dict.fromkeys("ABCD", 0))
    assert scalars[:88] == struct.pack("<4I32x8I2f", 5, 3, 2, 7, 6, 18, 5, 15, 9, 0, 7, 21, 0.3, -1)


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("-m 5 -n 3 -k 7", "--sizem 5 --sizen=3 --sizek 7"),
        (" --alpha", " \\\n    --alpha"),
        (" --alpha ", " --alpha \\ \r\n"),
        (" --alpha", "\n--alpha"),
        (" --alpha ", " --alpha\n"),
        ("hipblaslt-bench ", '$ "./hipblaslt-bench" \\\n'),
        ("--transA T", "--transA 'T' -r f32_r"),
        ("--compute_type f32_r", "--compute_type f32_r | tee -a log  # --beta 5"),
    ],
)
def test_a_bench_line_as_people_write_it(own_library, tmp_path, usual, other):
    (tmp_path / "usual").write_text(BENCH)
    (tmp_path / "other").write_text(f"{BENCH.replace(usual, other)}\nls -l")
    cases = plan([tmp_path / "usual", tmp_path / "other"], Selection(libraries=[own_library()]))
    first, second = (case.request.problems_for(case.solution, 0) for case in cases)
    assert first == second


def test_work_in_a_log_that_is_not_run_is_named(replay, own_library, tmp_path):
    lines = [
        BENCH,
        "rocblas-bench -f syrk -m 4 -n 4 -k 4",
        "hipblaslt-bench --yaml sizes.yaml",
        "epoch 2",
        "- { function: matmul, M: 4 }",
        "Kernel cut_off",
    ]
    (tmp_path / "log").write_text("\n".join([*lines, launch_text("Transform", 64, (1, 1, 1), [])]))
    _, report = replay(tmp_path / "log", "--library", own_library())
    assert report["notes"][0].startswith("Not run: 5 lines of") and report["notes"][0].endswith(": 2-3, 5-7.")
    (tmp_path / "log").write_text(BENCH, encoding="utf-16")
    with pytest.raises(BadInputError, match="not UTF-8"):
        workloads(tmp_path / "log")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--target gfx942 --sample 3", "--target gfx942 leaves no solution: these are for gfx90a."),
        ("--line 99", "--line 99 leaves no case: the problems are on lines"),
        ("--sample 0", "--sample 0"),
        ("--shard 2/2", "--shard 2/2 is empty"),
    ],
)
def test_the_option_that_leaves_nothing_is_named(replay, ini, options, words):
    status, report = replay(ini, *options.split())
    assert status == 4 and words in report["notes"][0]


def test_a_problem_that_is_not_a_setting_is_refused(ini):
    ini.write_text(f"{INI}problem-size: 8,8,1,8\n")
    with pytest.raises(BadInputError, match="must be KEY=VALUE"):
        workloads(ini)


def test_resuming_sees_a_library_rebuilt_in_place(replay, own_library, tmp_path):
    options = "--shape", "ragged", "--results", tmp_path / "r.parquet", "--resume"
    library = own_library()
    assert replay(library, *options)[0] == 0
    code = library.with_name("TensileLibrary_gfx90a.co")
    before, elf = code.stat(), code.read_bytes()
    start = elf.index(load_code_object(elf).text)
    code.write_bytes(elf[:start] + bytes.fromhex("000081bf") + elf[start + 4 :])  # s_endpgm
    os.utime(code, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert replay(library, *options)[0] == 1


def test_a_bench_line_of_hipblaslt_7(replay, own_library, tmp_path):
    ending = "--scaleA 0 --scaleB 0 --solution_index 10 --activation_type none --any_stride --rotating 0 --iters 0"
    (tmp_path / "log").write_text(f"{BENCH} --batch_mode 0 {ending}")
    status, report = replay(tmp_path / "log", "--library", own_library())
    assert (status, report["cases"]["passed"]) == (0, 1)


def test_an_index_from_another_build_is_refused(own_library, tmp_path):
    (tmp_path / "log").write_text(BENCH.replace("--a_type f32_r", "--a_type f16_r") + " --solution_index 10")
    with pytest.raises(BadInputError, match="log:1: --library has no solution 10 for these types"):
        plan([tmp_path / "log"], Selection(libraries=[own_library()]))


def launch_text(kernel, size, grid, arguments):
    geometry = f" l({size}, 1, 1) x g{grid} = ({size * grid[0]}, {grid[1]}, {grid[2]})"
    return f"Kernel {kernel}\n{geometry}\n{argument_text(arguments)}"


def argument_text(arguments):
    lines, offset = [], 0
    for name, code, value in arguments:
        data = struct.pack(f"<{code}", value)
        lines += [f"[{offset}..{offset + len(data) - 1}] {name}: {data.hex(' ')} ({value})", "other output"]
        offset += len(data)
    return "\n".join(lines) + "\n"


def own_launch(grid, base=0x7F00_0000_0000):
    arguments = [(f"size_{axis}", "I", extent) for axis, extent in enumerate((11, 9, 2, 5))]
    arguments += [(name, "Q", base + offset) for name, offset in (("d", 0), ("c", 0), ("a", 0x1000), ("b", 0x2000))]
    for name, strides in (("D", (12, 120)), ("C", (12, 120)), ("A", (5, 55)), ("B", (8, 72))):
        arguments += [(f"stride{name}{axis}", "I", stride) for axis, stride in enumerate(strides, 1)]
    return launch_text("Custom_gemm", 64, grid, [*arguments, ("alpha", "f", 1.5), ("beta", "f", 2)])


def test_a_launch_log_is_replayed_with_its_own_grid(replay, own_library, tmp_path):
    log = tmp_path / "log"
    log.write_text(own_launch((2, 2, 2)) + own_launch((2, 2, 2), base=0x1234_0000) + own_launch((2, 1, 2)))
    status, report = replay(log, "--library", own_library())
    assert (status, [case["status"] for case in report["results"]]) == (1, ["passed", "failed"])
    assert report["results"][1]["reason"].startswith("D is wrong in 22 of ")


def test_a_log_that_is_cut_short_or_lacks_a_library(own_library, tmp_path, capsys):
    log = tmp_path / "log"
    log.write_text("".join(own_launch((2, 2, 2)).splitlines(keepends=True)[:-2]))
    assert main(["replay", str(log)]) == main(["replay", str(log), "--library", str(own_library())]) == 2
    errors = capsys.readouterr().err
    assert "with --library" in errors and "holds 84 of the 88 argument bytes" in errors


def test_a_logged_split_with_its_helper_kernel(replay, shared, tmp_path):
    (library,) = (shared / "data/hipblaslt/gfx90a").glob("*DD_DD*.dat")
    kernel = msgspec.msgpack.decode(library.read_bytes())["solutions"][1]["kernelName"]

    def words(**values):
        return [(name, "I", value) for name, value in values.items()]

    def pointers(**values):
        return [(name, "Q", value << 32) for name, value in values.items()]

    sizes, factors = words(size_0=20, size_1=10, size_2=1), [("alpha", "d", 2), ("beta", "d", -1)]
    gemm = [*words(gemm_count=1, internalArgs=3, internalArgs1=0x10001, numWorkGroups=6), *sizes, *words(size_3=100)]
    gemm += pointers(ws_d=1, ws_c=1, a=2, b=3) + words(strideW_D1=20, strideW_D2=200, strideW_C1=20, strideW_C2=200)
    gemm += words(strideA1=100, strideA2=2000, strideB1=100, strideB2=1000) + factors
    post = pointers(D=4, WS=1, C=5) + factors
    post += (
        words(strideD1=24, strideD2=240, strideW1=20, strideW2=200, strideC1=21, strideC2=210) + sizes + words(gsu=3)
    )
    log = tmp_path / "log"
    log.write_text(launch_text(kernel, 64, (6, 1, 1), gemm) + launch_text("Cijk_DD_PostGSU4_VW1", 256, (1, 1, 1), post))
    status, report = replay(log, "--library", library)
    assert (status, report["cases"]["passed"]) == (0, 1)


@pytest.fixture
def grouped(shared):
    """The first solution of a real library for grouped GEMM."""
    (library,) = (shared / "data/hipblaslt/gfx90a").glob("*_GG_*.dat")
    return plan([library], Selection())[0]


def test_a_logged_group(replay, grouped, tmp_path):
    kind, (tile_m, tile_n, _) = grouped.solution.problem_type, grouped.solution.size_mapping.macro_tile
    table = [("wgTable", "I", 0), ("wgTable_1", "I", 2)]
    for suffix, (m, n, k) in (("", (tile_m + 8, 8, 70)), ("_1", (8, tile_n, 33))):
        member = [(f"size_{axis}", "I", extent) for axis, extent in enumerate((m, n, 1, k))]
        member += [(name, "Q", place + 1 << 32) for place, name in enumerate("dcab")]
        leading = {"D": m + 2, "C": m, "A": k if kind.transposes_a else m, "B": n if kind.transposes_b else k}
        for name, stride in leading.items():
            member += [(f"stride{name}1", "I", stride), (f"stride{name}2", "I", 0)]
        table += [(name + suffix, code, value) for name, code, value in [*member, ("alpha", "f", 2), ("beta", "f", -1)]]
    header = [("gemm_count", "I", 1 << 30 | 2), ("internalArgs", "I", 1), ("internalArgs1", "I", 0x10001)]
    header += [("numWorkGroups", "I", 3), *((name, "Q", 9 << 32) for name in ("argsPtr", "Synchronizer", "Workspace"))]
    kernel, size = grouped.solution.symbol, math.prod(grouped.solution.size_mapping.work_group)
    launch = launch_text(kernel, size, (3, 1, 1), header).replace(
        "g(3, 1, 1)", "g(1, 1, 1)"
    )  # those of the last member
    log = tmp_path / "log"
    log.write_text(f"{launch}Grouped gemm argsPtr kernels: \n{kernel}\n{argument_text(table)}{launch}")
    _, report = replay(log, "--library", grouped.files.path)
    assert [(case["status"], case["reason"]) for case in report["results"]] == [
        ("unsupported", "the log does not hold the arguments of this grouped GEMM"),
        ("passed", ""),
    ]


def test_a_bench_line_gives_each_member_of_a_group(replay, grouped, tmp_path):
    kind, log = grouped.solution.problem_type, tmp_path / "log"
    log.write_text(
        "hipblaslt-bench --api_method cpp --grouped_gemm  -m 24 -n 8 -k 40 --ldd 26 -m 8 -n 16 -k 9 --ldd 8 "
        f"-m 16 -n 24 -k 70 --ldd 19 --alpha 2 --beta 1 --transA {'NT'[kind.transposes_a]} "
        f"--transB {'NT'[kind.transposes_b]} --batch_count 1 --precision f16_r --solution_index {grouped.index}"
    )
    (workload,) = workloads(log, libraries=[grouped.files.path])
    assert [workload.buffers[f"D{place}"].data.shape for place in range(3)] == [(1, 8, 26), (1, 16, 8), (1, 24, 19)]
    assert replay(log, "--library", grouped.files.path)[0] == 0
