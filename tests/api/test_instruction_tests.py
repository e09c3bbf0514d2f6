"""The test of one instruction that `reduce` leaves, for those that need more than registers and memory."""

import numpy as np
import pyarrow.compute as pc
import pytest

import difftest
from difftest.machine.intervention import Intervention
from difftest.trace.reader import Trace
from tests.analysis.subjects import record
from tests.analysis.test_captures import place_of
from tests.hazards.snippets import workload_of


def checked_results(folder, name="results"):
    assert difftest.run(folder / "workload.toml", straddle=True, hazards=True).verdict == "agree"
    return np.load(folder / f"expected/{name}.npy")


def reduced_against_a_wrong_result(workload, start, folder):
    """The capture has another result in the last such instruction."""
    row = [row for row in record(workload)[0].to_arrow().to_pylist() if row["instruction"].startswith(start)][-1]

    def act(view):
        for name, values in view.written().items():
            view.set_register(name, values ^ 1)
        for access in view.accesses() if not view.written() else ():
            view.set_stored(0, bytes(64 * access.size))

    verdict = difftest.reduce(workload, folder, record(workload, interventions=[Intervention(*place_of(row), act)])[0])
    assert verdict.divergence.pc == row["pc"]
    return " ".join(verdict.notes)


def reduced_builds(target, lines, folder, **settings):
    """`lines` holds one `{ours|theirs}`."""
    before, choices, after = lines.replace("}", "{").split("{")
    ours, theirs = (workload_of(target, before + choice + after, **settings) for choice in choices.split("|"))
    return " ".join(difftest.reduce(ours, folder, theirs).notes)


@pytest.mark.parametrize(
    ("target", "lines", "is_taken"),
    [
        ("gfx90a", "v_cmp_eq_u32 vcc, 40, v0; s_cbranch_{vccz|vccnz} 2", False),
        ("gfx1100", "s_cmp_eq_u32 1, 1; s_cbranch_{scc1|scc0} 2", True),
        ("gfx1250-strict", "s_mov_b32 exec_lo, 0; s_cbranch_{execz|vccnz} 2", True),
    ],
)
def test_a_conditional_branch_says_whether_it_was_taken(target, lines, is_taken, tmp_path):
    assert "B gets it wrong there too" in reduced_builds(target, f"{lines}; s_mov_b32 s8, 1; s_mov_b32 s9, 1", tmp_path)
    assert checked_results(tmp_path / "instruction")[-1, 0] == is_taken
    assert np.load(tmp_path / "instruction/observed/results.npy")[-1, 0] != is_taken


def test_a_branch_that_a_capture_does_not_take_gets_a_test(tmp_path):
    workload = workload_of("gfx942", "s_cmp_eq_u32 1, 1; s_cbranch_scc1 1; s_mov_b32 s8, 1")
    theirs = record(workload_of("gfx942", "s_cmp_eq_u32 1, 1; s_cbranch_scc0 1; s_mov_b32 s8, 1"))[0].to_arrow()
    texts = pc.replace_substring(theirs["instruction"], "scc0", "scc1")
    theirs = theirs.set_column(theirs.schema.get_field_index("instruction"), theirs.field("instruction"), texts)
    difftest.reduce(workload, tmp_path, Trace.from_batches(record(workload)[0].header, theirs.to_batches()))
    assert checked_results(tmp_path / "instruction")[-1, 0] == 1


@pytest.mark.parametrize(
    ("target", "line", "mask", "bits"),
    [
        ("gfx942", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 2, 2), 3", 0xF, 0xC),
        ("gfx1010", "s_denorm_mode 9", 0xF0, 0x90),
        ("gfx1100", "s_round_mode 6", 0xF, 6),
        ("gfx1200", "s_denorm_mode 9", 0xF0, 0x90),
        ("gfx1250", "s_set_vgpr_msb 0x41", 0xFF000, 0x5000),
    ],
)
def test_a_write_to_mode_is_read_back(target, line, mask, bits, tmp_path):
    reduced_against_a_wrong_result(workload_of(target, line), line.split()[0], tmp_path)
    assert checked_results(tmp_path / "instruction")[-1, 0] & mask == bits


@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1250"])
def test_scratch_is_set_up_and_saved(target, tmp_path):
    lines = "v_mov_b32 v2, 8; scratch_store_dword v2, v1, off offset:4; scratch_load_dword v3, v2, off offset:4"
    workload = workload_of(target, lines, waves=2, scratch=32)
    lanes = workload.dispatches[0].kernel.wave_size
    stored = [4 * item for item in range(lanes, 2 * lanes)]
    reduced_against_a_wrong_result(workload, "scratch_load", tmp_path / "load")
    assert checked_results(tmp_path / "load/instruction")[0].tolist() == stored
    reduced_against_a_wrong_result(workload, "scratch_store", tmp_path / "store")
    assert checked_results(tmp_path / "store/instruction", "scratch")[3].tolist() == stored


@pytest.mark.parametrize(
    ("target", "line", "value"),
    [
        ("gfx1200", "s_add_co_i32 s8, ttmp9, 5", 7),
        ("gfx1250", "s_lshr_b32 s8, ttmp7, 15", 2),
        ("gfx1250", "s_bfe_u32 s8, ttmp8, 0x50019", 1),
    ],
)
def test_ids_in_ttmp_registers_come_from_the_launch(target, line, value, tmp_path):
    workload = workload_of(target, line, waves=2, workgroups=(3, 2, 2))
    reduced_against_a_wrong_result(workload, line.split()[0], tmp_path)
    assert checked_results(tmp_path / "instruction")[-1, :2].tolist()[-1] == value  # after SCC


def test_two_builds_run_their_instructions_on_the_same_inputs(tmp_path):
    reduced_builds("gfx942", "v_mov_b32 v2, 7; v_mov_b32 v3, 9; v_add_u32 v4, {v2|v3}, v1", tmp_path)
    test = tmp_path / "instruction"
    assert checked_results(test)[0].tolist() == [4 * item + 7 for item in range(64)]
    assert np.load(test / "observed/results.npy")[0].tolist() == [4 * item + 9 for item in range(64)]
    assert difftest.bisect(test / "workload.toml", test / "other/workload.toml").divergence.certainty == "proved"


def test_two_builds_loads_find_their_memory_anywhere(tmp_path):
    reduced_builds("gfx942", "global_load_dword v2, v1, s[4:5] offset:{4|8}", tmp_path)
    assert checked_results(tmp_path / "instruction")[0].tolist() == list(range(2, 66))
    assert np.load(tmp_path / "instruction/observed/results.npy")[0].tolist() == list(range(3, 67))


@pytest.mark.parametrize(
    ("target", "lines", "reason"),
    [
        ("gfx942", "s_branch {0|1}; s_mov_b32 s8, 1; s_mov_b32 s9, 1", "code or the waves around it"),
        ("gfx942", "s_mov_b32 s8, ttmp3; s_add_u32 s8, ttmp3, {1|2}", "trap handler"),
        ("gfx90a", "scratch_store_dword off, v1, s8 offset:{4|8}", "runtime gives"),
        ("gfx90a", "s_set_gpr_idx_on s8, gpr_idx({SRC0|DST}); s_set_gpr_idx_off", "indexed registers"),
    ],
)
def test_the_rest_say_why_they_have_none(target, lines, reason, tmp_path):
    assert reason in reduced_builds(target, lines, tmp_path, scratch=32)
    assert not (tmp_path / "instruction").exists()
