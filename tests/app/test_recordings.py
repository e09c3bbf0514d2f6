"""`--record` and `--against`, on AMD's own HIP."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import difftest
from difftest.codeobject.code_file import Container
from difftest.hosts import recordings
from difftest.hosts.extraction import extract
from difftest.machine.device import Device
from difftest.machine.settings import Settings
from difftest.workload.export import recorded_manifests
from difftest.workload.model import Buffer, Dispatch, Structure
from tests.analysis.executors import emulator, mutating
from tests.app import rocm

SMOOTH, RECORDED = "examples/hip/smooth.hip", "tests/app/recorded.hip"


@pytest.fixture
def recorded(built, tmp_path):
    verdict = difftest.app([built(SMOOTH, "gfx942")], "gfx942", record=tmp_path / "good")
    assert (verdict.exit_status, verdict.program.dispatches) == (0, 2)
    return tmp_path / "good"


def test_a_recorded_dispatch_is_a_workload_that_expects_what_it_produced(recorded):
    manifest = recorded / "000001-smooth/workload.toml"
    samples = np.arange(1000, dtype=np.float32) % 7
    buffers = difftest.load_workload(manifest).buffers
    assert np.array_equal(buffers["arg0"].data, samples)
    assert np.array_equal(buffers["arg1"].expect.values, (samples + np.roll(samples, -1)) / 2)
    assert difftest.run(manifest).verdict == "agree"
    assert "smooth.hip" in difftest.why(manifest, "arg1[5]").slices[0].links[0].source


def test_code_and_unchanged_buffers_are_stored_once(recorded):
    assert len({path.stat().st_ino for path in recorded.rglob("*.npy")}) == 3  # zeros, the samples, and their means
    assert len(list(recorded.rglob("*.hsaco"))) == 1


def test_a_recording_stops_at_its_limit_and_says_so(built, tmp_path, monkeypatch):
    program = built(SMOOTH, "gfx942")
    difftest.app([program], "gfx942", record=tmp_path / "all")
    monkeypatch.setattr(recordings, "MOST_BYTES", next(tmp_path.rglob("*.hsaco")).stat().st_size + 10_000)
    verdict = difftest.app([program], "gfx942", record=tmp_path / "some")
    assert list(recorded_manifests(tmp_path / "some")) == [0]
    assert any("The recording stops there" in note for note in verdict.notes)


def test_a_recording_replaces_nothing(recorded):
    with pytest.raises(difftest.BadInputError, match="not an empty folder"):
        difftest.app(["true"], "gfx942", record=recorded)


def test_a_glob_narrows_the_recording_and_one_that_matches_nothing_is_no_pass(built, tmp_path):
    program = built(SMOOTH, "gfx942")
    assert difftest.app([program], "gfx942", record=tmp_path / "one", kernel="smooth").exit_status == 0
    assert list(recorded_manifests(tmp_path / "one")) == [1]
    assert difftest.app([program], "gfx942", kernel="smoth").exit_status == 4


def test_another_build_is_blamed_by_dispatch_and_source_line(built, recorded):
    assert difftest.app([built(SMOOTH, "gfx942", "-O1")], "gfx942", against=recorded).verdict == "agree"
    verdict = difftest.app([built(SMOOTH, "gfx942", "-DSTEP=2")], "gfx942", against=recorded)
    found = verdict.divergence
    assert (found.dispatch, found.certainty, found.instruction.split()[0]) == (1, "proved", "v_add_u32_e32")
    assert any("STEP" in each.text and (each.dispatch, each.pc) == (1, found.pc) for each in verdict.sources)
    assert json.loads(difftest.render(verdict, "json"))["program"] == {"status": 1, "dispatches": 2}


def test_a_program_that_is_not_the_recorded_one_never_agrees(built, recorded):
    program = built(SMOOTH, "gfx942")
    (recorded / "000001-smooth").rename(recorded / "000002-smooth")
    verdict = difftest.app([program], "gfx942", against=recorded)
    assert verdict.verdict == "inconclusive" and "Dispatch 1 could not be compared" in verdict.summary


def test_an_executor_with_a_wrong_instruction_is_found_out(built, recorded):
    kernel = difftest.load_workload(recorded / "000001-smooth/workload.toml").dispatches[0].kernel
    pc = next(at for at, name in instructions_of(kernel) if name == "v_add_f32")
    word = int.from_bytes(kernel.code_object.read(pc, 4), "little")
    subtracting = kernel.patched({pc: (word + (1 << 25)).to_bytes(4, "little")})
    assert subtracting.instruction_at(pc).name == "v_sub_f32"
    program = built(SMOOTH, "gfx942")
    assert difftest.app([program], "gfx942", against=emulator()).verdict == "agree"
    found = difftest.app([program], "gfx942", against=emulator(mutating(kernel, subtracting, pc))).divergence
    assert (found.dispatch, found.pc, found.certainty) == (1, pc, "proved")


def test_the_hip_adapter_runs_a_dispatch_on_amds_own_library_with_the_same_stack(built):
    verdict = difftest.app([built(RECORDED, "gfx942")], "gfx942", against=rocm.hip_executor("gfx942"), kernel="deep")
    assert verdict.verdict == "agree", verdict.summary


def test_a_fault_model_is_blamed_on_the_dispatch_that_meets_it(built):
    found = difftest.app([built(RECORDED, "gfx942")], "gfx942", against="fault:lds-direct-offset").divergence
    assert (found.dispatch, found.certainty, found.instruction.split()[0]) == (1, "proved", "global_load_lds_dword")


def test_litter_in_the_padding_of_arguments_does_not_rename_buffers(built):
    kernel = Container(built(RECORDED, "gfx942")).open("gfx942")["padded"]
    device = Device(Settings())
    segment = device.pointer_to(device.allocate("device0", Buffer(np.zeros(256, np.uint8)))) + b"\x03\xaa\xbb\xcc"
    dispatch = Dispatch(kernel, (1, 1, 1), (64, 1, 1), [Structure([segment], whole_segment=True)])
    assert list(extract(device, dispatch).workload.buffers) == ["arg0"]


def instructions_of(kernel):
    pc = kernel.entry
    while pc < kernel.end:
        yield pc, kernel.instruction_at(pc).name
        pc += kernel.instruction_at(pc).size


@pytest.mark.parametrize("side", ["fault:no-such-model", "other.toml", "missing"])
def test_a_bad_side_is_refused_before_the_program_starts(tmp_path, side):
    with pytest.raises(difftest.BadInputError):
        difftest.app(["touch", tmp_path / "started"], "gfx942", against=side)
    assert not (tmp_path / "started").exists()


def test_verbose_names_each_of_the_programs_own_dispatches(built):
    command = [
        sys.executable,
        "-m",
        "difftest",
        "app",
        "--target",
        "gfx942",
        "--verbose",
        "--",
        built(SMOOTH, "gfx942"),
    ]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert re.findall(r"^difftest: dispatch (\d+): (\w+)", said, re.M) == [("0", "fill"), ("1", "smooth")]
