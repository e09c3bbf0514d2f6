"""Most stores to global memory are plain, and go to bytes that no other wave has touched. They need only a record."""

from functools import partial

from difftest.hazards.checkers.races import flags, idle_loads, inputs, page_cells, releases
from difftest.hazards.checkers.races.cells import BATCH, Cells, each_cell, fits, plane
from difftest.hazards.checkers.races.flags import Role
from difftest.hazards.checkers.races.page_cells import READ, WRITE
from difftest.hazards.checkers.races.state import LaunchRaces
from difftest.hazards.native.accesses import Piece, WaveAccess, pieces
from difftest.hazards.native.clocks import FLAGS, Token
from difftest.hazards.native.pages import PAGE
from difftest.hazards.native.shadow import Shadow
from difftest.hazards.native.tentative import is_tentative
from difftest.jit.control import Variable, block, when
from difftest.jit.values import U64, Bool, pair

_WIDEST_FLAG = 8  # bytes


def _signals_nothing(shadow: Shadow, access: WaveAccess, token: Token) -> Bool:
    """A store that may be a flag is none if its lanes differ, and its role must say so already."""
    run, result = LaunchRaces(shadow.launch_state), Variable(inputs.is_plain(shadow, shadow.traits))
    with when(shadow.has(flags.WITH_ROLE)):
        result.value &= flags.has(flags.role_of(shadow, token), Role.SPREAD)
        result.value &= is_tentative(shadow) | (run.releases_plainly == 0)
        with when(access.size <= _WIDEST_FLAG):
            result.value &= flags.is_spread(access)
    return result.value


def _claim_cells(shadow: Shadow, cells: Cells, token: Token, first: U64, width: int) -> Bool:
    """The wave may have read the bytes itself."""
    writes, owners, reads, readers = (plane(cells, number) + first * 8 for number in (WRITE, WRITE + 1, READ, READ + 1))
    owner = U64.of(pair(LaunchRaces(shadow.launch_state).time, releases.cluster_of(shadow)))
    is_free = Variable((writes.load(U64, width) == 0).all())
    with when(cells.used.bit(READ)):
        read, reader = Token(reads.load(U64, width)), readers.load(U64, width)
        is_own = (read.wave == shadow.index) & (reader >> 32 == owner >> 32) & ~read.has(sum(FLAGS))
        is_free.value &= ((read.bits == 0) | is_own).all()
    with when(is_free.value, likely=True):
        writes.store(token.bits.spread(width))
        owners.store(owner.spread(width))
    return is_free.value


def _claim(shadow: Shadow, part: Piece, cells: Cells, token: Token) -> Bool:
    offset, claim_batch = part.offset & PAGE - 1, partial(_claim_cells, shadow, cells, token, width=BATCH)
    is_free = Variable(cells.used.bit(WRITE) & fits(cells, offset, part.size))
    with when(is_free.value, likely=True), block() as attempt:
        for cell in each_cell(cells, offset, part.size, claim_batch):
            is_free.value = _claim_cells(shadow, cells, token, cell, 1)
            attempt.leave_if(~is_free.value)
    return is_free.value


def record(shadow: Shadow, access: WaveAccess) -> Bool:
    """Says whether it could. If not, the full check finds in any cell that it did record the wave's own store."""
    token, is_done = Token.latest(shadow, access.queue), Variable(Bool.of(0))
    with block() as attempt:
        attempt.leave_if(~_signals_nothing(shadow, access, token))
        page_cells.prefetch(shadow, access)
        for piece in pieces(shadow, access):
            for part, page in page_cells.locked_pages(shadow, piece):
                is_done.value = page.cells_of == shadow.launch.number
                with when(is_done.value, likely=True):
                    is_done.value = _claim(shadow, part, Cells(page.cells), token)
                with when(~is_done.value, likely=False):
                    page_cells.unlock(page)
                    attempt.leave()
        idle_loads.note_store(shadow)
    return is_done.value
