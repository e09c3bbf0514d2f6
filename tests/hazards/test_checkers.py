import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import difftest
from difftest.hazards.checked import CHECKS
from difftest.hazards.checkers import Checker
from difftest.hazards.native.hits import report
from difftest.jit.layout import Field, Layout
from difftest.jit.values import U64
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from tests.hazards.snippets import workload_of
from tests.test_docs import BLOCK, ROOT

KINDS = {
    "Bounds": "out-of-bounds",
    "MissingWaits": "missing-wait",
    "Races": "race",
    "Uninitialized": "uninitialized",
    "WaitStates": "wait-states",
}
ONE_OF_EACH = """
    global_load_dword v2, v1, s[4:5]; v_mov_b32 v3, v2; s_waitcnt vmcnt(0)
    v_mov_b32 v4, 0; ds_write_b32 v4, v0; ds_write_b32 v4, v0 offset:2048
    ds_read_b32 v5, v1 offset:1024; s_waitcnt lgkmcnt(0); global_store_dword v1, v5, s[6:7]
    global_load_dword v6, v1, s[6:7] offset:2048; s_waitcnt vmcnt(0); global_store_dword v1, v6, s[4:5]
    v_mov_b32 v7, v0; v_mov_b32_dpp v8, v7 row_shr:1
"""


def found_by(checks):
    return execute(workload_of("gfx90a", ONE_OF_EACH, waves=2), Settings(checks=checks)).hazards.findings


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_a_checker_finds_the_same_alone_as_with_the_others(check):
    everything, kind = found_by(CHECKS), KINDS[check.__name__]
    assert found_by([check]) == tuple(each for each in everything if each.kind == kind) != ()
    others = found_by([each for each in reversed(CHECKS) if each is not check])
    assert set(others) == {each for each in everything if each.kind != kind}


def test_settings_with_checks_can_be_sent_and_used_as_a_key():
    settings = Settings(checks=CHECKS)
    assert pickle.loads(pickle.dumps(settings)) == settings and "0x" not in repr(settings)


class Count(Layout):
    instructions = Field(U64)


class Counter(Checker):
    launch_state, sees_every_instruction = Count, True

    @staticmethod
    def before(shadow, mark):
        Count(shadow.launch_state).instructions += 1
        report(shadow, value=Count(shadow.launch_state).instructions)

    def describe(self, hit):
        return self.finding(hit, "counted", str(hit.value), "")


def test_a_checker_can_keep_state_and_see_every_instruction():
    workload = workload_of("gfx90a", "v_mov_b32 v2, 1; v_add_u32 v2, v2, v2; s_mov_b32 s8, 0")
    workload.dispatches *= 2
    findings = difftest.launch(workload, hazards=[*CHECKS, Counter]).hazards.findings
    names = ["s_load_dwordx4", "v_lshlrev_b32_e32", "v_mov_b32_e32", "v_add_u32_e32", "s_mov_b32", "s_endpgm"]
    assert [(each.instruction.split()[0], int(each.message)) for each in findings] == list(
        zip(names, range(1, 7), strict=True)
    )


def test_a_new_file_is_all_that_a_new_checker_needs(tmp_path):
    shutil.copytree(Path(difftest.__file__).parent, tmp_path / "difftest")
    example = BLOCK.search((ROOT / "docs/checkers.md").read_text())[4]
    (tmp_path / "difftest/hazards/checkers/alignment.py").write_text(example)
    manifest = difftest.save_workload(workload_of("gfx90a", "global_store_dword v1, v0, s[6:7] offset:2"), tmp_path)
    command = [sys.executable, "-m", "difftest", "run", manifest, "--hazards"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "is not a multiple of 4" in " ".join(result.stdout.split()), result
