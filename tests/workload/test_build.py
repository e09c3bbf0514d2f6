import struct
import subprocess

import numpy as np
import pytest

import difftest
from difftest.codeobject import load_code_object
from difftest.errors import BadInputError
from difftest.workload.arguments import pack_arguments
from difftest.workload.build import build
from difftest.workload.model import BufferPointer, Dispatch

BARE = """
.globl bare
.type bare,@function
.p2align 8
bare:
  s_movk_i32 s0, {value}
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel bare
  .amdhsa_next_free_vgpr 1
  .amdhsa_next_free_sgpr 1
.end_amdhsa_kernel
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "bare.s"
    path.write_text(BARE.format(value=7))
    return path


def immediate(elf):
    return load_code_object(elf).text[0]


def test_the_cache_follows_the_contents(source, monkeypatch):
    assert immediate(build(source, "gfx1100")) == 7
    source.write_text(BARE.format(value=9))
    assert immediate(build(source, "gfx1100")) == 9
    monkeypatch.delattr(subprocess, "run")
    assert immediate(build(source, "gfx1100")) == 9


def test_a_damaged_cache_is_rebuilt(source):
    elf = build(source, "gfx1100")
    (entry,) = (source.parent / "cache").glob("kernels/*")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert build(source, "gfx1100") == elf


def test_an_included_file_is_never_stale(source):
    source.write_text('.include "value.inc"' + BARE.format(value="value"))
    for value in (3, 4):
        source.with_name("value.inc").write_text(f".set value, {value}\n")
        assert immediate(build(source, "gfx1100")) == value


def test_errors_come_from_the_assembler(source):
    source.write_text("s_nonsense\n")
    with pytest.raises(BadInputError, match=r"bare.s:1:1: error: invalid instruction"):
        build(source, "gfx1100")


def test_llvm_ir(tmp_path):
    (tmp_path / "k.ll").write_text("define amdgpu_kernel void @k(i16 %a, i64 %b) { ret void }")
    kernel = load_code_object(build(tmp_path / "k.ll", "gfx1250")).kernels["k"]
    assert [(slot.name, slot.offset) for slot in kernel.explicit_arguments] == [("a", 0), ("b", 8)]


def test_arguments_without_metadata_are_aligned_as_in_c(source):
    kernel = load_code_object(build(source, "gfx1100")).kernels["bare"]
    dispatch = Dispatch(kernel, (1, 1, 1), (1, 1, 1), [b"\1", b"\2\0\0\0", b"\3\0", BufferPointer("x")])
    assert pack_arguments(dispatch, {"x": 4}) == struct.pack("@bihQ", 1, 2, 3, 4)


def test_hidden_arguments_lie_where_the_abi_puts_them(kernel_sources):
    kernel = load_code_object(build(kernel_sources / "tables.cl", "gfx942")).kernels["geometry"]
    segment = pack_arguments(Dispatch(kernel, (7, 5, 3), (16, 4, 2), [BufferPointer("out", 4)]), {"out": 0x1000})
    assert struct.unpack_from("<Q3I6H", segment) == (0x1004, 7, 5, 3, 16, 4, 2, 0, 0, 0)
    assert len(segment) == kernel.metadata[".kernarg_segment_size"]


WORK_ITEMS = """
kernel void where(global uint *out) {
  local uint turned[8];
  size_t item = get_local_id(0) + 4 * get_local_id(1);
  turned[7 - item] = get_global_id(0) + 100 * get_global_id(1) + 10000 * get_global_id(2);
  barrier(CLK_LOCAL_MEM_FENCE);
  size_t group = get_group_id(0) + get_num_groups(0) * (get_group_id(1) + get_num_groups(1) * get_group_id(2));
  out[8 * group + item] = turned[item] + 100000 * get_global_size(1) * get_local_size(3);
}
"""


@pytest.mark.parametrize("target", ["gfx942", "gfx1250"])
def test_opencl_has_its_work_item_functions(tmp_path, target):
    (tmp_path / "where.cl").write_text(WORK_ITEMS)
    out = np.zeros((2, 5, 3, 2, 4), np.uint32)
    difftest.load(tmp_path / "where.cl", target)["where"].launch(
        workgroups=(3, 5, 2), workgroup_size=(4, 2), args=[out]
    )
    z, y, x, row, column = np.indices(out.shape)
    assert (out == 4 * x + 3 - column + 100 * (2 * y + 1 - row) + 10_000 * z + 1_000_000).all()


def test_a_missing_opencl_function_is_explained(tmp_path):
    (tmp_path / "k.cl").write_text("kernel void k(global float *x) { *x = erf(*x); }")
    with pytest.raises(BadInputError, match="use clang's builtins"):
        build(tmp_path / "k.cl", "gfx942")
