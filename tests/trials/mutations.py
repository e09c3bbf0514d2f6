"""Changes one executed instruction of a subject."""

from typing import NamedTuple

import pyarrow.compute as pc

from difftest import UnsupportedError, Workload
from difftest.analysis.elements import OutputJudge, outputs_of
from difftest.isa.decoder import decode
from difftest.isa.encoder import encode
from difftest.isa.instruction import Kind
from difftest.isa.opcodes import all_forms, form_of
from difftest.isa.printer import format_instruction
from difftest.machine.perturbation import noise_of
from difftest.machine.settings import DEFAULTS
from tests.analysis.subjects import finished

NOP = bytes.fromhex("000080bf")
# Patterns of instruction text. Choosing among them first gives the rare kinds their share.
KINDS = ["", "", "", "^s_c?branch", "^s_barrier", "^(ds|buffer|global|tensor)_"]


class Mutation(NamedTuple):
    workload: Workload
    dispatch: int
    pc: int
    instruction: str  # as it was
    bit: int | None  # that is flipped; with None, nops or a rewriting stand in for the instruction
    padding: list[int]  # the pcs of the nops after the first

    @property
    def kernel(self):
        return self.workload.dispatches[self.dispatch].kernel

    def is_at(self, place):
        return place is not None and (place.dispatch, place.pc) == (self.dispatch, self.pc)

    def __str__(self):
        kernel = self.kernel
        text = format_instruction(kernel.instruction_at(self.pc), kernel.code_object.target, kernel.wave_size)
        return f"`{self.instruction}` at {self.pc:#x} as `{text}`" + f", by bit {self.bit}" * (self.bit is not None)


def _rows_like(subject, pattern):
    table = subject.table.select(["dispatch", "pc", "instruction"])
    return table.filter(pc.match_substring_regex(table["instruction"], pattern))


def _mutation(subject, row, bit):
    """None if the flip changes nothing, or the instruction's length."""
    kernel, place = subject.workload.dispatches[row["dispatch"]].kernel, row["pc"]
    original = kernel.instruction_at(place)
    patch, padding = NOP * (original.size // 4), range(place + 4, place + original.size, 4)
    if bit is not None:
        word = int.from_bytes(kernel.code_object.read(place, original.size), "little")
        patch, padding = (word ^ 1 << bit).to_bytes(original.size, "little"), ()
    mutant = decode(patch + bytes(16), 0, kernel.code_object.target, kernel.wave_size)
    if mutant == original or (mutant.size != original.size and not padding):
        return None
    workload = subject.workload.with_kernel(row["dispatch"], kernel.patched({place: patch}))
    return Mutation(workload, row["dispatch"], place, row["instruction"], bit, list(padding))


def chosen_mutation(subject, pattern, bit=None):
    """Of the first executed instruction whose text matches."""
    return _mutation(subject, _rows_like(subject, pattern).slice(0, 1).to_pylist()[0], bit)


def drawn_mutations(subject, generator, kinds=KINDS):
    """A quarter are nops, and the rest flip one bit. Those that do not decode are left out."""
    for _ in range(1000):
        rows = _rows_like(subject, generator.choice(kinds)) or _rows_like(subject, "")
        row = rows.slice(generator.randrange(len(rows)), 1).to_pylist()[0]
        size = subject.workload.dispatches[row["dispatch"]].kernel.instruction_at(row["pc"]).size
        try:
            mutation = _mutation(subject, row, generator.randrange(8 * size) if generator.random() < 0.75 else None)
        except UnsupportedError:
            continue
        if mutation:
            yield mutation


def _rewritten(instruction, target, generator, listing):
    """With another opcode of the same form, another register that the kernel uses, or another constant."""
    if instruction.halves:
        halves, nth = list(instruction.halves), generator.randrange(2)
        halves[nth] = _rewritten(halves[nth], target, generator, listing)
        return instruction._replace(halves=tuple(halves))
    if not instruction.operands or generator.random() < 1 / 3:
        form = form_of(instruction, target)
        alike = [each.name for each in all_forms(target) if (each.encoding, each.shape) == (form.encoding, form.shape)]
        return instruction._replace(name=generator.choice(alike))
    role, operand = generator.choice(list(instruction.operands.items()))
    if operand.kind == Kind.INLINE:
        number = generator.randrange(128, 209) if operand.number < 240 else generator.randrange(240, 248)
    elif operand.kind == Kind.LITERAL:
        number = (
            operand.number + generator.choice((-1, 1)) * generator.randrange(1 << generator.randrange(24))
        ) % 2**32
    else:
        used = {each for other in listing for each in other.operands.values()} | {operand}
        number = generator.choice(sorted(each.number for each in used if each[::2] == operand[::2]))
    return instruction._replace(operands=instruction.operands | {role: operand._replace(number=number)})


def rewritings(subject, generator, flips):
    """Every executed instruction of a single dispatch is as likely. None is removed: that would leave none to name."""
    rows = list({row["pc"]: row for row in _rows_like(subject, "").to_pylist()}.values())
    kernel = subject.workload.dispatches[0].kernel
    listing, target = [kernel.instruction_at(row["pc"]) for row in rows], kernel.code_object.target
    for _ in range(1000):
        row, original = generator.choice(list(zip(rows, listing, strict=True)))
        try:
            if flips:
                mutation = _mutation(subject, row, generator.randrange(8 * original.size))
            else:
                code = encode(_rewritten(original, target, generator, listing), target, kernel.wave_size)
                workload = subject.workload.with_kernel(0, kernel.patched({row["pc"]: code}))
                mutation = Mutation(workload, 0, row["pc"], row["instruction"], None, [])
        except (UnsupportedError, ValueError):
            continue
        if mutation:
            yield mutation


def first_supported(faults, attempt):
    """The first result other than None. A fault may need what the emulator refuses to guess at."""
    for fault in faults:
        try:
            if (result := attempt(fault)) is not None:
                return result
        except UnsupportedError:
            continue
    raise AssertionError("no fault could be planted")


def harmful_mutation(subject, generator, may_fault, mutations=None):
    """One that spoils an output."""
    right, run = finished(subject.workload)
    judge = OutputJudge(subject.workload, right, noise_of(subject.workload, right, DEFAULTS, run.instructions))

    def if_harmful(mutation):
        spoiled, outcome = finished(mutation.workload, max_instructions=3 * len(subject.table))
        return mutation if (may_fault if outcome.findings else judge.wrong(outputs_of(spoiled))) else None

    return first_supported(mutations or drawn_mutations(subject, generator), if_harmful)
