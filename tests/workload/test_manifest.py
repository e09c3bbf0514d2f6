import struct

import ml_dtypes
import numpy as np
import pytest

from difftest.errors import BadInputError
from difftest.workload.arguments import pack_arguments
from difftest.workload.expect import check_outputs
from difftest.workload.export import save_workload
from difftest.workload.manifest import load_workload

GEMM = """
[buffers]
a = { file = "a.npy" }
b = { dtype = "bf16", shape = [64, 512], fill = "random" }
c = { dtype = "f32", shape = [64, 64], expect = "c.npy" }

[[dispatch]]
code = "gemm.hsaco"
kernel = "gemm"
workgroups = [1, 1, 1]
workgroup_size = [128, 1, 1]
lds = 4096
args = ["a", { buffer = "b", offset = 32 }, "c", { i32 = -64 }, { u32 = 64 }, { f32 = 1.5 }, "null", "null"]
"""
ADDRESSES = {"a": 0x1000, "b": 0x2000, "c": 0x3_0000_0000}


@pytest.fixture
def load(tmp_path, triton_kernel):
    folder = tmp_path / "größe 1"
    folder.mkdir()
    (folder / "gemm.hsaco").write_bytes(triton_kernel("gemm", "gfx1250").path.read_bytes())
    np.save(folder / "a.npy", np.arange(6, dtype=np.int16).reshape(2, 3))
    np.save(folder / "c.npy", np.ones((64, 64)))

    def loaded(text):
        (folder / "w.toml").write_bytes(text.encode())
        return load_workload(folder / "w.toml")

    return loaded


def test_the_documented_manifest(load):
    workload = load(GEMM)
    (dispatch,) = workload.dispatches
    assert (dispatch.kernel.name, dispatch.workgroup_size, dispatch.lds) == ("gemm", (128, 1, 1), 4096)
    assert workload.buffers["a"].data.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert workload.buffers["b"].data.dtype == ml_dtypes.bfloat16
    assert np.isnan(workload.buffers["c"].data).all()
    assert {path.name for path in workload.files} == {"w.toml", "a.npy", "c.npy", "gemm.hsaco"}
    packed = struct.pack("<QQQiIf4xQQ", 0x1000, 0x2020, 0x3_0000_0000, -64, 64, 1.5, 0, 0)
    assert pack_arguments(dispatch, ADDRESSES) == packed


def test_a_run_that_stores_nothing_fails(load):
    workload = load(GEMM)
    (check,) = check_outputs(workload)
    assert (check.wrong, check.poisoned, check.detail) == (4096, 4096, "c[0,0] is poison, expected 1.0")
    workload.buffers["c"].data[...] = 1
    assert check_outputs(workload)[0].wrong == 0


def test_bom_and_crlf(load):
    assert list(load("\ufeff" + GEMM.replace("\n", "\r\n")).buffers) == ["a", "b", "c"]


def test_fills_depend_on_the_seed_alone(load):
    def b(seed):
        return load(GEMM.replace('"random"', f'"random"{seed}')).buffers["b"].data.tobytes()

    assert b("") == b(", seed = 0") != b(", seed = 1")


def test_a_saved_workload_loads_the_same(load, tmp_path):
    text = GEMM.replace('"a.npy"', '"a.npy", address = 0x7000').replace('"c", {', '{ struct = ["c"] }, {')
    original = load(text.replace('"random"', '"random", pointers = { 8 = { buffer = "a", offset = 2 } }'))
    copy = load_workload(save_workload(original, tmp_path / "copy"))
    assert pack_arguments(copy.dispatches[0], ADDRESSES) == pack_arguments(original.dispatches[0], ADDRESSES)
    for name, buffer in original.buffers.items():
        twin = copy.buffers[name]
        assert (twin.data.dtype, twin.data.tobytes()) == (buffer.data.dtype, buffer.data.tobytes())
        assert (twin.address, twin.pointers) == (buffer.address, buffer.pointers)
    assert copy.buffers["b"].pointers[8].offset == 2
    assert copy.buffers["c"].expect.tolerance == original.buffers["c"].expect.tolerance


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lds =", "ldz =", r"w.toml: dispatch 0: .*unknown field `ldz`; did you mean lds\? The keys are .*lds"),
        ("lds = 4096", "lds = ", r"w.toml: .*line 12"),
        ("a = {", '"../a" = {', "cannot name a buffer"),
        ("a = {", "null = {", "cannot name a buffer"),
        ("[64, 512]", "[4000000000, 4000000000]", "buffer b: .* is too large"),
        ('"bf16"', '"half"', "no dtype 'half'; the dtypes are .*f16"),
        ('"random"', '"noise"', "no fill 'noise'"),
        ('"random"', '"random", rtol = 0.1', "needs something to compare with"),
        ('"a.npy"', '"lost.npy"', "buffer a: cannot read .*lost.npy"),
        ("[64, 64]", "[32, 128]", r"c.npy has shape \[64, 64\], not \[32, 128\]"),
        ('kernel = "gemm"', 'kernel = "gem"', "no kernel 'gem'; it has gemm"),
        (', "null", "null"', "", 'takes 8 arguments .* not 6; .*Triton.*"null"'),
        ("{ u32 = 64 }", "{ u64 = 64 }", "argument 4 of gemm is 4 bytes, but was given 8 bytes"),
        ("{ u32 = 64 }", "{ u32 = -1 }", "argument 4: -1 is not a u32"),
        ("{ u32 = 64 }", "64", r"argument 4: cannot pass 64; .*\{ i32 = 64 \}"),
        ('"c", {', '"d", {', "no buffer 'd'; the buffers are a, b, c"),
        ("[1, 1, 1]", "[1, 0, 1]", r"workgroups\[1\]"),
        ('"gemm.hsaco"', '"k.cl"', "needs a target"),
        ('"gemm.hsaco"', '"k.cl"\ntarget = "gfx942"\noptions = ["-fplugin=x.so"]', "may not pass '-fplugin=x.so'"),
    ],
)
def test_refusals_name_the_place_and_the_remedy(load, old, new, message):
    assert old in GEMM
    with pytest.raises(BadInputError, match=message):
        load(GEMM.replace(old, new))
