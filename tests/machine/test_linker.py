"""Native code makes a block by itself if it knows the instructions, and such a block is like any other."""

import numpy as np
import pytest

import difftest
from difftest.machine import dialect, tiers, translator
from difftest.machine.images import ImageFile
from difftest.machine.native.fusion import FusedRun
from tests.semantics.bench import assemble, run

STEP = "v_add_u32 v1, 3, v1\ns_branch 0\n"
STORE = "s_load_dwordx2 s[4:5], s[0:1], 0\ns_branch 0\nglobal_store_dword v0, v1, s[4:5]\ns_branch 0\n"


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """The pcs of the blocks that Python had to make."""
    pcs, add_block = [], translator.Translation.add_block
    monkeypatch.delenv("DIFFTEST_TIER", raising=False)
    monkeypatch.setattr(ImageFile, "load", lambda _: ([], {}, b""))
    monkeypatch.setattr(translator.Translation, "add_block", lambda *args: pcs.append(args[1]) or add_block(*args))
    return pcs


def stored_by(code, workgroups=1, **settings):
    out = np.zeros(1, np.uint32)
    assemble("gfx90a", code, **settings).launch(workgroups=workgroups, workgroup_size=1, args=[out], threads=4)
    return out[0]


@pytest.mark.parametrize("workgroups", [1, 64])
def test_python_is_asked_only_for_new_instructions(asked, workgroups):
    assert stored_by(STEP * 500 + STORE, workgroups) == 1500
    assert len(set(asked)) <= 5


@pytest.mark.parametrize("code", [STEP * 3000, STEP + "v_add_u32 v1, 3, v1\n" * 2999], ids=["many", "long"])
def test_python_takes_what_does_not_fit(code):
    assert stored_by(code + STORE) == 9000


def test_a_full_lexicon_starts_again(monkeypatch):
    monkeypatch.setattr(dialect, "_MOST_REMEMBERED", 3)
    code = "".join(f"v_add_u32 v1, {number % 7}, v1\ns_branch 0\n" * 2 for number in range(21))
    assert stored_by(code + STORE) == 126


def test_instructions_that_differ_only_in_their_last_dword_are_told_apart():
    code = "".join(f"v_add3_u32 v1, {number}, v1, v1\ns_branch 0\n" for number in (100, 200, 100, 200, 200))
    assert run("gfx1100", code, {"v1": np.zeros(32, np.uint32)}).v[1, 0] == 4200


def test_the_same_bytes_mean_something_else_in_another_mode():
    add = "s_branch 0\nv_add_f32 v1, v1, v0\ns_branch 0\n" * 3
    inputs = {"v0": np.full(64, 1e-30, np.float32), "v1": np.ones(64, np.float32)}
    left = run("gfx90a", f"{add}s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1\n{add}", inputs)  # rounds up
    assert left.v[1, 0] == np.float32(1).view(np.uint32) + 3


def test_a_known_instruction_may_name_a_register_that_the_next_kernel_lacks():
    code = f"{STEP}v_mov_b32 v100, 1\ns_branch 0\n{STORE}"
    assert stored_by(code) == 3
    with pytest.raises(difftest.KernelFaultError, match="beyond the kernel's 16 VGPRs"):
        stored_by(code, vgprs=16)


def test_a_fault_is_placed_in_a_block_that_python_never_saw(asked):
    store = "v_add_u32 v0, 4, v0\nglobal_store_dword v0, v1, s[4:5]\ns_branch 0\n"
    kernel = assemble("gfx90a", STORE + store * 20)
    with pytest.raises(difftest.KernelFaultError) as error:
        kernel.launch(workgroups=1, workgroup_size=1, args=[np.zeros(10, np.uint32)])
    (finding,) = error.value.run.findings
    assert finding.pc == kernel.code.entry + 24 + 9 * 16 + 4 > max(asked) + 16
    assert error.value.run.instructions == 4 + 9 * 3 + 2


def test_a_block_that_python_never_saw_is_fused_when_it_is_hot(asked, monkeypatch):
    monkeypatch.setattr(tiers, "_RUNS_THAT_REPAY_FUSING", 0)
    fused, handler = [], FusedRun.handler
    monkeypatch.setattr(FusedRun, "handler", lambda run: fused.append(run) or handler(run))
    loop = "s_movk_i32 s2, {}\ns_branch 0\nv_add_u32 v1, 1, v1\ns_sub_u32 s2, s2, 1\ns_cbranch_scc0 -3\n"
    assert stored_by(loop.format(0) + loop.format(19_999) + STORE) == 20_001
    assert len(fused) == 1 and asked[0] + 28 not in asked
