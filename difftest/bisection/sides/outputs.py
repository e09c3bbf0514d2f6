"""A folder of outputs, and the workload's own `expect`."""

from pathlib import Path
from typing import Self

import numpy as np

from difftest.analysis.elements import Outputs
from difftest.bisection.side import Against, GivesOutputs
from difftest.errors import BadInputError
from difftest.files import read_input
from difftest.wording import count
from difftest.workload.arrays import load_array
from difftest.workload.model import Workload
from difftest.workload.reach import Reach

_RAW_SUFFIXES = (".bin", ".raw", "")


class Expected(GivesOutputs):
    precedence, is_machine, name = 1, False, "expect"

    @classmethod
    def open(cls, against: Against) -> Self | None:
        return cls() if against.given is None else None

    def outputs(self, workload: Workload) -> Outputs:
        outputs = {name: buffer.expect.values for name, buffer in workload.buffers.items() if buffer.expect}
        if not outputs:
            raise BadInputError(f"{workload.name} has no `expect`, so say what to bisect against with --against")
        return outputs


class OutputFolder(GivesOutputs):
    precedence = 3  # some captures are folders too

    def __init__(self, folder: Path) -> None:
        self.name, self._folder = str(folder), folder

    @classmethod
    def open(cls, against: Against) -> Self | None:
        return cls(against.path) if against.path and against.path.is_dir() else None

    def outputs(self, workload: Workload) -> Outputs:
        """`NAME.npy`, or raw bytes in `NAME.bin`, `NAME.raw` or `NAME`, for those buffers that the folder has."""
        outputs = {}
        for name, buffer in workload.buffers.items():
            data, paths = buffer.data, (self._folder / f"{name}{suffix}" for suffix in (".npy", *_RAW_SUFFIXES))
            if not (path := next(filter(Path.is_file, paths), None)):
                continue
            Reach.around(self._folder).checked(path)
            if path.name == f"{name}.npy":
                outputs[name] = load_array(path, data.dtype, data.shape)
            elif len(raw := read_input(path)) == data.nbytes:
                outputs[name] = np.frombuffer(raw, data.dtype).reshape(data.shape)
            else:
                raise BadInputError(f"{path} has {count(len(raw), 'byte')}, but the buffer {name} has {data.nbytes:,}")
        if not outputs:
            names = ", ".join(workload.buffers)
            raise BadInputError(f"{self.name} has no NAME.npy or NAME.bin for any of the buffers {names}")
        return outputs
