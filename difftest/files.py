"""Reads inputs. Outputs appear whole or not at all, and never take the place of an input."""

import errno
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from difftest.errors import BadInputError

MAX_FILE_BYTES = 16 << 30  # of one that is read whole
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise BadInputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def read_input(path: Path, most_bytes: int = -1) -> bytes:
    with reading(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # a device or a pipe might never end
            raise ValueError("it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"it has {status.st_size:,} bytes; the limit is {MAX_FILE_BYTES >> 30} GiB")
        with path.open("rb") as file:
            return file.read(most_bytes)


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
    """Yields a temporary path, which is renamed over `path` if the block succeeds."""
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
        temporary.replace(target)
    except OSError as error:
        if error.errno in NO_ROOM and not error.filename:
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def file_stamp(path: Path) -> tuple[int, int]:
    with reading(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


def protect_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuses an output that is also an input or another output."""
    taken = {path.resolve(): "an input" for path in inputs}
    for output in filter(None, outputs):
        if role := taken.get(output.resolve()):
            raise BadInputError(f"will not write {output}: it is also {role}")
        taken[output.resolve()] = "another output"
