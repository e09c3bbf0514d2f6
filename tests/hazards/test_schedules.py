"""A schedule leaves a right kernel's outputs alone, and shows the damage that a faulty one can do."""

import shlex

import numpy as np
import pytest

import difftest
from difftest.cli.main import main
from tests.analysis.subjects import contents
from tests.hazards.schedules import run_delayed
from tests.hazards.snippets import workload_of
from tests.hazards.test_corpus import CORPUS
from tests.hazards.test_real_kernels import SOLUTIONS
from tests.trials import hazards
from tests.trials.mutations import NOP

SCHEDULES = ["lockstep", "forward", "reversed", "random:1", "random:2"]
SUBJECTS = hazards.WORKLOADS if SOLUTIONS else ["C on gfx942", "gemm_desc on gfx1250", "gfx90a/*DD*"]


def outputs_under(workload, schedule):
    verdict = difftest.run(copy := workload.copy(), schedule=schedule, hazards=False, arithmetic="fast")
    return verdict.findings or contents(copy)


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_right_kernel_gives_the_same_under_every_schedule(name):
    subject = hazards.subject_named(name)
    assert [each for each in SCHEDULES if outputs_under(subject.workload, each) != subject.right] == []


@pytest.mark.parametrize("target", ["gfx942", *["gfx90a", "gfx1100", "gfx1201", "gfx1250"] * bool(SOLUTIONS)])
def test_waves_that_wait_for_each_other_finish(kernel_sources, target):
    idioms = difftest.load(kernel_sources / "synchronisation.cl", target, options=["-cl-std=CL2.0"])
    for name in "grid_barrier", "spin_lock_in_lds", "flags_in_lds", "lane_flags_in_global":
        args = [np.zeros(512, np.uint32) for _ in range(3)]
        workload = idioms[name].workload(workgroups=4, workgroup_size=128, args=args)
        usual = outputs_under(workload, None)
        assert [each for each in SCHEDULES if outputs_under(workload, each) != usual] == [], name


@pytest.mark.parametrize("name", SUBJECTS)
def test_what_an_unkind_model_spoils_some_schedule_spoils_too(name):
    subject, spoilt = hazards.subject_named(name), 0
    for pc, text in subject.sites[:: len(subject.sites) // 4 + 1]:
        mutant = subject.workload.with_kernel(0, subject.kernel.patched({pc: NOP}))
        if run_delayed(copy := mutant.copy(), False, subject.limit)[0] and contents(copy) != subject.right:
            spoilt += 1
            assert any(outputs_under(mutant, each) != subject.right for each in SCHEDULES), text
    assert spoilt


@pytest.mark.parametrize("name", ["early-barrier", "tensor-wait", "async-refill"])
def test_the_command_that_is_printed_shows_the_damage(name, capsys):
    verdict = difftest.run(CORPUS / name / "faulty.toml")
    assert not any(check.wrong for check in verdict.outputs)
    (command,) = (note.split("`")[1] for note in verdict.notes if "Another schedule changes" in note)
    assert command.endswith(f"--schedule {verdict.findings[0].schedule}")
    assert main(shlex.split(command)[1:]) == 1 and "This schedule changes" in capsys.readouterr().out
    assert main(shlex.split(command.replace("faulty", "cured"))[1:]) == 0


def test_a_finding_that_reaches_an_output_comes_first():
    idle = "global_load_dword v2, v1, s[4:5]; v_mov_b32 v3, v2; s_waitcnt vmcnt(0)"
    harmful = "v_mov_b32 v4, 0; global_load_dword v4, v1, s[4:5]; global_store_dword v1, v4, s[6:7]"
    findings = difftest.run(workload_of("gfx942", f"{idle}; {harmful}")).findings
    assert [(each.instruction.split()[0], bool(each.schedule)) for each in findings] == [
        ("global_store_dword", True),
        ("v_mov_b32_e32", False),
    ]


def test_a_race_between_workgroups_shows_in_their_order():
    workload = workload_of("gfx942", "v_mov_b32 v2, s2; global_store_dword v1, v2, s[6:7]", workgroups=3)
    assert difftest.run(workload.copy()).findings[0].schedule == "reversed"
    difftest.run(workload, schedule="reversed")
    assert not workload.buffers["arg1"].data[:64].any()


@pytest.mark.parametrize(("stale", "words"), [(0, "gives the other side's outputs: "), (9999, "the same elements")])
def test_a_schedule_may_reproduce_what_a_gpu_gave(tmp_path, stale, words):
    lines = "v_mov_b32 v4, 0; global_load_dword v4, v1, s[4:5]; global_store_dword v1, v4, s[4:5] offset:256"
    theirs = np.arange(1, 1025, dtype=np.uint32)
    theirs[64:128] = stale
    np.save(tmp_path / "arg0.npy", theirs)
    verdict = difftest.bisect(workload_of("gfx942", lines), tmp_path)
    assert words in " ".join([verdict.summary, *verdict.notes])
    theirs[500] = 0
    np.save(tmp_path / "arg0.npy", theirs)
    assert "None of 20 schedules" in " ".join(difftest.bisect(workload_of("gfx942", lines), tmp_path).notes)


def test_a_fault_that_lands_late_names_its_instruction():
    lines = "v_mov_b32 v2, 1 << 30; global_load_async_to_lds_b32 v1, v2, s[4:5]; s_nop 0; s_wait_asynccnt 0"
    usual, late = (
        difftest.run(workload_of("gfx1250", lines), schedule=each, hazards=False).findings for each in (None, "forward")
    )
    assert late == usual != ()


@pytest.mark.parametrize("options", [["--schedule", "fastest"], ["--schedule", "lockstep", "--trace", "t.arrow"]])
def test_bad_requests_are_refused(options, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["run", str(CORPUS / "early-barrier/faulty.toml"), *options]) == 2
    assert "schedule" in capsys.readouterr().err
