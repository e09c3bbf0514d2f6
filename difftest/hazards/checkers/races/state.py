"""What the race checker keeps for a launch and for a wave, and what it reports."""

from enum import IntEnum

from difftest.hazards.native.shadow import QUEUES
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64

MOST_IDLE_LOADS = 16  # sites, for a wave
SYNC_WORDS = 64  # clocks that a workgroup's flags share


class Encounter(IntEnum):
    IN_LDS = 0
    IN_GLOBAL_MEMORY = 1
    TAKEN_FOR_FLAG = 2  # no problem, if both accesses are atomic
    SHARED_WORD = 3  # no problem, as both are


class LaunchRaces(Layout):
    number = Field(U64)  # of the launch on its device, from 1
    room = Array(Pointer, 2)  # where the next buffer's cells go, in small pages or in huge ones
    released = Field(Pointer)  # for each cluster, what it knew to be complete when it last released
    roles = Field(Pointer)  # a dword for each site
    heeded_loads = Field(Pointer)  # a byte for each site: whether it has raced, and was not idle
    time = Field(U32)  # releases so far
    meetings = Array(U32, 2)  # the times of the latest arrivals at the grid's barrier, by the parity of its phase
    releases_issued = Field(U32)  # a release covers what other waves had only issued before a barrier
    releases_plainly = Field(U32)  # an atomic store to the device has no mark


class WaveRaces(Layout):
    lds_cells = Field(Pointer)  # these three are its workgroup's
    read_log = Field(Pointer)
    sync_words = Field(Pointer)
    issued_before_store = Array(U32, QUEUES)  # its latest
    idle_sites = Array(U32, MOST_IDLE_LOADS)
    idle_count = Field(U32)
    stores_followed = Field(U64)  # the log's count of stores, when it last knew them all to be complete
    horizon = Field(U32)  # in a cluster's first wave: the time of the latest release that the cluster has acquired
