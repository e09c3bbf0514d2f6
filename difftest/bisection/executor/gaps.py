"""How two sides' snapshots at one cut differ."""

from dataclasses import dataclass, field

import numpy as np

from difftest.analysis.elements import OutputJudge
from difftest.analysis.rounding import words_apart
from difftest.bisection.executor.prober import Look, Prober, Snapshot
from difftest.bisection.side import Crash
from difftest.trace.arrays import Array


@dataclass
class Unobserved:
    registers: dict[int, dict[str, Array]] = field(default_factory=dict)  # by wave, flags for the lanes
    memory: dict[str | None, Array] = field(default_factory=dict)  # offsets of bytes, by buffer; None is LDS
    strayed: list[int] = field(default_factory=list)  # waves that got to the cut on one side only
    crash: str = ""
    is_torn: bool = False  # the dump's own barrier did not hold there

    def __bool__(self) -> bool:
        return bool(self.registers or self.memory or self.strayed or self.crash or self.is_torn)

    def is_like(self, other: "Unobserved") -> bool:
        """Not in its lanes or bytes, which may depend on a run's addresses."""
        return self._outline() == other._outline()

    def _outline(self) -> tuple[object, ...]:
        return bool(self.crash), self.is_torn, self.strayed, self.memory.keys(), self.registers.keys()


def bytes_of_side(look: Look, side: int, buffer: str | None) -> Array:
    snapshot = look[1 + side]
    assert isinstance(snapshot, Snapshot)
    return snapshot.bytes_of(buffer)


class GapFinder:
    def __init__(self, prober: Prober, judge: OutputJudge) -> None:
        self._prober, self._judge = prober, judge

    def find(self, look: Look, loosely: bool) -> Unobserved:
        """`loosely` lets values that depend on approximate results differ a little."""
        site, ours, theirs = look[:3]
        if isinstance(theirs, Crash):
            return Unobserved(crash=theirs.reason)
        gap, rounded = Unobserved(strayed=sorted(ours.registers.keys() ^ theirs.registers.keys())), set[str]()
        gap.is_torn = theirs.is_torn and not ours.is_torn
        for wave, path in enumerate(self._prober.paths):
            cut = min(path.cut_at(site), len(path.rows) - 1)
            loose = path.taints[cut].rounded.keys() if loosely else frozenset[str]()
            rounded |= loose
            differing = {
                name: words_apart(values, theirs.registers[wave][name], name in loose)
                for name, values in (ours.registers.get(wave, {}) if wave in theirs.registers else {}).items()
                if name not in path.taints[cut].opaque and not np.array_equal(values, theirs.registers[wave][name])
            }
            if differing := {name: lanes for name, lanes in differing.items() if lanes.any()}:
                gap.registers[wave] = differing
        if ours.lds is not None and theirs.lds is not None:
            apart = np.flatnonzero(words_apart(ours.lds, theirs.lds, "lds" in rounded))
            gap.memory |= _differing_bytes(look, None, apart, 4)
        for name, places in look.differing.items():
            values = theirs.outputs[name][places], ours.outputs[name][places]
            wrong = self._judge.rejects(name, places, *values, exactly="global" not in rounded)
            gap.memory |= _differing_bytes(look, name, places[wrong], values[0].itemsize)
        return gap


def _differing_bytes(look: Look, buffer: str | None, elements: Array, size: int) -> dict[str | None, Array]:
    offsets = (size * elements[:, None] + np.arange(size)).ravel()
    offsets = offsets[bytes_of_side(look, 0, buffer)[offsets] != bytes_of_side(look, 1, buffer)[offsets]]
    return {buffer: offsets} if len(offsets) else {}
