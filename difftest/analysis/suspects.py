"""Ranks the instructions that could have made some elements wrong, when only outputs are known.

Candidates come from the wrong elements' histories. Each is then damaged in the emulator, and ranks by how much the
harm that this does looks like the harm that was observed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from difftest.analysis import mnemonics
from difftest.analysis.elements import Element, OutputJudge, Outputs, outputs_of
from difftest.analysis.slicing.operands import MOST_ELEMENTS
from difftest.analysis.slicing.slicer import Slicer
from difftest.analysis.verdict import Suspect
from difftest.codeobject.kernel import Kernel
from difftest.errors import DifftestError
from difftest.isa.encoder import encode
from difftest.isa.instruction import Instruction, Kind
from difftest.machine import execute
from difftest.trace.arrays import Array
from difftest.trace.executed import Executed
from difftest.workload.dtypes import bits_of

NOP = bytes.fromhex("000080bf")  # s_nop 0, on every target

_MOST_SUSPECTS = 10
_MOST_EXPERIMENTS = 1500
_EXPERIMENT_BUDGET = 300_000_000  # instructions
_SAMPLED_WORKGROUPS = 4
_SIGNATURE_WEIGHT = 0.2


@dataclass
class _Candidate:
    row: Executed
    sharing: float  # how well its presence in a history tells wrong elements from right ones
    history: str
    likeness: float = 0.0
    experiment: str = ""

    @property
    def score(self) -> float:
        return 0.9 * self.likeness + 0.1 * self.sharing


def rank_suspects(slicer: Slicer, judge: OutputJudge, observed: Outputs) -> tuple[Suspect, ...]:
    wrong = judge.wrong(observed)
    candidates = _from_histories(slicer, wrong)
    laboratory = _Laboratory(slicer, judge, observed, wrong)
    for experiments in (_skipped, _with_other_operands):
        candidates.sort(key=lambda candidate: -candidate.score)
        trials = ((each, *trial) for each in candidates for trial in experiments(laboratory.kernel(each), each.row.pc))
        for candidate, code, description in islice(trials, laboratory.allowance):
            if laboratory.run(candidate, code, description) == 1:
                laboratory.allowance = 0  # finish this round, as others may do as well, but start no other
    candidates.sort(key=lambda candidate: -candidate.score)
    return tuple(
        Suspect(
            dispatch=each.row.key.dispatch,
            pc=each.row.pc,
            instruction=each.row.instruction,
            score=round(each.score, 3),
            reason="; ".join(filter(None, (each.experiment, each.history))),
        )
        for each in candidates[:_MOST_SUSPECTS]
    )


def _from_histories(slicer: Slicer, wrong: dict[str, Array]) -> list[_Candidate]:
    bad, good = _samples(slicer, wrong)
    if not bad:
        return []
    candidates = []
    for visit in slicer.follow([*bad, *good])[0].visits.values():
        members = (visit.bits | visit.bits >> MOST_ELEMENTS) % 2**MOST_ELEMENTS
        in_bad, in_good = (members % 2 ** len(bad)).bit_count(), (members >> len(bad)).bit_count()
        if in_bad:
            history = f"behind {in_bad} of {len(bad)} wrong and {in_good} of {len(good)} right elements sampled"
            candidates.append(_Candidate(visit.row, in_bad / (len(bad) * (in_bad + in_good)) ** 0.5, history))
    return candidates


def _samples(slicer: Slicer, wrong: dict[str, Array]) -> tuple[list[Element], list[Element]]:
    """Wrong and right elements that were stored, from a few workgroups that stored wrong ones."""
    generator, owners = np.random.default_rng(0), slicer.owners

    def drawn(wanted: bool) -> list[Element]:
        places = {name: np.flatnonzero((flags == wanted) & (owners.times[name] > 0)) for name, flags in wrong.items()}
        return [Element(name, int(each)) for name, own in places.items() for each in generator.permutation(own)[:4096]]

    bad = drawn(True)
    chosen = list(dict.fromkeys(map(owners.of, bad)))[:_SAMPLED_WORKGROUPS]
    bad, good = ([each for each in own if owners.of(each) in chosen] for own in (bad, drawn(False)))
    return bad[: MOST_ELEMENTS // 2], good[: MOST_ELEMENTS // 2]


def _skipped(kernel: Kernel, pc: int) -> Iterator[tuple[bytes, str]]:
    yield NOP * (kernel.instruction_at(pc).size // len(NOP)), "leaving it out"


def _with_other_operands(kernel: Kernel, pc: int) -> Iterator[tuple[bytes, str]]:
    instruction = kernel.instruction_at(pc)
    for variant, description in _variants(instruction):
        try:
            yield encode(variant, kernel.code_object.target, kernel.wave_size), description
        except ValueError:
            continue


def _variants(instruction: Instruction) -> Iterator[tuple[Instruction, str]]:
    if mnemonics.is_transfer(instruction.name):
        return
    for role, operand in instruction.operands.items():
        if role not in ("vdst", "sdst") and operand.kind != Kind.SPECIAL:
            neighbour = operand._replace(number=operand.number ^ operand.dwords)
            yield instruction._replace(operands=instruction.operands | {role: neighbour}), f"a wrong {role}"
    if "addr" in instruction.operands:
        key = "offset0" if "2" in instruction.name.split("_")[1] else "offset"
        modifiers = instruction.modifiers | {key: instruction.modifiers.get(key, 0) + 4}
        yield instruction._replace(modifiers=modifiers), "a wrong offset"


class _Laboratory:
    def __init__(self, slicer: Slicer, judge: OutputJudge, observed: Outputs, wrong: dict[str, Array]) -> None:
        self._workload, self._judge, self._names = slicer.workload, judge, list(observed)
        self._observed, self._wrong = self._flat(observed), self._flags(wrong)
        self._signature = self._signature_of(observed, wrong)
        self._limit = 2 * slicer.outcome.instructions + 1000
        self.allowance = min(_MOST_EXPERIMENTS, _EXPERIMENT_BUDGET // self._limit)

    def kernel(self, candidate: _Candidate) -> Kernel:
        return self._workload.dispatches[candidate.row.key.dispatch].kernel

    def run(self, candidate: _Candidate, code: bytes, description: str) -> float:
        """How alike the outputs are to those observed, where 1 means the same bytes."""
        kernel = self.kernel(candidate).patched({candidate.row.pc: code})
        damaged = self._workload.with_kernel(candidate.row.key.dispatch, kernel).copy()
        try:
            if execute(damaged, threads=1, max_instructions=self._limit).findings:
                return 0.0
        except DifftestError:
            return 0.0
        outputs = {name: outputs_of(damaged)[name] for name in self._names}
        wrong = self._judge.wrong(outputs)
        flags = self._flags(wrong)
        either, both = flags | self._wrong, flags & self._wrong
        same = (self._flat(outputs) == self._observed) & both
        overlap, equal = both.sum() / either.sum(), same.sum() / either.sum()
        alike = 1 - np.abs(self._signature_of(outputs, wrong) - self._signature).sum() / 2
        likeness = 1.0 if equal == 1 else 0.9 * (0.5 * overlap + 0.3 * equal + _SIGNATURE_WEIGHT * overlap * alike)
        if likeness > candidate.likeness:
            effect = "gives exactly these wrong values" if equal == 1 else f"spoils much the same set ({overlap:.0%})"
            candidate.likeness = float(likeness)
            candidate.experiment = f"{description} {effect}" if overlap > 0.5 else ""
        return float(likeness)

    def _flat(self, outputs: Outputs) -> Array:
        return np.concatenate([bits_of(outputs[name]).astype(np.uint64) for name in self._names], axis=None)

    def _flags(self, wrong: dict[str, Array]) -> Array:
        buffers = self._judge.buffers
        return np.concatenate([wrong.get(name, np.zeros(buffers[name].data.size, bool)) for name in self._names])

    def _signature_of(self, outputs: Outputs, wrong: dict[str, Array]) -> Array:
        """How the errors are shared among orders of magnitude."""
        counts = np.zeros(41)
        for name, flags in wrong.items():
            with np.errstate(all="ignore"):
                sides = outputs[name], self._judge.buffers[name].data
                theirs, ours = (side.reshape(-1)[flags].astype(np.float64) for side in sides)
                orders = np.nan_to_num(np.log2(np.abs(theirs - ours)), nan=20).clip(-20, 20)
            counts += np.bincount(orders.astype(np.int64) + 20, minlength=len(counts))
        shares: Array = counts / max(counts.sum(), 1)
        return shares
