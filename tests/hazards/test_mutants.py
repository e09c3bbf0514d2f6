"""A kernel that loses a wait or a barrier, and then goes wrong under an unkind schedule, must be reported.

DIFFTEST_MUTANTS sets the number of trials. From 100 on they cover every subject, and half of them must go wrong.
"""

import os
import random
import re
from contextlib import contextmanager

from difftest.hazards.checked import CHECKS
from difftest.machine import execute
from difftest.machine.settings import Settings
from difftest.machine.translator import translation_of
from tests.hazards import subjects
from tests.hazards.schedules import run_delayed

TRIALS = int(os.environ.get("DIFFTEST_MUTANTS", "15"))
IS_FULL = TRIALS >= 100
S_NOP = 0xBF800000


def workloads(shared, triton_kernel, kernel_sources):
    for target in subjects.C_TARGETS if IS_FULL else subjects.C_TARGETS[:1]:
        yield f"C on {target}", subjects.c_gemm(kernel_sources, target)
    for name, target in subjects.TRITON_GEMMS if IS_FULL else subjects.TRITON_GEMMS[:1]:
        yield f"{name} on {target}", subjects.triton_gemm(triton_kernel(name, target))
    for target in ("gfx942", "gfx1250") if IS_FULL else ():
        yield f"softmax on {target}", subjects.triton_softmax(triton_kernel("softmax", target))
        yield f"attention on {target}", subjects.triton_attention(triton_kernel("attention", target))
    patterns = ["gfx90a/*DD*", "gfx90a/*SS_SS*", "gfx90a/*HH_HH_HA_Bias_SAV*", "gfx1100/*BB_BB*", "gfx1200/*_SS_*"]
    for pattern in [*patterns, "gfx1100/*HH*", "gfx1200/*HH*"] if IS_FULL else patterns[:1]:
        for case in subjects.library_cases(shared, pattern, sample=1, shapes=["whole"], epilogue="plain"):
            yield case.describe()[1], case.workload("gemm")


def mutated(word, text, rng):
    """Without the instruction, or letting one more operation stay pending on one counter."""
    if "barrier" in text or rng.random() < 0.5:
        return S_NOP
    if not text.startswith("s_waitcnt "):
        return word + 1
    counter, count = rng.choice(re.findall(r"(\w+)\((\d+)\)", text))
    shifts = {"vmcnt": 0, "lgkmcnt": 8} if word >> 16 == 0xBF8C else {"vmcnt": 10, "lgkmcnt": 4}
    return word + (1 << shifts[counter]) if counter in shifts and int(count) % 16 != 15 else S_NOP


@contextmanager
def patched(code_object, pc, change):
    original = code_object.text
    code_object.text = memoryview(bytearray(original))
    words = code_object.text[pc - code_object.text_address :][:4].cast("I")
    words[0] = change(words[0])
    translation_of.cache_clear()
    try:
        yield words[0]
    finally:
        code_object.text = original
        translation_of.cache_clear()


def contents(workload):
    return [buffer.data.tobytes() for buffer in workload.buffers.values()]


def goes_wrong(workload, right, limit):
    for last_wave_first in False, True:
        copy = workload.copy()
        if not run_delayed(copy, last_wave_first, limit)[0] or contents(copy) != right:
            return True
    return False


def reported(workload, limit):
    outcome = execute(workload.copy(), Settings(arithmetic="fast", max_instructions=limit, checks=CHECKS))
    return [each for each in outcome.hazards.findings if each.kind in ("missing-wait", "race")]


def test_every_mutant_that_goes_wrong_is_reported(shared, triton_kernel, kernel_sources):
    chosen, rng = list(workloads(shared, triton_kernel, kernel_sources)), random.Random(0)
    wrong, flagged, missed = 0, 0, []
    for number, (name, workload) in enumerate(chosen):
        workload.dispatches[:] = [max(workload.dispatches, key=lambda each: each.kernel.descriptor.group_segment_size)]
        finished = workload.copy()
        limit = 10 * execute(finished, Settings(arithmetic="fast")).instructions
        assert not goes_wrong(workload, contents(finished), limit), name
        assert not reported(workload, limit), name
        sites = sorted(run_delayed(workload.copy(), False)[1].items())
        for _ in range(number, TRIALS, len(chosen)):
            pc, text = rng.choice(sites)
            code_object = workload.dispatches[0].kernel.code_object
            with patched(code_object, pc, lambda word, text=text: mutated(word, text, rng)) as word:
                is_wrong, is_reported = goes_wrong(workload, contents(finished), limit), reported(workload, limit)
            wrong, flagged = wrong + is_wrong, flagged + bool(is_reported)
            if is_wrong and not is_reported:
                missed.append(f"{name}: `{text}` at {pc:#x} as {word:#x}")
    print(f"{TRIALS} mutants of {len(chosen)} kernels: {wrong} go wrong, {flagged} are reported, {len(missed)} missed")
    assert missed == []
    assert wrong >= TRIALS // (2 if IS_FULL else 3)
