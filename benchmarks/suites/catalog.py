"""The suites: where their programs lie, which cases may be drawn, and how to run those and read the results."""

import csv
import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

LARGEST_DIMENSION, LARGEST_BATCH, LARGEST_TRANSFORM = 300, 10, 1 << 16
_RECORDS = 8000  # kept from a table of cases; a program takes minutes to list them all
_CATEGORIES = b"smoke", b"quick", b"pre_checkin"


@dataclass(frozen=True)
class Suite:
    """Programs that use googletest. `scratch` is a folder that belongs to one seed."""

    programs: str  # a glob, from the root
    targets: tuple[str, ...]
    size: int = 500

    start = re.compile(r"\[ RUN      \]")
    end = re.compile(r"\[ +(?P<word>OK|FAILED|SKIPPED) +\] (?P<case>[^\s,]+)")
    skip = re.compile(r", SKIPPED$")  # rocWMMA says so in a line of its own, and then passes

    def prepare(self, root: Path, scratch: Path, seed: int) -> list[str]:
        """Returns the arguments that every run takes."""
        return []

    def folder(self, root: Path, scratch: Path) -> Path:
        """To run in."""
        return scratch

    def listing(self) -> list[str]:
        return ["--gtest_list_tests"]

    def cases(self, listing: str) -> Iterator[str]:
        """In the order in which they run."""
        group = ""
        for line in listing.splitlines():
            if re.fullmatch(r"\S+\.(  # .*)?", line):
                group = line.split()[0]
            elif group and re.fullmatch(r"  \S+(  # .*)?", line):
                case = group + line.split()[0]
                if "DISABLED_" not in case:
                    yield case

    def choosing(self, cases: Sequence[str]) -> list[str]:
        return ["--gtest_color=no", "--gtest_filter=" + ":".join(cases)]


@dataclass(frozen=True, kw_only=True)
class Tabled(Suite):
    """The cases are records in a file. It starts with a name, a record's worth of signature, and the name again."""

    table: str  # a glob, from the root
    dimensions: tuple[int, int, int]  # the offsets of M, N and K in a record
    batch: int  # likewise

    def prepare(self, root: Path, scratch: Path, seed: int) -> list[str]:
        if not (chosen := scratch / "cases.data").exists():
            chosen.write_bytes(self._some_records(np.memmap(next(root.glob(self.table)), mode="r"), seed))
        return ["--data", str(chosen)]

    def _some_records(self, data: np.memmap, seed: int) -> bytes:
        head = data[: 1 << 16].tobytes().lower()
        name = head[: head.index(0) + 1]
        size = head.index(name, 1) - len(name)
        header, records = np.split(data, [size + 2 * len(name)])
        records = records.reshape(-1, size)

        def field(offset: int, kind: str) -> np.ndarray:
            return records[:, offset : offset + np.dtype(kind).itemsize].view(kind)[:, 0]

        fits = np.isin(field(128, "S64"), _CATEGORIES) & (field(self.batch, "<i4") <= LARGEST_BATCH)
        for offset in self.dimensions:
            fits &= field(offset, "<i8") <= LARGEST_DIMENSION
        rows = np.flatnonzero(fits).tolist()
        return header.tobytes() + records[sorted(random.Random(seed).sample(rows, min(_RECORDS, len(rows))))].tobytes()


class Transforms(Suite):
    """rocFFT's comparisons with FFTW."""

    def prepare(self, root: Path, scratch: Path, seed: int) -> list[str]:
        return ["--seed", str(seed), "--skip_runtime_fails", "0"]

    def cases(self, listing: str) -> Iterator[str]:
        for case in super().cases(listing):
            shape = re.search(r"/accuracy_test\.vs_fftw/.*_len_([\d_]+)_[a-z].*_batch_(\d+)", case)
            if shape and math.prod(map(int, [*shape[1].split("_"), shape[2]])) <= LARGEST_TRANSFORM:
                yield case


class Operators(Suite):
    """ggml's comparisons with its CPU back end. A case says nothing until it has ended."""

    start = re.compile(r"Device memory:")
    end = re.compile(r"(?P<case>[A-Z_0-9]+\(.*\)): .*?(?P<word>OK|FAIL|not supported)")

    def folder(self, root: Path, scratch: Path) -> Path:
        return next(root.glob("usr/lib/*/ggml/*/libggml-hip.so")).parent

    def prepare(self, root: Path, scratch: Path, seed: int) -> list[str]:
        return ["-b", "ROCm0"]

    def listing(self) -> list[str]:
        return ["support", "--output", "csv"]

    def cases(self, listing: str) -> Iterator[str]:
        for row in csv.DictReader(listing.splitlines()):
            if row["supported"] == "1":
                yield f"{row['op_name']}({row['op_params']})"

    def choosing(self, cases: Sequence[str]) -> list[str]:
        return ["-o", ",".join(cases)]


SUITES = {
    "rocblas": Tabled(
        "usr/libexec/rocm/librocblas*-tests/rocblas-test",
        ("gfx942", "gfx1100"),
        2000,
        table="usr/share/librocblas*-tests/data/rocblas_gtest.data",
        dimensions=(344, 352, 360),
        batch=432,
    ),
    "hipblaslt": Tabled(
        "usr/libexec/rocm/libhipblaslt*-tests/hipblaslt-test",
        ("gfx90a", "gfx1201"),
        2000,
        table="usr/share/hipblaslt/*/test/hipblaslt_gtest.data",
        dimensions=(1552, 1808, 2064),
        batch=3600,
    ),
    "ggml": Operators("usr/libexec/*/llama.cpp-tests/test-backend-ops", ("gfx90a", "gfx1100"), 2000),
    "hipsparselt": Tabled(
        "usr/bin/hipsparselt-test",
        ("gfx942",),
        table="usr/bin/hipsparselt_gtest.data",
        dimensions=(304, 312, 320),
        batch=360,
    ),
    "rocprim": Suite("usr/libexec/rocm/librocprim-tests/test_*", ("gfx90a", "gfx1100")),
    "rocrand": Suite("usr/libexec/rocm/librocrand*-tests/test_*", ("gfx90a", "gfx1100")),
    "rocfft": Transforms("usr/libexec/rocm/librocfft*-tests/rocfft-test", ("gfx90a", "gfx1100")),
    "rocwmma": Suite("usr/libexec/rocm/librocwmma-tests/*_test", ("gfx942", "gfx1201")),
}
