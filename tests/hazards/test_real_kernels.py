"""No false alarms on right kernels. DIFFTEST_HAZARD_SOLUTIONS draws that many from every library, and adds targets."""

import os

import pytest

import difftest
from difftest.hazards.checked import CHECKS
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.trace.header import Filter
from difftest.trace.reader import Trace
from difftest.trace.wave import Waves
from tests.hazards import subjects
from tests.programs.generator import program
from tests.programs.test_programs import EXACT, GROUPS, MACHINES, PRELUDE, THREADS, buffers

SOLUTIONS = int(os.environ.get("DIFFTEST_HAZARD_SOLUTIONS", "0"))


def sample(items, count=1):
    return items if SOLUTIONS else items[:count]


def findings_in(workload):
    """Checking must not change what the kernel computes."""
    checked, unchecked = workload.copy(), workload.copy()
    outcome = execute(checked, Settings(arithmetic="fast", checks=CHECKS))
    assert outcome.findings == ()
    assert outcome.instructions == execute(unchecked, Settings(arithmetic="fast", threads=1)).instructions
    for name, buffer in checked.buffers.items():
        assert buffer.data.tobytes() == unchecked.buffers[name].data.tobytes(), name
    return outcome.hazards.findings


@pytest.mark.parametrize("level", ["-O2", "-O0"])
@pytest.mark.parametrize("target", sample(subjects.C_TARGETS))
def test_c(kernel_sources, target, level):
    assert findings_in(subjects.c_gemm(kernel_sources, target, [level])) == ()


@pytest.mark.parametrize(("name", "target"), sample(subjects.TRITON_GEMMS, 2))
def test_triton_gemm(triton_kernel, name, target):
    assert findings_in(subjects.triton_gemm(triton_kernel(name, target))) == ()


def test_triton_lds_barrier(triton_kernel):
    arrays = subjects.numbers(16, 32), subjects.numbers(16, 32) * 0
    assert findings_in(subjects.triton_workload(triton_kernel("gluon_mbarrier", "gfx1250"), 1, *arrays)) == ()


def assert_trace_shows_an_early_read(workload, finding, path):
    """Some gfx90a kernels read a 16-pass product 18 wait states after it, where CDNA 2 asks for 19."""
    assert finding.kind == "wait-states" and "_32x32x" in finding.other_instruction, finding
    own = Filter(workgroups=(finding.workgroup,), waves=(finding.wave,))
    difftest.run(workload.copy(), trace=path, filter=own, arithmetic="fast")
    rows = Waves(Trace.open(path)).select(own, finding.dispatch, max(finding.step - 19, 0))
    *earlier, reader = [row for row in rows if row.step <= finding.step]
    start = max(place for place, row in enumerate(earlier) if row.pc == finding.other_pc)
    between = [row.instruction.split() for row in earlier[start + 1 :]]
    assert reader.pc == finding.pc and set(reader.reads) & set(earlier[start].writes)
    assert sum(int(words[1]) + 1 if words[0] == "s_nop" else 1 for words in between) < 19


@pytest.mark.parametrize("pattern", ["*/*"] if SOLUTIONS else ["gfx1100/*BB_BB*", "gfx1200/*BB_BB*"])
def test_hipblaslt(shared, pattern, tmp_path):
    cases = subjects.library_cases(shared, pattern, sample=SOLUTIONS or 1, shapes=() if SOLUTIONS else ["ragged"])
    assert cases
    for case in cases:
        workload = case.workload(case.describe()[1])
        for finding in findings_in(workload):
            assert_trace_shows_an_early_read(workload, finding, tmp_path / "wave.arrow")


def test_a_finding_in_hipblaslt_is_real(shared, tmp_path):
    (case,) = subjects.library_cases(shared, "gfx90a/*I8I8*", solutions=[80053], shapes=["whole"], epilogue="plain")
    (finding,) = findings_in(case.workload("gemm"))
    assert_trace_shows_an_early_read(case.workload("gemm"), finding, tmp_path / "wave.arrow")


@pytest.mark.parametrize("seed", range(SOLUTIONS or 1))
def test_random_program(seed, tmp_path):
    """They diverge, spill, call and use atomics, which GEMMs do not."""
    target, lanes = MACHINES[(seed + 2) % len(MACHINES)]
    source = tmp_path / "program.cl"
    source.write_text(PRELUDE + program(seed))
    for level in sample(["-O2", "-O0"]):
        kernel = difftest.load(source, target, options=[level, *EXACT, *["-mwavefrontsize64"] * (lanes == 64)])
        workload = kernel[f"program{seed}"].workload(workgroups=GROUPS, workgroup_size=THREADS, args=buffers(seed))
        assert findings_in(workload) == ()
