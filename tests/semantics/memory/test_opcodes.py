"""Every memory opcode that executes does what its model says.

Each runs on one of the machines that have it. DIFFTEST_EVERY_MACHINE=N runs each on all of them, from N random states.
"""

import os
import zlib
from functools import cache

import pytest

from difftest.isa.instruction import Family
from difftest.isa.opcodes import opcode_names
from difftest.isa.targets import TARGETS
from difftest.semantics.catalog import definitions
from tests.semantics.memory import atomic_models, format_models, models  # noqa: F401 (they register their models)
from tests.semantics.memory.rig import GFX942, GFX1010, GFX1100, GFX1200_64, MACHINES, check

ROUNDS = int(os.environ.get("DIFFTEST_EVERY_MACHINE", "0"))
_MEMORY = (Family.SMEM, Family.DS, Family.FLAT, Family.BUFFER)
# These touch no memory. The clocks are tested with the hardware registers, and the barrier with scheduling.
_IN_FORM_ONLY = {"s_memtime", "s_memrealtime", "ds_gws_barrier"}


@cache
def executing(target):
    names = opcode_names(TARGETS[target])
    return sorted(
        {name for name, family in names.items() if family in _MEMORY and name in definitions()} - _IN_FORM_ONLY
    )


def runs_on(machine, name):
    return name in executing(machine.target) and not (machine == GFX1200_64 and "_tr_" in name)


def chosen_machine(name):
    able = [machine for machine in MACHINES if runs_on(machine, name)]
    return able[zlib.crc32(name.encode()) % len(able)]


@pytest.mark.parametrize("target", TARGETS)
def test_every_opcode_that_executes_has_a_model_and_a_machine(target):
    assert [name for name in executing(target) if not (models.model_of(name) and chosen_machine(name))] == []


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_opcodes_match_their_models(machine):
    names = [name for name in executing(machine.target) if runs_on(machine, name)]
    cases = [(models.model_of(name), name) for name in names if ROUNDS or chosen_machine(name) == machine]
    for seed in range(ROUNDS or 1):
        check(machine, [case for case in cases if case[0] is not models.block], seed=seed)
        if blocks := [case for case in cases if case[0] is models.block]:
            check(machine, blocks, vgprs=44, seed=seed)


@pytest.mark.parametrize("machine", [GFX942, GFX1010, GFX1100], ids=str)
def test_every_format_converts(machine):
    codes = format_models.formats()
    loads = [(format_models.formatted_load, "buffer_load_format_xyzw", code) for code in codes]
    stores = [(format_models.formatted_store, "buffer_store_format_xyzw", code) for code in codes]
    check(machine, loads + [case for case in stores if format_models.storable(case[2])])


def test_every_kind_of_swizzle():
    check(GFX942, [(models.swizzle, "ds_swizzle_b32", pattern) for pattern in models.SWIZZLES])
