"""The tensor descriptor's bit fields, declared once for execution, display and explanation."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

GROUP_DWORDS = {"group0": 4, "group1": 8, "group2": 4, "group3": 4}  # by operand
MAX_RANK = 5
MAX_PASSES = 256
MAX_TRANSFER_BYTES = 1 << 20  # over three times the largest LDS


class TensorField(NamedTuple):
    group: int
    low: int
    width: int

    def extract(self, groups: Sequence[Sequence[Any]]) -> Any:
        """From each group's dwords, which are Python integers or 64-bit lane values."""
        value, end = 0, self.low + self.width
        for dword in range(self.low // 32, (end + 31) // 32):
            shift = 32 * dword - self.low
            word = groups[self.group][dword]
            value |= word << shift if shift >= 0 else word >> -shift
        return value & (1 << self.width) - 1


def _bits(group: int, high: int, low: int | None = None) -> TensorField:
    return TensorField(group, high, 1) if low is None else TensorField(group, low, high - low + 1)


_COMMON = {
    "count": _bits(0, 1, 0),
    "restore_state": _bits(0, 9, 2),
    "reserved": _bits(0, 29, 10),
    "wide_indices": _bits(0, 30),
    "gather": _bits(0, 31),
    "lds_addr": _bits(0, 63, 32),
    "global_addr": _bits(0, 120, 64),
    "reserved_above_addr": _bits(0, 125, 121),
    "type": _bits(0, 127, 126),
    "workgroup_mask": _bits(1, 15, 0),
    "data_size": _bits(1, 17, 16),
    "atomic_barrier_enable": _bits(1, 18),
    "iterate_enable": _bits(1, 19),
    "pad_enable": _bits(1, 20),
    "early_timeout": _bits(1, 21),
    "pad_interval": _bits(1, 24, 22),
    "pad_amount": _bits(1, 31, 25),
    "atomic_barrier_address": _bits(1, 47, 32),
    "tensor_dim0": _bits(1, 79, 48),
    "tensor_dim1": _bits(1, 111, 80),
    "tile_dim0": _bits(1, 127, 112),
    "tile_dim1": _bits(1, 143, 128),
    "tile_dim2": _bits(1, 159, 144),
    "tensor_dim0_stride": _bits(1, 207, 160),
    "tensor_dim1_stride": _bits(1, 255, 208),
}
_DENSE = {
    "tensor_dim2": _bits(2, 31, 0),
    "tensor_dim3": _bits(2, 63, 32),
    "tensor_dim2_stride": _bits(2, 111, 64),
    "tile_dim3": _bits(2, 127, 112),
    "tensor_dim3_stride": _bits(3, 47, 0),
    "tensor_dim4": _bits(3, 79, 48),
    "tile_dim4": _bits(3, 95, 80),
    "reserved_above_tile_dim4": _bits(3, 127, 96),
}
_ITERATE = {
    "tensor_dim2": _DENSE["tensor_dim2"],
    "lds_addr_increment": _DENSE["tensor_dim3"],
    "global_addr_increment": _DENSE["tensor_dim2_stride"],
    "iterate_count": _DENSE["tile_dim3"],  # passes after the first
}
FIELDS = _COMMON | _DENSE | _ITERATE


def fields_in_use(groups: Sequence[Sequence[int]]) -> dict[str, TensorField]:
    """Groups 2 and 3 mean something else in each mode."""
    if FIELDS["gather"].extract(groups):
        width = 32 if FIELDS["wide_indices"].extract(groups) else 16
        used = range(min(FIELDS["tile_dim1"].extract(groups), 256 // width))
        return _COMMON | {f"index{i}": TensorField(2 + i * width // 128, i * width % 128, width) for i in used}
    return _COMMON | (_ITERATE if FIELDS["iterate_enable"].extract(groups) else _DENSE)


def describe(groups: Sequence[Sequence[int]]) -> dict[str, int]:
    return {name: field.extract(groups) for name, field in fields_in_use(groups).items()}


def registers_of(instruction: str) -> list[list[str]]:
    """The names of each group's registers, from the text of a transfer. Empty if it is the text of no transfer."""
    spans = re.findall(r"\b(s|ttmp)\[(\d{1,3}):(\d{1,3})\]", instruction) if instruction.startswith("tensor_") else []
    groups = [[f"{file}{number}" for number in range(int(first), int(last) + 1)] for file, first, last in spans]
    return groups if [*map(len, groups)] == [*GROUP_DWORDS.values()][: max(len(groups), 2)] else []


def describe_registers(groups: list[list[str]], values: Mapping[str, int]) -> dict[str, int]:
    """Null groups read as zeros. So does group 3 outside a gather, if it is group 2 again."""
    words = [[values[name] for name in group] for group in groups] + [[0] * 4] * 2
    if groups[2:3] == groups[3:] and not FIELDS["gather"].extract(words):
        words[3] = [0] * 4
    return describe(words)
