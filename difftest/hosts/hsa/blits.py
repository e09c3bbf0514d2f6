"""HIP copies, fills and waits with kernels of its own. The commonest are done here at once, and not emulated."""

import struct
from collections.abc import Callable

from difftest.codeobject.kernel import Kernel
from difftest.hosts.hsa.memory import Memory

PREFIX = "__amd_rocclr_"

Blit = Callable[[], bool]  # it says whether it is done


def shortcut(kernel: Kernel, arguments: bytes, memory: Memory) -> Blit | None:
    """None unless the arguments are as CLR 6.4 and 7.2 pass them, and in bounds. The kernel itself then decides."""
    layout, plan = _KERNELS.get(kernel.name.removeprefix(PREFIX), ("", None))
    slots = kernel.explicit_arguments[: len(layout)]
    if not plan or [slot.size for slot in slots] != [struct.calcsize(letter) for letter in layout]:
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


def _fill(memory: Memory, start: int, pattern: int, units: int, unit: int, end: int) -> Blit | None:
    size, period = end - start, units * unit
    if size <= 0 or not period or size % period or not memory.is_reachable(start, size):
        return None
    return _at_once(memory.fill, start, size, memory.read(pattern, period))


def _wait(memory: Memory, narrow: int, wide: int, value: int, condition: int, mask: int) -> Blit | None:
    """As a kernel, it would keep the device from the streams that it waits for."""
    size = 4 if narrow else 8
    value, mask = (each % (1 << 8 * size) for each in (value, mask))

    def is_met() -> bool:
        word = int.from_bytes(memory.read(narrow or wide, size), "little") & mask
        return [word >= value, word == value, bool(word & value), bool(~(word | value) & mask)][condition]

    return is_met if condition < 4 else None


_KERNELS: dict[str, tuple[str, Callable[..., Blit | None]]] = {
    "copyBuffer": ("QQQIIQ", _copy),
    "fillBufferAligned": ("QQIIQ", _fill),
    "streamOpsWait": ("QQQQQ", _wait),
}
