"""Builds a dispatch's kernarg segment."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.kernel import Kernel
from difftest.codeobject.metadata import MAX_KERNARG_BYTES, Argument
from difftest.errors import BadInputError, UnsupportedError
from difftest.state.apertures import PRIVATE_APERTURE, SHARED_APERTURE
from difftest.workload.model import ArgumentValue, Buffer, BufferPointer, Dispatch, DispatchShape, Structure, Workload

POINTER_BYTES = 8
NULL = bytes(POINTER_BYTES)  # the null pointer, as an argument

# Compilers list these whether or not the kernel uses them. They are null here, and the machine sets those it serves.
_RUNTIME_SERVICES = (
    "none",
    "printf_buffer",
    "hostcall_buffer",
    "heap_v1",
    "default_queue",
    "completion_action",
    "multigrid_sync_arg",
    "queue_ptr",
)
_CHOSEN_BY_THE_HOST = (*_RUNTIME_SERVICES, "grid_dims", "global_offset_x", "global_offset_y", "global_offset_z")


class ArgumentLayout:
    """It serves every dispatch of the same shape whose arguments have the same sizes."""

    def __init__(self, dispatch: Dispatch) -> None:
        slots = explicit_slots(dispatch.kernel, dispatch.args)
        self._is_whole = _is_whole_segment(dispatch.args)
        self._slots = [(slice(slot.offset, slot.offset + slot.size), slot.size) for slot in slots]
        self._size = max([dispatch.kernel.kernarg_size, *(place.stop for place, _ in self._slots)])
        self._hidden = _hidden_arguments(dispatch.shape, slots[0].size if self._is_whole else 0)

    def pack(self, args: Sequence[ArgumentValue], addresses: Mapping[str, int]) -> bytes | None:
        """Unless they need another layout."""
        if len(args) != len(self._slots) or _is_whole_segment(args) != self._is_whole:
            return None
        segment = bytearray(self._size)
        for index, (place, size) in enumerate(self._slots):
            value = args[index]
            if len(data := value if type(value) is bytes else encode_argument(value, addresses)) != size:
                return None
            segment[place] = data
        for place, data in self._hidden:
            segment[place] = data
        return bytes(segment)


def pack_arguments(dispatch: Dispatch, addresses: Mapping[str, int]) -> bytes:
    """`addresses` gives each buffer's guest address."""
    segment = ArgumentLayout(dispatch).pack(dispatch.args, addresses)
    assert segment is not None
    return segment


@lru_cache(maxsize=32)  # each keeps its code object alive
def _hidden_arguments(shape: DispatchShape, given: int) -> list[tuple[slice, bytes]]:
    """The host has set so many bytes of the segment."""
    kernel, values = shape.kernel, _hidden_values(Dispatch(args=(), **shape._asdict()))
    arguments: list[tuple[slice, bytes]] = []
    for slot in (slot for slot in kernel.arguments if slot.is_hidden):
        if slot.offset + slot.size <= given and slot.value_kind.removeprefix("hidden_") in _CHOSEN_BY_THE_HOST:
            continue
        if slot.value_kind not in values:
            raise UnsupportedError(f"{kernel.title}: the hidden argument {slot.value_kind} is not supported")
        if (value := values[slot.value_kind]).bit_length() > 8 * slot.size:
            raise BadInputError(f"{kernel.title}: {value} is too large for {slot.value_kind}")
        start, data = slot.offset, value.to_bytes(slot.size, "little")
        if arguments and arguments[-1][0].stop == start:  # neighbours are written at once
            place, before = arguments.pop()
            start, data = place.start, before + data
        arguments.append((slice(start, start + len(data)), data))
    return arguments


def check_buffer_exists(name: str, buffers: Collection[str]) -> None:
    if name not in buffers:
        raise BadInputError(f"there is no buffer {name!r}; the buffers are {', '.join(buffers) or 'none'}")


def without_services(kernel: Kernel, segment: bytes) -> bytes:
    """With null in place of each pointer to something that only a runtime has."""
    cleared = bytearray(segment)
    for slot in kernel.arguments:
        if slot.is_hidden and slot.value_kind.removeprefix("hidden_") in _RUNTIME_SERVICES:
            cleared[slot.offset : slot.offset + slot.size] = bytes(slot.size)
    return bytes(cleared)


def _is_whole_segment(args: Sequence[ArgumentValue]) -> bool:
    return len(args) == 1 and isinstance(args[0], Structure) and args[0].whole_segment


def pointer_bytes(pointer: BufferPointer, addresses: Mapping[str, int]) -> bytes:
    check_buffer_exists(pointer.buffer, addresses)
    return ((addresses[pointer.buffer] + pointer.offset) % 2**64).to_bytes(POINTER_BYTES, "little")


def linked_bytes(buffer: Buffer, addresses: Mapping[str, int]) -> NDArray[np.uint8]:
    """The buffer's own bytes, once the pointers in it are filled in."""
    data = buffer.data.reshape(-1).view(np.uint8)
    for offset, pointer in buffer.pointers.items():
        data[offset : offset + POINTER_BYTES] = np.frombuffer(pointer_bytes(pointer, addresses), np.uint8)
    return data


def explicit_slots(kernel: Kernel, args: Sequence[ArgumentValue]) -> list[Argument]:
    """Where each argument goes, once their number and sizes are seen to suit the kernel."""
    sizes = [argument_size(value) for value in args]
    if sum(sizes) > MAX_KERNARG_BYTES:
        raise BadInputError(f"{kernel.title} is given {sum(sizes):,} bytes; the limit is {MAX_KERNARG_BYTES:,}")
    if not kernel.metadata or _is_whole_segment(args):
        return _natural_slots(sizes)
    slots = kernel.explicit_arguments
    if len(slots) != len(args):
        message = f"{kernel.title} takes {len(slots)} arguments ({', '.join(map(_describe, slots))}), not {len(args)}"
        if {slot.value_kind for slot in slots[len(args) :]} == {"global_buffer"}:
            message += '; for an unused pointer, such as the two that Triton appends, pass "null" (None in Python)'
        raise BadInputError(message)
    for index, (slot, value, size) in enumerate(zip(slots, args, sizes, strict=True)):
        if size != slot.size:
            given = f"the buffer {value.buffer}" if isinstance(value, BufferPointer) else f"{size} bytes"
            raise BadInputError(f"argument {index} of {kernel.title} is {_describe(slot)}, but was given {given}")
    return slots


def argument_size(value: ArgumentValue) -> int:
    if isinstance(value, Structure):
        return sum(map(argument_size, value.fields))
    return POINTER_BYTES if isinstance(value, BufferPointer) else len(value)


def encode_argument(value: ArgumentValue, addresses: Mapping[str, int]) -> bytes:
    if isinstance(value, Structure):
        return b"".join([each if type(each) is bytes else encode_argument(each, addresses) for each in value.fields])
    return pointer_bytes(value, addresses) if isinstance(value, BufferPointer) else value


def _natural_slots(sizes: list[int]) -> list[Argument]:
    """Hand-written assembly often has no metadata. Its arguments are laid out as C would."""
    slots, offset = [], 0
    for size in sizes:
        offset += -offset % min(size & -size or 1, POINTER_BYTES)
        slots.append(Argument(offset, size, "by_value"))
        offset += size
    return slots


def _describe(slot: Argument) -> str:
    kind = "a pointer" if slot.value_kind == "global_buffer" else f"{slot.size} bytes"
    return f"{slot.name}: {kind}" if slot.name else kind


def _hidden_values(dispatch: Dispatch) -> dict[str, int]:
    values = dict.fromkeys(_RUNTIME_SERVICES, 0) | {"grid_dims": 3, "dynamic_lds_size": dispatch.lds}
    values |= {"private_base": PRIVATE_APERTURE >> 32, "shared_base": SHARED_APERTURE >> 32}
    for axis, items, size in zip("xyz", dispatch.grid, dispatch.workgroup_size, strict=True):
        values |= {
            f"block_count_{axis}": items // size,  # of whole workgroups
            f"group_size_{axis}": size,
            f"remainder_{axis}": items % size,
            f"global_offset_{axis}": 0,
        }
    return {f"hidden_{name}": value for name, value in values.items()}


def check_relocatable(workload: Workload, has_variables: bool = False) -> None:
    """For a machine that chooses its own addresses, and may not be able to reach device variables."""
    if not has_variables and (names := [name for name, buffer in workload.buffers.items() if buffer.symbol]):
        raise UnsupportedError(f"the workload sets or checks the device variable {names[0]}, which cannot be done here")
    values = [value for dispatch in workload.dispatches for value in dispatch.args]
    values += [field for value in values if isinstance(value, Structure) for field in value.fields]
    values += [pointer for buffer in workload.buffers.values() for pointer in buffer.pointers.values()]
    named = {value.buffer for value in values if isinstance(value, BufferPointer)}
    for name, buffer in workload.buffers.items():
        if buffer.address is not None and name not in named:
            raise UnsupportedError(f"the kernel finds {name} only by its address, and here it would lie elsewhere")
