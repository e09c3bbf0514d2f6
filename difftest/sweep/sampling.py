"""Runs some tiles of a GEMM that is too large to run whole, on buffers of its real size."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from difftest.errors import UnsupportedError
from difftest.machine.address_space import AddressSpace
from difftest.machine.device import Part
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.report.record import Case, TileShare
from difftest.wording import count
from difftest.workload.expect import OutputCheck, check_written
from difftest.workload.model import Dim3, Dispatch, Workload, check_total_size
from difftest.workload.tensile.call import SINGLE_KERNEL
from difftest.workload.tensile.case import AcceptedCase, TileLimit
from difftest.workload.tensile.predicates import fit
from difftest.workload.tensile.problem import GemmProblem, output_names
from difftest.workload.tensile.solution import DYNAMIC
from difftest.workload.tensile.tiles import TileGrid
from difftest.workload.tensile.windows import WindowedOperands

_MOST_WORK_RUN_WHOLE = 1 << 37
_MOST_WORK_UNASKED = 1 << 42  # where no sample can be taken
_NO_TILE = -1
_MOST_ODD = 8  # tiles with too few or too many workgroups, and workgroups with no tile
_STREAM_K = (
    "Where Stream-K ran in part, each tile had a workgroup of its own. A host that lacks workspace does the same."
)

_Numbers = NDArray[np.int64]


def sample_size(case: AcceptedCase, grids: Sequence[TileGrid], limit: TileLimit) -> int | None:
    """In tiles. None to run the case whole. There is a grid for each of its problems."""
    work, obstacle = sum(grid.work for grid in grids), _obstacle(case)
    size = limit or (grids[0].sample_size if work > _MOST_WORK_RUN_WHOLE else "all")
    if size != "all" and size < grids[0].total and not obstacle:
        return size
    if work > _MOST_WORK_UNASKED and limit != "all" and obstacle:
        raise UnsupportedError(f"it is very large, and {obstacle} cannot run in part; --tiles all runs it whole")
    if work > _MOST_WORK_RUN_WHOLE:
        check_total_size(sum(grid.footprint for grid in grids))
    return None


def _obstacle(case: AcceptedCase) -> str | None:
    kind, mapping = case.solution.problem_type, case.solution.size_mapping
    obstacles = {
        "a grouped GEMM": kind.grouped_gemm,
        "amax": kind.output_amax_d,
        "a bias gradient": kind.gradient_source,
        "a kernel with clusters": mapping.cluster != (1, 1, 1),
        "a persistent kernel": mapping.persistent_kernel or mapping.stream_k == DYNAMIC,
        "Stream-K on a given grid": mapping.stream_k and case.request.fixes_the_grid,
        "a kernel that adds up its own splits": mapping.splits > 1 and mapping.global_accumulation == SINGLE_KERNEL,
    }
    return next((name for name, is_present in obstacles.items() if is_present), None)


class TileSample:
    def __init__(self, case: AcceptedCase, size: int, name: str, settings: Settings) -> None:
        self._grid = grid = TileGrid(case.solution, case.problems[0])
        made = _StoreSurvey(case, grid, settings).tiles()
        makers = np.bincount(made[made != _NO_TILE], minlength=grid.total)
        splits = case.solution.size_mapping.splits
        odd = [
            tile for each in (makers < splits, makers > splits) for tile in np.flatnonzero(each)[:_MOST_ODD].tolist()
        ]
        tiles = sorted(grid.sample(size).union(odd))
        numbers = np.append(np.flatnonzero(np.isin(made, tiles)), np.flatnonzero(made == _NO_TILE)[:_MOST_ODD])

        self._windows = tuple(map(grid.window, tiles))
        self._problem = replace(grid.problem, windows=self._windows)
        self.workload = case.workload(name, self._problem)
        self.assumptions = (_STREAM_K,) * bool(case.solution.size_mapping.stream_k)
        gemm = _gemm_of(case, self.workload)
        chosen = (
            _places(numbers, gemm) if each is gemm else grid.helper_workgroups(each, self._windows)
            for each in self.workload.dispatches
        )
        self.part = Part(only=dict(enumerate(chosen)))

    def checks(self) -> tuple[OutputCheck, ...]:
        """After the run. Only the elements of the tiles count, though any other that was written is wrong."""
        kind, buffers = self._grid.solution.problem_type, self.workload.buffers
        outputs = output_names(kind) & buffers.keys()
        if len(self.workload.dispatches) > 1:  # a helper also writes beyond the tiles, from sums that were never made
            for name in outputs:
                buffers[name].data = WindowedOperands(kind, self._problem).cut_out(name, buffers[name].data)
        elements = sum(math.prod(map(len, window)) for window in self._windows) * (1 + kind.is_complex)
        return tuple(structs.replace(each, elements=max(elements, each.wrong)) for each in check_written(self.workload))

    def marked(self, case: Case) -> Case:
        share = TileShare(len(self._windows), self._grid.total)
        if share.checked == share.total:
            return case
        extent = f"Only {share.checked:,} of its {count(share.total, 'tile')} were run."
        return structs.replace(case, reason=f"{case.reason} {extent}".lstrip(), tiles=share)


class _StoreSurvey:
    """Kernels shuffle their workgroups in many ways. So each is run as far as its first store, to see its tile."""

    def __init__(self, case: AcceptedCase, grid: TileGrid, settings: Settings) -> None:
        self._case, self._grid, self._settings = case, grid, settings.unchecked
        self._problem = replace(grid.problem, windows=(), contents=())
        self._workload = case.workload("", self._problem)
        for buffer in self._workload.buffers.values():
            buffer.data.flags.writeable = bool(buffer.pointers)  # so that every store faults

    def tiles(self) -> _Numbers:
        """The tile of each workgroup. One iteration of K is enough to tell, unless that alone hides a store."""
        made = self._run(_gemm_of(self._case, self._case.workload("", self._shortened())))
        strays = np.flatnonzero(made == _NO_TILE)[:_MOST_ODD]
        if len(strays) and (self._run(_gemm_of(self._case, self._workload), strays) != _NO_TILE).any():
            raise UnsupportedError("it is not clear which workgroups make which tile; --tiles all runs them all")
        return made

    def _shortened(self) -> GemmProblem:
        mapping, problem, size = self._case.solution.size_mapping, self._problem, self._problem.size
        k = min(size.k, fit(self._case.solution, size._replace(k=mapping.depth_u * mapping.splits)).k)
        strides = tuple(each for each in problem.strides if each.tensor in ("C", "D", "E", "bias"))
        return replace(problem, size=size._replace(k=k), strides=strides)

    def _run(self, gemm: Dispatch, only: _Numbers | None = None) -> _Numbers:
        workload = Workload("", self._workload.buffers, [gemm], arithmetic="fast")
        regions, addresses = AddressSpace(workload).regions, np.zeros(math.prod(gemm.workgroups), np.uint64)
        part = Part(only=None if only is None else {0: _places(only, gemm)}, on_wild_access=addresses.__setitem__)
        execute(workload, self._settings, regions=regions, part=part)
        made = np.full(len(addresses), _NO_TILE)
        for region in regions:
            if region.name in ("D", "E", "workspace"):
                inside = addresses - np.uint64(region.address) < region.size
                made[inside] = self._grid.tiles_at(region.name, addresses[inside].astype(np.int64) - region.address)
        return made


def _gemm_of(case: AcceptedCase, workload: Workload) -> Dispatch:
    return next(each for each in workload.dispatches if each.kernel.name == case.solution.symbol)


def _places(numbers: _Numbers, dispatch: Dispatch) -> list[Dim3]:
    x, y, z = (axis.tolist() for axis in np.unravel_index(numbers, dispatch.workgroups, order="F"))
    return list(zip(x, y, z, strict=True))
