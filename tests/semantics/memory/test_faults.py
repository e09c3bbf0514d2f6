"""Fault models do what they say, and users can add their own."""

import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.jit.values import U64
from difftest.semantics.faults import FAULTS, replacements_for
from difftest.semantics.memory import flat
from difftest.state.replaceable import REPLACEABLE
from tests.semantics.bench import run

MANUAL = Path(__file__).parents[3] / "docs/faults.md"


@pytest.fixture(autouse=True)
def _forget_added_models():
    before = dict(FAULTS)
    yield
    FAULTS.clear()
    FAULTS.update(before)


def loaded(*faults, offset=4):
    text = "global_load_b32 v1, v0, s[40:41]"
    return run("gfx1250", text, {"v0": offset, "v1": 99}, buffers=[np.uint32([10, 11, 12, 13])], faults=faults).v[1, 0]


def test_under_a_fault_model_unmapped_loads_give_zero_and_stores_vanish():
    data = np.uint32([1, 2])
    text = "global_load_b32 v1, v0, s[40:41]\nglobal_store_b32 v0, v2, s[40:41]\ns_load_b32 s0, s[40:41], 256"
    inputs = {"v0": 4 * np.arange(32), "v1": 99, "v2": 7, "s0": 99}
    left = run("gfx1250", text, inputs, buffers=[data], faults=["tdm-zero-count"])
    assert (left.v[1].tolist(), left.s[0], data.tolist()) == ([1, 2] + [0] * 30, 0, [7, 7])


@pytest.mark.parametrize(("faults", "lanes"), [([], [0, 4, 8, 12]), (["ds-transpose-lanes"], [0, 1, 2, 3])])
def test_lane_0_of_a_transposing_read(faults, lanes):
    text, ids = "ds_write_b64 v0, v[2:3]\nds_read_b64_tr_b16 v[4:5], v0", np.arange(64)
    left = run("gfx950", text, {"v0": 8 * ids, "v2": 0xFF_0000 + ids}, lds=512, faults=faults)
    assert left.v[4:6, 0].copy().view(np.uint16).tolist() == lanes


@pytest.mark.parametrize(("faults", "address"), [([], 0x300), (["lds-direct-offset"], 0x200)])
def test_where_lane_0_of_a_load_to_lds_writes(faults, address):
    text = "s_mov_b32 m0, 0x200\nglobal_load_lds_dword v0, s[40:41] offset:256\nds_read_b32 v2, v1"
    data = np.arange(65, dtype=np.uint32)
    assert run("gfx950", text, {"v1": address, "exec": 1}, buffers=[data], lds=1024, faults=faults).v[2, 0] == 64


def test_a_user_s_model_runs_and_is_never_stored():
    original = flat.widen_offset.__wrapped__

    def skipping(distance):  # the bench's own loads and stores must stay right
        return lambda step, offset: original(step, offset) + (step.register_id("saddr") == 40).to(U64) * distance

    for distance, expected in (4, 12), (8, 13):
        difftest.add_fault("skip", "Loads skip ahead.", {flat.widen_offset: skipping(distance)})
        assert loaded("skip") == expected
    assert loaded() == 11
    assert replacements_for(["tdm-zero-count"]).persistent
    assert not replacements_for(["tdm-zero-count", "skip"]).persistent
    with pytest.raises(difftest.BadInputError, match="replace widen_offset"):
        loaded("skip", "global-offset-unsigned")


@pytest.mark.parametrize(
    ("name", "replacements", "message"),
    [
        ("tdm-zero-count", {flat.widen_offset: print}, "built-in"),
        ("two words", {flat.widen_offset: print}, "only letters"),
        ("mine", {}, "replaces nothing"),
        ("mine", {flat.signed_offset: print}, "not marked"),
        ("mine", {flat.widen_offset: 3}, "not a function"),
    ],
)
def test_a_bad_model_is_bad_input(name, replacements, message):
    with pytest.raises(difftest.BadInputError, match=message):
        difftest.add_fault(name, "", replacements)


def test_the_manual_s_example_works_and_its_tables_are_whole(monkeypatch):
    text, names = MANUAL.read_text(), {}
    ours = [function.__name__ for function in REPLACEABLE if function.__module__.startswith("difftest.")]
    assert [name for name in (*FAULTS, *ours) if not re.search(rf"[`.]{name}[`(]", text)] == []
    monkeypatch.chdir(MANUAL.parents[1])
    exec(re.search("```python\n(.*?)```", text, re.DOTALL)[1], names)
    assert names["verdict"].divergence.instruction.startswith("tensor_load_to_lds")


def test_the_manual_s_functions_are_where_it_says():
    rows = re.findall(r"^\| `([\w.]+)\(", MANUAL.read_text(), re.MULTILINE)
    names = [*(f"semantics.{row}" for row in rows), "state.memory.lds_window", "state.memory.wild_access"]
    assert rows and all(pkgutil.resolve_name(f"difftest.{name}") in REPLACEABLE for name in names)
