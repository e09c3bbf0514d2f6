"""Loads near a buffer, and `--allow`."""

import json
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.errors import BadInputError
from difftest.machine.device import Device
from difftest.workload.export import save_workload
from difftest.workload.model import Buffer
from tests.hazards.snippets import findings_of, workload_of

NEAR = 2 << 20
WAIT, STORE = "s_waitcnt vmcnt(0) lgkmcnt(0)", "global_store_dword v1, v2, s[6:7]"
MASK = "v_cmp_gt_u32 vcc, 32, v0; s_nop 1; v_cndmask_b32 v2, 0, v2, vcc"
THROUGH_LDS = f"ds_write_b32 v1, v2; ds_read_b32 v2, v1; {WAIT}"


def load_at(offset, width="dword v2"):
    """`data` has 4,096 bytes."""
    low, high = offset % 2**32, (offset >> 32) % 2**32
    return f"s_add_u32 s4, s4, {low}; s_addc_u32 s5, s5, {high}; global_load_{width}, v1, s[4:5]; {WAIT}"


HALF_OUTSIDE = load_at(4096 - 128)


def masked(**settings):
    workload = workload_of("gfx942", f"{HALF_OUTSIDE}; {MASK}; {STORE}", **settings)
    expected = workload.buffers["arg1"].data.copy()
    expected[:64] = [*range(993, 1025), *[0] * 32]
    difftest.expect(workload, "arg1", expected, poison=False)
    return workload


@pytest.mark.parametrize(
    ("lines", "use", "lanes"),
    [
        (f"{HALF_OUTSIDE}; {MASK}; {STORE}", "unused", range(32, 64)),
        (f"{HALF_OUTSIDE}; {THROUGH_LDS}; {MASK}; {STORE}", "unused", range(32, 64)),
        (f"{HALF_OUTSIDE}; {STORE}", "used", range(32, 64)),
        (f"{HALF_OUTSIDE}; v_mul_f32 v2, 0, v2; {STORE}", "used", range(32, 64)),
        (f"{HALF_OUTSIDE}; {THROUGH_LDS}; {STORE}", "unknown", range(32, 64)),
        (f"{load_at(-8)}; {STORE}", "used", range(2)),
        (f"{load_at(4096 - 256, 'dwordx2 v[2:3]')}; {STORE}", "unused", [63]),
        (f"{load_at(4096 - 256, 'dwordx2 v[2:3]')}; v_mov_b32 v2, v3; {STORE}", "used", [63]),
        (f"s_load_dword s9, s[4:5], 0x1040; {WAIT}", "unused", []),
        (f"s_load_dword s9, s[4:5], 0x1040; {WAIT}; v_mov_b32 v2, s9; {STORE}", "used", []),
        (load_at(4096 + NEAR - 256), "unused", range(64)),
        (load_at(-NEAR), "unused", range(64)),
    ],
)
def test_a_load_near_a_buffer_goes_on_and_says_whether_its_bytes_were_used(lines, use, lanes):
    first, *others = findings_of("gfx942", lines)
    assert (first.kind, first.over_read, first.lanes) == ("out-of-bounds", use, tuple(lanes))
    assert [each.kind for each in others] == ["uninitialized"] * (use != "unused")


@pytest.mark.parametrize(
    "lines",
    [
        load_at(4096 + NEAR - 252),
        load_at(-NEAR - 4),
        load_at(1 << 32),
        f"s_mov_b64 s[4:5], 0; {load_at(0)}",
        "global_store_dword v1, v0, s[6:7] offset:4000",
        "global_atomic_add v1, v0, s[4:5] offset:4000",
    ],
)
def test_other_stray_accesses_stop_the_run_whatever_is_allowed(lines):
    verdict = difftest.run(workload_of("gfx942", lines), allow=["out-of-bounds", "over-read"])
    assert verdict.verdict == "fault"
    assert (verdict.findings[0].kind, verdict.findings[0].over_read) == ("out-of-bounds", None)


def findings_with_three_halves(lines):
    workload = workload_of("gfx942", lines)
    workload.buffers["arg0"].data = np.array([1, 2, 3], np.uint16)
    return [each.kind for each in difftest.launch(workload, hazards=True).hazards.findings], workload.buffers[
        "arg0"
    ].data


@pytest.mark.parametrize(("kept", "kinds"), [(0xFFFF, []), (0x1FFFF, ["uninitialized"])])
def test_a_widened_scalar_load_must_not_use_the_bytes_that_it_gains(kept, kinds):
    lines = f"s_load_dword s9, s[4:5], 4; {WAIT}; s_and_b32 s9, s9, {kept}; v_mov_b32 v2, s9; {STORE}"
    assert findings_with_three_halves(lines)[0] == kinds


@pytest.mark.parametrize(
    "guess",
    [f"s_load_dword s9, s[4:5], 4; {WAIT}; v_mov_b32 v4, s9", f"global_load_dword v4, v1, s[4:5] offset:4; {WAIT}"],
)
def test_the_last_half_of_a_buffer_may_be_updated_through_its_whole_word(guess):
    swap = f"global_atomic_cmpswap v4, v1, v[2:3], s[4:5] offset:4 sc0; {WAIT}; v_cmp_ne_u32 vcc, v4, v3"
    lines = f"s_mov_b64 exec, 1; {guess}; again: v_mov_b32 v3, v4; v_add_u32 v2, 7, v3; {swap}; s_cbranch_vccnz again"
    kinds, data = findings_with_three_halves(lines)
    assert (kinds, data.tolist()) == ([], [1, 2, 10])


def test_a_freed_buffer_stops_the_run_although_another_is_near():

    workload, device = workload_of("gfx942", load_at(0)), Device()
    freed = device.allocate("arg0", Buffer(np.zeros(1024, np.uint32), 1 << 40))
    device.allocate("arg1", Buffer(np.zeros(1024, np.uint32), (1 << 40) + 4096))
    [dispatch] = workload.with_dispatch(0, args=[device.pointer_to(freed)] * 2).dispatches
    device.free(freed)
    assert "freed arg0" in device.dispatch(dispatch).findings[0].message


def test_bytes_past_memory_that_the_host_shares_are_unwritten_too():
    workload = workload_of("gfx942", f"{HALF_OUTSIDE}; {STORE}")
    workload.buffers["arg0"].is_shared = True
    assert difftest.run(workload).findings[0].over_read == "used"


def test_a_load_that_begins_before_its_buffer_can_still_race():
    lines = f"global_store_dword v1, v0, s[4:5]; {WAIT}; {load_at(-8)}; ds_write_b32 v1, v0"
    workload = workload_of("gfx942", lines, waves=2)
    kinds = [each.kind for each in difftest.run(workload).findings]
    assert kinds == ["out-of-bounds", "race"]


@pytest.mark.parametrize("hazards", [True, False])
def test_an_over_read_fails_unless_allowed_and_the_outputs_are_judged(hazards):
    verdict = difftest.run(masked(), hazards=hazards)
    assert (verdict.verdict, verdict.hazards_checked, verdict.outputs[0].wrong) == ("fault", hazards, 0)
    assert verdict.findings[0].over_read == ("unused" if hazards else "unknown")
    verdict = difftest.run(masked(), hazards=hazards, allow=["over-read"])
    assert (verdict.verdict, verdict.exit_status, verdict.findings[0].allowed) == ("agree", 0, True)
    assert "1 finding was allowed: 1 over-read" in verdict.summary


def test_allowing_an_over_read_does_not_allow_its_use_or_a_wrong_output():
    verdict = difftest.run(workload_of("gfx942", f"{HALF_OUTSIDE}; {STORE}"), allow=["over-read"])
    assert [(each.kind, each.allowed) for each in verdict.findings] == [
        ("uninitialized", False),
        ("out-of-bounds", True),
    ]
    assert verdict.verdict == "fault"
    wrong = masked()
    wrong.buffers["arg1"].expect.values[3] += 1
    verdict = difftest.run(wrong, allow=["over-read"])
    assert verdict.verdict == "diverge"
    assert "arg1[3]" in difftest.render(verdict)


def test_the_finding_is_the_same_on_any_number_of_threads():
    found = {difftest.run(masked(workgroups=500), hazards=False, threads=threads).findings for threads in (1, 2, 7)}
    assert len(found) == 1


@pytest.mark.parametrize("hazards", [True, False])
@pytest.mark.parametrize("other", ["", "v_add_u32 v9, v0, v0; v_xor_b32 v8, v0, v1; " * 20])
def test_two_builds_do_not_agree_in_silence_if_the_second_over_reads(hazards, other):
    store = "global_store_dword v1, v0, s[6:7]"
    sides = [workload_of("gfx942", lines) for lines in (store, f"{store}; {other} s_load_dword s9, s[4:5], 0x1040")]
    verdict = difftest.bisect(*sides, hazards=hazards)
    assert verdict.exit_status == 1
    assert [bool(each.over_read) for each in verdict.findings] == [True]


def test_an_unchecked_launch_warns():
    with pytest.warns(RuntimeWarning, match="reaches outside its buffer, at arg0\\+0x1000"):
        difftest.launch(masked())
    assert difftest.launch(masked(), allow=["over-read"]).over_reads[0].allowed


@pytest.mark.parametrize("name", ["run", "check", "bisect", "reduce"])
def test_every_command_takes_allow(name, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workload = masked()
    line = f"{name} {save_workload(workload, 'w')}"
    kernel = workload.dispatches[0].kernel.name
    assert "allowed: 1 over-read" in command(f"{line} --allow race --allow 'over-read:{kernel[0]}*' --json v.json")
    assert json.loads(Path("v.json").read_text())["verdict"] == "agree"
    assert "cannot allow 'overread'" in command(f"{line} --allow overread", 2)
    assert "never uses those bytes" in command(f"{line} --allow over-read:another", 1)


def test_a_manifest_keeps_what_it_allows(tmp_path):
    workload = masked()
    workload.allow = ("out-of-bounds", "race:a*")
    manifest = save_workload(workload, tmp_path)
    assert difftest.load_workload(manifest).allow == workload.allow
    assert difftest.run(manifest).verdict == "agree"
    manifest.write_text(manifest.read_text().replace("race:a*", "deadlock"))
    with pytest.raises(BadInputError, match="cannot allow 'deadlock'"):
        difftest.run(manifest)
