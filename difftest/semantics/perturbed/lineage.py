"""What a perturbed run remembers of each VGPR, in a byte: whether it holds an f32, and how often its sum was narrowed.

Truncating an f32 and unpacking two bf16 are the same instruction, so only the first fact tells them apart. The second
tells a kernel that sums in a narrow format from one that just converts to it.
"""

from functools import reduce

from difftest.jit.control import when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U8, U32, Bool, select
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Facts, Implicit
from difftest.state.records import FIRST_VECTOR_ID, LONGEST_NARROW_SUM, MOST_VGPRS
from difftest.state.step import WaveStep

SOURCES = "src0", "src1", "src2"

_IS_FLOAT = 0x80
_NARROWED, _SCALED = 1, 2  # what the current instruction has done


def begin(step: WaveStep) -> None:
    step.wave.roundings = 0


def forget(step: WaveStep) -> None:
    step.wave.lineage.clear(MOST_VGPRS)


def note_narrowed(step: WaveStep, bits: int) -> None:
    step.wave.roundings |= _NARROWED
    _raise_flag(step.launch.rounded_to + bits)


def note_scaled(step: WaveStep) -> None:
    """The result starts a new sum."""
    step.wave.roundings |= _SCALED


def _raise_flag(flag: Pointer) -> None:
    with when(flag.load(U8) == 0, likely=False):  # threads share it
        flag.store(U8.of(1))


def _of(step: WaveStep, role: str) -> U32:
    return step.wave.lineage.item(U8, step.register_id(role) - FIRST_VECTOR_ID).to(U32)


def holds_float(step: WaveStep, role: str) -> Bool:
    return _of(step, role) & _IS_FLOAT != 0


def note_written(step: WaveStep, register: U32, dwords: int) -> None:
    facts = facts_of(step.form)
    lineage = _narrowings(step, facts) | _gives_float(step, facts).to(U32) * _IS_FLOAT if facts.is_alu else U32.of(0)
    for dword in range(dwords):
        step.wave.lineage.set_item(register + dword - FIRST_VECTOR_ID, lineage.to(U8))


def _gives_float(step: WaveStep, facts: Facts) -> Bool:
    is_float = Bool.of(facts.result == "f32")
    if facts.result == "b32" and (facts.action is Action.SELECT or not step.has("src1")):
        for role in filter(step.is_vector, SOURCES):
            is_float |= holds_float(step, role)
    return is_float


def _narrowings(step: WaveStep, facts: Facts) -> U32:
    addends = ["vdst"] * (Implicit.DESTINATION in facts.reads or bool(facts.terms and facts.terms.is_sparse))
    addends += ["src2"] if facts.terms or facts.action is Action.FMA else SOURCES
    counts = (_of(step, role) & ~_IS_FLOAT for role in addends if step.is_vector(role))
    earlier = select(step.wave.roundings & _SCALED != 0, 0, reduce(U32.max, counts, U32.of(0)))
    if facts.terms and facts.result == "f32":  # it may narrow its factors, but not its sum
        return earlier
    count = (earlier + (step.wave.roundings & _NARROWED)).min(LONGEST_NARROW_SUM)
    _raise_flag(step.launch.narrow_sums + count)
    return count
