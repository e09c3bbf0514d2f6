"""Libraries from after hipBLASLt 7.2. The expected arguments are those that TensileLite's host code passes."""

import struct
import zlib

import msgspec
import pytest

from difftest.errors import BadInputError
from difftest.workload.arguments import pack_arguments
from difftest.workload.build import build
from difftest.workload.tensile.activation import activation_code, activation_with_code
from difftest.workload.tensile.problem import Size
from difftest.workload.tensile.sources.plan import Selection, plan
from tests.workload.test_reference import problem_type
from tests.workload.test_sources import BENCH

SIZE = ("--size", "11,9,2,13")
STATIC = "ItersPerTile", "SKItersPerWG", "skGrid", "skTiles"
QUEUED = "ItersPerTile", "TotalItems", "SKTiles", "SKSplit", "SKItersPerWI", "SKGrid"
PERSISTENT = "ItersPerTile", "PersistentGrid"


def strategy(tiles, assignment="StaticGrid", **others):
    return {"tileProcessingStrategy": tiles, "workAssignment": assignment, **others}


def custom_kernel(*meanings, grid=("TilesX", "TilesY", "Batch")):
    """Without meanings, it describes the arguments of our own kernel."""
    sizes = "SizeFree0", "SizeFree1", "SizeFree2", "SizeSum"
    addresses, strides = (
        [f"Address{name}" for name in "DCAB"],
        [f"Stride{name}{axis}" for name in "DCAB" for axis in "01"],
    )
    types = dict.fromkeys(addresses, "address") | {"Alpha": "float32", "Beta": "float32", "StrideA0Bytes": "int64"}
    meanings = meanings or (*sizes, *addresses, *strides, "Alpha", "Beta")
    args = [{"type": types.get(meaning, "uint32"), "semantic": meaning} for meaning in meanings]
    return {"name": "Custom_gemm", "args": args, "macrotile": [8, 8, 4], "threads": [64, 1, 1], "grid": grid}


def test_a_hand_written_kernel_is_launched_as_it_describes(replay, own_library):
    nameless = ["-Dalpha=first", "-Dbeta=second"]
    status, report = replay(own_library(options=nameless, customKernel=custom_kernel()), *SIZE)
    assert status == 0 and report["assumptions"][0].startswith("a hand-written customKernel")
    assert replay(own_library(customKernel=custom_kernel(grid=["TilesX", "TilesY", "One"])), *SIZE)[0] == 1

    described = custom_kernel("GemmInfo", "InternalArgs", "InternalArgs1", "NumWorkGroups", "StrideA0Bytes")
    library = own_library(customKernel=described, internalArgsSupport={"version": 1})
    (dispatch,) = plan([library], Selection(sizes=[Size(11, 9, 2, 13)]))[0].workload("").dispatches
    assert dispatch.workgroups == (8, 1, 1)
    assert pack_arguments(dispatch, {})[:24] == struct.pack("<4IQ", 1, 1, 1, 8, 52)


def test_a_compressed_library_in_a_folder_for_its_target(replay, own_library):
    plain = own_library()
    folder = plain.parent / "gfx90a"
    folder.mkdir()
    packed = folder / "TensileLibrary.dat.zlib"
    packed.write_bytes(zlib.compress(plain.read_bytes()))
    plain.with_name("TensileLibrary_gfx90a.co").rename(folder / "TensileLibrary.co")
    plain.rename(folder / plain.name).write_text("stale")
    master = {"solutions": [], "library": {"type": "Placeholder", "value": "TensileLibrary"}}
    (folder / "TensileLibrary_lazy_gfx90a.dat.zlib").write_bytes(zlib.compress(msgspec.msgpack.encode(master)))
    for source in (folder.parent, packed, folder / "TensileLibrary.co", folder / "TensileLibrary_lazy_gfx90a.dat.zlib"):
        assert replay(source, *SIZE)[1]["cases"]["passed"] == 1
    packed.write_bytes(packed.read_bytes()[:-9])
    with pytest.raises(BadInputError, match="cut off"):
        plan([packed], Selection())


@pytest.mark.parametrize(
    ("mapping", "names", "grid", "words"),
    [
        ({"streamK": 3}, STATIC, (5, 1, 1), (5, 7, 5, 7)),
        (strategy("StreamK"), STATIC, (5, 1, 1), (5, 7, 5, 7)),
        (strategy("StreamK", "Hybrid"), STATIC, (5, 1, 1), (5, 7, 5, 7)),
        (strategy("StreamK", clusterDim=[2, 1]), STATIC, (6, 1, 1), (5, 5, 6, 6)),
        ({"streamK": 3, "streamKForceDPOnly": 1}, STATIC, (5, 1, 1), (5, 0, 5, 0)),
        (strategy("DataParallel"), PERSISTENT, (5, 1, 1), (5, 5)),
        (strategy("DataParallel", clusterDim=[2, 2]), PERSISTENT, (4, 2, 1), (5, 8)),
        (strategy("StreamK", "DynamicWorkQueue"), QUEUED, (8, 1, 1), (5, 12, 0, 2, 3, 8)),
        ({"streamK": 4}, QUEUED, (8, 1, 1), (5, 12, 0, 2, 3, 8)),
        (strategy("None", "Hybrid"), ("betapad", "ProbePad", "ProbeEpoch", "ProbeGrid"), (4, 3, 1), (0, 0, 0, 12)),
    ],
)
def test_each_way_to_share_out_twelve_tiles(own_library, mapping, names, grid, words):
    declared = ",".join(f"uint {name}" for name in names)
    library = own_library(source="scheduled_gemm.cl", options=[f"-DARGUMENTS={declared}"], sizeMapping=mapping)
    (case,) = plan([library], Selection(sizes=[Size(32, 24, 1, 18)]))
    (dispatch,) = case.workload("").dispatches
    assert dispatch.workgroups == grid
    assert struct.unpack_from(f"<{len(words)}I", pack_arguments(dispatch, {})) == words


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (
            {"sizeMapping": {"skipsTiles": 0}},
            "the field sizeMapping.skipsTiles is not known, and may change the launch",
        ),
        ({"problemType": {"negatesB": True}}, "the field problemType.negatesB is not known"),
        ({"internalArgsSupport": {"wide": True}}, "the field internalArgsSupport.wide is not known"),
        ({"schedule": {"steps": 2}}, "the field schedule is not known"),
        ({"sizeMapping": strategy("DataParallel", "Hybrid")}, "DataParallel with Hybrid is not supported"),
        ({"internalArgsSupport": {"persistentLoopArgsVersion": 2}}, "persistentLoopArgsVersion 2 is not supported"),
        ({"customKernel": custom_kernel("Mystery")}, "the customKernel argument uint32 Mystery is not supported"),
        ({"customKernel": custom_kernel(grid=["TilesWide", "One", "One"])}, "the customKernel grid TilesWide is not"),
        ({"problemType": {"useGateResidual": True}}, "a gate residual is not supported"),
        ({"problemPredicate": {"type": "MXBlockFreeA", "value": 128}}, "the predicate MXBlockFreeA is not supported"),
    ],
)
def test_what_may_change_the_launch_is_refused(replay, own_library, changes, reason):
    status, report = replay(own_library(**changes), *SIZE)
    assert status == 3 and report["results"][0]["reason"].startswith(reason)


def test_what_cannot_change_the_launch_runs(replay, own_library):
    either = [{"type": "SizeEqual", "index": 3, "value": 13}, {"type": "SizeMultiple", "index": 0, "value": 16}]
    library = own_library(
        customKernel={"name": "Custom_gemm", "generated": True, "threads": [64, 1, 1]},
        sizeMapping={"CUOccupancy": 2, "streamKForceDPOnly": 0},
        problemPredicate={
            "type": "And",
            "value": [{"type": "Or", "value": either}, {"type": "MXBlockFreeA", "value": 1}],
        },
    )
    _, report = replay(library, *SIZE, "--size", "16,9,1,5", "--size", "11,9,1,5")
    assert [case["reason"] for case in report["results"]] == ["", "", "its predicate Or does not hold"]


def test_activations_moved_up_when_drelu_came():
    old, new = problem_type("Half", "Half"), problem_type("Half", "Half", compute_input_type_a="Half")
    assert [activation_code(name, old) for name in ("dgelu", "silu", "clamp")] == [8, 10, 12]
    assert [activation_with_code(code, new) for code in (8, 9, 11, 13)] == ["dgelu", "drelu", "silu", "clamp"]


def test_a_bench_line_with_imaginary_parts(replay, own_library, tmp_path):
    (tmp_path / "log").write_text(f"{BENCH} --alphai 0 --betai 0 --scaleC 0\n{BENCH} --alphai 1")
    _, report = replay(tmp_path / "log", "--library", own_library())
    assert [case["reason"] for case in report["results"]] == ["", "alpha and beta must be real"]


@pytest.mark.parametrize(
    ("tail", "size"), [("", 72), ("uint mode, padding;", 80), ("uint mode, padding; long d, c;", 96)]
)
def test_post_gsu_takes_more_in_later_releases(own_library, tmp_path, tail, size):
    library = own_library(sizeMapping={"globalSplitU": 2, "globalAccumulation": 2})
    (source := tmp_path / "helper.cl").write_text(
        f"typedef struct {{ uint earlier[18]; {tail} }} Fields; kernel void Cijk_SS_PostGSU2_VW1(Fields fields) {{}}"
    )
    library.with_name("Kernels.so-000-gfx90a.hsaco").write_bytes(build(source, "gfx90a", []))
    (case,) = plan([library], Selection(sizes=[Size(5, 3, 1, 9)]))
    segment = pack_arguments(case.workload("").dispatches[1], dict.fromkeys(("C", "D", "workspace"), 0))
    assert segment[56:size] == struct.pack("<4I", 5, 3, 1, 2).ljust(size - 56, b"\0")
