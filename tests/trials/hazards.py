"""A kernel that loses a wait or a barrier, and then goes wrong under an unkind schedule, must be reported."""

import random
import re
from functools import cache, partial
from types import SimpleNamespace

from difftest import run
from tests.analysis.subjects import contents, finished
from tests.hazards import subjects
from tests.hazards.schedules import run_delayed
from tests.sources import KERNELS, compiled_by_triton, shared_folder
from tests.trials import Grade, Result
from tests.trials.mutations import NOP
from tests.trials.races import synchronisers

_LIBRARIES = [
    *("gfx90a/*DD*", "gfx90a/*SS_SS*", "gfx90a/*HH_HH_HA_Bias_SAV*Bjlk*", "gfx90a/*HH_HH_HA_Bias_SAV*Bljk*"),
    *("gfx1100/*BB_BB*", "gfx1200/*_SS_*", "gfx1100/*HH*", "gfx1200/*HH*"),
]


def _from_triton(workload_of, name, target):
    return workload_of(compiled_by_triton(name, target))


def _from_library(pattern):
    (case,) = subjects.library_cases(shared_folder(), pattern, sample=1, shapes=["whole"], epilogue="plain")
    return case.workload("gemm")


WORKLOADS = {
    **{f"C on {target}": partial(subjects.c_gemm, KERNELS, target) for target in subjects.C_TARGETS},
    **{
        f"{name} on {target}": partial(_from_triton, subjects.triton_gemm, name, target)
        for name, target in subjects.TRITON_GEMMS
    },
    **{
        f"{name} on {target}": partial(_from_triton, workload_of, name, target)
        for name, workload_of in (("softmax", subjects.triton_softmax), ("attention", subjects.triton_attention))
        for target in ("gfx942", "gfx1250")
    },
    **{pattern: partial(_from_library, pattern) for pattern in _LIBRARIES},
}


def weakened(kernel, pc, text, counter):
    """The wait that lets one more operation stay pending on the counter. A nop, if there is no such wait."""
    word = int.from_bytes(kernel.code_object.read(pc, 4), "little")
    if not text.startswith("s_waitcnt "):
        return (word + 1).to_bytes(4, "little")
    shifts = {"vmcnt": 0, "lgkmcnt": 8} if word >> 16 == 0xBF8C else {"vmcnt": 10, "lgkmcnt": 4}
    has_room = counter in shifts and int(_counts(text)[counter]) % 16 != 15
    return (word + (1 << shifts[counter])).to_bytes(4, "little") if has_room else NOP


def _counts(text):
    return dict(re.findall(r"(\w+)\((\d+)\)", text))


def _goes_wrong(workload, subject):
    for last_wave_first in False, True:
        copy = workload.copy()
        if not run_delayed(copy, last_wave_first, subject.limit)[0] or contents(copy) != subject.right:
            return True
    return False


def _reported(workload, subject):
    verdict = run(workload.copy(), hazards=True, arithmetic="fast", max_instructions=subject.limit, output_map=False)
    return sorted({each.kind for each in verdict.findings} & {"missing-wait", "race"})


@cache
def subject_named(name):
    """Its dispatch that uses the most LDS."""
    workload = WORKLOADS[name]()
    workload.dispatches[:] = [max(workload.dispatches, key=lambda each: each.kernel.descriptor.group_segment_size)]
    right, outcome = finished(workload, arithmetic="fast")
    subject = SimpleNamespace(name=name, workload=workload, kernel=workload.dispatches[0].kernel)
    subject.right, subject.limit, subject.sites = contents(right), 10 * outcome.instructions, synchronisers(workload)
    assert not _goes_wrong(workload, subject), name
    assert not _reported(workload, subject), name
    return subject


def judged(subject, pc, patch):
    mutant = subject.workload.with_kernel(0, subject.kernel.patched({pc: patch}))
    kinds = _reported(mutant, subject)
    if _goes_wrong(mutant, subject):
        grade, tags = Grade.RIGHT if kinds else Grade.WRONG_AGREEMENT, ()
    else:
        grade, tags = Grade.HARMLESS, ("reported although the output is the same",) * bool(kinds)
    fault = f"{subject.name}: `{dict(subject.sites)[pc]}` at {pc:#x} as 0x{patch[::-1].hex()}"
    return Result(grade, fault, " and ".join(kinds) or "nothing", tags)


def trial(seed, number):
    subject, generator = subject_named([*WORKLOADS][number % len(WORKLOADS)]), random.Random(f"{seed} {number}")
    pc, text = generator.choice(subject.sites)
    if "barrier" in text or generator.random() < 0.5:
        return judged(subject, pc, NOP)
    return judged(subject, pc, weakened(subject.kernel, pc, text, generator.choice([*_counts(text)] or [None])))
