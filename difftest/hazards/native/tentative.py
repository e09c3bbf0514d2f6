"""Checks on several threads, or with guesses.

Such a run is *tentative*. It stands if it finds nothing, and clusters share no byte but by reading it or coherently,
as it is then the same as a run on one thread. Otherwise its stores are undone, and one thread runs the launch again.
"""

from difftest.hazards.native.accesses import Piece, is_copied, parts, same_bytes
from difftest.hazards.native.shadow import Shadow
from difftest.jit.builder import builder
from difftest.jit.control import Variable, count, loop, when
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool
from difftest.state.records import Extent, LaunchRecord, WaveRecord

CHUNK = 1 << 14  # bytes that are saved at a time
_GOLDEN_RATIO = 0x9E37_79B9_7F4A_7C15


class Backup(Layout):
    """What some host bytes held before the launch."""

    place = Field(Pointer)
    size = Field(U64)
    copy = Field(Pointer)  # null if they were all the same, as poison is
    byte = Field(U32)


class Backups(Layout):
    slots = Field(Pointer)  # a hash table of `SavedChunk`
    slot_bits = Field(U64)
    log = Field(Pointer)
    length = Field(U64)
    room = Field(Pointer)
    used = Field(U64)


class SavedChunk(Layout):
    address = Field(U64)  # of a chunk
    is_saved = Field(U64)


def is_tentative(shadow: Shadow) -> Bool:
    return ~shadow.launch.backups.is_null()


def abandon_if(shadow: Shadow, condition: Bool) -> None:
    """The threads stop soon."""
    with when(is_tentative(shadow) & condition, likely=False):
        shadow.launch.is_abandoned = 1
        LaunchRecord(WaveRecord(shadow.real).launch).clusters = 0


def _give_way() -> None:
    builder().call("i32", "sched_yield")


def _has_threads(shadow: Shadow) -> Bool:
    return LaunchRecord(WaveRecord(shadow.real).launch).threads > 1


def lock(shadow: Shadow, word: Pointer) -> None:
    with when(_has_threads(shadow)), loop() as attempt:
        attempt.leave_if(word.replace(U64.of(0), U64.of(1)))
        _give_way()


def unlock(word: Pointer) -> None:
    word.release(U64.of(0))


def _save(backups: Backups, region: Extent, offset: U64, size: U64) -> None:
    """The buffer's bytes, and the twin's if it has its own."""
    for view in count(1 + is_copied(region).to(U32)):
        entry = Backup.nth(backups.log, (backups.pointer + Backups.offset_of("length")).fetch_add(U64.of(1)))
        entry.place, entry.size = region.host(view) + offset, size
        (entry.pointer + Backup.offset_of("byte")).copy_from(entry.place, 1)
        with when(~same_bytes(entry.place, entry.place + 1, size - 1)):
            entry.copy = backups.room + (backups.pointer + Backups.offset_of("used")).fetch_add(size)
            entry.copy.copy_from(entry.place, size)


def _save_chunk(backups: Backups, part: Piece) -> None:
    """The first thread to store there saves it, and any other waits for that."""
    offset = part.offset & -CHUNK
    address, size = part.region.start + offset, (part.region.writable - offset).min(CHUNK)
    number = Variable(address * _GOLDEN_RATIO >> 64 - backups.slot_bits)
    with loop() as search:
        slot = SavedChunk.nth(backups.slots, number.value)
        is_saved = slot.pointer + SavedChunk.offset_of("is_saved")
        with when(slot.pointer.acquire() == 0), when(slot.pointer.replace(U64.of(0), address)):
            _save(backups, part.region, offset, size)
            is_saved.release(U64.of(1))
        with when(slot.pointer.acquire() == address):
            search.leave_if(is_saved.acquire() != 0)
            _give_way()
            search.repeat()
        number.value = number.value + 1 & (U64.of(1) << backups.slot_bits) - 1


def back_up(shadow: Shadow, piece: Piece) -> Bool:
    """Before a store. Returns whether that may be made: if the host could see it, it could not be undone."""
    is_seen = is_tentative(shadow) & (piece.region.is_shared != 0)
    abandon_if(shadow, is_seen)
    with when(is_tentative(shadow) & ~is_seen):
        for part in parts(piece, CHUNK):
            _save_chunk(Backups(shadow.launch.backups), part)
    return ~is_seen
