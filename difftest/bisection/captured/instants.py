"""Judges a dump of stopped waves, by finding the emulated wave and step that each is most like."""

from collections.abc import Container
from itertools import islice
from typing import NamedTuple

import numpy as np

from difftest.analysis.describe import suspect_at
from difftest.analysis.evidence import Evidence
from difftest.analysis.history import RegisterHistory
from difftest.analysis.observations import Difference
from difftest.analysis.remarks import Alignment, Note, Obstacle
from difftest.analysis.rounding import words_apart
from difftest.analysis.taints import Taints
from difftest.bisection.captured.variation import returning_atomic
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import ALL_LANES, Array, lane_flags
from difftest.trace.importers.debug_agent import Dump, StoppedWave
from difftest.trace.wave import Wave, Waves

_MOST_VISITS = 256


class _Moment(NamedTuple):
    """One emulated wave just before a step. Only lanes that it wrote, and that hold no part of a pointer, count."""

    wave: Wave
    position: int
    history: RegisterHistory
    values: dict[str, tuple[Array, Array]]  # with flags for the lanes that count
    rounded: Container[str] = ()


def judge_dump(ours: Waves, moved: Waves, dump: Dump) -> Evidence:
    """`moved` is the same run at other addresses, which shows the values that depend on those."""
    suspects, strays, compared = [], [], 0
    for pc in dict.fromkeys(pc for pc, _ in dump.waves):
        stopped = [wave for own, wave in dump.waves if own == pc]
        moments, is_all = _moments(ours, moved, pc, list(stopped[0].registers))
        if not moments:
            strays.append(
                Evidence(obstacle=Obstacle("stray-wave", wave=stopped[0].name, pc=pc), notes=[Note("stray-wave")])
            )
            continue
        for wave in stopped:
            moment = min(moments, key=lambda each: len(_differing(each, wave)))
            moment = _without_what_may_differ(moment) if _differing(moment, wave) else moment
            differing = _differing(moment, wave)
            compared += sum(int(counting.sum()) for _, counting in moment.values.values())
            if differing and not is_all:
                return Evidence(obstacle=Obstacle("many-visits", wave=wave.name, visits=_MOST_VISITS, pc=pc))
            # Its returns may make it more like another wave, or another visit, than its own.
            if differing and (atomic := returning_atomic(ours, ours.workgroup_of(moment.wave.number))):
                strays.append(Evidence(obstacle=Obstacle("unlike-after-atomic", wave=wave.name, atomic=atomic)))
                continue
            for name, lane in differing:
                lanes = ALL_LANES if lane is None else 1 << lane
                producer = moment.history.before(moment.position, name, lanes).producer or 0
                suspects.append((producer, wave.name, moment, name, lane, wave))
    if not suspects:
        return strays[0] if strays else Evidence(obstacle=Obstacle("one-instant", values=compared))
    first = min(suspects, key=lambda suspect: suspect[:2])
    differences = [
        Difference(
            name, lane, (f"{moment.values[name][0][lane or 0]:#010x}", f"{wave.registers[name][lane or 0]:#010x}")
        )
        for *key, moment, name, lane, wave in suspects
        if tuple(key) == first[:2]
    ]
    producer, name, moment = first[:3]
    return suspect_at(moment.wave, producer, "value", differences, Alignment("wave-of-dump", wave=name))


def _moments(ours: Waves, moved: Waves, pc: int, names: list[str]) -> tuple[list[_Moment], bool]:
    """Also says whether they are all the visits."""
    moments: list[_Moment] = []
    for number, twin in enumerate(ours.matches_in(moved).tolist()):
        wave = ours[number]
        history, other = RegisterHistory(wave), RegisterHistory(moved[twin])
        for position in (
            first + int(at) for first, pcs in wave.pcs(0, wave.length) for at in np.flatnonzero(pcs == pc)
        ):
            if len(moments) == _MOST_VISITS:
                return moments, False
            values = {}
            for name in names:
                value = history.before(position, name)
                counting = lane_flags(value.written, len(value.values)) & (
                    value.values == other.before(position, name).values
                )
                values[name] = (value.values[:1], counting[:1]) if value.scalar else (value.values, counting)
            moments.append(_Moment(wave, position, history, values))
    return moments, True


def _without_what_may_differ(moment: _Moment) -> _Moment:
    """Clocks and ids, rounding, and loads that may not have arrived because nothing has read them yet."""
    wave, unread = moment.wave, set[str]()
    taints = Taints.at_start(wave)
    for row in islice(wave.executed(), moment.position):
        taints = taints.after(row)
        unread.difference_update(row.reads, row.writes)
        unread.update(row.writes if facts_of(row.instruction).is_load else ())
    values = {name: own for name, own in moment.values.items() if name not in taints.opaque.keys() | unread}
    return moment._replace(values=values, rounded=taints.rounded)


def _differing(moment: _Moment, wave: StoppedWave) -> list[tuple[str, int | None]]:
    return [
        (name, lane if len(values) > 1 else None)
        for name, (values, counting) in moment.values.items()
        if len(wave.registers.get(name, ())) == len(values)
        for lane in np.flatnonzero(
            counting & words_apart(values, wave.registers[name], name in moment.rounded)
        ).tolist()
    ]
