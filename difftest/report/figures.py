"""The geometry of the page's pictures."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import islice, product
from typing import NamedTuple

from difftest.analysis.observations import Transfer
from difftest.report.record import Report

_MOST_WORKGROUPS = 256
_WINDOW = 16  # workgroups along each axis of a grid that has several
_MOST_PARTS = 16
_PICTURE = 400, 150


class WaveCell(NamedTuple):
    blamed: bool
    wrong: int  # elements that it stored


class WorkgroupMap(NamedTuple):
    dispatch: int
    columns: int | None  # None for a grid of one dimension, which wraps
    workgroups: dict[tuple[int, int, int], list[WaveCell]]
    left_out: int


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    label: str = ""


class TilePicture(NamedTuple):
    tensor: Box
    parts: list[Box]
    mark: Box | None
    caption: str


def workgroup_map(verdict: Report) -> WorkgroupMap | None:
    """The part of the grid around the wave that the verdict names."""
    named = [verdict.divergence] if verdict.divergence else list(verdict.findings)
    blamed = [(each.dispatch, each.workgroup, each.wave) for each in named]
    wrong = Counter(dict(verdict.output_map.wrong_by_wave if verdict.output_map else ()))
    dispatch, focus, _ = next(iter([*blamed, *wrong]), (len(verdict.launches), (0, 0, 0), 0))
    if dispatch >= len(verdict.launches):
        return None
    launch = verdict.launches[dispatch]
    waves = range(min(32, -(-math.prod(launch.workgroup_size) // launch.wave_size)))
    width, height, _ = launch.workgroups
    xs = _around(focus[0], width, _WINDOW if height > 1 else _MOST_WORKGROUPS)
    places = [(x, y, focus[2]) for y, x in product(_around(focus[1], height, _WINDOW), xs)]
    if len(places) * len(waves) <= 1:
        return None
    workgroups = {
        place: [WaveCell((dispatch, place, wave) in blamed, wrong[dispatch, place, wave]) for wave in waves]
        for place in places
    }
    return WorkgroupMap(
        dispatch, len(xs) if height > 1 else None, workgroups, math.prod(launch.workgroups) - len(places)
    )


def _around(centre: int, extent: int, most: int) -> range:
    first = max(0, min(centre - most // 2, extent - most))
    return range(first, min(extent, first + most))


def transfer_picture(transfer: Transfer, side: int) -> TilePicture | None:
    element = transfer.element
    marked = (element.iteration, *element.coordinates) if element and element.sides[side] else ()
    return tile_picture({field.name: field.values[side] for field in transfer.fields}, marked)


def tile_picture(fields: Mapping[str, int | None], element: tuple[int, ...] = ()) -> TilePicture | None:
    """The two innermost dimensions, from the descriptor's address. `element` is a pass and coordinates to mark."""
    known = Counter({name: value or 0 for name, value in fields.items()})
    tile = known["tile_dim0"], max(known["tile_dim1"], 1)
    tensor = known["tensor_dim0"], known["tensor_dim1"] if known["tile_dim1"] else 1
    if not tile[0] or not known["count"]:
        return None
    parts = _parts(known, tile)
    reach = max(part.x + part.width for part in parts), max(part.y + part.height for part in parts)
    shown = [min(size, 1.5 * far) for size, far in zip(tensor, reach, strict=True)]
    across, down = (room / max(size, far) for room, size, far in zip(_PICTURE, shown, reach, strict=True))

    def scaled(box: Box) -> Box:
        x, y, width, height = (round(each * scale, 1) for each, scale in zip(box[:4], (across, down) * 2, strict=True))
        return Box(x, y, width, height, box.label if height >= 14 and width >= 44 else "")

    mark = None
    if element and not known["gather"] and element[0] < len(parts):
        number, x, y = (*element, 0)[:3]
        mark = scaled(Box(parts[number].x + x, parts[number].y + y, 1, 1))
    cut = ", and goes on beyond the picture" if shown != list(tensor) else ""
    caption = f"The tile is {tile[0]:,} by {tile[1]:,}. The tensor has {tensor[0]:,} by {tensor[1]:,} left{cut}."
    caption += " Only the two innermost dimensions are drawn." * (known["tile_dim2"] > 1)
    return TilePicture(scaled(Box(0, 0, shown[0], shown[1])), list(map(scaled, parts)), mark, caption)


def _parts(fields: Counter[str], tile: tuple[int, int]) -> list[Box]:
    if fields["gather"]:
        return [Box(0, fields[f"index{row}"], tile[0], 1, f"row {row}") for row in range(min(tile[1], _MOST_PARTS))]
    passes = fields["iterate_count"] + 1
    offsets = (number * fields["global_addr_increment"] for number in range(passes))
    starts = (divmod(offset, fields["tensor_dim0_stride"] or offset + 1) for offset in islice(offsets, _MOST_PARTS))
    return [Box(x, y, *tile, f"pass {number}" * (passes > 1)) for number, (y, x) in enumerate(starts)]
