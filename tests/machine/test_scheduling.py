from dataclasses import replace

import numpy as np
import pytest

import difftest
from difftest.machine.start import register_counts
from tests.semantics.bench import assemble


def finding_of(kernel, **launch):
    with pytest.raises(difftest.KernelFaultError) as raised:
        kernel.launch(**{"workgroups": 1, "workgroup_size": 64} | launch)
    return raised.value.run.findings[0]


@pytest.mark.parametrize(("declared", "counts"), [((8, 0), (8, 8)), ((10, 2), (8, 8)), ((10, 0), (16, 0))])
def test_a_kernel_without_agprs_may_keep_vgprs_in_their_place(declared, counts):
    """hipBLASLt's softmax does, with this descriptor, and has a test that is meant to pass on gfx90a."""
    kernel = assemble("gfx90a", "", vgprs=8, agprs=8).code
    metadata = dict(zip((".vgpr_count", ".agpr_count"), declared, strict=True))
    assert register_counts(replace(kernel, metadata=metadata)) == counts


@pytest.mark.parametrize(("code", "counts"), [("v_mov_b32 v9, 0", (16, 0)), ("v_accvgpr_write_b32 a1, 0", (8, 8))])
def test_the_code_decides_if_the_metadata_does_not_count_agprs(code, counts):
    """As in aiter's attention."""
    kernel = assemble("gfx942", code, vgprs=8, agprs=8).code
    assert register_counts(replace(kernel, metadata={".vgpr_count": 16})) == counts


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_atomics_happen_in_the_order_of_workgroups(kernels, threads):
    counter, out = np.zeros(1, np.uint32), np.zeros(300 * 64, np.uint32)
    kernels("gfx90a")["tickets"].launch(workgroups=300, workgroup_size=64, args=[counter, out], threads=threads)
    np.testing.assert_array_equal(out, np.arange(out.size))


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100", "gfx1250"])
@pytest.mark.parametrize("threads", [1, 3])
def test_workgroups_that_wait_for_later_ones_finish(kernels, target, threads):
    flags = np.zeros(20, np.uint32)
    kernels(target)["relay"].launch(workgroups=20, workgroup_size=64, args=[flags, np.uint32(19)], threads=threads)
    np.testing.assert_array_equal(flags, np.arange(20, 0, -1))


def test_a_wait_for_a_workgroup_that_never_comes_is_a_deadlock(kernels):
    finding = finding_of(kernels("gfx90a")["relay"], workgroups=3, args=[np.zeros(4, np.uint32), np.uint32(9)])
    assert finding.kind == "deadlock"


def test_a_loop_that_changes_nothing_is_a_deadlock():
    assert finding_of(assemble("gfx90a", "again: s_nop 0\ns_branch again")).kind == "deadlock"


def test_a_barrier_that_nobody_signals_is_a_deadlock():
    finding = finding_of(assemble("gfx1250", "s_nop 0\ns_barrier_wait -1"))
    assert (finding.kind, finding.step, finding.instruction) == ("deadlock", 1, "s_barrier_wait 0xffff")


def test_a_long_loop_is_not_a_deadlock_and_ends_at_the_limit(kernels):
    args = [np.zeros(1, np.uint64), np.uint64(2**60)]
    finding = finding_of(kernels("gfx90a")["count_up"], args=args, max_instructions=40_000_000)
    assert finding.kind == "endless"
    assert 40_000_000 <= finding.step < 40_010_000


@pytest.mark.parametrize("threads", [1, 4])
def test_the_first_fault_is_reported_to_the_byte(kernels, threads):
    source, out = np.ones(500 * 64, np.uint32), np.zeros(4 * (200 * 64 + 62) - 1, np.uint8)
    finding = finding_of(kernels("gfx90a")["copy"], workgroups=500, args=[source, out], threads=threads)
    assert (finding.kind, finding.workgroup, finding.lanes) == ("out-of-bounds", (200, 0, 0), (61, 62, 63))
    assert finding.instruction.startswith("global_store_dword")


def test_a_read_only_array_is_not_written(kernels):
    out = np.zeros(64, np.uint32)
    out.flags.writeable = False
    assert finding_of(kernels("gfx90a")["copy"], args=[np.ones(64, np.uint32), out]).kind == "out-of-bounds"
    assert not out.any()


@pytest.mark.parametrize(
    ("body", "kind", "step", "cause"),
    [
        ("s_mov_b64 s[2:3], 16\ns_setpc_b64 s[2:3]", "out-of-bounds", 1, "outside the code"),
        ("s_branch -2000", "out-of-bounds", 0, "outside the code"),
        ("s_nop 0\ns_trap 2", "trap", 1, "trap 2"),
        (".long 0x7fe00280", "out-of-bounds", 0, "beyond the kernel's 128 VGPRs"),  # v_mov_b32 v240, 0
    ],
)
def test_a_stop_names_its_instruction_and_ends_the_trace(body, kind, step, cause):
    with pytest.raises(difftest.KernelFaultError, match=cause) as raised:
        assemble("gfx90a", body).launch(workgroups=1, workgroup_size=64, trace=True)
    run = raised.value.run
    assert (run.findings[0].kind, run.findings[0].step, run.instructions) == (kind, step, step + 1)
    assert run.trace.to_arrow()["end"].to_pylist() == [None] * step + ["faulted"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image_load v0, v0, s[0:7] dmask:1", "image_load is not supported"),
        ("buffer_load_dword v[0:1], off, s[0:3], 0 tfe", "tfe"),
        (".long 0xffffffff", "0xffffffff"),
    ],
)
def test_what_is_not_supported_is_refused_with_its_pc_but_only_if_it_runs(text, cause):
    kernel = assemble("gfx908", f"s_nop 0\n{text}")
    with pytest.raises(difftest.UnsupportedError, match=cause) as raised:
        kernel.launch(workgroups=1, workgroup_size=64)
    assert raised.value.pc == kernel.code.entry + 4
    assert f"{raised.value.pc:#x}" in str(raised.value)
    assert assemble("gfx908", f"s_branch end\n{text}\nend:").launch(workgroups=1, workgroup_size=64).instructions == 2


def test_a_gws_barrier_holds_workgroups_until_all_have_come(tmp_path):
    (source := tmp_path / "meet.cl").write_text("""
        kernel void meet(global int *own, global int *seen, int others) {
            int index = __builtin_amdgcn_workgroup_id_x();
            own[index] = index + 1;
            __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
            __builtin_amdgcn_ds_gws_barrier(others, 0);
            __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
            seen[index] = own[2 - index];
        }""")
    device = difftest.Device(hazards=True)
    own, seen = (device.upload(np.zeros(3, np.int32)) for _ in range(2))
    kernel = difftest.load(source, "gfx90a")["meet"]
    run = device.dispatch(kernel, workgroups=3, workgroup_size=1, args=[own, seen, np.int32(2)])
    assert (run.hazards.findings, device.read(seen).tolist()) == ((), [3, 2, 1])
    with pytest.raises(difftest.KernelFaultError, match="nothing is left that could change"):
        device.dispatch(kernel, workgroups=3, workgroup_size=1, args=[own, seen, np.int32(3)])
