"""Damages one instruction in the emulator, and measures how much the harm looks like that which was observed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from difftest.analysis.elements import OutputJudge, Outputs, outputs_of
from difftest.bisection.outputs.owners import Owner
from difftest.bisection.outputs.slicer import Slicer
from difftest.codeobject.kernel import Kernel
from difftest.errors import DifftestError
from difftest.isa.encoder import encode
from difftest.isa.instruction import Instruction, Kind
from difftest.machine.device import Part, Substitute
from difftest.machine.execution import execute
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array
from difftest.workload.dtypes import bits_of
from difftest.workload.model import Dim3

NOP = bytes.fromhex("000080bf")  # s_nop 0, on every target

_LONGEST_RUN_WHOLE = 50_000  # instructions
_ORDERS = 20  # of magnitude on each side of 1, in powers of two
_OUTLIER = 4  # times the median error


class Damage(NamedTuple):
    code: bytes
    description: str


class Harm(NamedTuple):
    likeness: float = 0.0  # 1 if the wrong values are the very same
    overlap: float = 0.0  # of the two sets of wrong elements


def left_out(kernel: Kernel, pc: int) -> Iterator[Damage]:
    yield Damage(NOP * (kernel.instruction_at(pc).size // len(NOP)), "leaving it out")


def with_other_operands(kernel: Kernel, pc: int) -> Iterator[Damage]:
    instruction = kernel.instruction_at(pc)
    for variant, description in _variants(instruction):
        try:
            code = encode(variant, kernel.code_object.target, kernel.wave_size)
        except ValueError:
            continue
        if len(code) == instruction.size:
            yield Damage(code, description)


def _variants(instruction: Instruction) -> Iterator[tuple[Instruction, str]]:
    if facts_of(instruction).is_conditional:
        yield instruction._replace(name="s_branch", operands={}), "always taking it"
    if facts_of(instruction).is_transfer:
        return
    for nth, half in enumerate(instruction.halves):
        for variant, description in _variants(half):
            halves = tuple(variant if other == nth else each for other, each in enumerate(instruction.halves))
            yield instruction._replace(halves=halves), description
    for role, operand in instruction.operands.items():
        if role not in ("vdst", "sdst") and operand.kind != Kind.SPECIAL:
            neighbour = operand._replace(number=operand.number ^ operand.dwords)
            yield instruction._replace(operands=instruction.operands | {role: neighbour}), f"a wrong {role}"
    if "addr" in instruction.operands:
        key = "offset0" if facts_of(instruction).has_two_addresses else "offset"
        modifiers = instruction.modifiers | {key: instruction.modifiers.get(key, 0) + 4}
        yield instruction._replace(modifiers=modifiers), "a wrong offset"


class _Errors(NamedTuple):
    """Of the compared elements of all buffers, end to end."""

    bits: Array
    wrong: Array
    sizes: Array  # how the errors are shared among orders of magnitude
    direction: Array  # the errors as a unit vector, with outliers cut down


class Laboratory:
    """Of a long workload it runs only `workgroups`, and compares the elements that those alone get right."""

    def __init__(self, slicer: Slicer, judge: OutputJudge, observed: Outputs, workgroups: Iterable[Owner]) -> None:
        self._original, self.instructions = slicer.original, slicer.outcome.instructions
        self._settings = replace(slicer.settings, threads=1)
        self._only: dict[int, set[Dim3]] | None = None
        self._places: dict[str, Array | slice] = dict.fromkeys(observed, slice(None))
        if self.instructions > _LONGEST_RUN_WHOLE:
            self._narrow(slicer, judge.wrong(observed), workgroups)
        else:
            execute(self._original.copy(), self._settings)  # translates the blocks that the experiments will share
        self._judge = judge.at(self._places)
        self._observed = self._errors(observed)

    def _narrow(self, slicer: Slicer, wrong: dict[str, Array], workgroups: Iterable[Owner]) -> None:
        only, part = defaultdict(set), self._original.copy()
        for dispatch, workgroup in workgroups:
            only[dispatch].add(workgroup)
        outcome = execute(part, self._settings.limited_to(self.instructions), part=Part(only=only))
        places = {}
        for name in self._places:
            start, partial, whole = (
                bits_of(side.buffers[name].data).reshape(-1) for side in (slicer.workload, part, slicer.finished)
            )
            changed = np.flatnonzero(partial != start)
            places[name] = changed[partial[changed] == whole[changed]]
        if not outcome.findings and any(flags[places[name]].any() for name, flags in wrong.items()):
            self._only, self._places, self.instructions = only, dict(places), outcome.instructions

    @property
    def is_partial(self) -> bool:
        return self._only is not None

    def places_in(self, name: str) -> Array:
        """Of the elements that are compared."""
        places = self._places[name]
        return np.arange(len(self._judge.flat(name))) if isinstance(places, slice) else places

    def harm_of(self, dispatch: int, pc: int, damage: Damage) -> Harm:
        damaged, settings = self._original.copy(), self._settings.limited_to(2 * self.instructions + 1000)
        try:
            substitute = Substitute(dispatch, pc, damage.code)
            if execute(damaged, settings, part=Part(only=self._only, substitute=substitute)).findings:
                return Harm()
        except DifftestError:
            return Harm()
        caused, observed = self._errors(outputs_of(damaged)), self._observed
        either, both = np.count_nonzero(caused.wrong | observed.wrong), caused.wrong & observed.wrong
        overlap = float(np.count_nonzero(both) / either)
        equal = float(np.count_nonzero(both & (caused.bits == observed.bits)) / either)
        alike = 1 - float(np.abs(caused.sizes - observed.sizes).sum()) / 2
        # An instruction that is left out loses the same term as one that gets it wrong, so their errors correlate.
        parallel = abs(float(caused.direction @ observed.direction))
        likeness = 0.3 * overlap + 0.2 * equal + 0.1 * overlap * alike + 0.3 * parallel
        return Harm(1.0 if equal == 1 else likeness, overlap)

    def _errors(self, outputs: Outputs) -> _Errors:
        compared = {name: outputs[name].reshape(-1)[places] for name, places in self._places.items()}
        wrong = self._judge.wrong(compared)
        flags = {name: wrong.get(name, np.zeros(len(data), bool)) for name, data in compared.items()}
        spoiled = np.concatenate(list(flags.values()))
        bits = [bits_of(data).astype(np.uint64) for data in compared.values()]
        direction = np.zeros(len(spoiled))
        with np.errstate(all="ignore"):
            pairs = ((compared[name][own], self._judge.flat(name)[own]) for name, own in flags.items())
            errors = np.concatenate([theirs.astype(np.float64) - ours.astype(np.float64) for theirs, ours in pairs])
            orders = np.nan_to_num(np.log2(np.abs(errors)), nan=_ORDERS).clip(-_ORDERS, _ORDERS)
            finite = np.abs(errors[np.isfinite(errors)])
            largest = _OUTLIER * np.median(finite) if len(finite) else 1.0
            direction[spoiled] = np.nan_to_num(np.clip(errors / largest, -1, 1))
        counts = np.bincount(orders.astype(np.int64) + _ORDERS, minlength=2 * _ORDERS + 1)
        length = float(np.linalg.norm(direction)) or 1.0
        return _Errors(np.concatenate(bits), spoiled, counts / max(len(errors), 1), direction / length)
