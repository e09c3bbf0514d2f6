"""What the race checker keeps for a launch and for a wave, and what it reports."""

from enum import IntEnum, IntFlag

from difftest.hazards.native.shadow import QUEUES
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64

MOST_IDLE_LOADS = 16  # sites, for a wave
SYNC_WORDS = 64  # clocks that a workgroup's flags share
KEPT_RELEASES = 4  # of each cluster


class Encounter(IntEnum):
    IN_LDS = 0
    IN_GLOBAL_MEMORY = 1
    IN_CACHE = 2  # the two are in order, but the data may not get from one to the other
    TAKEN_FOR_FLAG = 3  # no problem, if both accesses are atomic
    SHARED_WORD = 4  # no problem, as both are


class Lack(IntFlag):
    """What keeps a store from a later access. The bits below these are the stale members of `Cache`."""

    WRITE_BACK = 8
    WAIT = 16


class LaunchRaces(Layout):
    room = Field(Pointer)  # for the cells of global memory
    room_used = Field(U64)
    _own_cache_line = Array(U64, 8)
    releases = Field(Pointer)
    release_plane = Field(U64)  # bytes
    roles = Field(Pointer)  # a dword for each site
    heeded_loads = Field(Pointer)  # a byte for each site: whether it has raced, and was not idle
    time = Field(U32)  # releases so far
    meetings = Array(U32, 2)  # the times of the latest arrivals at the grid's barrier, by the parity of its phase
    releases_issued = Field(U32)  # a release covers what other waves had only issued before a barrier
    releases_plainly = Field(U32)  # an atomic store to the device has no mark
    keeps_stores = Field(U32)  # a die's cache does, until it is written back
    orders_workgroup = Field(U32)  # a barrier is enough for its waves to see each other's stores


class ClusterRaces(Layout):
    written_back = Field(Pointer)  # the first half of a clock, as is the next
    spare = Field(Pointer)
    horizon = Field(U32)
    scalar_fresh = Field(U32)
    far_fresh = Field(U32)


class NearCache(Layout):
    """A workgroup's, or a wave's if those may be on different compute units."""

    seen = Field(Pointer)  # what was known to be complete when it was last invalidated
    fresh = Field(U32)


class WaveRaces(Layout):
    lds_cells = Field(Pointer)  # these three are its workgroup's
    read_log = Field(Pointer)
    sync_words = Field(Pointer)
    issued_before_store = Array(U32, QUEUES)  # its latest
    idle_sites = Array(U32, MOST_IDLE_LOADS)
    idle_count = Field(U32)
    stores_followed = Field(U64)  # the log's count of stores, when it last knew them all to be complete
    group = Field(Pointer)
    near_cache = Field(Pointer)
    barrier = Field(U32)  # the site of the last that it has passed
    cleared = Field(U32)  # the caches that it has invalidated since its last access
    write_back = Field(U64)  # the token of one that it has not waited for
    writing_back = Field(Pointer)  # what that covers
