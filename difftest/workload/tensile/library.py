"""Library files (.dat or .yaml), and the code objects that go with them."""

import glob
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import msgspec
from msgspec import structs

from difftest.codeobject import load_code_object
from difftest.codeobject.kernel import CodeObject, Kernel
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import file_stamp, read_input
from difftest.workload.tensile.releases import in_common_form, unknown_fields
from difftest.workload.tensile.solution import Predicate, Solution, SolutionList
from difftest.workload.tensile.yaml_tree import decode_yaml

_T = TypeVar("_T")
_Entry = TypeVar("_Entry")
_Listing = TypeVar("_Listing", bound=SolutionList)

LIBRARY_SUFFIXES = (".dat.zlib", ".dat", ".yaml")  # in the order in which the host prefers them

_MSGPACK_MAP_MARKERS = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
_ZLIB_STARTS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_MAX_LIBRARY_BYTES = 1 << 31
_CODE_SUFFIXES = (".co", ".hsaco", "-xnack-.hsaco", "-xnack+.hsaco")
_TARGET_IN_NAME = re.compile(r"_(gfx[0-9a-f]+)(?:-xnack[+-])?$")
_HELPER_PREFIX = "Kernels.so"


class _LibraryFile(msgspec.Struct, Generic[_Entry]):
    solutions: list[_Entry]
    library: _Entry = cast(_Entry, None)  # msgspec cannot put Raw in a union


def is_binary_library(data: bytes) -> bool:
    """Two bytes are enough to tell."""
    return bool(data) and (data[0] in _MSGPACK_MAP_MARKERS or data.startswith(_ZLIB_STARTS))


def library_stem(path: Path) -> str:
    return Path(path.name.removesuffix(".zlib")).stem


def library_named(folder: Path, stem: str) -> Path | None:
    return next((path for suffix in LIBRARY_SUFFIXES if (path := folder / (stem + suffix)).is_file()), None)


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
        return _code_paths(self, target, file_stamp(self.folder))

    def helper_paths(self, target: str | None) -> list[Path]:
        named = [path for path in self.code if path.name.startswith(_HELPER_PREFIX)]
        return named or _glob(self.folder, f"{_HELPER_PREFIX}*-{_pattern(target)}.hsaco", file_stamp(self.folder))

    @cached_property
    def folder(self) -> Path:
        return self.path.parent


class Library:
    def __init__(self, files: LibraryFiles) -> None:
        self.files = files
        self._latest: tuple[int, Solution] | None = None
        data = read_input(files.path)
        with self.blaming():
            data = _inflated(data) if data.startswith(_ZLIB_STARTS) else data
            self._file: _LibraryFile[Any] = (
                msgspec.msgpack.decode(data, type=_LibraryFile[msgspec.Raw])
                if is_binary_library(data)
                else msgspec.convert(decode_yaml(data), _LibraryFile[Any])
            )

    @cached_property
    def listings(self) -> list[SolutionList]:
        count = len(self._file.solutions) * max(len(self._implied_targets), 1)
        return [self._listed(position, SolutionList) for position in range(count)]

    def solution(self, position: int) -> Solution:
        """By its place in `listings`, which is not its index."""
        if not (latest := self._latest) or latest[0] != position:  # a case asks for its own many times
            with self.blaming():
                self._latest = latest = position, in_common_form(self._listed(position, Solution))
        return latest[1]

    def unknown_fields(self, position: int) -> list[str]:
        return list(unknown_fields(self._decode(self._file.solutions[position % len(self._file.solutions)], dict)))

    def _listed(self, position: int, as_type: type[_Listing]) -> _Listing:
        which, place = divmod(position, len(self._file.solutions))
        listing = self._decode(self._file.solutions[place], as_type)
        if not self._implied_targets:
            return listing
        return structs.replace(
            listing, hardware_predicate=Predicate(type="Processor", value=self._implied_targets[which])
        )

    @cached_property
    def _implied_targets(self) -> list[str]:
        """Classic Tensile leaves the target to the names of its files. A fallback library has code for many."""
        with self.blaming():
            if any(self._decode(entry, SolutionList).hardware("Processor") for entry in self._file.solutions[:1]):
                return []
        return sorted(
            {match[1] for path in self.files.code_paths(None) if (match := _TARGET_IN_NAME.search(path.stem))}
        )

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
        folder, names = self.files.folder, sorted({Path(stem).name for stem in stems})
        suffix = self.files.path.name.removeprefix(library_stem(self.files.path))
        return [library_named(folder, name) or folder / (name + suffix) for name in names]

    def kernel(self, listing: SolutionList) -> Kernel:
        target = listing.hardware("Processor")
        paths = self.files.code_paths(target)
        # Classic Tensile may put compiled GEMMs with the helpers.
        if kernel := _find(listing.symbol, target, paths) or _find(
            listing.symbol, target, self.files.helper_paths(target)
        ):
            return kernel
        if not paths:
            raise BadInputError(
                f"{self.files.path} needs its code object, {library_stem(self.files.path)}.co, beside it"
            )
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
        except (msgspec.DecodeError, zlib.error, UnicodeDecodeError, RecursionError) as error:
            raise BadInputError(f"{self.files.path} is not a well-formed TensileLite library: {error}") from error

    def _decode(self, entry: object, as_type: type[_T]) -> _T:
        with self.blaming():
            if isinstance(entry, msgspec.Raw):
                return msgspec.msgpack.decode(entry, type=as_type, strict=False)
            return msgspec.convert(entry, as_type, strict=False)


def _inflated(data: bytes) -> bytes:
    stream = zlib.decompressobj()
    plain = stream.decompress(data, _MAX_LIBRARY_BYTES)
    if not stream.eof:
        raise zlib.error(f"it is cut off, or unpacks to more than {_MAX_LIBRARY_BYTES >> 30} GiB")
    return plain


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
def _code_paths(files: LibraryFiles, target: str | None, stamp: tuple[int, ...]) -> list[Path]:
    if named := [path for path in files.code if not path.name.startswith(_HELPER_PREFIX)]:
        return named
    stem = library_stem(files.path)
    if same_stem := [path for suffix in _CODE_SUFFIXES if (path := files.path.with_name(stem + suffix)).is_file()]:
        return same_stem
    for_target = f"{glob.escape(stem)}_{_pattern(target)}"
    return _glob(files.folder, f"{for_target}.co", stamp) + _glob(files.folder, f"{for_target}.hsaco", stamp)[::-1]


@lru_cache(maxsize=16)
def _glob(folder: Path, pattern: str, stamp: tuple[int, ...]) -> list[Path]:
    return sorted(folder.glob(pattern))
