"""Keeps recent dispatches laid out in memory. A program launches the same few again and again, with other arguments."""

import itertools
from collections.abc import Mapping
from operator import attrgetter

from difftest.machine.address_space import AddressSpace, Packet
from difftest.machine.services.memory import declares_services, services_of
from difftest.machine.threads import LaunchRun
from difftest.workload.arguments import ArgumentLayout
from difftest.workload.model import Dispatch, DispatchShape

_MOST_KEPT = 128


class Repeat:
    """What is left of earlier dispatches of one shape."""

    def __init__(self, shape: DispatchShape) -> None:
        self.shape, self.last_use = shape, 0
        self.packet: Packet | None = None
        self.run: LaunchRun | None = None  # only one that ran whole and to its end

    def keep(self, packet: Packet) -> Packet:
        self.packet, self._layout = packet, ArgumentLayout(packet.dispatch)
        self._arguments = packet.blocks.mappings[0].data.data[: len(packet.kernarg)]
        self._declares_services = declares_services(packet.dispatch.kernel)
        return packet

    def refilled(self, dispatch: Dispatch, addresses: Mapping[str, int]) -> Packet | None:
        """The packet, unless this dispatch needs other memory."""
        if not (packet := self.packet) or (kernarg := self._layout.pack(dispatch.args, addresses)) is None:
            return None
        if self._declares_services and services_of(dispatch, kernarg):
            return None
        packet.dispatch, packet.kernarg, self._arguments[:] = dispatch, kernarg, kernarg
        return packet


class Repeats:
    def __init__(self, space: AddressSpace) -> None:
        self._space, self._uses = space, itertools.count()
        self._kept: dict[DispatchShape, Repeat] = {}

    def of(self, dispatch: Dispatch) -> Repeat:
        if not (repeat := self._kept.get(shape := dispatch.shape)):
            if len(self._kept) == _MOST_KEPT:
                self.release_packet(self._kept.pop(min(self._kept.values(), key=attrgetter("last_use")).shape))
            repeat = self._kept[shape] = Repeat(shape)
        repeat.last_use = next(self._uses)
        return repeat

    def new_packet(self, repeat: Repeat, dispatch: Dispatch) -> Packet:
        self.release_packet(repeat)
        return repeat.keep(self._space.prepare(dispatch, 0))

    def release_packet(self, repeat: Repeat) -> None:
        if repeat.packet:
            self._space.release(repeat.packet)
            repeat.packet = None

    def forget(self) -> None:
        for repeat in sorted(self._kept.values(), key=attrgetter("last_use")):
            self.release_packet(repeat)
        self._kept.clear()
