"""Stream-K: a fixed number of workgroups share out the loop iterations of all tiles."""

import math

from difftest.workload.tensile.call import Call
from difftest.workload.tensile.solution import BASIC, DYNAMIC

_NEEDS_ADD = 1 << 31


def stream_k_arguments(call: Call) -> dict[str, int]:
    """A hybrid kernel takes the static ones, since bit 30 of its MagicShiftItersPerTile is clear."""
    mapping, grid = call.solution.size_mapping, call.persistent_workgroups
    x, y, _ = call.tiles
    tiles = math.prod(call.tiles)
    iterations = max(1, -(-call.problem.size.k // mapping.depth_u))
    shared_tiles = grid if tiles % grid == 0 else min(tiles, grid + tiles % grid)
    if mapping.stream_k == DYNAMIC:
        return _queue_arguments(tiles, iterations, grid)
    if mapping.whole_tiles_only:
        shared_tiles = 0
    each, extra = divmod(shared_tiles * iterations, grid)
    arguments = {
        "ItersPerTile": iterations,
        "TotalIters": tiles * iterations,
        "SKItersPerWG": -(-tiles * iterations // grid) if mapping.stream_k == BASIC else each,
        "skGrid": grid,
        "PersistentGrid": grid,
        "skTiles": shared_tiles,
        "skExtraIters": extra,
    }
    for prefix, name, divisor in (
        ("MagicNumber", "ItersPerTile", iterations),
        ("MagicNumber", "ProblemNumGroupTiles0", x),
        ("MagicNum", "ProblemNumGroupTiles0By1", x * y),
    ):
        arguments[prefix + name], arguments["MagicShift" + name] = magic_pair(divisor)
    return arguments


def _queue_arguments(tiles: int, iterations: int, grid: int) -> dict[str, int]:
    """By default the host splits no tile, though it says how it would: in two."""
    each = -(-iterations // 2)
    return {
        "ItersPerTile": iterations,
        "TotalItems": tiles,
        "SKTiles": 0,
        "SKSplit": -(-iterations // each),
        "SKItersPerWI": each,
        "SKGrid": grid,
    }


def magic_pair(divisor: int) -> tuple[int, int]:
    """The least multiplier and shift that divide any 32-bit number. The shift's top bit is the multiplier's 33rd."""
    largest_dividend = 2**32 - 1 - 2**32 % divisor
    shift = next(
        shift for shift in range(33) if 2 ** (32 + shift) > largest_dividend * (-(2 ** (32 + shift)) % divisor)
    )
    multiplier = -(-(2 ** (32 + shift)) // divisor)
    return multiplier % 2**32, shift | (_NEEDS_ADD if multiplier >> 32 else 0)
