"""Captures from a machine that runs the waves, and so their atomics, in another order."""

import random
from itertools import permutations
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.compute as pc
import pytest

from difftest import bisect, load_workload
from difftest.bisection.captured.atomics import Update
from difftest.bisection.captured.orders import find_order
from difftest.machine.intervention import Intervention
from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.machine.start import StartState
from difftest.semantics.catalog import facts_of
from difftest.trace.header import Filter
from difftest.trace.reader import Trace
from tests.analysis.subjects import record
from tests.analysis.test_captures import (
    as_a_debugger_sees_it,
    elsewhere,
    place_of,
    write_dump,
    write_gem5,
    write_gem5_registers,
)
from tests.hazards import snippets

SOURCE = Path(__file__).resolve().parents[1] / "kernels/atomics.cl"
FORMS = ["trace", "debugger"]


def workload_of(kernel, folder, target="gfx942"):
    np.save(folder / "in.npy", np.random.default_rng(0).integers(0, 2**16, 1024, np.uint32))
    np.save(folder / "shared.npy", np.zeros(8, np.uint32))
    (folder / "workload.toml").write_text(
        '[buffers]\nin = { file = "in.npy" }\nshared = { file = "shared.npy" }\nout = { dtype = "u32", shape = 1024 }\n'
        f'[[dispatch]]\ncode = "{SOURCE}"\nkernel = "{kernel}"\ntarget = "{target}"\nworkgroups = 2\n'
        'workgroup_size = 128\nargs = ["in", "shared", "out"]'
    )
    return load_workload(folder / "workload.toml")


def backwards(workload, *errors):
    """A trace of the run in which the last workgroup goes first, and in each the last wave."""
    last = 128 // workload.dispatches[0].kernel.wave_size - 1
    scalars, ids, create = StartState.scalars, StartState.workitem_ids, ResidentCluster.__init__

    def create_reversed(cluster, launch: ResidentLaunch, thread):
        launch.restrict_to([(0, 0, 0), (1, 0, 0)])
        launch._chosen[:] = [1, 0]
        create(cluster, launch, thread)
        for wave in cluster.waves:
            wave.index = last - wave.index

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StartState, "scalars", lambda start, wave, *rest: scalars(start, last - wave, *rest))
        patch.setattr(StartState, "workitem_ids", lambda start, wave, *rest: ids(start, last - wave, *rest))
        patch.setattr(ResidentCluster, "__init__", create_reversed)
        return record(workload, regions=elsewhere(workload), interventions=errors)[0]


def captured(trace, form, folder, waves=(0, 1, 2, 3)):
    if form == "debugger":
        return as_a_debugger_sees_it(trace, list(waves), np.random.default_rng(0), folder / "capture.jsonl")
    header = msgspec.structs.replace(trace.header, filter=Filter(waves=waves))
    return Trace.from_batches(header, trace.to_arrow().filter(pc.field("wave").isin(waves)).to_batches())


def spoiling(trace, is_wanted):
    """The last such instruction that writes a vector register gets one lane wrong."""
    rows = [row for row in trace.to_arrow().to_pylist() if is_wanted(row["instruction"])]
    row, write = [(row, write) for row in rows for write in row["writes"][::-1] if write["lanes"]][-1]
    register, lane = write["register"], write["lanes"].bit_length() - 1

    def act(view):
        values = view.written()[register]
        values[lane] ^= 1 << 20
        view.set_register(register, values)

    return Intervention(*place_of(row), act), (place_of(row), (lane,))


def blame_of(verdict):
    found = verdict.divergence
    assert found, verdict.summary
    return (found.dispatch, found.workgroup, found.wave, found.step), found.lanes


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kernel", "target", "judgement", "said"),
    [
        ("queue", "gfx942", "agree", "Some order"),
        ("queue", "gfx1250", "agree", "Some order"),
        ("histogram", "gfx942", "agree", "Some order"),
        ("wide", "gfx90a", "agree", "Some order"),
        ("appended", "gfx942", "agree", "Some order"),
        ("list", "gfx1100", "agree", "Some order"),
        ("largest", "gfx942", "agree", "could not be checked"),
        ("tally", "gfx942", "agree", ""),
        ("compact", "gfx942", "agree", "Some order"),
        ("swapped_sum", "gfx942", "inconclusive", "order of atomics"),
        ("last_one_sums", "gfx942", "inconclusive", "order of atomics"),
        ("ticket_lock", "gfx942", "inconclusive", "order of atomics"),
    ],
)
def test_another_order_blames_nothing_until_an_error_is_added(kernel, target, judgement, said, form, tmp_path):
    workload = workload_of(kernel, tmp_path, target)
    trace = backwards(workload)
    verdict = bisect(workload, captured(trace, form, tmp_path))
    assert (verdict.verdict, verdict.findings) == (judgement, ()), verdict.summary
    assert said in " ".join([verdict.summary, *verdict.notes])
    if kernel != "ticket_lock":  # whose product is scalar
        error, blame = spoiling(trace, lambda text: text.startswith(("v_mul_lo", "v_mad_u")))
        verdict = bisect(workload, captured(backwards(workload, error), form, tmp_path))
        assert (blame_of(verdict), verdict.divergence.certainty) == (blame, "proved")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kernel", "judgement"),
    [("queue", "agree"), ("histogram", "agree"), ("compact", "inconclusive"), ("ticket_lock", "inconclusive")],
)
def test_a_capture_of_some_waves_says_what_it_could_not_check(kernel, judgement, form, tmp_path):
    workload = workload_of(kernel, tmp_path)
    verdict = bisect(workload, captured(backwards(workload), form, tmp_path, waves=(1,)))
    assert (verdict.verdict, verdict.findings) == (judgement, ()), verdict.summary
    assert "could not be checked" in verdict.summary


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kernel", ["histogram", "list", "queue"])
def test_a_return_that_no_order_gives_is_blamed(kernel, form, tmp_path):
    workload = workload_of(kernel, tmp_path)
    error, blame = spoiling(backwards(workload), lambda text: facts_of(text).is_atomic)
    assert blame_of(bisect(workload, captured(backwards(workload, error), form, tmp_path))) == blame


@pytest.mark.parametrize("form", FORMS)
def test_a_wrong_load_of_a_sum_that_no_order_changes_is_blamed(form, tmp_path):
    workload = workload_of("histogram", tmp_path)
    error, blame = spoiling(backwards(workload), lambda text: text.startswith("ds_read"))
    assert blame_of(bisect(workload, captured(backwards(workload, error), form, tmp_path))) == blame


def test_a_second_dispatch_is_not_blamed_for_what_the_order_left_in_the_first(tmp_path):
    workload = workload_of("list", tmp_path)
    workload.dispatches *= 2
    verdict = bisect(workload, backwards(workload))
    assert (verdict.verdict, "could not be checked" in verdict.summary) == ("agree", True), verdict.summary


@pytest.mark.parametrize("form", FORMS)
def test_another_wave_may_be_first_at_a_barrier(form, tmp_path):
    workload = workload_of("first", tmp_path, "gfx1250")
    assert bisect(workload, captured(backwards(workload), form, tmp_path)).verdict == "agree"


@pytest.mark.parametrize("text", ["ds_add_rtn_u32", "ds_wrxchg_rtn_b32"])
def test_an_order_is_found_or_ruled_out_only_if_trying_them_all_does_the_same(text):
    generator, answers = random.Random(0), set()

    def found(order, operands):
        held, values = 0, {}
        for nth in order:
            values[nth], held = held, (operands[nth] + held * ("add" in text)) % 2**32
        return [values[nth] for nth in sorted(values)]

    orders = [order for order in permutations(range(5)) if order.index(0) < order.index(1)]  # 0 and 1 share a wave
    for _ in range(300):
        operands = generator.choices([0, 1, 2, 2**32 - 1], k=5)
        possible = [found(order, operands) for order in orders]
        seen = generator.choice(possible)[:]
        seen[generator.randrange(5)] ^= generator.choice([0, 1, 2])
        ours = found(range(6), [*operands, 0])
        updates = [Update(max(nth, 1), nth, text, 0, "lds", 0, 4, *ours[nth : nth + 2], seen[nth]) for nth in range(5)]
        answer = find_order(updates)
        assert answer is False or (answer is True) == (seen in possible)
        answers.add(answer if isinstance(answer, bool) else None)
    assert answers == {True, False, None}


def test_captures_of_unnamed_waves_blame_nothing_that_follows_from_an_atomic(tmp_path):
    workload, path = workload_of("queue", tmp_path), tmp_path / "gem5.log"
    table = backwards(workload).to_arrow()
    assert bisect(workload, write_gem5_registers(path, backwards(workload))).verdict == "inconclusive"
    rows = table.filter((pc.field("wave") == 1) & (pc.field("workgroup_x") == 1)).to_pylist()
    draws = [row["step"] for row in rows if facts_of(row["instruction"]).is_atomic]
    write_gem5(path, rows, lambda same: same[: draws[1]] + same[draws[2] :])  # another wave took those items
    assert bisect(workload, path).verdict == "inconclusive"


@pytest.mark.parametrize("kernel", ["compact", "swapped_sum"])
def test_a_dump_or_a_log_is_not_matched_with_another_wave_for_what_its_atomics_found(kernel, tmp_path):
    workload = workload_of(kernel, tmp_path)
    trace = backwards(workload)
    assert bisect(workload, write_gem5_registers(tmp_path / "gem5.log", trace)).verdict == "inconclusive"
    rows = trace.to_arrow().filter((pc.field("wave") == 1) & (pc.field("workgroup_x") == 1)).to_pylist()
    for stop in rows[len(rows) // 2 :][::3][:7]:
        assert bisect(workload, write_dump(tmp_path / "dump.txt", rows, stop)).verdict == "inconclusive"


def test_an_error_before_an_atomic_is_still_found_in_a_log(tmp_path):
    workload = workload_of("compact", tmp_path)
    row = next(row for row in backwards(workload).to_arrow().to_pylist() if row["instruction"].startswith("v_mbcnt_hi"))
    error = Intervention(*place_of(row), lambda view: view.set_register(*view.written(), [0] * 64))
    assert (
        bisect(workload, write_gem5_registers(tmp_path / "log", backwards(workload, error))).divergence.pc == row["pc"]
    )


def test_a_path_may_poll_more_often_than_the_emulators(tmp_path):
    poll = "global_load_dword v2, v1, s[4:5] glc; s_waitcnt vmcnt(0); v_cmp_eq_u32 vcc, 0, v2"
    workload = snippets.workload_of("gfx90a", f"again: {poll}; s_cbranch_vccnz again")
    rows = record(workload)[0].to_arrow().to_pylist()
    first = next(row["step"] for row in rows if row["instruction"].startswith("global_load"))
    write_gem5(tmp_path / "gem5.log", rows, lambda same: same[: first + 4] + same[first:])
    assert bisect(workload, tmp_path / "gem5.log").verdict == "inconclusive"


@pytest.mark.parametrize("form", FORMS)
def test_atomics_that_return_nothing_hide_no_wrong_load_in_a_capture_of_some_waves(form, tmp_path):
    workload = workload_of("tally", tmp_path)
    error, blame = spoiling(backwards(workload), lambda text: text.startswith("ds_read"))
    assert blame_of(bisect(workload, captured(backwards(workload, error), form, tmp_path, waves=(0,)))) == blame
