"""A checked run gives the same findings and outputs with any number of threads."""

import numpy as np
import pytest

import difftest
from difftest.hazards.monitor import HazardMonitor

SOURCE = """
#define OWN (__builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x())
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define SUBJECT(name) kernel void name(global uint *data, global uint *out)

uint dawdle(uint value) {
  for (uint round = 0; round < 300; round++) value = value * value + round;
  return value;
}

SUBJECT(apart) { data[OWN] += dawdle(OWN); out[OWN] = data[OWN]; }
SUBJECT(bytes_apart) { ((global uchar *)data)[__builtin_amdgcn_workitem_id_x() * 256 + GROUP] += dawdle(OWN); }
SUBJECT(shared_input) { out[OWN] = dawdle(data[OWN % 100]); }
SUBJECT(tickets) { out[OWN] = __scoped_atomic_fetch_add(data, dawdle(OWN), __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE); }
SUBJECT(neighbours) { data[OWN] += dawdle(data[(OWN + 64) % 16384]); }
SUBJECT(one_writer) { out[OWN] = dawdle(data[OWN % 64]); if (GROUP == 100) data[OWN % 64] = 1; }
SUBJECT(late_writer) { out[OWN] = dawdle(data[OWN]); if (GROUP == 100) data[OWN] = 1; }
SUBJECT(same_value) { out[OWN % 64] = 1; data[OWN] += dawdle(OWN); }
SUBJECT(unwritten) { data[OWN] += dawdle(OWN) + (GROUP % 50 == 49 ? out[OWN] : 0); }
SUBJECT(wild) { data[OWN] += dawdle(OWN); out[OWN + (GROUP == 90) * (1 << 28)] = 1; }
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    path = tmp_path_factory.mktemp("threads") / "subjects.cl"
    path.write_text(SOURCE)
    return difftest.load(path, "gfx942")


@pytest.fixture
def confirmed(monkeypatch):
    """Whether each run on several threads stood."""
    answers, confirm = [], HazardMonitor.confirm
    monkeypatch.setattr(HazardMonitor, "confirm", lambda *given: answers.append(confirm(*given)) or answers[-1])
    return answers


def outcomes(kernel, threads):
    """Of two dispatches, so that the second shows what the checks remember of the first."""
    device, seen = difftest.Device(hazards=True, threads=threads), []
    buffers = device.upload(np.arange(16384, dtype=np.uint32)), device.allocate(16384, np.uint32)
    for _ in range(2):
        try:
            run = device.dispatch(kernel, workgroups=256, workgroup_size=64, args=buffers)
        except difftest.KernelFaultError as error:
            run = error.run
        seen.append((run.findings, run.hazards, run.instructions, [device.read(each).tobytes() for each in buffers]))
    return seen


@pytest.mark.parametrize(
    ("name", "kinds", "stands"),
    [
        ("apart", set(), [True, True]),
        ("bytes_apart", set(), [True, True]),
        ("shared_input", set(), [True, True]),
        ("tickets", set(), [True, True]),
        ("same_value", set(), [False]),
        ("neighbours", {"race"}, [False]),
        ("one_writer", {"race"}, [False, False]),
        ("late_writer", set(), [False, True]),
        ("unwritten", {"uninitialized"}, [False]),
        ("wild", {"out-of-bounds"}, [False]),
    ],
)
def test_threads_change_nothing(kernels, confirmed, name, kinds, stands):
    alone = outcomes(kernels[name], 1)
    assert {each.kind for each in (*alone[0][0], *alone[0][1].findings)} == kinds and not confirmed
    for threads in 2, 7:
        assert outcomes(kernels[name], threads) == alone
    assert confirmed == stands * 2  # a repeat makes the next run guess less, or start on one thread


@pytest.mark.parametrize("name", ["shared_input", "late_writer", "one_writer", "neighbours", "unwritten"])
def test_a_tentative_run_on_one_thread_changes_nothing(kernels, confirmed, monkeypatch, name):
    certain = outcomes(kernels[name], 1)
    monkeypatch.setattr("difftest.machine.launch._WORTH_A_RISK", 1)
    assert outcomes(kernels[name], 1) == certain and confirmed[0] == (name == "shared_input")
