"""A `.hip` file as `code`, built with the ROCm that the environment leads to."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.workload import hip, landlock
from tests.app import rocm

SOURCE = """#include <hip/hip_runtime.h>
#include "factor.h"
template <typename T> __global__ void roots(T *out) { out[threadIdx.x] = FACTOR * sqrt(T(threadIdx.x)); }
int main() { roots<double><<<1, 64>>>(nullptr); }
"""
MANIFEST = """
[buffers]
out = { expect = "out.npy" }
[[dispatch]]
code = "roots.hip"
target = "gfx1100"
options = ["-std=c++20"]
workgroups = 1
workgroup_size = 64
args = ["out"]
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in "ROCM_PATH", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH":
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    Path("roots.hip").write_text(SOURCE)
    Path("factor.h").write_text("#define FACTOR 3\n")
    Path("w.toml").write_text(MANIFEST)
    np.save("out.npy", 3 * np.sqrt(np.arange(64.0)))
    return tmp_path


@pytest.fixture
def installed(hipcc, folder, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(rocm.ROOT / "usr"))


def test_it_builds_and_is_built_again_when_a_header_changes(installed, command):
    assert command("run w.toml").startswith("agree")
    assert "void roots<double>(double*)" in command("info roots.hip --target gfx1100")
    Path("factor.h").write_text("#define FACTOR 4\n")
    assert "out[1] is 4.0" in command("run w.toml", 1)
    assert "roots.hip:3" in command("why w.toml out[1]")


def test_it_reads_only_its_workloads_files(installed, folder, command):
    (folder / "secret.h").write_text("#define FACTOR 3\n")
    Path("factor.h").write_text('#include "../secret.h"\n')
    assert "is outside" in command("run w.toml", 2)
    if landlock.is_available():
        Path("factor.h").write_text(f'#inc\\\nlude "{folder}/secret.h"\n')
        assert "Permission denied" in command("run w.toml", 2)


def touch(path, executable=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755 if executable else 0o644)
    return path


def test_amds_layout_is_found_through_hipcc_and_each_missing_part_is_named(folder, monkeypatch):
    root = folder / "rocm-7.2"
    (folder / "bin").mkdir()
    (folder / "bin/hipcc").symlink_to(touch(root / "bin/hipcc", executable=True))
    monkeypatch.setenv("PATH", str(folder / "bin"))
    monkeypatch.setattr(hip, "_USUAL_ROOTS", [str(folder / "opt")])
    for problem, part in [
        (f"HIP's headers.* in {root} or {folder}/opt.*ROCM_PATH", "include/hip/hip_runtime.h"),
        ("device libraries.*HIP_DEVICE_LIB_PATH", "amdgcn/bitcode/ockl.bc"),
        (r"needs clang\+\+", "lib/llvm/bin/clang++"),
    ]:
        with pytest.raises(difftest.BadInputError, match=problem):
            difftest.load_workload("w.toml")
        touch(root / part, executable=True)
    assert hip.find_rocm(Path("roots.hip")) == (root, root / "amdgcn/bitcode", root / "lib/llvm/bin/clang++")
    shutil.move(root, folder / "opt")
    assert hip.find_rocm(Path("roots.hip")).root == folder / "opt"
