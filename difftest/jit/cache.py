"""Keeps compiled functions on disk, so that each is compiled once for each host and version of this package."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_CODE_GENERATORS = "isa", "jit", "state", "semantics", "machine", "hazards"  # folders
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _contents(folder: Path | str, name: str) -> bytes:
    with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (a Path would take as long again)
        return file.read()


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
            digest.update(_contents(folder, name))
    return directory / f"code-{digest.hexdigest()[:20]}"


def code_folder(host: str) -> Path:
    """A name in it must stand for everything that shapes the code, apart from the host and our own source."""
    return _code_folder(cache_directory(), host)


def cached(folder: Path, name: str, make: Callable[[], bytes]) -> bytes:
    if (contents := stored(folder, name)) is None:
        store(folder, name, contents := make())
    return contents


def stored(folder: Path, name: str) -> bytes | None:
    """`folder` lies in the cache directory. An entry that is damaged counts as missing."""
    with contextlib.suppress(OSError):
        entry = _contents(folder, name)
        checksum, contents = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if hashlib.sha256(name.encode() + contents).digest() == checksum and _is_private(folder):
            return contents
    return None


def store(folder: Path, name: str, contents: bytes) -> None:
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        if not folder.is_dir():
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(hashlib.sha256(name.encode() + contents).digest() + contents)
            os.replace(partial, f"{folder}/{name}")  # noqa: PTH105
        except BaseException:
            Path(partial).unlink(missing_ok=True)
            raise


def _is_private(folder: Path) -> bool:
    """What is in the cache gets executed, so nobody else may be able to write there."""
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
