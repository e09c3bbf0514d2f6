import ctypes
import os
import subprocess
import sys

import pytest

from difftest.jit import native
from difftest.jit.control import Variable, count, finish, tail_call
from difftest.jit.drafts import HEAD_START, HOT, PER_CALL
from difftest.jit.native import load_stored, native_function, optimise_hot_drafts, symbol_at
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32
from tests.test_docs import ROOT

CALL = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path))
    monkeypatch.setattr(native, "forced_optimising", lambda: None)


def sum_below(limit, _):
    total = Variable(U32.of(0))
    for index in count(limit.load(U32)):
        total.value += index
    finish(total.value)


def draft_at(address):
    return native._drafts[symbol_at(address)].usage


def summed(address, limit):
    result = CALL(address)(ctypes.byref(ctypes.c_uint32(limit)), None)
    optimise_hot_drafts()
    return result


def test_a_draft_hands_over_once_its_calls_and_passes_make_it_hot():
    address = native_function("drafts: hand over", sum_below, persistent=False)
    assert summed(address, HOT - 2 * PER_CALL) == sum(range(HOT - 2 * PER_CALL))
    assert not draft_at(address).successor
    assert summed(address, 0) == 0
    assert draft_at(address).successor
    assert summed(address, 100) == 4950
    assert draft_at(address).count == HOT


def test_a_record_is_led_past_the_draft_and_no_other_record_is_touched():
    def go_on(limit, record):
        tail_call((record + 8).load(Pointer), limit, record + 8)

    first = native_function("drafts: chain", go_on, persistent=False)
    last = native_function("drafts: end of chain", sum_below, persistent=False)
    own, other, limit = (ctypes.c_uint64 * 2)(first, last), (ctypes.c_uint64 * 2)(7, last), ctypes.c_uint32(4)
    assert {CALL(first)(ctypes.byref(limit), own) for _ in range(HOT // PER_CALL)} == {6}
    optimise_hot_drafts()
    assert [CALL(first)(ctypes.byref(limit), record) for record in (own, other)] == [6, 6]
    assert (own[:], other[:]) == ([draft_at(first).successor, last], [7, last])


def test_a_stored_draft_is_optimised_sooner_without_its_body_and_then_leaves_the_cache(monkeypatch):
    symbol = symbol_at(native_function("drafts: stored", sum_below))
    assert native._ObjectCode.stored_as(symbol).source
    monkeypatch.setattr(native, "_addresses", {})  # as in a new process
    [address] = load_stored([symbol])
    assert [summed(address, HOT - HEAD_START), summed(address, 5)] == [sum(range(HOT - HEAD_START)), 10]
    assert not native._ObjectCode.stored_as(symbol).source


def test_drafts_and_optimised_code_leave_the_same_trace(tmp_path):
    def run(*words, choice=""):
        environment = os.environ | {"DIFFTEST_OPTIMISE": choice}
        return subprocess.run([sys.executable, "-m", "difftest", *words], env=environment, cwd=ROOT).returncode

    choices = "never", "always", "sometimes"
    words = "run", "corpus/gemm/gemm.toml", "--no-hazards", "--trace"
    assert [run(*words, tmp_path / f"{each}.arrow", choice=each) for each in choices] == [0, 0, 2]
    assert run("compare", tmp_path / "never.arrow", tmp_path / "always.arrow") == 0
