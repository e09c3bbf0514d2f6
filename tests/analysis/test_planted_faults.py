"""Plants one fault in a real kernel, and expects `compare` to blame exactly that.

DIFFTEST_TRIALS sets the number of trials and DIFFTEST_SEED chooses others. `pytest -s` prints how each one ended.
"""

import os
import random

import numpy as np
import pyarrow.compute as pc
import pytest
from msgspec import structs

from difftest.api.bisect import bisect
from difftest.api.compare import compare
from difftest.errors import UnsupportedError
from difftest.machine.intervention import Intervention
from difftest.trace.reader import Trace
from tests.analysis.oracle import first_differences
from tests.analysis.subjects import SEED, SUBJECTS, changed_instruction, record, subject_named, triton_workload

TRIALS = int(os.environ.get("DIFFTEST_TRIALS", "24"))


@pytest.fixture(scope="module", params=SUBJECTS)
def subject(request):
    return subject_named(request.param, request)


def corrupted_result(subject, generator):
    """Flips one bit of one result. A third of them are stores to LDS by a wave other than the first."""
    table, in_lds = subject.table, generator.random() < 1 / 3
    if in_lds:
        accesses = table["memory"].combine_chunks()
        spaces, stores, *_ = accesses.flatten().flatten()
        storing = accesses.value_parent_indices().filter(pc.and_(pc.equal(spaces, "lds"), stores))
        table = table.take(pc.unique(storing))
        table = table.filter(pc.field("wave") > 0) or table
    row = table.slice(generator.randrange(len(table)), 1).to_pylist()[0]
    stores = [(index, access) for index, access in enumerate(row["memory"]) if access["store"]]
    if not (stores or row["writes"]):
        return None
    index, entry = generator.choice(stores or list(enumerate(row["writes"])))
    count = len(entry["addresses" if stores else "values"])
    lanes = [lane for lane in range(count) if count == 1 or entry["lanes"] >> lane & 1]
    if not lanes:
        return None
    row["lane"] = generator.choice(lanes) if count > 1 else None
    if stores:
        data = bytearray(entry["data"])
        data[(row["lane"] or 0) * entry["size"] + generator.randrange(entry["size"])] ^= 1 << generator.randrange(8)
    else:
        values = np.array(entry["values"], np.uint32)
        values[row["lane"] or 0] ^= 1 << generator.randrange(1 if entry["register"] == "scc" else 32)

    def act(view):
        return view.set_stored(index, bytes(data)) if stores else view.set_register(entry["register"], values)

    row["workgroup"] = row["workgroup_x"], row["workgroup_y"], row["workgroup_z"]
    return subject.workload, [Intervention(row["dispatch"], row["workgroup"], row["wave"], row["step"], act)], row, []


def planted(subject, plant, generator):
    """Draws again when a mutant does not decode, or needs what the emulator refuses to guess at."""
    for _ in range(100):
        try:
            if fault := plant(subject, generator):
                workload, interventions, row, padding = fault
                options = {"regions": subject.trace.header.regions, "max_instructions": 3 * len(subject.table)}
                return *record(workload, interventions=interventions, **options), row, padding
        except UnsupportedError as error:
            print(f"\nredrawn: {error}")
    raise AssertionError("no fault could be planted")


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


@pytest.mark.parametrize("plant", [changed_instruction, corrupted_result])
@pytest.mark.parametrize("trial", range(-(-TRIALS // (2 * len(SUBJECTS)))))
def test_the_planted_fault_is_blamed(subject, plant, trial):
    generator = random.Random(f"{SEED} {subject.name} {plant.__name__} {trial}")
    trace, outcome, row, padding = planted(subject, plant, generator)
    differences = first_differences(subject.table, trace.to_arrow(), padding)
    verdict = compare(subject.trace, trace)
    found = verdict.divergence
    ending = outcome.findings[0].kind if outcome.findings else "finished"
    answer = f"{found.certainty} {found.kind}" if found else verdict.verdict
    mutant = found.other.instruction if found and found.changed else ""
    print(f"\ntrial: {plant.__name__} | {ending} | {answer} | {row['instruction']} | {mutant}")
    if not differences:
        assert plant is changed_instruction
        assert verdict.verdict == "agree", verdict.summary
        return
    assert found, verdict.summary
    assert (found.dispatch, found.pc) == (row["dispatch"], row["pc"]), verdict.summary
    unordered = Trace.from_batches(structs.replace(trace.header, sequential=False), [*trace.batches()][::-1])
    mirrored = compare(unordered, subject.trace).divergence
    assert (mirrored.dispatch, mirrored.pc) == (found.dispatch, found.pc)
    if plant is corrupted_result:
        assert (found.workgroup, found.wave, found.step) == (row["workgroup"], row["wave"], row["step"])
        assert found.certainty == "proved", found.unobserved
        assert row["lane"] is None or found.lanes == (row["lane"],)
    elif "s_barrier" not in f"{found.instruction} {found.other.instruction}":
        assert found.certainty == "proved", found.unobserved
        # A branch that goes elsewhere shows in the next row's pc.
        assert differences[found.dispatch, *found.workgroup, found.wave] - found.step in (0, found.kind == "control")
