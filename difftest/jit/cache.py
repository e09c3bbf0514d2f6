"""Keeps compiled functions on disk, so that each is compiled once for each host and version of this package."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_CODE_GENERATORS = (
    "jit/*.py",
    "state/*.py",
    "semantics/**/*.py",
    "machine/native/*.py",
    "hazards/native/*.py",
    "hazards/checkers/**/*.py",
    "hazards/schedules/*.py",
    "hazards/caches.py",
    "hazards/plugin.py",
    "hazards/queues.py",
    "hazards/footprint.py",
    "isa/instruction.py",
    "isa/targets.py",
    "isa/opcodes.py",
    "isa/tables/*.txt",  # they number the hardware registers
)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_directory() -> Path:
    return Path(os.environ.get("DIFFTEST_CACHE") or _default_directory())


@cache
def _default_directory() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("difftest")


@cache
def _folder_name(host: str) -> str:
    digest = hashlib.sha256(host.encode())
    for pattern in _CODE_GENERATORS:
        for source in sorted(_PACKAGE.glob(pattern)):
            digest.update(source.read_bytes())
    return f"code-{digest.hexdigest()[:20]}"


def code_folder(host: str) -> Path:
    """A name in it must stand for everything that shapes the code, apart from the host and our own source."""
    return cache_directory() / _folder_name(host)


def cached(folder: Path, name: str, make: Callable[[], bytes]) -> bytes:
    """`folder` lies in the cache directory. An entry that is damaged is made again."""
    with contextlib.suppress(OSError):
        stored = (folder / name).read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if _is_private(folder) and hashlib.sha256(name.encode() + code).digest() == checksum:
            return code
    code = make()
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(hashlib.sha256(name.encode() + code).digest() + code)
            Path(partial).replace(folder / name)
        finally:
            Path(partial).unlink(missing_ok=True)
    return code


def _is_private(folder: Path) -> bool:
    """What is in the cache gets executed, so nobody else may be able to write there."""
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
