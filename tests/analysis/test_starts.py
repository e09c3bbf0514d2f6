"""Two sides that run the same instructions, and were launched differently."""

import msgspec
import numpy as np
import pytest

import difftest
from difftest.trace.reader import Trace
from tests.hazards.snippets import workload_of

WAIT, STORE = "s_waitcnt vmcnt(0) lgkmcnt(0)", "global_store_dword v1, v2, s[6:7]"
THROUGH_LDS = f"ds_write_b32 v1, v0 offset:1024; ds_read_b32 v2, v1 offset:1024; {WAIT}; {STORE}"
SCALE = """
__constant float factors[] = {FACTOR, 2, 3, 4};
kernel void scale(global float *x, global float *y, float by) {
    int i = get_global_id(0);
    y[i] = x[i] * by * factors[i & 3];
}
"""


@pytest.fixture
def scale(tmp_path):
    (tmp_path / "scale.cl").write_text(SCALE)

    def workload(options=(), target="gfx942", factor=1, first=1e-40, by=0.5, size=64, **grid):
        kernel = difftest.load(tmp_path / "scale.cl", target, options=[f"-DFACTOR={factor}", *options])["scale"]
        args = [np.full(128, first, np.float32), np.zeros(size, np.float32), np.float32(by)]
        return kernel.workload(args=args, **{"workgroups": 1, "workgroup_size": 64} | grid)

    return workload


def traces_of(sides, without_start=False):
    for side in sides:
        try:
            trace = difftest.launch(side.copy(), trace=True).trace
        except difftest.KernelFaultError as error:
            trace = error.run.trace
        dispatches = [msgspec.structs.replace(each, start=None) for each in trace.header.dispatches]
        header = msgspec.structs.replace(trace.header, dispatches=tuple(dispatches)) if without_start else trace.header
        yield Trace.from_batches(header, trace.to_arrow().to_batches())


def assert_named(verdict, words):
    assert verdict.exit_status
    assert not verdict.divergence or verdict.divergence.certainty == "suspected"
    assert words in " ".join([verdict.summary, *verdict.notes, *getattr(verdict.divergence, "unobserved", ())])


def assert_both_name(sides, words):
    assert_named(difftest.bisect(*sides), words)
    assert_named(difftest.compare(*traces_of(sides)), words)


def test_mode(scale):
    sides, words = (scale(), scale(["-cl-denorms-are-zero"])), "MODE for f32 denormals is kept in A and flushed in B"
    assert_both_name(sides, words)
    assert words in difftest.bisect(*sides).summary
    assert words in difftest.compare(*traces_of(sides, without_start=True)).summary


def test_lds():
    sides = [workload_of("gfx942", THROUGH_LDS, lds=0).with_dispatch(0, lds=size) for size in (512, 2048)]
    assert_both_name(sides, "the size of LDS in bytes is 512 in A and 2,048 in B")
    assert_named(difftest.compare(*traces_of(sides, without_start=True)), "how much LDS")


def test_scratch():
    sides = [workload_of("gfx942", "scratch_store_dword off, v0, off offset:32", scratch=size) for size in (64, 16)]
    assert_both_name(sides, "the size of scratch in bytes is 64 in A and 16 in B")


def test_sram_ecc(tmp_path):
    source = tmp_path / "half.cl"
    source.write_text(
        'kernel void half_load(global int *x) { int v = -1; __asm__ volatile("global_load_short_d16 %0, %1, off\\n"'
        '"s_waitcnt vmcnt(0)" : "+v"(v) : "v"(x)); x[1] = v; }'
    )
    kernels = (difftest.load(source, f"gfx90a:sramecc{sign}")["half_load"] for sign in "+-")
    sides = [each.workload(args=[np.ones(2, np.int32)], workgroups=1, workgroup_size=1) for each in kernels]
    assert_both_name(sides, "SRAM ECC is on in A and off in B")


def test_target():
    lines = f"v_cvt_f32_fp8 v2, v0; s_nop 1; {STORE}"
    assert_both_name(
        [workload_of(target, lines) for target in ("gfx942", "gfx950")], "target is gfx942 in A and gfx950"
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"size": 32}, "the size of arg1 in bytes is 256 in A and 128 in B"),
        ({"workgroup_size": 32}, "the workgroup size is [64, 1, 1] in A and [32, 1, 1] in B"),
        ({"workgroups": 2, "size": 128}, "the number of workgroups is [1, 1, 1] in A and [2, 1, 1] in B"),
        ({"factor": 5}, "no recorded row stores (code 0)"),
    ],
)
def test_what_traces_show(scale, change, words):
    assert_both_name((scale(), scale(**change)), words)


def test_wave_size(scale):
    sides = scale(target="gfx1100"), scale(["-mwavefrontsize64"], "gfx1100", by=2)
    assert_both_name(sides, "the wave size is 32 in A and 64 in B")


@pytest.mark.parametrize(("change", "words"), [({"by": 2}, "argument 2 of dispatch 0"), ({"first": 1}, "buffer arg0")])
def test_what_only_workloads_show(scale, change, words):
    assert_named(difftest.bisect(scale(), scale(**change)), words)


def test_a_difference_that_cannot_reach_the_instruction_leaves_the_proof():
    sides = [workload_of("gfx942", f"ds_write_b32 v1, v0 offset:{at}", lds=size) for at, size in ((0, 512), (4, 2048))]
    assert difftest.bisect(*sides).divergence.certainty == "proved"
