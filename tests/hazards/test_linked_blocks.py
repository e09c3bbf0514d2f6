"""Blocks of known instructions are checked without Python, and by what lies around them in their own kernel."""

import pytest

from difftest.machine import dialect, translator
from difftest.machine.images import ImageFile
from tests.hazards.snippets import findings_of, workload_of

LOAD, USE, WAIT = "global_load_dword v2, v1, s[4:5]", "v_add_u32 v3, v2, v0", "s_waitcnt vmcnt(0)"
NEXT = "s_branch 0"


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """The pcs of the blocks that Python had to make."""
    pcs, add_block = [], translator.Translation.add_block
    monkeypatch.setattr(ImageFile, "load", lambda _: ([], {}, b""))
    monkeypatch.setattr(translator.Translation, "add_block", lambda *args: pcs.append(args[1]) or add_block(*args))
    return pcs


def flag_then_data(waiting):
    """The second wave reads what the first has stored, after `waiting` has loaded a flag into v2."""
    return f"""
        v_mov_b32 v4, 0; v_readfirstlane_b32 s8, v0; s_cmp_eq_u32 s8, 0; s_cbranch_scc0 second;
        global_store_dword v4, v4, s[4:5] offset:256; {WAIT}; global_store_dword v4, v4, s[4:5]; s_endpgm;
        second: global_load_dword v2, v4, s[4:5]; {WAIT}; {NEXT}; {waiting};
        global_load_dword v3, v4, s[4:5] offset:256; {WAIT}; global_store_dword v4, v3, s[6:7]
    """


@pytest.mark.parametrize(
    ("faulty", "cured", "kind"),
    [
        (f"{LOAD}; {NEXT}; {USE}; {WAIT}", f"{LOAD}; {NEXT}; {WAIT}; {USE}", "missing-wait"),
        (
            f"v_readfirstlane_b32 s8, v0; {NEXT}; v_readlane_b32 s9, v0, s8; s_nop 3",
            f"v_readfirstlane_b32 s8, v0; {NEXT}; s_nop 3; v_readlane_b32 s9, v0, s8",
            "wait-states",
        ),
    ],
)
def test_a_finding_is_the_same_in_blocks_that_python_never_saw(asked, monkeypatch, faulty, cured, kind):
    assert findings_of("gfx90a", f"{NEXT}; {cured}; {NEXT}") == []
    asked.clear()
    (finding,) = findings_of("gfx90a", f"{NEXT}; {faulty}; {NEXT}")
    assert finding.kind == kind and len(asked) == 1
    monkeypatch.setattr(translator.Translation, "_serve", lambda *_: None)
    assert findings_of("gfx90a", f"{NEXT}; {faulty}; {NEXT}") == [finding]
    assert len(asked) > 4


@pytest.mark.parametrize("most_remembered", [3, 1 << 18], ids=["full lexicons", "known"])
def test_the_same_block_loads_a_flag_only_in_the_kernel_that_tests_it(monkeypatch, most_remembered):
    monkeypatch.setattr(dialect, "_MOST_REMEMBERED", most_remembered)
    tested, ignored = (f"v_cmp_ne_u32 vcc, 0, {each}; s_cbranch_vccnz second" for each in ("v2", "v4"))
    for _ in range(2):
        assert findings_of("gfx90a", flag_then_data(tested), waves=2) == []
        assert {each.kind for each in findings_of("gfx90a", flag_then_data(ignored), waves=2)} == {"race"}


@pytest.mark.parametrize("last", ["0xdc508000", "0xffffffff"], ids=["cut off", "no instruction"])
def test_a_load_is_followed_to_the_end_of_the_text(last):
    untaken = f"s_cmp_eq_u32 0, 1; s_cbranch_scc1 last; .subsection 1; last: .long {last}; .subsection 0"
    workload = workload_of("gfx90a", f"{LOAD}; {WAIT}; {untaken}")
    assert workload.dispatches[0].kernel.code_object.text[-4:] == int(last, 16).to_bytes(4, "little")
    assert findings_of("gfx90a", f"{LOAD}; {WAIT}; {untaken}") == []
