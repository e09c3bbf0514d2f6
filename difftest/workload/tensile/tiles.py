"""Which tiles of a problem to run, when all would take too long. A tile goes by its number, with M fastest."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from difftest.workload.model import Dim3, Dispatch
from difftest.workload.tensile.helpers import WORKGROUP_SIZE
from difftest.workload.tensile.predicates import tile_counts
from difftest.workload.tensile.problem import GemmProblem, GemmTensor, GemmWindow, tensors_of
from difftest.workload.tensile.solution import Solution, element_type
from difftest.workload.tensile.windows import WindowedOperands

_WORK_OF_A_SAMPLE = 1 << 35
_WORK_OF_AN_INPUT, _WORK_OF_AN_OUTPUT = 1 << 7, 1 << 11  # for each element
_FEWEST_TILES, _MOST_TILES = 16, 256
_BOUNDARY = 1 << 31  # bytes
_HELPER_SPANS = [WORKGROUP_SIZE * width for width in (1, 2, 4)]  # outputs of one workgroup


@dataclass(frozen=True)
class TileGrid:
    solution: Solution
    problem: GemmProblem

    @cached_property
    def counts(self) -> tuple[int, int, int]:
        return tile_counts(self.solution, self.problem.size)

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    @cached_property
    def tensors(self) -> dict[str, GemmTensor]:
        """The workspace is given as one split's part of it."""
        kind, (m, n, batch, _) = self.solution.problem_type, self.problem.size
        return tensors_of(kind, self.problem) | {"workspace": GemmTensor(kind.compute_type, m, n, batch, m, m * n)}

    @property
    def footprint(self) -> int:
        """The bytes of its elements."""
        tensors = tensors_of(self.solution.problem_type, self.problem).values()
        return sum(math.prod(tensor.extents) * tensor.dtype.itemsize for tensor in tensors)

    @property
    def work(self) -> int:
        """In products, of which a core emulates and checks about 2**33 a second."""
        mapping, (m, n, batch, k) = self.solution.size_mapping, self.problem.size
        products = self.total * mapping.macro_tile[0] * mapping.macro_tile[1] * k
        return products + batch * ((m + n) * k * _WORK_OF_AN_INPUT + m * n * mapping.splits * _WORK_OF_AN_OUTPUT)

    @property
    def sample_size(self) -> int:
        alone = TileGrid(self.solution, GemmProblem(size=self.window(0).size(self.problem.size.k), alpha=1, beta=0))
        return min(max(_WORK_OF_A_SAMPLE // alone.work, _FEWEST_TILES), _MOST_TILES)

    def window(self, tile: int) -> GemmWindow:
        (x, y, _), (tile_m, tile_n, _) = self.counts, self.solution.size_mapping.macro_tile
        whole, (batch, column, row) = GemmWindow.whole(self.problem.size), (tile // (x * y), tile // x % y, tile % x)
        return GemmWindow(
            range(batch, batch + 1), whole.n[column * tile_n :][:tile_n], whole.m[row * tile_m :][:tile_m]
        )

    def sample(self, size: int) -> set[int]:
        """The corners and the boundaries, however many they are. Then half of the rest are on the four edges."""
        chance, (x, y, batches) = random.Random(self.problem.seed), self.counts
        tiles = {self._number(*each) for each in itertools.product((0, batches - 1), (0, y - 1), (0, x - 1))}
        tiles |= set(self._at_boundaries(chance))
        for edge in range((size - len(tiles)) // 2):
            place = [chance.randrange(extent) for extent in (batches, y, x)]
            place[1 + edge % 2] = (0, 0, y - 1, x - 1)[edge % 4]
            tiles.add(self._number(*place))
        while len(tiles) < min(size, self.total):
            tiles.add(chance.randrange(self.total))
        return tiles

    def tiles_at(self, name: str, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those that bytes of D, E or the workspace belong to."""
        tensor, (tile_m, tile_n, _) = self.tensors[name], self.solution.size_mapping.macro_tile
        batch, column, row = tensor.place_of(offsets // tensor.dtype.itemsize % math.prod(tensor.shape))
        batch = self._launched_batches[0] + self._launched_batches.step * batch if name == "workspace" else batch
        return (batch * self.counts[1] + column // tile_n) * self.counts[0] + row // tile_m

    def helper_workgroups(self, helper: Dispatch, windows: tuple[GemmWindow, ...]) -> list[Dim3]:
        """Each takes an equal run of the outputs, in order. All must run if the grid does not bear that out."""
        (m, n, batch, _), (width, height, depth) = self.problem.size, helper.workgroups
        span = next((each for each in _HELPER_SPANS if (-(-m * n * batch // each), 1, 1) == helper.workgroups), None)
        if span is None:
            return list(itertools.product(range(width), range(height), range(depth)))
        columns = (
            (each, (self._launched_batches[each.batch.start] * n + column) * m) for each in windows for column in each.n
        )
        runs = (range((start + each.m[0]) // span, (start + each.m[-1]) // span + 1) for each, start in columns)
        return [(number, 0, 0) for number in set(itertools.chain.from_iterable(runs))]

    @property
    def _launched_batches(self) -> range:
        """The number that kernels know each batch in memory by, and the reverse. See `Call.matrix`."""
        return range(self.problem.size.batch)[:: 1 if self.solution.problem_type.strided_batched else -1]

    def _number(self, batch: int, column: int, row: int) -> int:
        return (batch * self.counts[1] + column) * self.counts[0] + row

    def _at_boundaries(self, chance: random.Random) -> Iterator[int]:
        """The tiles on both sides of each multiple of 2 GiB, in any tensor."""
        operands = WindowedOperands(self.solution.problem_type, self.problem)
        (tile_m, tile_n, _), splits = self.solution.size_mapping.macro_tile, self.solution.size_mapping.splits
        for name, tensor in self.tensors.items():
            bits = element_type(tensor.type_name).packed_bits or 8 * tensor.dtype.itemsize
            elements = math.prod(tensor.shape)
            copies = 1 if name != "workspace" else splits * (splits > 1)
            for boundary in range(_BOUNDARY, copies * elements * bits // 8, _BOUNDARY):
                rest = self.window(chance.randrange(self.total))
                for offset in ((8 * boundary // bits - step) % elements for step in (0, 1, tensor.leading)):
                    place = list(map(int, tensor.place_of(np.array(offset))))
                    batch, n, m = operands.window_at("D" if name == "workspace" else name, place, rest)
                    yield self._number(batch.start, n.start // tile_n, m.start // tile_m)
