"""A running digest of what a launch stores to global memory, so that two runs can be compared without traces."""

from dataclasses import dataclass
from typing import ClassVar

from difftest.jit.control import Variable, count, set_bits, when
from difftest.jit.pointers import Pointer, spilled
from difftest.jit.values import U8, U32, U64
from difftest.state.hooks import LaneAccess, Space
from difftest.state.step import Hook, WaveStep

_ODD = 0x9E37_79B9_7F4A_7C15


def _mixed(digest: U64, word: U64) -> U64:
    product = (digest ^ word) * _ODD
    return product ^ product >> 29


def _of_bytes(address: U64, data: Pointer, size: U32) -> U64:
    digest = Variable(_mixed(size.to(U64), address))
    for index in count(size // 4):
        digest.value = _mixed(digest.value, data.item(U32, index).to(U64))
    for index in count(size % 4):
        digest.value = _mixed(digest.value, data.item(U8, index + (size & ~3)).to(U64))
    return digest.value


@dataclass(frozen=True)
class DigestHook(Hook):
    watches_alu: ClassVar[bool] = False

    def accessed_by_lane(self, step: WaveStep, access: LaneAccess, store: bool) -> None:
        if store and access.space is Space.GLOBAL:
            addresses, total = spilled(access.addresses), Variable(U64.of(0))
            for lane in set_bits(access.mask):  # a sum, so that the host can work on several lanes at once
                data = access.data + lane * access.stride
                total.value += _of_bytes(addresses.item(U64, lane), data, U32.of(access.size))
            with when(access.mask != 0):
                step.launch.store_digest = _mixed(step.launch.store_digest, total.value)

    def accessed_by_wave(
        self, step: WaveStep, space: Space, address: U64, size: U32, data: Pointer, store: bool
    ) -> None:
        if store and space is Space.GLOBAL:
            step.launch.store_digest = _mixed(step.launch.store_digest, _of_bytes(address, data, size))
