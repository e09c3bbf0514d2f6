import ctypes
import platform

import numpy as np
import pytest

import difftest
from tests.semantics.bench import assemble, run

TARGETS = ["gfx908", "gfx90a", "gfx942", "gfx1010", "gfx1100", "gfx1201", "gfx1250"]


@pytest.mark.parametrize("target", TARGETS)
def test_every_work_item_knows_its_place(kernels, target):
    out = np.zeros((2 * 5, 3 * 3, 4 * 7), np.uint32)
    kernels(target)["ids"].launch(workgroups=(4, 3, 2), workgroup_size=(7, 3, 5), args=[out])
    z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out, x | y << 8 | z << 16)


@pytest.mark.parametrize("target", TARGETS)
def test_constants_globals_and_calls(kernels, target):
    out, lane = np.zeros(64, np.uint32), np.arange(64)
    kernels(target)["tables_and_calls"].launch(workgroups=1, workgroup_size=64, args=[out])
    fibonacci = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55])
    np.testing.assert_array_equal(out, (lane % 8) ** 2 + 100 + fibonacci[lane % 11])


@pytest.mark.parametrize(("target", "prologue"), [("gfx942", "s_trap 2\n.p2align 8"), ("gfx1250", "")])
def test_preloaded_arguments_arrive_in_sgprs(target, prologue):
    store = "global_store_dword" if target == "gfx942" else "global_store_b32"
    body = f"{prologue}\nv_mov_b32 v1, s4\nv_mov_b32 v0, 0\n{store} v0, v1, s[2:3]"
    preload = "user_sgpr_kernarg_preload_length=3 user_sgpr_kernarg_preload_offset=2 kernarg_size=20"
    out = np.zeros(1, np.uint32)
    kernel = assemble(target, body, directives=preload)
    kernel.launch(workgroups=1, workgroup_size=1, args=[np.uint64(1), out, np.uint32(77)])
    assert out[0] == 77


def test_fortran_order_is_updated_in_place(kernels):
    source, out = np.arange(64, dtype=np.uint32), np.zeros((8, 8), np.uint32, order="F")
    kernels("gfx90a")["copy"].launch(workgroups=1, workgroup_size=64, args=[source, out])
    np.testing.assert_array_equal(out, source.reshape(8, 8).T)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"workgroups": 0}, "must be positive"),
        ({"workgroups": (1, 1, 1, 1)}, "one to three integers"),
        ({"workgroups": 2**31}, "past the limit"),
        ({"workgroup_size": 2048}, "larger than"),
        ({"lds": 1 << 20}, "bytes of LDS"),
        ({"cluster": 2}, "cluster"),
        ({"threads": 0}, "number of threads"),
        ({"faults": ["nonesuch"]}, "no fault model"),
        ({"args": [np.zeros(64, np.uint32), 5]}, "np.int32"),
        ({"args": [np.zeros(128, np.uint32)[::2]] * 2}, "not contiguous"),
        ({"args": [np.zeros(64, ">u4")] * 2}, "big-endian"),
        ({"args": []}, "takes 2 arguments"),
    ],
)
def test_a_bad_launch_names_its_cause(kernels, change, cause):
    launch = {"workgroups": 1, "workgroup_size": 64, "args": [np.zeros(64, np.uint32)] * 2}
    with pytest.raises(difftest.BadInputError, match=cause):
        kernels("gfx90a")["copy"].launch(**launch | change)


def test_the_hosts_rounding_mode_neither_matters_nor_changes():
    libm, upward = ctypes.CDLL(None), 0x800 if platform.machine() == "x86_64" else 0x40_0000
    tiny = np.float32(2**-30)
    libm.fesetround(upward)
    try:
        left = run("gfx90a", "v_add_f32 v0, 1.0, v0", {"v0": tiny})
        assert libm.fegetround() == upward
    finally:
        libm.fesetround(0)
    assert left.v[0].view(np.float32)[0] == 1
    assert np.longdouble(1) + np.longdouble(2) == 3
