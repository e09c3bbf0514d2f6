"""Fixtures for what a machine may lack. Under DIFFTEST_NO_SKIPS=1, as in CI, a skip is a failure."""

import gc
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.cli.main import main
from difftest.hazards.checked import CHECKS
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.workload.build import build
from tests.app import rocm
from tests.sources import KERNELS, compiled_by_triton, require_triton, shared_folder

TRACES = Path(__file__).resolve().parents[1] / "traces"
S_ENDPGM, UNDEFINED = bytes.fromhex("0000b0bf"), bytes.fromhex("0000ffbf")


def pytest_collection_finish():
    """As in the command. The collector would otherwise keep walking over all the modules and tests."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture
def few_experiments(monkeypatch):
    """For a bisection whose sides no small change can reconcile, and whose suspects do not matter."""
    monkeypatch.setattr("difftest.bisection.outputs.search._MOST_EXPERIMENTS", 50)


@pytest.fixture(scope="session", autouse=True)
def own_sources():
    """Manifests in temporary folders may name them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFTEST_READ", os.pathsep.join(map(str, (KERNELS, TRACES))))
        yield


@pytest.fixture(scope="session")
def shared():
    return shared_folder()


@pytest.fixture(scope="session")
def llvm():
    if not shutil.which("llvm-objdump-22"):
        pytest.skip("needs LLVM 22 (llvm-objdump-22 and llvm-mc-22)")


@pytest.fixture(scope="session")
def hipcc(tmp_path_factory):
    if not rocm.is_installed():
        pytest.skip("needs clang 22, and ROCm 7.2 unpacked in the folder that DIFFTEST_ROCM names")
    return rocm.install_hipcc(tmp_path_factory.mktemp("rocm"))


@pytest.fixture(scope="session")
def kernel_sources():
    """The folder of the tests' own kernels."""
    return KERNELS


@pytest.fixture(scope="session")
def triton_kernel():
    require_triton()
    return compiled_by_triton


@pytest.fixture
def hazard_free_launches(monkeypatch):
    """Under DIFFTEST_HAZARD_SOLUTIONS, every `launch` must first pass the hazard checks."""
    if os.environ.get("DIFFTEST_HAZARD_SOLUTIONS"):

        def checked_first(workload, settings, **options):
            assert execute(workload.copy(), Settings(arithmetic="fast", checks=CHECKS)).hazards.findings == ()
            return execute(workload, settings, **options)

        monkeypatch.setattr(sys.modules[difftest.Kernel.__module__], "execute", checked_first)


@pytest.fixture
def workloads(tmp_path, monkeypatch):
    """Moves to a folder with a manifest for each verdict of `run`, and returns the right output."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(TRACES / "exchange.cl", ".")
    expected = (np.arange(128, dtype=np.int32) << 3).reshape(2, 64)[:, ::-1].ravel()
    np.save("out.npy", expected)
    unchecked = (TRACES / "exchange.toml").read_text()
    good = unchecked.replace("shape = 128 }", 'shape = 128, expect = "out.npy" }')
    Path("unknown.hsaco").write_bytes(build("exchange.cl", "gfx1250").replace(S_ENDPGM, UNDEFINED))
    manifests = {
        "unchecked": unchecked,
        "good": good,
        "wrong": good + 'options = ["-DSHIFT=2"]\n',
        "wild": good.replace('["in", "out"]', '["in", "null"]'),
        "unknown": good.replace("exchange.cl", "unknown.hsaco"),
    }
    for name, text in manifests.items():
        Path(f"{name}.toml").write_text(text)
    return expected


@pytest.fixture
def command(capsys):
    """Runs a difftest command line, checks its exit status, and returns what it printed."""

    def run(line, status=0):
        returned = main(shlex.split(line))
        printed = capsys.readouterr()
        assert returned == status, printed.out + printed.err
        return printed.out + printed.err

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("DIFFTEST_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"skipped under DIFFTEST_NO_SKIPS: {report.longrepr[-1]}"
    return report
