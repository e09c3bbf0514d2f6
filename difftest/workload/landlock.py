"""Has Linux keep a child process to some files. No search of a source can: macros may spell any directive."""

import ctypes
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # system calls
_ASK_VERSION, _PATH_BENEATH, _READ_FILE, _NO_NEW_PRIVILEGES = 1, 1, 4, 38

_LIBC = ctypes.CDLL(None, use_errno=True)


def is_available() -> bool:
    """From Linux 5.13 on, unless it was turned off."""
    return bool(_LIBC.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION) > 0)


@contextmanager
def reading_only(paths: Iterable[Path]) -> Iterator[Callable[[], None]]:
    """Yields what the child must call before it starts. A folder stands for all that is in it."""
    ruleset = _checked(_LIBC.syscall(_CREATE_RULESET, struct.pack("=Q", _READ_FILE), ctypes.c_size_t(8), 0))

    def restrict() -> None:
        _checked(_LIBC.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
        _checked(_LIBC.syscall(_RESTRICT_SELF, ruleset, 0))

    try:
        for path in paths:
            with suppress(OSError):  # it then stays forbidden
                _allow(ruleset, path)
        yield restrict
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: Path) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        _checked(_LIBC.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", _READ_FILE, descriptor), 0))
    finally:
        os.close(descriptor)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
