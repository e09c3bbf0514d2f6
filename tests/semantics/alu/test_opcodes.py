"""Every ALU opcode that executes does what its model says, plainly and under random modifiers and modes.

DIFFTEST_EVERY_MACHINE=N runs every form of every opcode on every kind of target and wave, from N seeds.
"""

import os
import random
import re
import zlib
from collections import defaultdict

import pytest

from difftest.isa.instruction import Family, Variant
from difftest.isa.opcodes import all_forms, opcode_names
from difftest.isa.targets import TARGETS
from difftest.semantics.catalog import definitions
from tests.semantics.alu.examples import CLOCKS, EXAMPLES, STOPS
from tests.semantics.alu.lane_examples import LANE_EXAMPLES
from tests.semantics.alu.table import model_of
from tests.semantics.alu.trials import dpp_controls, failures, plain_trial, varied_trial

SEEDS = int(os.environ.get("DIFFTEST_EVERY_MACHINE", "0"))
GENERATIONS = [("gfx950", 64), ("gfx1100", 32), ("gfx1201", 64), ("gfx1250", 32)]
OTHERS = [("gfx908", 64), ("gfx90a", 64), ("gfx942", 64), ("gfx1100", 64), ("gfx1150", 32), ("gfx1150", 64)]
OTHERS += [("gfx1201", 32), ("gfx900", 64), ("gfx1010", 32), ("gfx1030", 64)]

_ALU = (Family.SALU, Family.VALU, Family.PACKED)
_TESTED_ELSEWHERE = re.compile("mfma|wmma|mmac|v_dot|fp[468]|bf[68]|barrier|s_endpgm")


def modelled_forms(target):
    """By name. The halves of dual instructions have their own test."""
    forms = defaultdict(list)
    for form in all_forms(TARGETS[target]):
        is_single = form.encoding.family in _ALU and not form.encoding.name.startswith("vopd")
        refused = set(Variant) - {Variant.PLAIN} if TARGETS[target].true16 else {Variant.SDWA}
        is_refused = form.name == "v_pk_fmac_f16" and form.encoding.variant in refused
        if is_single and not is_refused and form.name in definitions() and model_of(form.name):
            forms[form.name].append(form)
    return forms


def simplest(forms):
    return min(forms, key=lambda form: (form.encoding.variant is not Variant.PLAIN, form.encoding.size))


def check(target, lanes, make, forms, seed=0):
    rng = random.Random(f"{seed} {target} {lanes}")
    trials = [make(form, TARGETS[target], lanes, rng) for form in forms]
    assert trials
    found = failures(TARGETS[target], lanes, trials, seed)
    assert not found, "\n".join(found)


@pytest.mark.parametrize(("target", "lanes"), GENERATIONS + (OTHERS if SEEDS else []))
def test_plain_opcodes(target, lanes):
    check(target, lanes, plain_trial, map(simplest, modelled_forms(target).values()))


@pytest.mark.parametrize(("target", "other"), [("gfx908", "gfx950"), ("gfx1010", "gfx1100"), ("gfx1030", "gfx1010")])
def test_opcodes_that_another_target_lacks(target, other):
    kept = modelled_forms(other)
    check(
        target, 64, plain_trial, [simplest(forms) for name, forms in modelled_forms(target).items() if name not in kept]
    )


@pytest.mark.parametrize(("target", "lanes"), GENERATIONS + (OTHERS if SEEDS else []))
def test_modifiers_and_modes(target, lanes):
    forms = {name: found for name, found in modelled_forms(target).items() if re.match(r"v_|s_.*f(16|32)", name)}
    for seed in range(SEEDS):
        check(target, lanes, varied_trial, [form for found in forms.values() for form in found], seed)
    # Each opcode gets one random form, on about half of the generations, and most comparisons are alike.
    rng = random.Random(target)
    share = {name: 12 if "_cmp" in name else 2 for name in forms}
    chosen = [name for name in forms if (zlib.crc32(name.encode()) + lanes // 32) % share[name] == 0]
    check(target, lanes, varied_trial, [rng.choice(forms[name]) for name in chosen])


@pytest.mark.parametrize(("target", "lanes"), [("gfx950", 64), ("gfx1250", 32)])
def test_every_dpp_control(target, lanes):
    (form,) = (form for form in modelled_forms(target)["v_xor_b32"] if form.encoding.name == "vop2.dpp16")
    controls = iter(dpp_controls(TARGETS[target]))
    forms = [form] * len(dpp_controls(TARGETS[target]))
    check(target, lanes, lambda *given: varied_trial(*given, dpp_ctrl=next(controls)), forms)


@pytest.mark.parametrize("target", TARGETS)
def test_every_opcode_that_executes_has_a_model_or_an_example(target):
    examples = (*EXAMPLES, *LANE_EXAMPLES, *STOPS, *CLOCKS)
    shown = {word for example in examples for word in re.findall(r"\w+", example.assembly)}
    names = [name for name, family in opcode_names(TARGETS[target]).items() if family in _ALU and name in definitions()]
    assert [name for name in names if not (model_of(name) or name in shown or _TESTED_ELSEWHERE.search(name))] == []
