"""The cells of global memory. A page gets its own when a launch first touches it, from room that launches share."""

from collections.abc import Iterator

from difftest.hazards.checkers.races import inputs
from difftest.hazards.checkers.races.cells import FIRST_SHIFT, Cells, plane
from difftest.hazards.checkers.races.state import LaunchRaces
from difftest.hazards.native import tentative
from difftest.hazards.native.accesses import Piece, WaveAccess
from difftest.hazards.native.pages import PAGE, PageRecord, by_page, page_at, whole_page
from difftest.hazards.native.shadow import Shadow
from difftest.jit.control import set_bits, when
from difftest.jit.pointers import LINE, Pointer
from difftest.jit.values import U64, select
from difftest.state.records import LaunchRecord, WaveRecord
from difftest.state.windows import region_of

WRITE, READ = 0, 2  # the first of two planes: a token and an owner, for the latest write and for one read
_LARGEST_CELL = 1 << FIRST_SHIFT
_BYTES_FOR_A_BYTE = 96  # four planes with a cell for each byte, and all that the page may have outgrown


def room_for(buffers: int, size: int) -> int:
    """Enough for so many buffers, of that size in all."""
    return (size + buffers * 2 * _LARGEST_CELL) * _BYTES_FOR_A_BYTE


def cells_of(part: Piece) -> Cells:
    return Cells(page_at(part.region, part.offset).cells)


def _take(shadow: Shadow, size: U64) -> Pointer:
    run = LaunchRaces(shadow.launch_state)
    return run.room + (run.pointer + LaunchRaces.offset_of("room_used")).fetch_add(size + LINE - 1 & -LINE)


def _start(shadow: Shadow, part: Piece, page: PageRecord) -> None:
    cells = Cells(_take(shadow, U64.of(Cells.record_size)))
    cells.used, cells.shift, cells.stride = 0, FIRST_SHIFT, 0
    cells.size = whole_page(part).size + (_LARGEST_CELL - 1) & -_LARGEST_CELL
    page.cells, page.cells_of = cells.pointer, shadow.launch.number


def _move(shadow: Shadow, cells: Cells, used: U64, shift: U64) -> None:
    """To where there is room for these planes, with cells of that size."""
    stride = (cells.size >> shift) * 8
    planes = _take(shadow, stride * used.count_ones()) + -select(used.bit(WRITE), U64.of(0), stride * READ)
    for number in set_bits(used):
        place = planes + stride * number.to(U64)
        place.clear(stride)
        with when(cells.used.bit(number)):
            place.copy_from(cells.planes + cells.stride * number.to(U64), cells.stride)
    cells.shift = select(cells.used == 0, shift, cells.shift)
    cells.planes, cells.stride, cells.used = planes, stride, used


def prefetch(shadow: Shadow, access: WaveAccess) -> None:
    """The cells of scattered lanes would otherwise arrive one after the other. It needs no lock, as it never faults."""
    with when(access.is_scattered()):
        region = region_of(LaunchRecord(WaveRecord(shadow.real).launch), access.address(access.mask.trailing_zeros()))
        for lane in set_bits(select(inputs.is_input(shadow, region), U64.of(0), access.mask)):
            with when((offset := access.address(lane) - region.start) < region.writable):
                page = page_at(region, offset)
                with when(page.cells_of == shadow.launch.number):
                    cells = Cells(page.cells)
                    for number in (WRITE, WRITE + 1) if access.stores else (READ, READ + 1):
                        (plane(cells, number) + ((offset & PAGE - 1) >> cells.shift) * 8).prefetch()


def _lock_of(page: PageRecord) -> Pointer:
    return page.pointer + PageRecord.offset_of("lock")


def unlock(page: PageRecord) -> None:
    tentative.unlock(_lock_of(page))


def locked_pages(shadow: Shadow, piece: Piece) -> Iterator[tuple[Piece, PageRecord]]:
    """A run-time loop over pages, whose cells are then no other thread's. Whoever leaves it must `unlock`."""
    for part, page in by_page(piece):
        tentative.lock(shadow, _lock_of(page))
        yield part, page
        unlock(page)


def locked_parts(shadow: Shadow, piece: Piece, first_plane: int) -> Iterator[Piece]:
    """Likewise, and the cells have room for the part."""
    for part, page in locked_pages(shadow, piece):
        with when(page.cells_of != shadow.launch.number, likely=False):
            _start(shadow, part, page)
        cells = Cells(page.cells)
        used, shift = cells.used | 3 << first_plane, cells.shift.min((part.offset | part.size).trailing_zeros())
        with when((used != cells.used) | (shift != cells.shift), likely=False):
            _move(shadow, cells, used, shift)
        yield part
