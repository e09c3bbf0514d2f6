"""A run leaves its results in the caller's arrays, and nothing else."""

import numpy as np
import pytest

import difftest

SOURCE = """
kernel void bump(global int *x) { x[get_global_id(0)] += 1; }
kernel void twice(global int *x, global int *y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }
"""
LANES = np.arange(64, dtype=np.int32)


@pytest.fixture
def workload_of(tmp_path):
    (tmp_path / "k.cl").write_text(SOURCE)
    code = difftest.load(tmp_path / "k.cl", "gfx942")
    return lambda name, *args, lanes=64: code[name].workload(workgroups=1, workgroup_size=lanes, args=args)


@pytest.mark.parametrize("emulate", [difftest.run, difftest.launch])
def test_the_callers_array_gets_what_is_stored_and_never_poison(workload_of, emulate):
    y = np.full(64, -1, np.int32)
    workload = workload_of("twice", LANES.copy(), y, lanes=40)
    difftest.expect(workload, "arg1", 2 * LANES)
    assert difftest.bisect(workload, "fault:lds-direct-offset").outputs[0].poisoned == 24
    assert (y == -1).all()
    emulate(workload)
    assert (y == np.where(LANES < 40, 2 * LANES, -1)).all()


def test_an_expectation_without_poison_takes_it_back(workload_of):
    workload = workload_of("bump", LANES.copy())
    difftest.expect(workload, "arg0", LANES + 1)
    assert not difftest.run(workload)
    workload = workload_of("bump", LANES.copy())
    for poison in True, False:
        difftest.expect(workload, "arg0", LANES + 1, poison=poison)
    assert difftest.run(workload)


def test_everything_after_a_run_starts_where_that_did(workload_of, tmp_path):
    workload = workload_of("bump", x := LANES.copy())
    difftest.expect(workload, "arg0", LANES + 1, poison=False)
    for _ in range(3):
        assert difftest.run(workload)
        assert (x == LANES + 1).all()
    assert difftest.bisect(workload)
    assert difftest.bisect(workload_of("bump", LANES.copy()), workload)
    assert difftest.why(workload, "arg0[7]").slices[0].value == "8"
    assert difftest.run(difftest.save_workload(workload, tmp_path / "saved"))
    difftest.launch(workload)
    assert (x == LANES + 2).all()


def test_an_array_that_the_caller_has_changed_is_used_as_it_is(workload_of):
    workload = workload_of("bump", x := LANES.copy())
    difftest.run(workload)
    x[...] = 100
    difftest.run(workload)
    assert (x == 101).all()


def test_an_earlier_result_does_not_hide_a_lost_store(workload_of):
    workload = workload_of("twice", LANES.copy(), np.zeros(64, np.int32))
    difftest.expect(workload, "arg1", 2 * LANES)
    assert difftest.run(workload)
    assert difftest.run(workload.with_dispatch(0, workgroup_size=(40, 1, 1))).outputs[0].poisoned == 24
