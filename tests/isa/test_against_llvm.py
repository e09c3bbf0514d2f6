"""A quick sample of `python -m tools.compare_with_llvm`, and a check that the tables are what the generator writes."""

import pytest

from difftest.isa.opcodes import TABLES
from difftest.isa.targets import TARGETS
from tools.compare_with_llvm import compare
from tools.generate_opcodes import probe_table, table_text


def is_alias(name):
    return "[" not in (TABLES / f"{name}.txt").read_text()


@pytest.mark.parametrize(
    ("name", "wave_size"), [(name, size) for name, target in TARGETS.items() for size in target.wave_sizes]
)
def test_every_opcode_prints_as_in_llvm(llvm, name, wave_size):
    comparison = compare(TARGETS[name], wave_size, steps=0 if is_alias(name) else 4)
    assert comparison.differences == []
    assert comparison.counts["equal"] >= comparison.counts["forms"] > 1900


@pytest.mark.parametrize("name", ["gfx90a", "gfx950", "gfx1100", "gfx1250"])
def test_tables_are_up_to_date(llvm, name):
    assert table_text(TARGETS[name], probe_table(TARGETS[name])) == (TABLES / f"{name}.txt").read_text()
