"""The corpus is right and current, and `bisect` finds each founding fault in it."""

import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.codeobject import load_code_object
from difftest.semantics.faults import FAULTS
from difftest.workload.build import build

CORPUS = Path(__file__).parents[1] / "corpus"

# The instruction, the workgroup and the wave that first go wrong, how, and in which lanes or at which address.
BLAMES = {
    "tdm-address-space": ("tensor_load_to_lds", 0, 0, "value", "a+0x0"),
    "tdm-iterate-bounds": ("tensor_load_to_lds", 0, 0, "address", "a+0x296"),
    "tdm-zero-extent": ("tensor_load_to_lds", 0, 3, "address", "source+0x4000"),
    "tdm-zero-count": ("tensor_load_to_lds", 0, 1, "address", "source+0x80"),
    "async-lds-offset": ("global_load_async_to_lds_b32 v1, v2, s[4:5] offset:512", 0, 0, "address", range(32)),
    "lds-direct-base": ("buffer_load_dword", 1, 0, "address", range(64)),
    "lds-direct-offset": ("buffer_load_dword v1, s[12:15], s10 offen offset:256 lds", 0, 0, "address", range(64)),
    "ds-transpose-lanes": ("ds_read_b64_tr_b16", 0, 0, "value", range(64)),
    "global-offset-unsigned": ("global_store_b32", 0, 1, "address", range(16, 32)),
}
LOADS_TO_LDS = {"": "buffer_load_dword v1, s[12:15], s10 offen", "-global": "global_load_dword v1, s[4:5]"}


def test_the_arrays_are_what_the_scripts_make():
    made = runpy.run_path(CORPUS / "references.py")["arrays"]()
    made |= {f"gemm/{name}": array for name, array in runpy.run_path(CORPUS / "gemm/reference.py")["arrays"]().items()}
    assert {CORPUS / f"{name}.npy" for name in made} == set(CORPUS.rglob("*.npy"))
    for name, array in made.items():
        np.testing.assert_array_equal(np.load(CORPUS / f"{name}.npy"), array, name, strict=True)


def test_the_library_is_what_its_source_builds():
    def contents(code_object):
        (kernel,) = code_object.kernels.values()
        return bytes(code_object.text), kernel.descriptor, kernel.metadata

    stored = load_code_object(CORPUS / "tensilelite/library/TensileLibrary_gfx1250.co")
    assert contents(stored) == contents(load_code_object(build(CORPUS / "tensilelite/gemm.s", "gfx1250")))


def test_tiers_and_threads_leave_the_same_bits(monkeypatch):
    for path in sorted(CORPUS.rglob("*.toml")):
        results = set()
        # Racing stores land in any order on several threads.
        for tier, threads in ("handlers", 1), ("fused", 1), ("fused", 1 if "hazards" in path.parts else 3):
            monkeypatch.setenv("DIFFTEST_TIER", tier)
            workload = difftest.load_workload(path)
            instructions = difftest.run(workload, threads=threads).stats.instructions
            results.add((instructions, *(buffer.data.tobytes() for buffer in workload.buffers.values())))
        assert len(results) == 1, path


def test_every_workload_has_the_right_outputs():
    verdict = difftest.check([CORPUS], hazards=False)
    assert (verdict.verdict, verdict.cases.passed) == ("agree", len(list(CORPUS.rglob("*.toml"))))


def test_only_the_faulty_hazards_have_findings():
    failed = [Path(case.name) for case in difftest.check([CORPUS]).results if case.status != "passed"]
    assert {(path.parts[-3], path.name[:6]) for path in failed} == {("hazards", "faulty")}


def test_every_built_in_fault_model_has_a_workload():
    assert {name for name, model in FAULTS.items() if not model.serial} == BLAMES.keys()


def founding_cases():
    yield from ((fault, "workload", blame) for fault, blame in BLAMES.items())
    for target, (form, load) in product(("gfx1010", "gfx1030"), LOADS_TO_LDS.items()):
        yield "lds-direct-base", target + form, (f"{load} lds", 1, 0, "address", range(32))
        yield "lds-direct-offset", target + form, (f"{load} offset:128 lds", 0, 0, "address", range(32))


@pytest.mark.parametrize(("fault", "name", "blame"), list(founding_cases()))
def test_a_fault_spoils_the_output_and_bisect_names_its_instruction(fault, name, blame):
    manifest = CORPUS / fault / f"{name}.toml"
    assert difftest.run(manifest, faults=[fault]).verdict == "diverge"
    found = difftest.bisect(manifest, f"fault:{fault}").divergence
    instruction, workgroup, wave, kind, where = blame
    assert found.instruction.startswith(instruction)
    assert (found.workgroup[0], found.wave, found.kind, found.certainty) == (workgroup, wave, kind, "proved")
    assert found.addresses[0] == where if isinstance(where, str) else found.lanes == tuple(where)


@pytest.mark.parametrize(("source", "cases"), [("ClientParameters.ini", 4), ("library/TensileLibrary.yaml", 4)])
def test_replay_takes_the_gemm_as_a_generated_one(source, cases):
    verdict = difftest.replay([CORPUS / "tensilelite" / source])
    assert (verdict.verdict, verdict.cases.passed) == ("agree", cases)
