"""Plants one fault in a real kernel, and expects `compare` to blame exactly that."""

import pyarrow.compute as pc
import pytest
from msgspec import structs

from difftest import bisect, compare
from tests.analysis.subjects import SUBJECTS, record, subject_named, triton_workload
from tests.trials import SEED, Grade, traces
from tests.trials.mutations import chosen_mutation

EVERY_LANE = tuple(range(64))
# The subject, the instruction, the bit that is flipped (None for nops), and the answer.
MUTATIONS = {
    "a matrix product": ("hh", "^v_mfma", None, ("proved", "value", EVERY_LANE)),
    "a scalar result": ("hh", "^s_mul_i32", None, ("proved", "value", ())),
    "EXEC": ("hh", "^v_cmpx_eq", None, ("proved", "exec", EVERY_LANE)),
    "a load's offset": ("hh", "^buffer_load_dword", 2, ("proved", "address", EVERY_LANE)),
    "a store's offset": ("hh", "^ds_write_b32", 2, ("proved", "address", EVERY_LANE)),
    "a barrier": ("hh", "^s_barrier", None, ("proved", "control", ())),
    "a transfer": ("gluon_gemm_tdm", "^tensor_load", None, ("proved", "address", ())),
    "a branch": ("gluon_gemm_tdm", "^s_cbranch", None, ("proved", "control", ())),
    "a deadlock": ("gluon_gemm_tdm", "^s_barrier_signal", None, ("suspected", "control", ())),
}


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return subject_named(request.param, SEED)


def judged(subject, fault):
    return traces.judged(subject, fault, traces.faulty_trace(subject, fault))


def test_clean_runs_agree(subject):
    verdict = compare(subject.trace, record(subject.workload)[0])
    assert verdict.verdict == "agree", verdict.summary
    assert verdict.compared.instructions == len(subject.table)
    assert verdict.compared.waves >= 4


def test_clean_runs_at_other_addresses_agree(subject):
    regions = [
        structs.replace(region, address=region.address + (5 << 32) + 0x30000) for region in subject.trace.header.regions
    ]
    moved, _ = record(subject.workload, regions=regions)
    assert moved.header.regions != subject.trace.header.regions
    verdict = compare(subject.trace, moved)
    assert verdict.verdict == "agree", verdict.summary


@pytest.mark.parametrize(("name", "model"), [("gemm_desc", "tdm-address-space"), ("gluon_gemm_tdm", "tdm-zero-extent")])
def test_a_fault_model_is_blamed_on_the_transfer_and_not_its_reader(triton_kernel, name, model):
    found = bisect(triton_workload(triton_kernel(name, "gfx1250")), f"fault:{model}").divergence
    assert (found.instruction.split()[0], found.certainty) == ("tensor_load_to_lds", "proved")
    assert found.addresses


@pytest.mark.parametrize(("name", "pattern", "bit", "answer"), MUTATIONS.values(), ids=MUTATIONS)
def test_a_changed_instruction_is_blamed(name, pattern, bit, answer):
    subject = subject_named(name)
    verdict, result = judged(subject, chosen_mutation(subject, pattern, bit))
    assert result.grade == Grade.RIGHT, result
    assert (verdict.divergence.certainty, verdict.divergence.kind, verdict.divergence.lanes) == answer


def test_a_change_with_no_effect_agrees():
    subject = subject_named("hh")
    assert judged(subject, chosen_mutation(subject, "^s_setprio"))[1].grade == Grade.HARMLESS


@pytest.mark.parametrize(("mnemonic", "lane"), [("ds_write_b32", 52), ("v_mfma", 3), ("s_mul_i32", None)])
def test_a_corrupted_result_is_blamed_in_its_wave_and_lane(mnemonic, lane):
    subject = subject_named("hh")
    rows = subject.table.filter(pc.starts_with(pc.field("instruction"), mnemonic) & (pc.field("wave") == 3))
    (row,) = rows.slice(0, 1).to_pylist()
    found = judged(subject, traces.Corruption(row, 0, lane, 9))[0].divergence
    assert (found.wave, found.step, found.certainty, found.kind) == (3, row["step"], "proved", "value")
    assert found.lanes == (() if lane is None else (lane,))


@pytest.mark.parametrize("number", range(4 * SEED, 4 * SEED + 4))
def test_full_traces_show_any_drawn_fault(number):
    result = traces.trial(SEED, number)
    assert result.grade in (Grade.RIGHT, Grade.HARMLESS), result
