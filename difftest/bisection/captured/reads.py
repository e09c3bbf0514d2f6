"""Judges the register values that a log shows each instruction reading. By then, any load of them has arrived."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from difftest.analysis.describe import suspect_at
from difftest.analysis.evidence import Evidence
from difftest.analysis.history import RegisterHistory
from difftest.analysis.observations import Difference
from difftest.analysis.remarks import Alignment
from difftest.analysis.rounding import words_apart
from difftest.analysis.taints import Taints
from difftest.bisection.captured.paths import judge_paths
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array, lane_flags, mask_of
from difftest.trace.executed import Executed
from difftest.trace.importers.paths import PathCapture, Reads
from difftest.trace.row import Write
from difftest.trace.wave import Wave, Waves

_MOST_WRONG_WAVES = 16
_VOTING_STEPS = 256


@dataclass
class _Match:
    """How far an emulated wave reads what a captured one does."""

    wave: Wave
    position: int = 0  # in the log
    row: int = 0
    values: int = 0  # that agree
    differences: list[Difference] = field(default_factory=list)


def judge_reads(ours: Waves, moved: Waves, capture: PathCapture) -> Evidence:
    """`moved` is the same run at other addresses."""
    twins, suspects, values = ours.matches_in(moved).tolist(), [], 0
    numbers = list(range(len(twins)))
    for name, reads in capture.reads.items():
        matches = []
        for number in numbers:
            matches.append(_follow(ours[number], moved[twins[number]], capture.waves[name], reads))
            if matches[-1].position == len(capture.waves[name]):
                break
        best = max(matches, key=lambda match: (match.position, match.values))
        numbers.append(numbers.pop(numbers.index(best.wave.number)))  # waves tend to be logged in order
        values += best.values
        suspects += [suspect] if (suspect := _producer(best, name)) else []
        if len(suspects) == _MOST_WRONG_WAVES:
            break
    return min(suspects, key=_likeliest_first) if suspects else judge_paths(ours, capture, values)


def _likeliest_first(suspect: Evidence) -> tuple[bool, int]:
    """A load may only bring in what another wave got wrong."""
    assert suspect.site
    return facts_of(suspect.site.instruction).is_load, suspect.site.step


def _producer(match: _Match, name: str) -> Evidence | None:
    """None also if the launch set the register, as the emulated wave is then just another."""
    if not match.differences:
        return None
    history, register = RegisterHistory(match.wave), match.differences[0].location
    differences = [each for each in match.differences if each.location == register]
    lanes = mask_of(np.array([each.lane or 0 for each in differences]))
    if (producer := history.before(match.row, register, lanes).producer) is None:
        return None
    doubt = Alignment("wave-of-log", step=match.row, wave=name)
    return suspect_at(match.wave, producer, "value", differences, doubt)


def _aligned(wave: Wave, offsets: list[int]) -> Iterator[tuple[Executed, int | None]]:
    """Each row with its place in the log, which may leave out waits, for as long as both take the same path."""
    place = 0
    for row in wave.executed():
        if place < len(offsets) and row.pc - wave.dispatch.entry == offsets[place]:
            yield row, place
            place += 1
        elif place < len(offsets) and (facts_of(row.instruction).is_inert or facts_of(row.instruction).is_barrier):
            yield row, None
        else:
            return


def _bases(wave: Wave, offsets: list[int], reads: list[Reads]) -> dict[str, int]:
    """The log numbers the registers of a whole SIMD. The wave's first of each file is the one that fits best."""
    votes = {file: Counter[int]() for file in "vs"}
    for row, place in _aligned(wave, offsets[:_VOTING_STEPS]):
        for file, number in reads[place] if place is not None else ():
            votes[file].update({number - int(name[1:]) for name in row.reads if name[0] == file and name[1:].isdigit()})
    leaders = {file: [*own.most_common(2), (0, 0), (0, 0)] for file, own in votes.items()}
    return {file: own[0][0] for file, own in leaders.items() if own[0][1] > own[1][1]}


class _Registers:
    """One wave's, with flags for the lanes that it has been given or has written."""

    def __init__(self, wave: Wave) -> None:
        self._lanes = wave.dispatch.wave_size
        self.held: dict[str, tuple[Array, Array]] = {}
        self.write(wave.row(0).state or {})

    def write(self, writes: dict[str, Write]) -> None:
        for name, write in writes.items():
            values, known = self.held.setdefault(name, (np.zeros(self._lanes, np.uint32), np.zeros(self._lanes, bool)))
            flags = lane_flags(write.lanes, self._lanes)
            np.copyto(values, write.values, where=flags)
            known |= flags


def _follow(wave: Wave, twin: Wave, offsets: list[int], reads: list[Reads]) -> _Match:
    match, bases, ours, moved = _Match(wave), _bases(wave, offsets, reads), _Registers(wave), _Registers(twin)
    taints, unidentifying = Taints.at_start(wave), _same_in_every_wave(wave)
    for (row, place), other in zip(_aligned(wave, offsets), twin.executed(), strict=False):
        for (file, number), by_lane in reads[place].items() if place is not None else ():
            name = f"{file}{number - bases[file]}" if file in bases else ""
            if name not in row.reads or name not in ours.held or name in taints.opaque:
                continue
            values, known = ours.held[name]
            lanes = np.array([lane for lane in by_lane if lane < len(values)], np.int64)
            lanes = lanes[(known & (values == moved.held.get(name, (values,))[0]))[lanes]]
            theirs = np.array([by_lane[lane] for lane in lanes.tolist()], np.uint32)
            apart = lanes[words_apart(values[lanes], theirs, name in taints.rounded)].tolist()
            match.values += len(lanes) - len(apart)
            if apart and name in unidentifying:  # the runtime's own, such as a scratch descriptor
                taints = taints._replace(opaque={**taints.opaque, name: "a difference"})
                continue
            match.differences += [
                Difference(name, lane if file == "v" else None, (f"{values[lane]:#010x}", f"{by_lane[lane]:#010x}"))
                for lane in apart
            ]
        match.row = row.step
        if match.differences:
            break
        match.position += place is not None
        unidentifying -= row.writes.keys()
        taints = taints.after(row)
        ours.write(row.writes)
        moved.write(other.writes)
    return match


def _same_in_every_wave(wave: Wave) -> set[str]:
    """Of the SGPRs that the launch sets."""
    numbers = wave.waves.waves_of(wave.key.dispatch)
    first, last = (wave.waves[number].row(0).state or {} for number in (numbers[0], numbers[-1]))
    return {name for name, write in first.items() if write.scalar and write.values[0] == last[name].values[0]}
