"""Correct programs, on AMD's own HIP. They check their own results, and nothing may be found in them."""

import pytest

import difftest
from tests.app.rocm import LIBRARIES

TARGETS = "gfx90a", "gfx1100"
SCENES = [
    "children threads events stream_values graphs pools boxes variables compilation dynamic_lds recursion",
    "host_memory registered_behind_a_pointer conversation release_by_another_stream atomics_against_the_host",
    "cooperation heap",
]


@pytest.fixture(scope="module")
def play(built):
    options = f"--offload-arch={TARGETS[1]}", f"-Wl,{LIBRARIES}/libhiprtc.so"
    program = built("tests/app/features.hip", TARGETS[0], *options)
    return lambda scenes, target, **options: difftest.app([program, *scenes.split()], target, **options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("scenes", SCENES)
def test_a_correct_program_passes(play, scenes, target):
    verdict = play(scenes, target)
    assert verdict.exit_status == 0, verdict.summary


def test_it_passes_on_many_threads_too(play):
    verdict = play(" ".join(SCENES[1:]), "gfx90a", hazards=False, threads=3)
    assert verdict.exit_status == 0, verdict.summary


@pytest.mark.parametrize("target", TARGETS)
def test_a_kernel_prints(play, target, capfd):
    assert play("printing", target).exit_status == 0
    lines = [f"item {item} says hello {item // 128 / 2}" for item in (1, 65, 129, 193)]
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(lines)


def test_a_kernel_that_waits_long_for_the_host_is_no_deadlock(play):
    assert play("slow_host", "gfx1100").exit_status == 0


def test_an_update_that_a_mirror_would_lose_is_refused(play):
    verdict = play("atomics_in_registered_memory", "gfx90a")
    assert verdict.exit_status == 3 and "the same registered bytes" in verdict.summary


def test_a_stack_has_the_size_that_the_program_set(play):
    assert "scratch of 4,096 bytes, so its stack may be too small" in play("stack_overflow", "gfx1100").summary


def test_a_cooperative_launch_may_fill_the_gpu(play):
    assert play("cooperation_of_the_whole_gpu", "gfx90a").exit_status == 0


def test_the_grids_barrier_orders_only_what_it_separates(play):
    verdict = play("cooperation_with_a_race", "gfx90a")
    assert verdict.program.status == 0 and {each.kind for each in verdict.findings} == {"race"}


def test_recordings_replay(play, tmp_path):
    assert play("variables recursion cooperation host_memory", "gfx90a", record=tmp_path / "all").exit_status == 0
    manifests = sorted(tmp_path.glob("all/*/workload.toml"))
    assert [difftest.run(each).verdict for each in manifests] == ["agree"] * 16
