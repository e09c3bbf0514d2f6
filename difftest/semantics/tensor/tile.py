"""Which elements a tensor descriptor selects, as rows that are contiguous in global memory."""

from collections.abc import Iterator
from functools import reduce
from operator import mul, or_
from typing import NamedTuple

from difftest.jit.control import Variable, count, when
from difftest.jit.pointers import stack
from difftest.jit.values import U16, U32, U64, Bool, select
from difftest.semantics.tensor.descriptor import FIELDS, GROUP_DWORDS, MAX_PASSES, MAX_RANK, MAX_TRANSFER_BYTES
from difftest.state.assumptions import Assumption
from difftest.state.replaceable import replaceable
from difftest.state.step import WaveStep


class TileRow(NamedTuple):
    address: U64  # in global memory
    position: U64  # in the stream of bytes in LDS, before padding
    size: U64  # bytes
    in_bounds: U64  # the leading bytes that lie within the tensor


class Tile:
    def __init__(self, step: WaveStep) -> None:
        self.step = step
        self._groups = [
            [word.to(U64) for word in step.read_dwords(role)] if step.has(role) else [U64.of(0)] * dwords
            for role, dwords in GROUP_DWORDS.items()
        ]
        self.gathers = self["gather"] != 0
        self.is_load = step.form.name == "tensor_load_to_lds"
        if step.has("group2") and step.has("group3"):  # naming group 2 twice is a way to leave group 3 out
            is_absent = (step.register_id("group2") == step.register_id("group3")) & ~self.gathers
            self._groups[3] = [select(is_absent, 0, word) for word in self._groups[3]]
        self.iterates = (self["iterate_enable"] != 0) & ~self.gathers
        self.element_size = 1 << self["data_size"]
        self.passes = select(self.iterates, self["iterate_count"] + 1, 1)
        rank_limit = select(self.gathers, 2, select(self.iterates, U64.of(3), MAX_RANK))
        self.sizes = [select(rank_limit > d, self[f"tile_dim{d}"], 0) for d in range(MAX_RANK)]
        self.is_used = [reduce(or_, self.sizes[d:]) != 0 for d in range(MAX_RANK)]
        self.is_used[1] |= self.gathers
        self.counts = [select(used, size, 1) for used, size in zip(self.is_used, self.sizes, strict=True)]
        self.strides = [U64.of(1), *(self[f"tensor_dim{d}_stride"] for d in range(MAX_RANK - 1))]
        self.extents = [select(self.is_used[d], extent(self[f"tensor_dim{d}"]), 1) for d in range(MAX_RANK)]
        self.rows_in_pass = reduce(mul, self.counts[1:])
        self._indices = stack(32)
        for number, word in enumerate(self._groups[2] + self._groups[3]):
            self._indices.set_item(number, word.to(U32))

    def __getitem__(self, field: str) -> U64:
        return U64.of(FIELDS[field].extract(self._groups))

    def check(self) -> None:
        has_gap = reduce(or_, (self.is_used[d + 1] & (self.sizes[d] == 0) for d in range(1, MAX_RANK - 1)))
        row_bytes = self.sizes[0] * self.element_size
        size = self.rows_in_pass.min(2**24) * row_bytes * self.passes
        index_slots = select(self["wide_indices"] != 0, U64.of(8), 16)
        in_cluster = self.step.launch.workgroups_in_cluster.to(U64)
        is_shared_too_widely = (self["workgroup_mask"] >> in_cluster != 0) & self.is_load
        reserved = self["restore_state"] | self["reserved"] | self["reserved_above_addr"]
        reserved |= select(self.is_used[4], self["reserved_above_tile_dim4"], 0)
        problems = {
            "count is 2 or 3, which only a context restore uses": self["count"] > 1,
            "type is not 2": self["type"] & 1 != 0,
            "reserved bits are set": reserved != 0,
            "a tile_dim is 0 below one that is not": has_gap & (row_bytes != 0),
            f"iterate_count asks for more than {MAX_PASSES} passes": self.passes > MAX_PASSES,
            "tile_dim1 is more than the indices that groups 2 and 3 hold": self.gathers & (self.sizes[1] > index_slots),
            f"the tile is over {MAX_TRANSFER_BYTES >> 20} MiB, far more than LDS holds": size > MAX_TRANSFER_BYTES,
            "workgroup_mask names a workgroup outside the cluster": is_shared_too_widely,
        }
        for message, is_present in problems.items():
            with when(is_present, likely=False):
                self.step.fault("descriptor", f"the tensor descriptor is invalid: {message}")
        if self.is_load and not self.step.target.tensor_multicast:
            with when(self["workgroup_mask"] != 0, likely=False):
                self.step.refuse(f"a multicast on {self.step.target.name}")
        self.step.assume(Assumption.UNTYPED_TENSOR, self["type"] == 0)
        with when(self.gathers):
            self._note_index_order()

    def _index(self, row: U32) -> U64:
        narrow, wide = self._indices.item(U16, row & 15), self._indices.item(U32, row & 7)
        return select(self["wide_indices"] != 0, wide.to(U64), narrow.to(U64))

    def _note_index_order(self) -> None:
        for row in count(self.sizes[1].to(U32)):
            index = self._index(row)
            for earlier_row in count(select(index < self.extents[1], row, 0)):
                earlier = self._index(earlier_row)
                self.step.assume(Assumption.UNSORTED_GATHER, earlier >= self.extents[1])
                self.step.assume(Assumption.REPEATED_SCATTER_ROW, (earlier == index) & (not self.is_load))

    def rows(self) -> Iterator[TileRow]:
        """A run-time loop."""
        row_bytes = self.sizes[0] * self.element_size
        for each_pass in count(select(row_bytes == 0, 0, self.passes).to(U32)):
            advance = select(self.iterates, each_pass.to(U64) * self["global_addr_increment"], 0)
            start = select(self.iterates, each_pass.to(U64) * self["lds_addr_increment"], 0) * self.element_size
            origin = [*pass_origin(self, advance), U64.of(0), U64.of(0)]
            counters = [Variable(U64.of(0)) for _ in range(1, MAX_RANK)]
            for row in count(self.rows_in_pass.to(U32)):
                place = [U64.of(0), *(counter.value for counter in counters)]
                place[1] = select(self.gathers, self._index(row), place[1])
                offset = sum((x * stride for x, stride in zip(place, self.strides, strict=True)), advance)
                in_bounds = self._in_bounds([x + first for x, first in zip(place, origin, strict=True)])
                self.step.assume(Assumption.ITERATE_BOUNDS, in_bounds != self._in_bounds(place))
                address = self["global_addr"] + offset * self.element_size
                yield TileRow(address, start + row.to(U64) * row_bytes, row_bytes, in_bounds * self.element_size)
                carry = Bool.of(1)
                for counter, limit in zip(counters, self.counts[1:], strict=True):
                    stepped = counter.value + carry.to(U64)
                    carry = stepped == limit
                    counter.value = select(carry, 0, stepped)

    def _in_bounds(self, first: list[U64]) -> U64:
        """How many elements of the row that starts at these coordinates lie within the tensor."""
        is_outside = reduce(or_, (x >= size for x, size in zip(first[1:], self.extents[1:], strict=True)))
        return select(is_outside, 0, self.extents[0].saturating_sub(first[0]).min(self.sizes[0]))


@replaceable
def extent(field: U64) -> U64:
    """Zero means empty."""
    return field


@replaceable
def pass_origin(tile: Tile, advance: U64) -> list[U64]:
    """The coordinates that lie `advance` elements into the tensor: divide by the strides, largest first."""
    strides = [select(tile.is_used[d], tile.strides[d], 0) for d in (1, 2)]
    swapped = strides[0] > strides[1]
    outer, inner = strides[0].max(strides[1]), strides[0].min(strides[1])
    outer_extent, inner_extent = (select(is_first, *tile.extents[1:3]) for is_first in (swapped, ~swapped))
    row_pitch = select(inner != 0, inner, outer)
    rows_overlap = (
        (row_pitch != 0) & (row_pitch < tile.extents[0]) & (select(inner != 0, inner_extent, outer_extent) > 1)
    )
    planes_overlap = (inner != 0) & (outer // inner < inner_extent) & (outer_extent > 1)
    with when((advance != 0) & (rows_overlap | planes_overlap), likely=False):
        tile.step.fault("descriptor", "the tensor's strides overlap, so an iterating pass has no place in it")
    far = select(outer != 0, advance // outer, 0)
    near = select(inner != 0, (advance - far * outer) // inner, 0)
    return [advance - far * outer - near * inner, select(swapped, far, near), select(swapped, near, far)]
