"""Keeps recent dispatches laid out in memory. A program launches the same few again and again, with other arguments."""

from typing import NamedTuple

from difftest.machine.address_space import AddressSpace, Packet
from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.machine.monitoring import Monitor
from difftest.machine.services.memory import services_of
from difftest.machine.translator import Translation
from difftest.workload.arguments import pack_arguments
from difftest.workload.model import Dispatch

_MOST_KEPT = 128
_MOST_BYTES_IN_CLUSTER = 1 << 20  # a larger one takes longer to run than to lay out
_WORTH_THREADS = 20_000  # instructions; waking a thread takes about as long


class Layouts(NamedTuple):
    launch: ResidentLaunch
    cluster: ResidentCluster | None = None
    was_short: bool = False
    watch: object = None  # a monitor's


class Repeats:
    """Both tables have the least recently used first."""

    def __init__(self, space: AddressSpace, threads: int) -> None:
        self._space, self._threads = space, threads
        self._packets: dict[object, Packet] = {}
        self._layouts: dict[object, Layouts] = {}

    def packet_for(self, dispatch: Dispatch) -> Packet:
        """It goes back by `keep_packet`."""
        if old := self._packets.get(dispatch.shape):
            kernarg = pack_arguments(dispatch, self._space.buffer_addresses)
            del self._packets[dispatch.shape]
            if len(kernarg) == len(old.kernarg) and not services_of(dispatch, kernarg):
                return old.refilled(dispatch, kernarg)
            self._space.release(old)
        return self._space.prepare(dispatch, 0)

    def keep_packet(self, packet: Packet) -> None:
        if packet.services:  # their memory must start as zeros
            self._space.release(packet)
            return
        self._packets[packet.dispatch.shape] = packet
        if len(self._packets) > _MOST_KEPT:
            self._space.release(self._packets.pop(next(iter(self._packets))))

    def layouts_for(self, packet: Packet, translation: Translation) -> Layouts:
        kept = self._layouts.pop((translation, packet.dispatch.shape), None)
        return kept or Layouts(ResidentLaunch(packet, self._space, translation, self._threads))

    def keep_layouts(
        self, launch: ResidentLaunch, cluster: ResidentCluster | None, instructions: int, monitor: Monitor | None
    ) -> None:
        """Of a launch that ran whole and to its end."""
        kept = cluster if cluster and cluster.size <= _MOST_BYTES_IN_CLUSTER else None
        was_short = instructions < _WORTH_THREADS
        watch = monitor.worth_keeping(kept) if monitor and kept and was_short else None
        self._layouts[launch.translation, launch.dispatch.shape] = Layouts(launch, kept, was_short, watch)
        if len(self._layouts) > _MOST_KEPT:
            del self._layouts[next(iter(self._layouts))]

    def forget(self) -> None:
        self._layouts.clear()
        while self._packets:
            self._space.release(self._packets.pop(next(iter(self._packets))))
