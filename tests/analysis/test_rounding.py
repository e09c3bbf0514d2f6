"""A capture may differ from the emulator by twice an instruction's declared bound, and by no more."""

import numpy as np
import pytest

from difftest import bisect
from difftest.analysis.rounding import within_bound
from difftest.isa.opcodes import all_forms
from difftest.isa.printer import format_instruction
from difftest.machine.intervention import Intervention
from difftest.semantics.catalog import definitions, facts_of
from difftest.workload.dtypes import DTYPES
from tests.analysis.subjects import record
from tests.analysis.test_captures import place_of
from tests.hazards.snippets import workload_of
from tests.semantics.test_facts import is_plain
from tools.coverage_table import families, plain_instruction


def is_allowed(text, type_name, ulps, element=0):
    """Every element is 1.5, or 100 for a byte, and one in each lane is off."""
    dtype = DTYPES[type_name]
    ours = np.full((32, max(4 // dtype.itemsize, 1)), 100 if type_name == "u8" else 1.5, dtype)
    theirs = ours.view(f"u{dtype.itemsize}").copy()
    theirs[:, element] += ulps
    sides = ({f"v{n}": words for n, words in enumerate(side.view(np.uint32).T)} for side in (ours, theirs))
    return all(lanes.all() for lanes in within_bound(text, *sides).values())


def test_every_instruction_is_allowed_its_declared_bound_and_no_more():
    forms = {form.name: (form, target) for target, *_ in families() for form in all_forms(target) if is_plain(form)}
    for form, target in (forms[name] for name in sorted(forms.keys() & definitions())):
        instruction = plain_instruction(form, target, target.wave_sizes[0])
        text, facts = format_instruction(instruction, target, target.wave_sizes[0]), facts_of(instruction)
        if not facts.is_approximate:
            assert not is_allowed(text, "u32", 1), text
            continue
        ulp = {"f16": 2**-10, "bf16": 2**-7, "f32": 2**-23, "f64": 2**-52, "u8": 1}[facts.result]
        _, ulps, absolute, per_term, _ = facts.accuracy
        most = int(2 * (max(ulps, absolute / ulp) + 1.5 * per_term / ulp * (facts.terms.depth if facts.terms else 0)))
        assert is_allowed(text, facts.result, most, facts.half or 0), text
        assert not is_allowed(text, facts.result, most + 1, facts.half or 0), text


@pytest.mark.parametrize(
    ("text", "half"),
    [
        ("v_mad_mixlo_f16 v0, v1, v2, v3 op_sel:[0,0,1]", 0),
        ("v_mad_mixhi_f16 v0, v1, v2, v3", 1),
        ("v_rcp_f16_e32 v0.l, v1.h", 0),
        ("v_rcp_f16_e32 v0.h, v1.l", 1),
        ("v_rcp_f16_sdwa v0, v1 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:WORD_0", 1),
        ("v_cvt_sr_f16_f32 v0, v1, v2 op_sel:[0,0,1]", 1),
    ],
)
def test_the_half_that_is_no_result_must_be_the_same(text, half):
    assert is_allowed(text, "f16", 1, half)
    assert not is_allowed(text, "f16", 1, 1 - half)


@pytest.mark.parametrize(
    ("line", "ulps", "is_right"),
    [
        ("v_exp_f16 v4, v2", 1, True),
        ("v_exp_f16 v4, v2", 3, False),
        ("v_mfma_f32_16x16x4_f32 v[4:7], v2, v2, 0", 1, False),
        ("v_mfma_f32_16x16x4_f32 v[4:7], v2, v2, 0", 10, False),
    ],
)
def test_the_verdict_on_a_capture_follows_the_declared_accuracy(line, ulps, is_right):
    lines = f"v_mov_b32 v2, 1.5; v_mov_b32 v4, 0; s_nop 7; {line}; s_nop 15; global_store_dword v1, v4, s[6:7]"
    workload = workload_of("gfx942", lines)
    row = next(row for row in record(workload)[0].to_arrow().to_pylist() if line.split()[0] in row["instruction"])
    error = Intervention(*place_of(row), lambda view: view.set_register("v4", view.written()["v4"] + ulps))
    verdict = bisect(workload, record(workload, interventions=[error])[0])
    found = verdict.divergence and (verdict.divergence.pc, verdict.divergence.certainty)
    assert (verdict.verdict == "agree", found) == ((True, None) if is_right else (False, (row["pc"], "proved")))
