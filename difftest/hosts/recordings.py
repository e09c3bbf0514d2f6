"""A folder with a workload for each dispatch of a program. Equal buffers are hard links to one file."""

import hashlib
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from difftest.analysis.elements import Outputs
from difftest.errors import BadInputError
from difftest.kernel_names import without_types
from difftest.workload.arrays import save_array
from difftest.workload.dtypes import bits_of
from difftest.workload.export import save_workload
from difftest.workload.model import Expectation, Workload
from difftest.workload.tolerance import Tolerance

MOST_BYTES = 8 << 30
_SPARE_BYTES = 1 << 30  # of the disk
_BYTES_FOR_A_FOLDER = 3 << 12
_MOST_LINKS = 1000  # to one file; file systems have limits


class RecordingWriter:
    def __init__(self, folder: Path) -> None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BadInputError(f"will not record in {folder}: it is not an empty folder")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.saved, self.is_full = folder, 0, False
        self._files: dict[object, Path] = {}  # by contents
        self._bytes = 0

    def add(self, number: int, workload: Workload, outputs: Outputs | None) -> Path | None:
        """`outputs` are None if it faulted. Once one dispatch does not fit, no later one is saved."""
        code = workload.dispatches[0].kernel.code_object
        needed = 2 * sum(buffer.data.nbytes for buffer in workload.buffers.values()) + len(code.elf)
        room = min(MOST_BYTES - self._bytes, shutil.disk_usage(self.folder).free - _SPARE_BYTES)
        self.is_full |= needed > room
        if self.is_full:
            return None
        name = re.sub(r"\W", "_", without_types(workload.name).rpartition("::")[2])
        folder = self.folder / f"{number:06}-{name[:60]}"
        manifest = save_workload(_expecting(workload, outputs or {}), folder, self.folder, self._save)
        self._bytes += _BYTES_FOR_A_FOLDER + len(code.elf) * (self._files.setdefault(code.digest, folder) is folder)
        self.saved += 1
        return manifest

    def _save(self, path: Path, data: NDArray[Any]) -> None:
        key = hashlib.sha256(bits_of(data).data).digest(), data.dtype, data.shape
        if (known := self._files.get(key)) and known.stat().st_nlink < _MOST_LINKS:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(known)
        else:
            save_array(path, data)
            self._files[key], self._bytes = path, self._bytes + data.nbytes


def _expecting(workload: Workload, outputs: Outputs) -> Workload:
    buffers = dict(workload.buffers)
    for name, values in outputs.items():
        is_input = bool((bits_of(values) == bits_of(buffers[name].data)).all())
        buffers[name] = replace(
            buffers[name], expect=Expectation(values, Tolerance.chosen(values, None, None, is_input))
        )
    return replace(workload, buffers=buffers)
