"""Reads inputs. Outputs appear whole or not at all, and never take the place of an input."""

import errno
import hashlib
import mmap
import os
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from operator import attrgetter
from pathlib import Path

from difftest.errors import BadInputError
from difftest.large_bytes import WORTH_HUGE_PAGES, filled_bytes

MAX_FILE_BYTES = 16 << 30  # of one that is read whole
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
STANDARD_OUTPUT, _STANDARD_ERROR = 1, 2


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise BadInputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    with reading(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # a device or a pipe might never end
            raise ValueError("it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"it has {status.st_size:,} bytes; the limit is {MAX_FILE_BYTES >> 30} GiB")
        with path.open("rb") as file:
            yield file


def read_input(path: Path, most_bytes: int = -1) -> bytes:
    with _opened(path) as file:
        if most_bytes < 0 and (size := os.fstat(file.fileno()).st_size) >= WORTH_HUGE_PAGES:
            return filled_bytes(size, file.readinto)
        return file.read(most_bytes)


def mapped_input(path: Path) -> memoryview:
    """For a large file of which little is needed."""
    with _opened(path) as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.read(1) else b"")


def read_text(path: Path) -> str:
    try:
        return read_input(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInputError(f"{path}, line {line}: it is not UTF-8 text; save it as that") from error


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Without blank lines, and without the space around each."""
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from ((number, text) for number, line in enumerate(file, 1) if (text := line.strip()))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which is renamed over `path` if the block succeeds.

    A name for one of our open files, such as /dev/stdout, is added to instead: the shell has chosen what it keeps.
    """
    if (descriptor := descriptor_of(path)) is not None:
        with _appending(descriptor) as temporary:
            yield temporary
        return
    if path.exists() and not path.is_file():
        raise BadInputError(f"cannot write {path}: it is not a regular file")
    target = path.resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial")  # what a kill leaves is not taken for an input
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch()
        temporary.unlink()  # ext4 makes the writer of a truncated file wait for the disk
    except OSError as error:
        raise BadInputError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield temporary
        with suppress(OSError):  # a private file stays private
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.errno in NO_ROOM and not error.filename:
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def descriptor_of(path: Path) -> int | None:
    """The open file of this process that the path names, if any."""
    if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
        return int(path.name)
    for descriptor in STANDARD_OUTPUT, _STANDARD_ERROR:
        with suppress(OSError, ValueError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _appending(descriptor: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="difftest-") as folder:
        yield (temporary := Path(folder, "output"))
        sys.stdout.flush()
        with temporary.open("rb") as source, os.fdopen(descriptor, "wb", closefd=False) as destination:
            shutil.copyfileobj(source, destination)


def files_under(root: Path) -> list[Path]:
    """Sorted. Symbolic links are followed, but no folder is listed twice, and none is passed over in silence."""
    found: list[Path] = []
    folders, seen = [root], set(root.resolve().parents)
    while folders:
        folder = folders.pop()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        with reading(folder), os.scandir(folder) as entries:
            for entry in sorted(entries, key=attrgetter("name")):
                if not os.path.isdir(entry):  # noqa: PTH112 (the entry's own raises on a loop of links)
                    found.append(folder / entry.name)
                else:  # links come last, so that a folder keeps its own name
                    folders.insert(0 if entry.is_symlink() else len(folders), folder / entry.name)
    return sorted(found)


def file_stamp(path: Path) -> tuple[int, ...]:
    """Any edit changes it, even one that puts the time of modification back."""
    with reading(path):
        status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: Path) -> str:
    with _opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def protect_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuses an output that is also an input or another output."""
    taken = {path.resolve(): "an input" for path in inputs}
    for output in filter(None, outputs):
        if role := taken.get(output.resolve()):
            raise BadInputError(f"will not write {output}: it is also {role}")
        taken[output.resolve()] = "another output"
