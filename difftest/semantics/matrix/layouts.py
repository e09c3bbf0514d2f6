"""Where the elements of a matrix product's operands sit in a wave."""

from collections.abc import Callable
from typing import NamedTuple

from difftest.isa.targets import Generation


class Layout(NamedTuple):
    """A position is `element * lanes + lane`, where a lane's elements are numbered from bit 0 of its first register.

    The rows of A lie in consecutive lanes, and so do the columns of B, C and D.
    """

    size: int  # M and N
    depth: int  # K
    blocks: int
    input_position: Callable[[int, int], int]  # of (block, k), for row or column 0
    output_position: Callable[[int, int], int]  # of (block, row), for column 0


def mfma_layout(size: int, depth: int, blocks: int, is_double: bool) -> Layout:
    run = depth * size * blocks // 64
    groups = 64 // size

    def input_position(block: int, k: int) -> int:
        return k % run * 64 + size * (block + blocks * (k // run))

    def output_position(block: int, row: int) -> int:
        if is_double:
            return row // 4 * 64 + row % 4 * 16 + 4 * block
        if size == 4:
            return row * 64 + 4 * block
        return (block * size // groups + row // (4 * groups) * 4 + row % 4) * 64 + row // 4 % groups * size

    return Layout(size, depth, blocks, input_position, output_position)


def wmma_layout(generation: Generation, lanes: int, depth: int, input_bits: int) -> Layout:
    groups = lanes // 16
    if generation is Generation.GFX11:  # every group of 16 lanes holds the whole of A and B
        return Layout(16, depth, 1, lambda _, k: k * lanes, lambda _, row: row // groups * lanes + row % groups * 16)
    run = min((128 if generation >= Generation.GFX125 else 64) // input_bits, depth // groups)
    rows = 16 // groups

    def input_position(_: int, k: int) -> int:
        return (k // (run * groups) * run + k % run) * lanes + k // run % groups * 16

    def output_position(_: int, row: int) -> int:
        return row % rows * lanes + (row // 8 + row % 8 // rows * 2) * 16

    return Layout(16, depth, 1, input_position, output_position)
