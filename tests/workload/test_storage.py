"""Each way of storing an operand, against a kernel that works out its own addresses."""

import struct

import numpy as np
import pytest

from difftest.errors import UnsupportedError
from difftest.workload.tensile.call import Call
from difftest.workload.tensile.gemm import header_words
from difftest.workload.tensile.solution import ProblemType
from difftest.workload.tensile.sources.plan import Selection, plan
from difftest.workload.tensile.storage import dense_operand

UNTRANSPOSED = {"operationIdentifier": "Contraction_l_Ailk_Bljk_Cijk_Dijk"}
ELEMENT_BITS = {"Float4": (2, 1), "Float6": (2, 3), "BFloat6": (3, 2), "Float8": (4, 3)}
SCALE_BITS = {"E8": (8, 0), "E5M3": (5, 3), "Float8": (4, 3)}


def block_scaled(element, scale, block, scale_format, transposed=True):
    macros = "EXPONENT_BITS={} FRACTION_BITS={} SCALE_EXPONENT_BITS={} SCALE_FRACTION_BITS={}"
    macros = macros.format(*ELEMENT_BITS[element], *SCALE_BITS[scale])
    macros += f" BLOCK={block} BY_STEP={scale_format} TRANSPOSED={transposed:d}"
    kind = {"aType": element, "mxTypeA": scale, "mxBlockA": block, "mxScaleFormat": scale_format}
    return "gfx1250", macros, kind | ({} if transposed else UNTRANSPOSED)


STORAGE = {
    "sparse": ("gfx942", "SPARSE", {"sparse": 1}),
    "sparse, untransposed": ("gfx942", "SPARSE TRANSPOSED=0", {"sparse": 1, **UNTRANSPOSED}),
    "swizzled": ("gfx942", "SWIZZLED", {"swizzleTensorA": True}),
    "pointers": ("gfx942", "POINTERS", {"stridedBatched": False}),
    "f16": ("gfx942", "HALF", dict.fromkeys(("aType", "bType", "cType", "dType", "computeType"), "Half")),
    "fp4": block_scaled("Float4", "E5M3", 16, 2),
    "fp6": block_scaled("Float6", "E8", 32, 0),
    "bf6": block_scaled("BFloat6", "Float8", 32, 2, transposed=False),
    "fp8": block_scaled("Float8", "E8", 32, 0, transposed=False),
}


@pytest.fixture
def stored_library(own_library):
    def written(name, **changes):
        target, macros, kind = STORAGE[name]
        options = [f"-D{macro}" for macro in macros.split()]
        return own_library(source="stored_gemm.cl", target=target, options=options, problemType=kind | changes)

    return written


@pytest.mark.parametrize("name", STORAGE)
def test_the_kernel_finds_every_element(replay, stored_library, name):
    size = f"20,5,{1 if name == 'swizzled' else 2},152"
    status, report = replay(stored_library(name), "--size", size, "--padding", 1, "--shape", "small")
    assert (status, report["cases"]["passed"]) == (0, 2)
    assert "exactly" in report["notes"][0]


@pytest.mark.parametrize(
    ("name", "change"),
    [("fp4", {"mxScaleFormat": 0}), ("fp6", {"aType": "BFloat6"}), ("swizzled", {"swizzleTensorA": False})],
)
def test_a_kernel_that_expects_another_layout_fails(replay, stored_library, name, change):
    status, report = replay(stored_library(name, **change), "--size", "32,5,1,256")
    assert status == 1 and report["results"][0]["reason"].startswith("D is wrong")


def test_metadata_places_the_elements_of_a_sparse_b():
    types = dict.fromkeys(("a_type", "b_type", "c_type", "d_type", "compute_type"), "Float")
    kind = ProblemType(operation_identifier="Contraction_l_Alik_Bjlk_Cijk_Dijk", sparse=2, **types)
    inputs = {"B": np.array([[[1], [2], [3], [4]]]), "Metadata": np.array([[[0b1110_1000]]], np.uint8)}
    assert dense_operand("B", kind, inputs)[0, :, 0].tolist() == [1, 0, 2, 0, 0, 0, 3, 4]


def test_the_ragged_shape_keeps_a_tail_when_k_must_be_a_multiple(own_library):
    predicate = {"type": "BoundSizeMultiple", "value": 8}
    (case,) = plan([own_library(sizeMapping={"depthU": 64}, problemPredicate=predicate)], Selection(shapes=["ragged"]))
    assert case.request.problems_for(case.solution, 0)[0].size.k % 64 == 32


def test_an_automatic_mapping_across_dies_is_turned_off(own_library):
    def planned(workgroup_mapping):
        mapping = {"workGroupMappingXCC": -1, "workGroupMappingXCCGroup": -1, "workGroupMapping": workgroup_mapping}
        return plan([own_library(sizeMapping=mapping, internalArgsSupport={"version": 2})], Selection())[0]

    case = planned(6)
    assert header_words(Call(case.files.open(), case.solution, None), 1, 1)[2] == struct.pack("<I", 6)
    assert case.assumptions[0].startswith("workGroupMappingXCC -1")
    with pytest.raises(UnsupportedError, match="with workGroupMapping -16"):
        planned(-16).workload("")
