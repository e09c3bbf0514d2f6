"""The scripts and the workflow in examples/ci."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
RECIPES = ROOT / "examples" / "ci"

# It stores the wave's size, so a wave32 and a wave64 build differ as a miscompiled kernel would.
KERNEL = """
define amdgpu_kernel void @k(ptr addrspace(1) %out) {
  %size = call i32 @llvm.amdgcn.wavefrontsize()
  store i32 %size, ptr addrspace(1) %out
  ret void
}
"""
MANIFEST = """
buffers.out = {{ dtype = "i32", shape = 1, fill = 0{expect} }}
dispatch = [{{ code = "kernel.ll", target = "{target}", workgroups = 1, workgroup_size = 1, args = ["out"] }}]
"""


@pytest.fixture
def shell(workloads):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "GIT_CONFIG_GLOBAL": os.devnull}
    return lambda *words: subprocess.run(words, env=environment, capture_output=True, text=True)


def test_git_bisect_finds_the_commit_and_skips_one_that_cannot_be_judged(shell):
    shell("git", "init")
    for name in ("good", "wrong", "unknown", "wild"):
        shutil.copy(f"{name}.toml", "kernel.toml")
        shell("git", "add", "kernel.toml")
        shell("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", f"the {name} one")
    shell("git", "bisect", "start", "HEAD", "HEAD~3")
    assert shell("git", "bisect", "run", RECIPES / "bisect-step.sh", "kernel.toml").returncode == 0
    assert shell("git", "log", "-1", "--format=%s", "bisect/bad").stdout == "the wrong one\n"
    assert shell(RECIPES / "bisect-step.sh", "unknown.toml").returncode == 125
    assert shell(RECIPES / "bisect-step.sh", "good.toml", "false").returncode == 125


def test_a_candidate_is_interesting_only_while_the_builds_differ(shell):
    Path("case").mkdir()
    Path("case/good.toml").write_text(MANIFEST.format(target="gfx942", expect=""))
    Path("case/bad.toml").write_text(MANIFEST.format(target="gfx1100", expect=', expect = "good/out.npy"'))
    for candidate, status in ((KERNEL, 0), (KERNEL.replace("store i32 %size", "store i32 1"), 1), ("", 1)):
        Path("candidate.ll").write_text(candidate)
        assert shell(RECIPES / "interesting.sh", "case", "candidate.ll").returncode == status


def test_the_workflows_command_runs(workloads, command, monkeypatch):
    steps = yaml.safe_load((RECIPES / "workflow.yml").read_text())["jobs"]["emulate"]["steps"]
    (line,) = (step["run"] for step in steps if step.get("run", "").startswith("difftest "))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    Path("kernels").symlink_to(".")
    Path("unknown.toml").unlink()
    assert "::error " in command(line.removeprefix("difftest ").replace("$SHARD", "2") + " --jobs 1", 1)
    assert Path("report.html").exists()
