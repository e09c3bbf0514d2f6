"""Outputs appear whole or not at all, and never take the place of an input."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from difftest.errors import BadInputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which is renamed over `path` if the block succeeds."""
    if path.exists() and not path.is_file():
        raise BadInputError(f"cannot write {path}: it is not a regular file")
    target = path.resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch()
    except OSError as error:
        raise BadInputError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def file_stamp(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise BadInputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    return status.st_size, status.st_mtime_ns


def protect_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuses an output that is also an input or another output."""
    taken = {path.resolve(): "an input" for path in inputs}
    for output in filter(None, outputs):
        if role := taken.get(output.resolve()):
            raise BadInputError(f"will not write {output}: it is also {role}")
        taken[output.resolve()] = "another output"
