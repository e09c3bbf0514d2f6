"""Triton's own launch syntax on the emulator, against numpy."""

import os
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import difftest
from difftest.cli.main import main
from difftest.codeobject.elf import with_xnack_off
from difftest.triton import Tensor, emulate, emulating, load_cached

triton = pytest.importorskip("triton")
tl = triton.language


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
        yield Path(os.environ["TRITON_CACHE_DIR"])


@triton.jit
def scale(x, out, n, factor, step, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i * step, mask=i < n) * factor, mask=i < n)


@triton.jit
def write_then_read(first, second, pair):
    tl.store(first + 4, pair[1])
    tl.debug_barrier()
    tl.store(pair[0], tl.load(second, volatile=True))


@triton.jit
def add_one(source, destination):
    destination.store([0, 0], source.load([0, 0]) + 1)


@triton.jit
def copy_block(source, destination):
    destination.store([0, 0, 0], source.load([1, 2, 4]))


@triton.jit
def prints(x):
    values = tl.load(x + tl.program_id(0) * 128 + tl.arange(0, 128))
    tl.device_print("x", values)
    tl.device_assert(values >= 0, "negative")


@triton.jit
def dot_loop(a, b, c, depth):
    i, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, 64):
        total += tl.dot(tl.load(a + i[:, None] * depth + k + i), tl.load(b + i * depth + k + i[:, None]))
    tl.store(c + i[:, None] * 64 + i, total)


def grid(arguments):
    return (triton.cdiv(arguments["n"], arguments["BLOCK"]),)


def arrays(n=1008):
    return np.arange(n, dtype=np.float32), np.zeros(n, np.float32)


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1250"])
def test_a_kernel_runs_for_the_named_target(target):
    x, out = arrays()
    run = emulate(scale, target, trace=True)[grid](x, out, np.int32(1008), 2.5, step=1, BLOCK=256)
    np.testing.assert_array_equal(out, x * 2.5)
    assert run.trace.header.dispatches[0].target == target


@pytest.mark.parametrize("view", [slice(1, None, 3), slice(None, None, -2)], ids=["unaligned", "backwards"])
def test_a_strided_view_is_passed_as_it_lies(view):
    x = np.arange(300).astype(bfloat16)[view]
    out = np.zeros(len(x), np.float32)
    emulate(scale, "gfx942")[grid](x, out, len(x), 2.0, Tensor(x).stride(0), BLOCK=256)
    np.testing.assert_array_equal(out, x.astype(np.float32) * 2)


def test_overlapping_views_alias_and_tuples_are_flattened():
    whole, seen = np.zeros(12, np.int32), np.zeros(1, np.int32)
    emulate(write_then_read, "gfx942")[(1,)](whole[:8], whole[4:], (seen, 77))
    assert (whole[4], seen[0]) == (77, 77)


class Foreign:
    """A tensor of some other library."""

    def __init__(self, array, device=1):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


def test_any_dlpack_tensor_on_the_cpu_is_updated_in_place():
    x, out = arrays()
    emulate(scale, "gfx942")[grid](Foreign(x), Foreign(out), 1008, 2.0, 1, BLOCK=256)
    np.testing.assert_array_equal(out, x * 2)
    strided = x.reshape(28, 36)[3:, ::2].T
    np.testing.assert_array_equal(Tensor(Foreign(strided)).array, strided)
    with pytest.raises(difftest.BadInputError, match="CPU tensors"):
        Tensor(Foreign(x, device=10))


def test_an_overrun_is_a_fault_and_an_empty_grid_is_nothing():
    x, out = arrays()
    kernel = emulate(scale, "gfx942")
    with pytest.raises(difftest.KernelFaultError, match=r"test_triton.py:\d+: a store .* at out\+0x800"):
        kernel[grid](x, out[:512], 1008, 2.0, 1, BLOCK=256)
    assert kernel[grid](x, out, 0, 2.0, 1, BLOCK=256).instructions == 0


@pytest.mark.parametrize("target", ["gfx942", "gfx1201", "gfx1250"])
def test_a_kernel_prints_and_asserts(target, capsys):
    x = np.arange(256, dtype=np.int32) * 3
    run = emulate(prints, target, hazards=True)[(2,)](x, debug=True)
    assert not run.hazards.findings
    lines = {f"pid ({i // 128}, 0, 0) idx ({i % 128:3}) x: {3 * i}" for i in range(256)}
    assert set(capsys.readouterr().out.splitlines()) == lines
    x[200] = -1
    with pytest.raises(difftest.KernelFaultError, match=r"assertion failed: 'negative'.*test_triton.py:\d+") as fault:
        emulate(prints, target)[(2,)](x, debug=True)
    assert [(each.kind, each.workgroup) for each in fault.value.run.findings] == [("assertion", (1, 0, 0))]


def test_a_kernel_that_only_declares_a_hostcall_buffer_gets_none():
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 256)).astype(np.float16)
    c = np.zeros((64, 64), np.float32)
    workload = emulate(dot_loop, "gfx950").workload((1,), a, b, c, 256)
    assert "hidden_hostcall_buffer" in [each.value_kind for each in workload.dispatches[0].kernel.arguments]
    regions = difftest.launch(workload, trace=True).trace.header.regions
    assert not [each for each in regions if "hostcalls" in each.name]
    assert np.array_equal(c, a.astype(np.float32) @ b.T.astype(np.float32))


def test_unchanged_code_runs_in_a_block_and_the_driver_is_put_back():
    x, out = arrays()
    tuned = triton.autotune([triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512})], key=["n"])(scale)
    with emulating("gfx942") as runs:
        tuned[grid](Tensor(x), Tensor(out), 1008, 3.0, 1)
    np.testing.assert_array_equal(out, x * 3)
    assert len(runs) == 1
    assert triton.runtime.driver._active is None


def test_a_block_takes_the_options_of_a_launch_and_says_that_it_is_hip():
    pytest.importorskip("torch")
    from triton._internal_testing import is_hip

    x, out = arrays()
    with emulating("gfx942", hazards=True) as runs:
        scale[grid](Tensor(x), Tensor(out), 1008, 3.0, 1, BLOCK=256)
        assert is_hip()
    assert runs[0].hazards.are_checked and not is_hip()


@triton.jit
def count_up(out, n):
    tl.atomic_add(out + tl.arange(0, 4), 1.0, mask=tl.arange(0, 4) < n)


@pytest.mark.parametrize("target", ["gfx942", "gfx1250"])
@pytest.mark.parametrize("start", [0, 1])
def test_an_atomic_may_take_in_the_word_at_a_tensors_edge_if_it_leaves_the_rest_alone(target, start):
    whole = np.full(6, 5, np.float16)
    run = emulate(count_up, target, hazards=True)[(2,)](whole[start:][:3], 3)
    assert not run.hazards.findings
    assert whole.tolist() == [7 if start <= i < start + 3 else 5 for i in range(6)]
    with pytest.raises(difftest.KernelFaultError, match="outside"):
        emulate(count_up, target)[(2,)](whole[start:][:3], 4)
    assert whole[start + 3] == 5


def test_an_autotuner_keeps_no_emulated_choice(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    x, out = arrays()
    configurations = [triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512})]
    tuned = triton.autotune(configurations, key=["n"], cache_results=True)(scale)
    emulate(tuned, "gfx942")[grid](x, out, 1008, 3.0, 1)
    np.testing.assert_array_equal(out, x * 3)
    assert not list(tmp_path.rglob("*.autotune.json"))
    assert (tuned.cache, tuned.cache_results) == ({}, True)


def test_a_launch_is_a_workload_with_named_buffers():
    x, out = arrays()
    workload = emulate(scale, "gfx942").workload(grid, x, out, 992, 2.0, 1, BLOCK=256)
    difftest.expect(workload, "out", x * 2)
    with pytest.raises(AssertionError, match=r"out\[992\] is poison"):
        difftest.assert_agrees(difftest.run(workload))


@pytest.mark.parametrize("target", ["gfx942", "gfx1250"])
def test_descriptors_made_on_the_host(target):
    from triton.tools.tensor_descriptor import TensorDescriptor

    source, destination = np.arange(20 * 24, dtype=np.float32).reshape(20, 24), np.zeros((40, 48), np.float32)
    descriptors = (TensorDescriptor.from_tensor(Tensor(each), [32, 32]) for each in (source, destination))
    emulate(add_one, target)[(1,)](*descriptors)
    expected = np.zeros_like(destination)
    expected[:32, :32] = 1
    expected[:20, :24] += source
    np.testing.assert_array_equal(destination, expected)


def test_a_descriptor_of_three_dimensions():
    from triton.tools.tensor_descriptor import TensorDescriptor

    source, destination = np.arange(4 * 12 * 24, dtype=np.int32).reshape(4, 12, 24), np.zeros((2, 8, 16), np.int32)
    descriptors = (TensorDescriptor.from_tensor(Tensor(each), [2, 8, 16]) for each in (source, destination))
    emulate(copy_block, "gfx1250")[(1,)](*descriptors)
    np.testing.assert_array_equal(destination, source[1:3, 2:10, 4:20])


def test_a_gluon_kernel():
    from tests.kernels.triton_kernels import gluon_mbarrier

    source, destination = np.arange(512, dtype=np.float32), np.zeros(512, np.float32)
    emulate(gluon_mbarrier, "gfx1250")[(1,)](source, destination)
    np.testing.assert_array_equal(destination, source)


@pytest.fixture
def cached(cache):
    x, out = arrays()
    workload = emulate(scale, "gfx942").workload(grid, x, out, 1008, 2.0, 1, BLOCK=256)
    elf = workload.dispatches[0].kernel.code_object.elf
    return next(path.parent for path in cache.rglob("scale.hsaco") if with_xnack_off(path.read_bytes()) == elf)


def test_a_kernel_runs_from_its_cache_folder(cached, tmp_path):
    x, out = arrays()
    load_cached(cached)[(4,)](x, out, 1008, 4)
    np.testing.assert_array_equal(out, x * 4)
    assert main(["init", str(cached), "--output", str(tmp_path / "scale.toml")]) == 0
    draft = difftest.load_workload(tmp_path / "scale.toml")
    assert (list(draft.buffers), draft.dispatches[0].workgroup_size) == (["x", "out"], (256, 1, 1))
    assert difftest.run(draft).verdict == "ran"


def test_a_launch_that_breaks_the_compilers_assumptions_is_refused(cached):
    x, out = arrays()
    refusals = {
        "n to be a multiple of 16": (x, out, 1000, 2.0),
        "address of x": (x[1:], out, 992, 2.0),
        "hold f32, not f64": (x.astype(float), out, 1008, 2.0),
        r"4 arguments \(x, out, n, factor\)": (x, out, 1008, 2.0, 1),
    }
    for words, args in refusals.items():
        with pytest.raises(difftest.BadInputError, match=words):
            load_cached(cached)[(4,)](*args)
    with pytest.raises(difftest.BadInputError, match="holds no other"):
        load_cached(cached, "other")


@triton.jit
def long_clause(x, out):
    loads: tl.constexpr = "global_load_dword $0, $1, off\nglobal_load_dwordx2 $1, $1, off\ns_waitcnt vmcnt(0)"
    tl.store(out, tl.inline_asm_elementwise(loads, "=&v,v", [x], tl.int32, False, 1))


def test_the_gpu_has_xnack_off():
    """LLVM itself breaks the rule for XNACK in a run of more than 6 loads."""
    run = emulate(long_clause, "gfx942", hazards=True)[(1,)](np.int32([7, 8]), out := np.int32([0]), num_warps=1)
    assert (run.hazards.findings, out[0]) == ((), 7)
