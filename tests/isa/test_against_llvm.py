"""A quick sample of `python -m tools.compare_with_llvm`, and a check that the tables are what the generator writes."""

import pytest

from difftest.isa.opcodes import TABLES
from difftest.isa.targets import TARGETS
from tools.compare_with_llvm import compare
from tools.generate_opcodes import probe_table, table_text

CLOSE_RELATIVES = "gfx900", "gfx906", "gfx9-generic", "gfx1010", "gfx1011", "gfx1250-strict"


def is_alias(name):
    return "[" not in (TABLES / f"{name}.txt").read_text()


def machines():
    """A target that only drops or adds a few opcodes is not walked, and one with no table of its own is left out."""
    for name, target in TARGETS.items():
        if not is_alias(name):
            steps = 0 if name in CLOSE_RELATIVES else 4
            yield from ((name, size, steps) for size in target.wave_sizes[: None if steps else 1])


@pytest.mark.parametrize(("name", "wave_size", "steps"), list(machines()))
def test_every_opcode_prints_as_in_llvm(llvm, name, wave_size, steps):
    comparison = compare(TARGETS[name], wave_size, steps)
    assert comparison.differences == []
    assert comparison.counts["equal"] >= comparison.counts["forms"] > 1900


@pytest.mark.parametrize("name", ["gfx90a", "gfx950", "gfx1030", "gfx1100", "gfx1250"])
def test_tables_are_up_to_date(llvm, name):
    assert table_text(TARGETS[name], probe_table(TARGETS[name])) == (TABLES / f"{name}.txt").read_text()
