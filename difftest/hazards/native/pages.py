"""What the checks keep for each 4 KiB of a buffer, so that a launch pays only for the memory that it touches."""

from collections.abc import Iterator

from difftest.hazards.native.accesses import Piece, parts
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U64, Bool
from difftest.state.records import Extent

PAGE_BITS = 12
PAGE = 1 << PAGE_BITS


class PageRecord(Layout):
    """It lasts as long as its buffer."""

    written_in = Field(U64)  # the buffer's epoch in which none of it differed in the twin
    compared_in = Field(U64)  # the launch that last looked whether that is so
    lock = Field(U64)  # these are the race checker's
    cells_of = Field(U64)  # a launch
    cells = Field(Pointer)


def table_bytes(size: int) -> int:
    return -(-size // PAGE) * PageRecord.record_size


def page_at(region: Extent, offset: U64) -> PageRecord:
    return PageRecord.nth(region.pages, offset >> PAGE_BITS)


def is_written(region: Extent, address: U64) -> Bool:
    """Whether all of its page is known to be."""
    return page_at(region, address - region.start).written_in == region.epoch


def whole_page(part: Piece) -> Piece:
    offset = part.offset & -PAGE
    return Piece(part.region.start + offset, offset, (part.region.writable - offset).min(PAGE), part.region)


def by_page(piece: Piece) -> Iterator[tuple[Piece, PageRecord]]:
    """A run-time loop."""
    for part in parts(piece, PAGE):
        yield part, page_at(piece.region, part.offset)
