"""What must be unchanged for a stored result to stand."""

import hashlib
import uuid
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from difftest.files import file_digest
from difftest.workload.build import is_source
from difftest.workload.includes import includes_of

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("capstone", "llvmlite", "ml_dtypes", "numpy", "ziglang")  # those that can change a result


class Fingerprints:
    """It reads each file once, and none at all unless the results are kept."""

    def __init__(self, are_kept: bool) -> None:
        self._own = _own_code() if are_kept else None
        self._digest = cache(file_digest)

    def of(self, files: Sequence[Path]) -> str:
        """Covers their contents, and difftest itself. What a source is known to include must be among them."""
        if self._own is None:
            return ""
        if not all(includes_of(file, None).are_all_known for file in files if is_source(file)):
            return uuid.uuid4().hex  # no earlier result may match
        return key_of(self._own, *map(self._digest, files))


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _own_code() -> str:
    """A version number would miss a change in a checkout."""
    from importlib.metadata import distributions  # only a sweep that keeps its results pays for this

    files = sorted(path for path in _PACKAGE.rglob("*.*") if path.is_file() and "__pycache__" not in path.parts)
    versions = [each.version for name in _LIBRARIES for each in distributions(name=name)]
    return key_of(*map(file_digest, files), *versions)
