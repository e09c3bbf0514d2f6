"""Where the elements of a matrix product's operands sit in a wave.

A position is `element * lanes + lane`, where a lane's elements are numbered from bit 0 of its first register. The
columns of B, C and D lie in consecutive lanes. In a sparse product, k counts the values that A keeps, but not for B.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from difftest.isa.targets import Target

Position = Callable[[int, int], int]


class MatrixLayout(NamedTuple):
    """Each of its blocks is a product of its own."""

    blocks: int
    rows: int
    columns: int
    depth: int  # the products in each sum
    a: Position  # of (block, k), for row 0
    b: Position  # of (block, k), for column 0
    output: Position  # of (block, row), for column 0
    indices: Position | None = None  # of a sparse A's indices, like `a`
    row_distance: int = 1  # in lanes of A


def _dealt(lanes: int, run: int, first_lanes: Sequence[int], block_distance: int = 0) -> Position:
    """Runs of consecutive k go to each group of lanes in turn."""

    def position(block: int, k: int) -> int:
        turn, group = divmod(k // run, len(first_lanes))
        return (turn * run + k % run) * lanes + first_lanes[group] + block * block_distance

    return position


def _cdna_input(lanes: int, depth: int, bits: int, group_lanes: int, block_distance: int = 0) -> Position:
    """A run fills at most four registers, or holds 32 values of under a byte."""
    run = min(depth * group_lanes // lanes, 128 // bits if bits >= 8 else 32)
    return _dealt(lanes, run, range(0, lanes, group_lanes), block_distance)


def mfma_layout(size: int, depth: int, blocks: int, bits: tuple[int, int], is_sparse: bool) -> MatrixLayout:
    groups, kept = 64 // size, depth >> is_sparse

    def output(block: int, row: int) -> int:
        if bits[0] == 64:
            return row // 4 * 64 + row % 4 * 16 + 4 * block
        if size == 4:
            return row * 64 + 4 * block
        return (block * size // groups + row // (4 * groups) * 4 + row % 4) * 64 + row // 4 % groups * size

    a, b = _cdna_input(64, kept, bits[0], size * blocks, size), _cdna_input(64, depth, bits[1], size * blocks, size)
    return MatrixLayout(blocks, size, size, kept, a, b, output, a if is_sparse else None)


def wmma_layout(
    target: Target, lanes: int, rows: int, depth: int, bits: tuple[int, int], is_sparse: bool
) -> MatrixLayout:
    groups, kept = lanes // 16, depth >> is_sparse
    if target.wmma_layout == "copied":  # each group of 16 lanes makes its rows from its own copy of A and B
        a, b = _dealt(lanes, 1, [0], 17), _dealt(lanes, 1, [0], 16)
        return MatrixLayout(
            groups, 16 // groups, 16, depth, a, b, lambda block, row: row * lanes + block * 16, None, groups
        )
    per_lane = 16 // groups

    def output(block: int, row: int) -> int:
        return (block * per_lane + row % per_lane) * lanes + (row // 8 + row % 8 // per_lane * 2) * 16

    if target.wmma_layout == "halved":
        a, b = _rdna4_input(lanes, kept, bits[0], 64), _rdna4_input(lanes, depth, bits[1], 64 << is_sparse)
        return MatrixLayout(1, 16, 16, kept, a, b, output, a if is_sparse else None)
    a, b = _cdna_input(lanes, kept, bits[0], 16), _cdna_input(lanes, depth, bits[1] >> is_sparse, 16)
    index = _dealt(lanes, kept // 2, (0, 16)) if is_sparse else None
    return MatrixLayout(rows // 16, 16, 16, kept, lambda block, k: a(0, k) + block * kept * 16, b, output, index)


def _rdna4_input(lanes: int, depth: int, bits: int, run_bits: int) -> Position:
    if lanes == 32 or depth * bits == 64:  # so small an operand leaves half of a wave64 unused
        return _dealt(lanes, min(run_bits // bits, depth // 2), (0, 16))
    return _dealt(lanes, depth // 4, (0, 16, 32, 48) if bits == 16 else (0, 32, 16, 48))
