"""The loops of a matrix product, over unpacked operands. A product ignores EXEC."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

from difftest.jit import control
from difftest.jit.builder import builder
from difftest.jit.control import Variable, count, when
from difftest.jit.floats import F32, F64
from difftest.jit.pointers import Pointer, table
from difftest.jit.values import U32, U64, Value
from difftest.semantics.matrix.aligned import Cdna4
from difftest.semantics.matrix.elements import FactorType
from difftest.semantics.matrix.layouts import MatrixLayout, Position
from difftest.semantics.matrix.operands import Accumulator, Unpacked, accumulating, unpacked
from difftest.semantics.matrix.summation import Factor, Fused, InOrder, Pairs, Summation
from difftest.state.replaceable import replaceable
from difftest.state.step import WaveStep

_PRODUCTS_IN_FLIGHT = 128


class Factors(NamedTuple):
    """A or B."""

    element: FactorType
    adjust: Callable[[U32], U32] = lambda word: word  # applied to each dword


class Scales(NamedTuple):
    """Each run of k has an f32 for each row of A and column of B. The positions are of (block, run)."""

    run: int
    a: Unpacked
    b: Unpacked
    a_position: Position
    b_position: Position


@dataclass(frozen=True)
class MatrixProduct:
    layout: MatrixLayout
    summation: Summation
    accumulator: Accumulator
    index_set: int = 0  # of a sparse product: which of the sets in src2 applies
    scales: Scales | None = None


@replaceable
def multiply(step: WaveStep, product: MatrixProduct, a: Factors, b: Factors) -> None:
    def unpack(role: str, factors: Factors) -> Unpacked:
        element, factor = factors.element, product.summation.factor
        return unpacked(step, role, element.bits, lambda bits: factor(element.decoded(bits), element), factors.adjust)

    indices = None
    if product.layout.indices:  # as distances in B, where the four candidates are consecutive elements of a lane
        shift = product.index_set * 2 * step.dwords("src0") * 32 // a.element.bits % 32
        indices = unpacked(step, "src2", 2, lambda bits: ((bits & 3) * (4 * step.lanes),), lambda word: word >> shift)
    loops = _Loops(product, unpack("src0", a), unpack("src1", b), indices)
    with accumulating(step, product.accumulator) as sums:
        loops.run(sums)


class _Loops:
    """A tile of whole rows stays in host registers while k runs, with each element of A spread over a row of B."""

    def __init__(self, product: MatrixProduct, a: Unpacked, b: Unpacked, indices: Unpacked | None) -> None:
        self.layout, self.summation, self.scales = product.layout, product.summation, product.scales
        self.a, self.b, self.indices = a, b, indices
        self.kind: type[Value] = F32 if product.accumulator.result.bits == 16 else product.accumulator.result
        self.width = self.kind.bits // 8
        fitting = builder().vector_register_bytes // 2 // (self.layout.columns * self.width)
        if not isinstance(self.summation, Fused):  # just enough rows to hide a step's latency, as each is much code
            fitting = min(fitting // 2, _PRODUCTS_IN_FLIGHT // (self.summation.products * self.layout.columns))
        self.tile = min(self.layout.rows, max(1, fitting))

    def _offset(self, position: Position, extent: int, block: U32, index: U32) -> U64:
        places = (position(each, k) * self.width for each in range(self.layout.blocks) for k in range(extent))
        return table(U64, places).item(U64, (block * extent).to(U64) + index.to(U64))

    def run(self, sums: Pointer) -> None:
        for first in count(self.layout.blocks * self.layout.rows, self.tile):
            self._run_tile(sums, first)

    def _run_tile(self, sums: Pointer, first: U32) -> None:
        layout, summation = self.layout, self.summation
        block, row = first // layout.rows, first % layout.rows
        places = [sums + self._offset(layout.output, layout.rows, block, row + i) for i in range(self.tile)]
        totals = [Variable(summation.started(place.load(self.kind, layout.columns))) for place in places]
        if self.scales:
            self._add_scaled(self.scales, totals, block, row)
        else:
            self._add(totals, block, row, U32.of(0), layout.depth)
        with control.block() as done:
            if isinstance(summation, InOrder) and not summation.follows_nans:
                with when(reduce(or_, (total.value.is_nan() for total in totals)).any(), likely=False):
                    careful = copy(self)
                    careful.summation, careful.tile = replace(summation, follows_nans=True), 1
                    for i in count(self.tile):
                        careful._run_tile(sums, first + i)
                    done.leave()
            for place, total in zip(places, totals, strict=True):
                place.store(summation.finished(total.value))

    def _add(
        self,
        totals: list[Variable[Any]],
        block: U32,
        row: U32,
        first_k: U32,
        depth: int,
        adjust: Callable[[int, Pairs], Pairs] = lambda _, pairs: pairs,
    ) -> None:
        """`adjust` sees each step of each row of the tile."""
        products = self.summation.products
        for k in count(depth, products):
            by_row = zip(*(self._pairs(block, row, first_k + k + i) for i in range(products)), strict=True)
            for i, (total, pairs) in enumerate(zip(totals, by_row, strict=True)):
                total.value = self.summation.step(adjust(i, pairs), total.value)

    def _pairs(self, block: U32, row: U32, k: U32) -> Pairs:
        """One product's factors, for each row of the tile."""
        layout, rows = self.layout, range(self.tile)
        row_offset = (row * (layout.row_distance * self.width)).to(U64)
        a_offset = self._offset(layout.a, layout.depth, block, k) + row_offset
        lefts = [self.a.load(a_offset, skipped=i * layout.row_distance) for i in rows]
        rights: list[Factor]
        if self.indices and layout.indices:
            group = self._offset(lambda each, kept: layout.b(each, kept // 2 * 4), layout.depth, block, k)
            index_offset = self._offset(layout.indices, layout.depth, block, k) + row_offset
            distances = [self.indices.load(index_offset, skipped=i)[0] for i in rows]
            rights = [self.b.load(group + distance.to(U64), layout.columns) for distance in distances]
        else:
            rights = [self.b.load(self._offset(layout.b, layout.depth, block, k), layout.columns)] * self.tile
        return list(zip(lefts, rights, strict=True))

    def _add_scaled(self, scales: Scales, totals: list[Variable[Any]], block: U32, row: U32) -> None:
        runs, columns = self.layout.depth // scales.run, self.layout.columns
        for run in count(runs):
            a_offset = self._offset(scales.a_position, runs, block, run) + (row * self.width).to(U64)
            lefts = [scales.a.load(a_offset, skipped=i)[0] for i in range(self.tile)]
            right = scales.b.load(self._offset(scales.b_position, runs, block, run), columns)[0]
            if isinstance(self.summation, Cdna4):
                scaled = partial(self.summation.scaled, lefts, right)
                self._add(totals, block, row, run * scales.run, scales.run, scaled)
                continue
            # Scales apply in f64, since the product of two may lie far outside the range of f32.
            parts = [Variable(F32.of(0).spread(columns)) for _ in totals]
            self._add(parts, block, row, run * scales.run, scales.run)
            for total, part, left in zip(totals, parts, lefts, strict=True):
                scale = right.to(F64).unchecked("fmul", left.to(F64))
                total.value = part.value.to(F64).unchecked("fma", scale, total.value.to(F64)).to(F32)
