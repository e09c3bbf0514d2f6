"""Buffers that a launch only reads. No load from those can race, so none has to be recorded.

A tentative run takes a buffer for one if its first clusters do not store to it. It is abandoned if a later one does.
"""

from difftest.hazards.checkers.races.state import WaveRaces
from difftest.hazards.native.shadow import Shadow, Trait
from difftest.hazards.native.tentative import abandon_if, is_tentative
from difftest.jit.control import when
from difftest.jit.values import U32, U64, Bool
from difftest.state.records import Cluster, Extent, LaunchRecord, WaveRecord

_MAY_SYNCHRONISE = Trait.SCOPED | Trait.ATOMIC | Trait.COHERENT | Trait.ACQUIRES | Trait.IS_AWAITED


def _mark(shadow: Shadow, stores: bool) -> U64:
    return shadow.launch.number << 1 | int(stores)


def _claim(shadow: Shadow, region: Extent, stores: bool) -> None:
    """The first thread to do so decides for the launch."""
    place = region.pointer + Extent.offset_of("use")
    with when((old := place.acquire()) >> 1 != shadow.launch.number, likely=False):
        place.replace(old, _mark(shadow, stores))


def is_plain(shadow: Shadow, traits: U32) -> Bool:
    return (traits & _MAY_SYNCHRONISE == 0) & (WaveRaces(shadow.state).cleared == 0)


def is_input(shadow: Shadow, region: Extent) -> Bool:
    return (region.use == _mark(shadow, False)) | (region.writable == 0)


def note_load(shadow: Shadow, region: Extent) -> None:
    wave = WaveRecord(shadow.real)
    is_late = Cluster(wave.cluster).index >= LaunchRecord(wave.launch).threads.to(U64)
    with when(is_tentative(shadow) & is_late & (shadow.launch.guesses_inputs != 0) & (region.is_shared == 0)):
        _claim(shadow, region, False)


def note_store(shadow: Shadow, region: Extent) -> None:
    _claim(shadow, region, True)
    with when(is_input(shadow, region), likely=False):
        shadow.launch.guesses_inputs = 0
        abandon_if(shadow, Bool.of(1))
