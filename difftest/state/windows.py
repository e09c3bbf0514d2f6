"""Finds the host memory behind guest addresses. Each is checked against that, to the byte, before it is used."""

from collections.abc import Callable
from typing import NamedTuple

from difftest.jit.control import Variable, block, when
from difftest.jit.pointers import Pointer, spilled
from difftest.jit.values import U32, U64, Int
from difftest.state.hooks import LaneAccess, Space
from difftest.state.patterns import Window
from difftest.state.records import REGION_GUESSES, REGION_SPACING_BITS, Extent, LaunchRecord
from difftest.state.region_search import regions_around
from difftest.state.replaceable import replaceable
from difftest.state.step import WaveStep

Visitor = Callable[[Pointer, Int, U64], None]  # gets a host base, each lane's offset from it, and the lanes concerned


class Span(NamedTuple):
    host: Pointer
    size: U64  # the bytes that may be touched from there on


def region_of(launch: LaunchRecord, address: U64) -> Extent:
    """The last that starts at or below the address. Of those that compete for a guess, the largest in use gets it."""
    guess = launch.region_guesses + (address >> REGION_SPACING_BITS & REGION_GUESSES - 1) * 8
    found = Variable(guess.load(Pointer))
    with when(address - Extent(found.value).start >= Extent(found.value).size, likely=False):
        guessed_size = Extent(found.value).size
        below, _ = regions_around(launch, address, missing=found.value)
        found.value = below.pointer
        with when(Extent(found.value).size > guessed_size):
            guess.store(found.value)
    return Extent(found.value)


def span(step: WaveStep, space: Space, address: U64, store: bool) -> Span:
    """For an access that the wave makes as a whole."""
    host, start, size = window_at(step, space, store, address)
    return Span(host + (address - start), size.saturating_sub(address - start))


@replaceable
def lds_window(step: WaveStep) -> Span:
    return Span(step.wave.lds, step.wave.lds_size.to(U64))


def _fitting(offsets: Int, size: int, limit: Int) -> U64:
    return (offsets < limit.saturating_sub(size - 1).to(type(offsets))).mask()


def visit(step: WaveStep, access: LaneAccess, store: bool, visitor: Visitor) -> U64:
    """Calls the visitor for the lanes whose addresses are good, and returns the others."""
    addresses, mask, size = access.addresses, access.mask, access.size
    if access.space is not Space.GLOBAL:
        host, limit = lds_window(step) if access.space is Space.LDS else (step.wave.scratch, step.wave.scratch_size)
        good = mask & _fitting(addresses, size, limit)
        offsets = addresses if access.space is Space.LDS else addresses.to(U32) + step.lane_ids * limit.to(U32)
        visitor(host, offsets, good)
        return mask & ~good
    by_lane = spilled(addresses)

    def visit_region(lanes: U64) -> U64:
        region = region_of(step.launch, by_lane.item(U64, lanes.trailing_zeros()))
        offsets = addresses.to(U64) - region.start
        good = lanes & _fitting(offsets, size, region.writable if store else region.readable)
        visitor(region.host(step.launch.view, store), offsets, good)
        return good

    # The lanes nearly always share a buffer, so this loop nearly always runs once.
    left, wild = Variable(mask), Variable(U64.of(0))
    with block() as regions:
        regions.leave_if(left.value == 0)
        first, good = left.value & -left.value, visit_region(left.value)
        wild.value |= (left.value if step.attempt else first) & ~good
        if not step.attempt:
            left.value &= ~(good | first)
            regions.repeat()
    return wild.value


def window_at(step: WaveStep, space: Space, store: bool, address: U64) -> Window:
    if space is Space.LDS:
        host, size = lds_window(step)
        return host, U64.of(0), size
    region = region_of(step.launch, address)
    return region.host(step.launch.view, store), region.start, region.writable if store else region.readable
