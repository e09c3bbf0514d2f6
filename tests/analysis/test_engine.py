"""What holds for every kind of side."""

import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.cli.main import main
from difftest.machine.device import Device

ROOT = Path(__file__).resolve().parents[2]
EXCHANGE = str(ROOT / "traces/exchange.toml")
EXPECTED = (np.arange(128, dtype=np.int32) << 3).reshape(2, 64)[:, ::-1].ravel()
EXECUTOR = """
import sys, difftest, numpy
from difftest.machine.execution import execute
from difftest.machine.settings import Settings

execute(workload := difftest.load_workload(sys.argv[1]), Settings(faults=["tdm-zero-count"]))
for name, buffer in workload.buffers.items():
    numpy.save(f"{sys.argv[2]}/{name}.npy", buffer.data)
"""


@pytest.fixture
def threads(monkeypatch):
    """Those that each run was given."""
    seen, start = [], Device.__init__

    def noting(device, settings, *others):
        seen.append(settings.threads)
        start(device, settings, *others)

    monkeypatch.setattr(Device, "__init__", noting)
    return seen


@pytest.mark.parametrize(
    ("workload", "side"),
    [
        ("corpus/tdm-zero-count/workload.toml", None),
        ("corpus/gemm/faulty.toml", "corpus/gemm/gemm.toml"),
        ("corpus/tdm-zero-count/workload.toml", "fault:tdm-zero-count"),
        ("traces/exchange.toml", "traces/format-1.jsonl"),
        ("traces/exchange.toml", "{folder}"),
        ("corpus/tdm-zero-count/workload.toml", "exec:{python} {folder}/executor.py"),
    ],
)
def test_threads_reach_every_run(workload, side, threads, tmp_path, monkeypatch, few_experiments):
    monkeypatch.chdir(ROOT)
    np.save(tmp_path / "out.npy", EXPECTED + 1)
    (tmp_path / "executor.py").write_text(EXECUTOR)
    against = ["--against", side.format(folder=tmp_path, python=sys.executable)] if side else []
    assert main(["bisect", workload, *against, "--threads", "3"]) in (0, 1)
    assert 3 in threads and set(threads) <= {1, 3}  # a strategy may keep its many short runs to one


def test_the_emulator_is_not_called_a_filtered_trace():
    notes = difftest.bisect(EXCHANGE, ROOT / "traces/format-1.jsonl").notes
    assert [note.partition(":")[0] for note in notes if "filtered" in note] == ["The second trace is filtered"]


def test_a_suspect_does_not_count_right_elements_if_there_are_none(tmp_path, few_experiments):
    np.save(tmp_path / "out.npy", EXPECTED + 1)
    reasons = [suspect.reason for suspect in difftest.bisect(EXCHANGE, tmp_path).suspects]
    assert any("wrong elements sampled" in reason for reason in reasons)
    assert not any("0 of 0" in reason for reason in reasons)
