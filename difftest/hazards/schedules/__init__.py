"""Runs a kernel with another timing that hardware may have: waves in another order, and results that land late."""

import ctypes
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError
from difftest.hazards.schedules.instrument import Postponer
from difftest.hazards.schedules.records import ClusterTiming, Order, WaveTiming
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.machine.monitoring import Monitor

_NAME = re.compile(r"(lockstep|forward|reversed)|random(?::(\d{1,9}))?", re.ASCII)


@dataclass(frozen=True)
class Schedule:
    order: Order
    seed: int = 0
    tamed: Collection[tuple[int, int]] = ()  # by dispatch and pc: waves keep in step there, and results land at once
    orders_workgroups: bool = True

    @classmethod
    def named(cls, name: str) -> "Schedule":
        if not (match := _NAME.fullmatch(name)):
            raise BadInputError(f"a schedule is lockstep, forward, reversed or random:SEED, not {name!r}")
        return cls(Order[match[1].upper()]) if match[1] else cls(Order.RANDOM, int(match[2] or 1))

    def __str__(self) -> str:
        return self.order.name.lower() + f":{self.seed}" * (self.order is Order.RANDOM)

    def monitor(self, checks: Sequence[Any]) -> Monitor:
        return _Timekeeper(self)


class _Timekeeper(Monitor):
    instrument = Postponer

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def start_launch(self, launch: ResidentLaunch, kept: object = None) -> None:
        schedule, self._kept = self._schedule, list[NDArray[np.uint8]]()
        self._tamed = zeros(launch.translation.text_size // 4)
        for dispatch, pc in schedule.tamed:
            if dispatch == launch.number:
                self._tamed[(pc - launch.translation.text_address) // 4] = 1
        if schedule.orders_workgroups and schedule.order is Order.REVERSED:
            launch.reorder(np.arange(launch.clusters)[::-1])
        elif schedule.orders_workgroups and schedule.order is Order.RANDOM:
            launch.reorder(np.random.default_rng(schedule.seed).permutation(launch.clusters))

    def attach(self, cluster: ResidentCluster) -> None:
        self._kept.append(zeros(ClusterTiming.record_size + len(cluster.waves) * WaveTiming.record_size))
        group = ClusterTiming.at(address_of(self._kept[-1]))
        group.waves, group.wave_count = ctypes.addressof(group) + ClusterTiming.record_size, len(cluster.waves)
        group.order, group.seed, group.tamed = self._schedule.order, self._schedule.seed, address_of(self._tamed)
        for index, wave in enumerate(cluster.waves):
            wave.shadow = group.waves + index * WaveTiming.record_size
            timing = WaveTiming.at(wave.shadow)
            timing.real, timing.group, timing.index = ctypes.addressof(wave), ctypes.addressof(group), index
