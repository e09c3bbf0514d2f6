"""Classic Tensile, as rocBLAS ships it, on a complex GEMM of our own."""

import struct

import msgspec
import numpy as np
import pytest

from difftest.hosts.recordings import RecordingWriter
from difftest.workload.arguments import pack_arguments
from difftest.workload.build import build
from difftest.workload.model import Buffer, Dispatch, Structure, Workload
from difftest.workload.tensile.operands import operands
from difftest.workload.tensile.problem import GemmProblem, Size
from difftest.workload.tensile.solution import ProblemType
from difftest.workload.tensile.sources.plan import Selection, plan

SIZE = ("--size", "19,21,2,13")
BENCH = (
    "./rocblas-bench -f gemm_strided_batched_ex --transposeA C --transposeB N -m 5 -n 3 -k 7 --alpha 0.5 --alphai -2 "
    "--a_type f32_c --lda 9 --stride_a 45 --b_type f32_c --ldb 7 --stride_b 21 --beta 1 --betai 0.25 --c_type f32_c "
    "--ldc 5 --stride_c 15 --d_type f32_c --ldd 6 --stride_d 18 --batch_count 2 --compute_type f32_c --algo 1 "
    "--solution_index -19 --flags 0 --atomics_allowed"
)


@pytest.fixture
def classic_library(tmp_path, kernel_sources):
    """Solutions 7 and 8. Only the names of the files give the target."""

    def written(fault="NONE", fallback_for=(), predicates=(), **mapping):
        stem = "TensileLibrary_Type_CC_" + ("fallback" if fallback_for else "gfx90a")
        codes = {f"{stem}_{target}.hsaco": target[:6] for target in fallback_for} or {f"{stem}.co": "gfx90a"}
        options = [f"-DFAULT={fault}", "-DCOMPILED" if fallback_for else "-cl-kernel-arg-info"]
        for name, target in codes.items():
            (tmp_path / name).write_bytes(build(kernel_sources / "classic_gemm.cl", target, options))
        types = dict.fromkeys(("aType", "bType", "cType", "dType"), "ComplexFloat")
        tuning = {"sourceKernel": True} if fallback_for else {"persistentKernel": 2, "staggerU": 32}
        entry = {
            "name": "Cijk_AlikC_Bljk_CB",
            "hardwarePredicate": {"type": "TruePred"},
            "problemPredicate": {"type": "And", "value": predicates},
            "problemType": {"operationIdentifier": "Contraction_l_AlikC_Bljk_Cijk_Dijk", **types},
            "sizeMapping": {"workGroup": [8, 8, 1], "macroTile": [8, 8, 1], "depthU": 4} | tuning | mapping,
        }
        path = tmp_path / f"{stem}.dat"
        path.write_bytes(msgspec.msgpack.encode({"solutions": [entry | {"index": index} for index in (7, 8)]}))
        return path

    return written


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("NONE", ""), ("FORGETS_TO_CONJUGATE", "D is wrong in"), ("DROPS_IMAGINARY_BETA", "D is wrong in 1,596 of 1,596")],
)
def test_a_complex_persistent_kernel_is_checked_exactly(replay, classic_library, fault, reason):
    status, report = replay(classic_library(fault), *SIZE, "--solution", 7)
    (case,) = report["results"]
    assert (status, case["name"]) == (bool(reason), "gfx90a solution 7 at 19,21,2,13")
    assert case["reason"].startswith(reason) and report["notes"][0].endswith("exactly.")


def test_a_fallback_library_has_each_solution_for_each_target(replay, classic_library):
    library = classic_library(fallback_for=["gfx90a-xnack-", "gfx942"])
    status, report = replay(library, *SIZE)
    assert [case["name"][:17] for case in report["results"]] == [
        f"{target} solution {index}" for target in ("gfx90a", "gfx942") for index in (7, 8)
    ]
    assert status == 0 and replay(library, *SIZE, "--target", "gfx942")[1]["cases"]["passed"] == 2


@pytest.mark.parametrize(
    ("mapping", "words"), [(2, (1, 1, 0x8000_0001)), (8, (0, 3, 0x2AAA_AAAB)), (-4, (1, 0xFFFF_FFFC, 1))]
)
def test_the_derived_arguments_are_those_of_rocblas(classic_library, mapping, words):
    library = classic_library(workGroupMapping=mapping, staggerStrideShift=1)
    case, _ = plan([library], Selection(sizes=[Size(30, 21, 1, 70)], padding=3))
    segment = pack_arguments(case.workload("").dispatches[0], dict.fromkeys("ABCD", 0))
    assert struct.unpack_from("<2Q", segment) == (29 * 73 + 70, 20 * 73 + 70)
    assert struct.unpack_from("<7I", segment, 112) == (7, 4, 3, 3, *words)


def test_default_problems_meet_the_limits_of_a_solution(replay, classic_library):
    predicates = [
        {"type": "SizeLessThan", "index": 1, "value": 4},
        {"type": "SizeEqual", "index": 0, "value": 24},
        {"type": "SizeGreaterThan", "index": 3, "value": 40},
        {"type": "BetaValue", "value": "1"},
        {"type": "CEqualsD"},
    ]
    library = classic_library(predicates=predicates)
    (case,) = replay(library, "--shape", "ragged", "--solution", 7)[1]["results"]
    assert (case["name"], case["status"]) == ("gfx90a solution 7 at 24,3,1,41", "passed")
    assert replay(library, "--size", "24,4,1,41")[1]["results"][0]["reason"] == "N must be at most 3"


def test_rocblas_bench_lines(replay, classic_library, tmp_path):
    library, log = classic_library(), tmp_path / "log"
    in_place = "rocblas-bench -f gemm -r f32_c --transposeA C --transposeB N -m 4 -n 4 -k 4 --beta 2 --ldc 6"
    log.write_text("\n".join([BENCH, BENCH.replace("-19", "8"), in_place, "rocblas-bench -f trsm -m 4 -n 4"]))
    status, report = replay(log, "--library", library)
    assert sorted(case["name"][16:] for case in report["results"]) == [
        "7 at log:2",
        "7 at log:3",
        "8 at log:1",
        "8 at log:3",
    ]
    assert status == 0 and report["notes"][0].endswith(": 4.")
    (case,) = plan([log], Selection(libraries=[library], line=1))
    assert pack_arguments(case.workload("").dispatches[0], dict.fromkeys("ABCD", 0))[48:72] == struct.pack(
        "<4f2I", 0.5, -2, 1, 0.25, 6, 18
    )
    assert "C" not in plan([log], Selection(libraries=[library], line=3))[0].workload("").buffers


@pytest.mark.parametrize("fault", ["NONE", "FORGETS_TO_CONJUGATE"])
def test_a_recorded_dispatch_is_checked_on_its_own_data(replay, classic_library, tmp_path, fault):
    library = classic_library(fault)
    case = plan([library], Selection(sizes=[Size(5, 3, 1, 4)]))[0]
    kernel, values = case.workload("").dispatches[0].kernel, np.random.default_rng(0).random(160, np.float32)
    d, a, b = (0x7F00_0000_0000 + 8 * place for place in (40, 2, 24))  # one allocation holds them all
    fields = struct.pack("<6Q4f8I4I7I", 20, 12, d, d, a, b, 2, 0, 0, 1, 6, 0, 6, 0, 4, 0, 4, 0, 5, 3, 1, 4, 0, *[1] * 6)
    dispatch = Dispatch(kernel, (1, 1, 1), (64, 1, 1), [Structure([fields], whole_segment=True)])
    writer, memory = RecordingWriter(tmp_path / "recording"), {"heap": Buffer(values, 0x7F00_0000_0000)}
    writer.add(0, Workload("fill", memory, [dispatch]), {})
    writer.add(1, Workload(kernel.name, memory, [dispatch]), {})

    status, report = replay(writer.folder, "--library", library)
    assert (status, report["results"][0]["name"]) == (fault != "NONE", "gfx90a solution 7 at dispatch 1 of recording")
    assert report["notes"][0].endswith("no part of a Tensile GEMM: 0.")
    numbers = values.view(np.complex64)
    wanted = 2 * numbers[24:36].reshape(3, 4) @ numbers[2:22].reshape(5, 4).conj().T
    wanted += 1j * numbers[40:58].reshape(3, 6)[:, :5]
    expected = plan([writer.folder], Selection(libraries=[library]))[0].workload("").buffers["D"].expect.values
    assert np.allclose(expected[0, :, :5, 0] + 1j * expected[0, :, :5, 1], wanted, atol=1e-5)


def test_int8x4_counts_four_terms_as_one():
    types = {"a_type": "Int8x4", "b_type": "Int8x4", "c_type": "Int32", "d_type": "Int32", "compute_type": "Int32"}
    kind = ProblemType(operation_identifier="Contraction_l_Ailk_Bljk_Cijk_Dijk", **types)
    buffers = operands(kind, GemmProblem(size=Size(3, 2, 1, 5), alpha=1, beta=0))
    a, b = (buffers[name].data[0, ..., None].view(np.int8).astype(int) for name in "AB")
    assert np.array_equal(buffers["D"].expect.values[0], np.einsum("kmi,nki->nm", a, b))
