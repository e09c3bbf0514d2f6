"""Tensor descriptors that the host makes and passes to a kernel."""

from collections.abc import Iterator
from typing import Any

from difftest.errors import UnsupportedError
from difftest.semantics.tensor.descriptor import FIELDS, GROUP_DWORDS
from difftest.workload.triton.launches import Embedded, Parameter

_GROUP_STARTS = [32 * sum(list(GROUP_DWORDS.values())[:group]) for group in range(len(GROUP_DWORDS) + 1)]
_ADDRESS = slice(8, 16)


def descriptor_parameters(name: str, descriptor: Any, layout: dict[str, Any] | None, waves: int) -> Iterator[Parameter]:
    """`layout` comes from the compiler, and only for a GPU that has tensor DMA."""
    if layout is None:
        yield Parameter(name, "*", descriptor.base)
        yield from (Parameter(name, "i64", each) for each in (*descriptor.shape, *descriptor.strides))
        yield Parameter(name, "i1", descriptor.padding == "nan")
        yield Parameter(name, "i1", descriptor.round_f32_to_tf32)
    else:
        groups = 2 if len(descriptor.shape) <= 2 else 4
        data = _encoded(_fields(descriptor, layout, waves))[: _GROUP_STARTS[groups] // 8]
        flags = int.from_bytes(data[_ADDRESS], "little", signed=True)
        yield Parameter(name, Embedded(data[: _ADDRESS.start], flags, data[_ADDRESS.stop :]), descriptor.base)
    yield from (Parameter(name, "i32", each) for each in descriptor.shape)
    yield from (Parameter(name, "i64", each) for each in descriptor.strides)


def _fields(descriptor: Any, layout: dict[str, Any], waves: int) -> dict[str, int]:
    element_bytes = layout["elem_bits"] // 8
    fields = {"count": 1, "type": 2, "data_size": element_bytes.bit_length() - 1}
    for interval, amount in layout.get("interval_padding_pairs", ()):
        if min(interval, amount) * element_bytes >= 4:
            fields["pad_enable"] = 1
            fields["pad_interval"] = (interval * element_bytes // 8).bit_length() - 1
            fields["pad_amount"] = amount * element_bytes // 4 - 1
    fields |= {f"tensor_dim{axis}": size for axis, size in enumerate(reversed(descriptor.shape))}
    fields |= {f"tile_dim{axis}": size for axis, size in enumerate(reversed(_share(layout["block_size"], waves)))}
    return fields | {f"tensor_dim{axis}_stride": step for axis, step in enumerate(reversed(descriptor.strides[:-1]))}


def _share(block: list[int], waves: int) -> list[int]:
    """One wave's part of a block. The outermost axis is divided first; sizes are powers of two."""
    share = []
    for size in block:
        parts = min(size, waves)
        share.append(size // parts)
        waves //= parts
    return share


def _encoded(values: dict[str, int]) -> bytes:
    bits = 0
    for name, value in values.items():
        field = FIELDS[name]
        if not 0 <= value < 1 << field.width:
            raise UnsupportedError(f"{value} does not fit in a tensor descriptor's {name}")
        bits |= value << _GROUP_STARTS[field.group] + field.low
    return bits.to_bytes(_GROUP_STARTS[-1] // 8, "little")
