"""HIP copies, fills and waits with kernels of its own. The commonest are done here at once, and not emulated."""

import struct
from collections.abc import Callable

from difftest.codeobject.kernel import Kernel
from difftest.hosts.hsa.memory import Memory

PREFIX = "__amd_rocclr_"

_MOST_NARROW_ROWS, _WIDE_ROW = 4096, 1024  # more rows of fewer bytes are quicker to emulate

Blit = Callable[[], bool]  # it says whether it is done


def shortcut(kernel: Kernel, arguments: bytes, memory: Memory) -> Blit | None:
    """None unless the arguments are as CLR 6.4 and 7.2 pass them, and in bounds. The kernel itself then decides."""
    sizes, plan = _KERNELS.get(kernel.name.removeprefix(PREFIX), ((), None))
    slots = kernel.explicit_arguments[: len(sizes)]
    if not plan or tuple(slot.size for slot in slots) != sizes:
        return None
    return plan(memory, *(int.from_bytes(arguments[slot.offset :][: slot.size], "little") for slot in slots))


def _at_once(action: Callable[..., None], *arguments: object) -> Blit:
    def blit() -> bool:
        action(*arguments)
        return True

    return blit


def _copy(
    memory: Memory, source: int, destination: int, size: int, remainder: int, _unit: int, end: int
) -> Blit | None:
    if end + remainder != destination + size or not all(memory.is_reachable(at, size) for at in (source, destination)):
        return None
    return _at_once(memory.copy, destination, source, size)


def _copy_box(memory: Memory, source: int, destination: int, *vectors: int) -> Blit | None:
    """Each end has two pitches and a start. The size comes with the bytes of the unit that all of these count."""
    origin, place, (width, height, depth, unit) = (
        struct.unpack("<4Q", each.to_bytes(32, "little")) for each in vectors
    )
    if height * depth > max(_MOST_NARROW_ROWS, width * unit * height * depth // _WIDE_ROW):
        return None
    ends = (destination, place), (source, origin)
    rows = [
        [base + (start + y * pitch + z * plane) * unit for base, (pitch, plane, start, _) in ends]
        for z in range(depth)
        for y in range(height)
    ]
    if not all(memory.is_reachable(at, width * unit) for row in rows for at in row):
        return None

    def blit() -> bool:
        for to, start in rows:
            memory.copy(to, start, width * unit)
        return True

    return blit


def _fill(memory: Memory, start: int, pattern: int, units: int, unit: int, end: int) -> Blit | None:
    size, period = end - start, units * unit
    if size <= 0 or not period or size % period or not memory.is_reachable(start, size):
        return None
    return _at_once(memory.fill, start, size, memory.read(pattern, period))


def _write(memory: Memory, narrow: int, wide: int, value: int) -> Blit | None:
    """As a kernel, it could not let go one that spins."""
    size = 4 if narrow else 8
    if not memory.is_reachable(narrow or wide, size):
        return None
    return _at_once(memory.fill, narrow or wide, size, value.to_bytes(8, "little")[:size])


def _set_up_grid_barrier(_memory: Memory, _others: int) -> Blit:
    """The barrier's own instruction gives the same count."""
    return lambda: True


def _wait(memory: Memory, narrow: int, wide: int, value: int, condition: int, mask: int) -> Blit | None:
    """As a kernel, it would keep the device from the streams that it waits for."""
    size = 4 if narrow else 8
    value, mask = (each % (1 << 8 * size) for each in (value, mask))

    def is_met() -> bool:
        word = int.from_bytes(memory.read(narrow or wide, size), "little") & mask
        return [word >= value, word == value, bool(word & value), bool(~(word | value) & mask)][condition]

    return is_met if condition < 4 else None


_KERNELS: dict[str, tuple[tuple[int, ...], Callable[..., Blit | None]]] = {  # with their arguments' sizes
    "copyBuffer": ((8, 8, 8, 4, 4, 8), _copy),
    "fillBufferAligned": ((8, 8, 4, 4, 8), _fill),
    "copyBufferRect": ((8, 8, 32, 32, 32), _copy_box),
    "copyBufferRectAligned": ((8, 8, 32, 32, 32), _copy_box),
    "streamOpsWait": ((8, 8, 8, 8, 8), _wait),
    "streamOpsWrite": ((8, 8, 8), _write),
    "gwsInit": ((4,), _set_up_grid_barrier),
}
