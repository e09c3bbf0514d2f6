"""What must be unchanged for a stored result to stand."""

import hashlib
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from difftest.files import file_digest
from difftest.workload.build import is_source
from difftest.workload.includes import includes_of
from difftest.workload.reach import Reach

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("capstone", "llvmlite", "ml_dtypes", "numpy", "ziglang")  # those that can change a result


class Fingerprints:
    """It reads each file once, and none at all unless the results are kept."""

    def __init__(self, are_kept: bool) -> None:
        self._own = _own_code() if are_kept else None
        self._digest = cache(file_digest)

    def of(self, files: Iterable[Path], reach: Reach | None = None) -> str:
        """Covers their contents, what sources among them include, and difftest itself."""
        if self._own is None:
            return ""
        files = list(files)
        for includes in [includes_of(file, reach) for file in files if is_source(file)]:
            if not includes.are_all_known:  # then no earlier result may match
                return uuid.uuid4().hex
            files += includes.files
        return key_of(self._own, *map(self._digest, files))


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _own_code() -> str:
    """A version number would miss a change in a checkout."""
    from importlib.metadata import distributions  # only a sweep that keeps its results pays for this

    files = sorted(path for path in _PACKAGE.rglob("*.*") if path.is_file() and "__pycache__" not in path.parts)
    versions = [each.version for name in _LIBRARIES for each in distributions(name=name)]
    return key_of(*map(file_digest, files), *versions)
