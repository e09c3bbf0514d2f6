"""A manifest sets and checks `__device__` and `__constant__` variables."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.workload.arguments import check_relocatable
from tests.analysis.executors import emulator, mutating
from tests.app import rocm
from tests.sources import KERNELS

IN, WEIGHTS = np.arange(64, dtype=np.float32), np.array([0.5, -1, 8, 3], np.float32)
OUT = IN * np.tile(WEIGHTS, 16) + 1 - 10
DISPATCH = (
    '[[dispatch]]\ncode = "code.o"\nkernel = "weigh"\nworkgroups = 1\nworkgroup_size = 64\nargs = ["in", "out"]\n'
)
VARIABLES = """
weights = { file = "weights.npy" }
sums = { expect = "sums.npy" }
launches = { expect = "launches.npy" }
bias = { symbol = "right::bias", dtype = "i32", fill = 10 }
"""


@pytest.fixture(scope="module")
def code(hipcc, tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "code.o"
    subprocess.run([hipcc, "-O2", "--offload-arch=gfx942", "-c", KERNELS / "variables.hip", "-o", path], check=True)
    return path


@pytest.fixture
def manifest(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(code, ".")
    for name, array in {"in": IN, "out": OUT, "weights": WEIGHTS, "sums": 2 * OUT, "launches": np.int32([42])}.items():
        np.save(name, array)

    def write(variables=VARIABLES, dispatches=DISPATCH * 2):
        buffers = '[buffers]\nin = { file = "in.npy" }\nout = { expect = "out.npy" }\n'
        Path("w.toml").write_text(f"{buffers}[variables]\n{variables}\n{dispatches}")
        return "w.toml"

    return write


@pytest.mark.parametrize("options", [{}, {"hazards": True}, {"straddle": True}])
def test_variables_are_set_kept_between_dispatches_and_checked(manifest, options):
    verdict = difftest.run(manifest(), **options)
    assert (verdict.verdict, [check.buffer for check in verdict.outputs]) == ("agree", ["out", "sums", "launches"])
    once = difftest.run(manifest(dispatches=DISPATCH), **options)
    assert [check.wrong for check in once.outputs] == [0, np.count_nonzero(OUT), 1]


def test_a_saved_workload_keeps_them(manifest):
    difftest.run(workload := difftest.load_workload(manifest()))
    assert workload.buffers["launches"].data == 42
    saved = difftest.save_workload(workload, "saved")
    assert difftest.run(saved).verdict == "agree"
    assert difftest.load_workload(saved).buffers["bias"].symbol == "_ZN5right4biasE"


def test_a_variable_may_hold_a_pointer_or_be_an_argument(manifest):
    scatter = DISPATCH.replace("weigh", "scatter").replace(', "out"', "")
    workload = difftest.load_workload(
        manifest('elsewhere = { dtype = "u64", fill = 0, pointers = { 0 = "out" } }', scatter)
    )
    difftest.launch(workload)
    assert np.array_equal(workload.buffers["out"].data, IN)
    workload = difftest.load_workload(manifest('sums = { file = "in.npy" }', DISPATCH.replace('["in"', '["sums"')))
    difftest.launch(workload)
    assert np.array_equal(workload.buffers["out"].data, IN * np.tile([1, 2, 3, 4], 16) - 1)


def test_a_managed_variable_needs_no_runtime(manifest):
    remember = DISPATCH.replace("weigh", "remember").replace(', "out"', "").replace("= 64", "= 1")
    assert not difftest.launch(difftest.load_workload(manifest("", remember))).findings
    for entry, expected in ("", [5, 8]), (", fill = 1", [1, 4]):
        difftest.launch(workload := difftest.load_workload(manifest(f'history = {{ dtype = "f32"{entry} }}', remember)))
        assert workload.buffers["history"].data.tolist() == expected


def test_why_and_bisect_name_them(manifest, command):
    history = command(f"why {manifest()} sums[6]")
    assert "weights" in history
    assert "bias" in history
    Path("theirs").mkdir()
    np.save("theirs/sums.npy", 2 * OUT + (IN == 9))
    assert "sums[9]" in command("bisect w.toml --against theirs", 1)


def test_an_executor_is_bisected_or_refuses(manifest):
    assert difftest.bisect(manifest(), emulator()).verdict == "agree"
    kernel = difftest.load("code.o")["weigh"].code
    (line,) = (each for each in difftest.disasm("code.o", kernel="weigh") if "v_cvt_f32_i32" in each)
    text, pc = line.partition("//")[0].strip(), int(line.partition("//")[2].partition(":")[0], 16)
    word = int.from_bytes(kernel.code_object.read(pc, 4), "little") + (1 << 9)  # v_cvt_f32_u32
    mutant = kernel.patched({pc: word.to_bytes(4, "little")})
    blamed = difftest.bisect(manifest(dispatches=DISPATCH), emulator(mutating(kernel, mutant, pc))).divergence
    assert (blamed.pc, blamed.instruction, blamed.certainty) == (pc, text, "proved")
    with pytest.raises(difftest.UnsupportedError, match="device variable weights"):
        check_relocatable(difftest.load_workload("w.toml"))


def test_the_hip_adapter_sets_and_reads_them_through_hip(manifest):
    Path("got").mkdir()
    assert difftest.app([*rocm.HIP_ADAPTER, manifest(), "got"], "gfx942").exit_status == 0
    assert np.array_equal(np.load("got/sums.npy"), 2 * OUT)
    assert np.load("got/launches.npy") == 42


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ('wieghts = { dtype = "f32" }', "no variable 'wieghts'; it has .*weights"),
        ('bias = { dtype = "i32" }', "choose one of .*::bias, .*::bias"),
        ('weights = { file = "in.npy" }', "weights has 16 bytes, not 256"),
        ('weights = { dtype = "f32", address = 4096 }', "unknown field `address`"),
        ('elsewhere = { dtype = "u64" }', "pointer that the loader sets"),
        ('out = { symbol = "sums", dtype = "f32" }', "a buffer has that name too"),
        ('sums = { dtype = "f32" }\nagain = { symbol = "sums", dtype = "u8" }', "sums stands for that variable too"),
    ],
)
def test_a_bad_entry_is_refused(manifest, entry, problem):
    with pytest.raises(difftest.BadInputError, match=problem):
        difftest.load_workload(manifest(entry))
