"""Library files (.dat or .yaml), and the code objects that go with them."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import msgspec

from difftest.codeobject import load_code_object
from difftest.codeobject.kernel import CodeObject, Kernel
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import file_stamp, read_input
from difftest.workload.tensile.solution import Solution, SolutionList
from difftest.workload.tensile.yaml_tree import decode_yaml

_T = TypeVar("_T")
_Entry = TypeVar("_Entry")

_MSGPACK_MAP_MARKERS = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
_CODE_SUFFIXES = (".co", ".hsaco")
_HELPER_PREFIX = "Kernels.so"


class _LibraryFile(msgspec.Struct, Generic[_Entry]):
    solutions: list[_Entry]
    library: _Entry = cast(_Entry, None)  # msgspec cannot put Raw in a union


def is_msgpack_map(data: bytes) -> bool:
    return bool(data) and data[0] in _MSGPACK_MAP_MARKERS


@dataclass(frozen=True)
class LibraryFiles:
    """Names a library in a form that another process can open."""

    path: Path
    code: tuple[Path, ...] = ()  # beyond the code objects that lie beside it
    dumps: tuple[Path, ...] = ()  # of tensors, which its cases read

    def open(self) -> "Library":
        return _open(self, file_stamp(self.path))

    def inputs(self) -> list[Path]:
        return [self.path, *self.code_paths(None), *self.helper_paths(None), *self.dumps]

    def code_paths(self, target: str | None) -> list[Path]:
        named = [path for path in self.code if not path.name.startswith(_HELPER_PREFIX)]
        stem = self.path.stem
        same_stem = [path for suffix in _CODE_SUFFIXES if (path := self.path.with_name(stem + suffix)).is_file()]
        return named or same_stem or self._beside(f"{glob.escape(stem)}_{_pattern(target)}.co")

    def helper_paths(self, target: str | None) -> list[Path]:
        named = [path for path in self.code if path.name.startswith(_HELPER_PREFIX)]
        return named or self._beside(f"{_HELPER_PREFIX}*-{_pattern(target)}.hsaco")

    def _beside(self, pattern: str) -> list[Path]:
        return _glob(self.path.parent, pattern, file_stamp(self.path.parent))


class Library:
    def __init__(self, files: LibraryFiles) -> None:
        self.files = files
        data = read_input(files.path)
        with self.blaming():
            self._file: _LibraryFile[Any] = (
                msgspec.msgpack.decode(data, type=_LibraryFile[msgspec.Raw])
                if is_msgpack_map(data)
                else msgspec.convert(decode_yaml(data), _LibraryFile[Any])
            )

    @cached_property
    def listings(self) -> list[SolutionList]:
        return [self._decode(entry, SolutionList) for entry in self._file.solutions]

    def solution(self, position: int) -> Solution:
        """By its place in the file, which is not its index."""
        return self._decode(self._file.solutions[position], Solution)

    def placeholders(self) -> list[Path]:
        """The libraries that a lazy master file stands for."""
        stems: list[str] = []
        seen: set[int] = set()  # YAML's aliases can make the tree a graph
        pending = [self._decode(self._file.library, object)]
        while pending:
            node = pending.pop()
            if isinstance(node, dict) and node.get("type") == "Placeholder":
                stems.append(str(node.get("value")))
            elif isinstance(node, dict | list) and id(node) not in seen:
                seen.add(id(node))
                pending += node.values() if isinstance(node, dict) else node
        return [self.files.path.parent / f"{Path(stem).name}{self.files.path.suffix}" for stem in sorted(set(stems))]

    def kernel(self, listing: SolutionList) -> Kernel:
        target = listing.hardware("Processor")
        paths = self.files.code_paths(target)
        if kernel := _find(listing.symbol, target, paths):
            return kernel
        if not paths:
            raise BadInputError(f"{self.files.path} needs its code object, {self.files.path.stem}.co, beside it")
        raise BadInputError(f"{paths[0]} has no kernel {listing.symbol} for {target or 'any target'}")

    def helper(self, listing: SolutionList, name: str) -> Kernel:
        """A kernel that runs before or after the GEMM. Solutions that need none can run without them."""
        target = listing.hardware("Processor")
        paths = self.files.helper_paths(target)
        if kernel := _find(name, target, paths):
            return kernel
        if not paths:
            raise UnsupportedError(
                f"it needs helper kernels; put {_HELPER_PREFIX}-000-{target}.hsaco beside the library"
            )
        raise UnsupportedError(f"it needs the helper kernel {name}, which {paths[0].name} lacks")

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """Predicates are checked only as they are used, so their errors surface here too."""
        try:
            yield
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInputError(f"{self.files.path} is not a well-formed TensileLite library: {error}") from error

    def _decode(self, entry: object, as_type: type[_T]) -> _T:
        with self.blaming():
            if isinstance(entry, msgspec.Raw):
                return msgspec.msgpack.decode(entry, type=as_type, strict=False)
            return msgspec.convert(entry, as_type, strict=False)


def _find(name: str, target: str | None, paths: list[Path]) -> Kernel | None:
    for path in paths:
        code_object = _load(path, file_stamp(path))
        if name in code_object.kernels and target in (None, code_object.target.name):
            return code_object.kernels[name]
    return None


def _pattern(target: str | None) -> str:
    return f"{glob.escape(Path(str(target)).name) if target else 'gfx'}*"


# The stamps keep a long-lived process from using a file that has since been rebuilt.
@lru_cache(maxsize=2)
def _open(files: LibraryFiles, stamp: tuple[int, ...]) -> Library:
    return Library(files)


@lru_cache(maxsize=3)
def _load(path: Path, stamp: tuple[int, ...]) -> CodeObject:
    return load_code_object(path)


@lru_cache(maxsize=16)
def _glob(folder: Path, pattern: str, stamp: tuple[int, ...]) -> list[Path]:
    return sorted(folder.glob(pattern))
