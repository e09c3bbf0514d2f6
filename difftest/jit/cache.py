"""Keeps compiled functions on disk, so that each is compiled once for each host and version of this package."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_CODE_GENERATORS = "isa", "jit", "state", "semantics", "machine", "hazards"  # folders
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _contents(path: str) -> bytes:
    """A process reads hundreds of small files, and a Path or a file object would take as long again."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, os.lseek(descriptor, 0, os.SEEK_END), 0)
    finally:
        os.close(descriptor)


def cache_directory() -> Path:
    return _directory(os.environ.get("DIFFTEST_CACHE"))


@cache
def _directory(chosen: str | None) -> Path:
    if chosen:
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("difftest")


@cache
def _code_folder(directory: Path, host: str) -> Path:
    digest = hashlib.sha256(host.encode())
    for folder, _, names in sorted(each for top in _CODE_GENERATORS for each in os.walk(_PACKAGE / top)):
        for name in sorted(each for each in names if each.endswith((".py", ".txt"))):
            digest.update(_contents(f"{folder}/{name}"))
    return directory / f"code-{digest.hexdigest()[:20]}"


def code_folder(host: str) -> Path:
    """A name in it must stand for everything that shapes the code, apart from the host and our own source."""
    return _code_folder(cache_directory(), host)


def cached(folder: Path, name: str, make: Callable[[], bytes]) -> bytes:
    if (contents := stored(folder, name)) is None:
        store(folder, name, contents := make())
    return contents


def stored(folder: Path, name: str) -> bytes | None:
    return entries[0] if (entries := all_stored(folder, [name])) else None


def all_stored(folder: Path, names: Iterable[str]) -> list[bytes] | None:
    """Unless one is missing, or damaged. `folder` lies in the cache directory."""
    entries, prefix = [], f"{folder}/"
    try:
        for name in names:
            entry = _contents(prefix + name)
            entries.append(contents := entry[_CHECKSUM_BYTES:])
            if _checksum(name, contents) != entry[:_CHECKSUM_BYTES]:
                return None
        return entries if not entries or _is_private(folder) else None
    except OSError:
        return None


def _checksum(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()


def store(folder: Path, name: str, contents: bytes) -> None:
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        if not folder.is_dir():
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(name, contents) + contents)
            os.replace(partial, f"{folder}/{name}")  # noqa: PTH105
        except BaseException:
            Path(partial).unlink(missing_ok=True)
            raise


def _is_private(folder: Path) -> bool:
    """What is in the cache gets executed, so nobody else may be able to write there."""
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
