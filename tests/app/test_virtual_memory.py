"""Memory that a program maps by itself, on AMD's own HIP."""

import pytest

import difftest

SOURCE = "tests/app/virtual_memory.hip"


@pytest.mark.parametrize(("scene", "dispatches"), [("graph", 2), ("pieces", 1)])
def test_mapped_memory_keeps_its_contents(built, scene, dispatches):
    verdict = difftest.app([built(SOURCE, "gfx942"), scene], "gfx942")
    assert (verdict.exit_status, verdict.program.dispatches) == (0, dispatches), verdict.summary


def test_a_store_to_what_was_unmapped_is_found(built):
    (finding,) = difftest.app([built(SOURCE, "gfx942"), "gap"], "gfx942").findings
    assert (finding.kind, finding.dispatch) == ("out-of-bounds", 1) and "freed" in finding.message
