import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import difftest

pytest.importorskip("torch"), pytest.importorskip("triton")

HERE = Path(__file__).resolve().parent
SUITE = """
import contextlib, pytest, torch
from gpu_kernels import *

def zeros(n):
    return torch.zeros(n, device="cuda")

def test_right():
    scale[(1,)](x := zeros(5) + 2, x, 5, 3.0)
    assert x.tolist() == [6] * 5

def test_wrong():
    scale[(1,)](x := zeros(5) + 2, x, 5, 3.0)
    assert x.tolist() == [7] * 5

def test_over_read():
    unmasked_load[(1,)](zeros(50), zeros(64), 50)

@pytest.mark.difftest(allow="over-read")
def test_allowed():
    unmasked_load[(1,)](zeros(50), zeros(64), 50)

def test_race():
    racy[(2,)](zeros(1))

@pytest.mark.difftest(hazards=False)
def test_unchecked():
    racy[(2,)](zeros(1))

def test_caught_fault():
    with contextlib.suppress(Exception):
        unmasked_store[(1,)](zeros(50))

def test_skip_after_fault():
    try:
        unmasked_store[(1,)](zeros(50))
    except Exception:
        pytest.skip()

def test_caught_refusal():
    with contextlib.suppress(Exception):
        unsupported[(1,)](zeros(1))

def test_graph():
    torch.cuda.CUDAGraph()

@pytest.fixture
def racing():
    racy[(2,)](zeros(1))

def test_fixture(racing):
    pass

@pytest.mark.difftest(alow="race")
def test_misspelt():
    pass
"""


def run_pytest(folder, *arguments):
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(HERE.parents[1]), "COLUMNS": "200"}
    environment |= {"TRITON_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-m", "pytest", "-p", "difftest.pytest_plugin", "-v", *arguments]
    return subprocess.run(command, env=os.environ | environment, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    shutil.copy(HERE / "gpu_kernels.py", folder)
    (folder / "conftest.py").write_text("import torch\nassert torch.cuda.is_available()")
    (folder / "test_suite.py").write_text(SUITE)
    (folder / "test_import.py").write_text("import torch, gpu_kernels\ngpu_kernels.racy[(2,)](torch.zeros(1).cuda())")
    return folder


def test_no_test_passes_if_a_launch_went_wrong_even_under_xdist(folder):
    result = run_pytest(folder, "-p", "xdist", "-n1", "--difftest-target", "gfx950")
    output = result.stdout
    assert {name: word for word, name in re.findall(r"%\] (\w+) test_suite.py::test_(\w+)", output)} == {
        **dict.fromkeys(["right", "allowed", "unchecked"], "PASSED"),
        **dict.fromkeys(["wrong", "over_read", "race", "caught_fault", "skip_after_fault"], "FAILED"),
        **dict.fromkeys(["caught_refusal", "graph"], "UNSUPPORTED"),
        **dict.fromkeys(["fixture", "misspelt"], "ERROR"),
    }, output
    assert result.returncode == 1 and "ERROR collecting test_import.py" in output
    for line in (
        "# no mask",
        "# overruns",
        "# races",
        "2 of the failures are unsupported",
        "1 over-read",
        "10 tests made",
    ):
        assert line in output
    commands = {name: words for words, name in re.findall(r"next: difftest (\w+ \S+py-test_([a-z_]+)-.*)", output)}
    assert difftest.run(folder / commands["race"].removeprefix("run ")).findings[0].kind == "race"
    assert re.fullmatch(r"why \S+/workload.toml 'x\[0\]'", commands["wrong"])


def test_an_unknown_target_is_an_error_of_usage(folder):
    result = run_pytest(folder, "--difftest-target", "gfx95")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR and "gfx950" in result.stderr
