"""Most stores to global memory are plain, and go to bytes that no other wave has touched. They need only a record."""

from difftest.hazards.checkers.races import flags, idle_loads, inputs, page_cells, releases
from difftest.hazards.checkers.races.cells import Cells, fits, plane
from difftest.hazards.checkers.races.flags import Role
from difftest.hazards.checkers.races.page_cells import READ, WRITE
from difftest.hazards.checkers.races.state import LaunchRaces
from difftest.hazards.native.accesses import Piece, WaveAccess, pieces
from difftest.hazards.native.clocks import FLAGS, Token
from difftest.hazards.native.pages import PAGE
from difftest.hazards.native.shadow import Shadow
from difftest.hazards.native.tentative import is_tentative
from difftest.jit.control import Variable, block, count, when
from difftest.jit.values import U32, U64, Bool, pair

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


def _claim(shadow: Shadow, part: Piece, cells: Cells, token: Token) -> Bool:
    """The wave may have read the bytes itself."""
    offset, owner = part.offset & PAGE - 1, pair(LaunchRaces(shadow.launch_state).time, releases.cluster_of(shadow))
    is_free = Variable(cells.used.bit(WRITE) & fits(cells, offset, part.size))
    with when(is_free.value, likely=True), block() as claim:
        for index in count((part.size >> cells.shift).to(U32)):
            cell = (offset >> cells.shift) + index.to(U64)
            is_free.value = plane(cells, WRITE).item(U64, cell) == 0
            with when(cells.used.bit(READ)):
                read, reader = Token(plane(cells, READ).item(U64, cell)), plane(cells, READ + 1).item(U64, cell)
                is_own = (read.wave == shadow.index) & (reader >> 32 == owner >> 32) & ~read.has(sum(FLAGS))
                is_free.value &= (read.bits == 0) | is_own
            claim.leave_if(~is_free.value)
            plane(cells, WRITE).set_item(cell, token.bits)
            plane(cells, WRITE + 1).set_item(cell, owner)
    return is_free.value


def record(shadow: Shadow, access: WaveAccess) -> Bool:
    """Says whether it could. If not, the full check finds in any cell that it did record the wave's own store."""
    token, is_done = Token.latest(shadow, access.queue), Variable(Bool.of(0))
    with block() as attempt:
        attempt.leave_if(~_signals_nothing(shadow, access, token))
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
