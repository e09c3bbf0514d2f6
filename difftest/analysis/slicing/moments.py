"""A register or a word of LDS at some step of a wave, whose history is wanted."""

import re
from typing import NamedTuple

import numpy as np

from difftest.errors import BadInputError
from difftest.trace.arrays import Array
from difftest.trace.executed import Executed
from difftest.trace.index import WaveKey
from difftest.workload.model import Workload

_REGISTER = re.compile(r"[vas]\d{1,4}|(vcc|exec)_(lo|hi)|m0|scc")
_LDS = re.compile(r"lds\s*\+\s*(0x[0-9a-f]{1,8}|0|[1-9]\d{0,8})")


class WaveMoment(NamedTuple):
    wave: WaveKey
    step: int | None  # just after it; None for the wave's last, or for LDS the workgroup's
    register: str | None
    lane: int = 0
    lds: int = 0  # the address of a dword, if there is no register

    @property
    def name(self) -> str:
        what = self.register or f"lds+{self.lds:#x}"
        lane = f" of lane {self.lane}" * (what[0] in "va" and what[1].isdigit())
        return f"{what}{lane} {'at the end' if self.step is None else f'after step {self.step}'}"


def parse_moment(text: str, wave: WaveKey, step: int | None, lane: int, workload: Workload) -> WaveMoment | None:
    """None if the text names neither a register nor a place in LDS."""
    name = text.strip().lower()
    if not (lds := _LDS.fullmatch(name)) and not _REGISTER.fullmatch(name):
        return None
    if not 0 <= wave.dispatch < len(workload.dispatches):
        raise BadInputError(f"{workload.name} has no dispatch {wave.dispatch}")
    dispatch = workload.dispatches[wave.dispatch]
    if not all(0 <= index < extent for index, extent in zip(wave.workgroup, dispatch.workgroups, strict=True)):
        raise BadInputError(f"there is no workgroup {list(wave.workgroup)} in a grid of {list(dispatch.workgroups)}")
    if not 0 <= lane < dispatch.kernel.wave_size:
        raise BadInputError(f"there is no lane {lane} in a wave of {dispatch.kernel.wave_size}")
    return WaveMoment(wave, step, None, lds=int(lds[1], 0)) if lds else WaveMoment(wave, step, name, lane)


class Lookout:
    """Looks for a moment among rows that come latest first, and then for the bytes that LDS held."""

    def __init__(self, moment: WaveMoment) -> None:
        self.moment, self.is_reached = moment, False
        self.lds: list[int | None] = [None] * 4

    def starts_at(self, row: Executed) -> bool:
        moment, was_reached = self.moment, self.is_reached
        if row.key[:2] != moment.wave[:2]:
            return False
        is_workgroups_end = moment.step is None and not moment.register
        self.is_reached |= is_workgroups_end or (row.key == moment.wave and moment.step in (None, row.step))
        for access in reversed(row.memory) if self.is_reached and not moment.register else ():
            if access.store and access.space == "lds" and access.data is not None:
                self._note(access.addresses.astype(np.int64), access.data)
        return self.is_reached and not was_reached

    def _note(self, addresses: Array, data: Array) -> None:
        for nth in (nth for nth, byte in enumerate(self.lds) if byte is None):
            offsets = self.moment.lds + nth - addresses
            for lane in np.flatnonzero((offsets >= 0) & (offsets < data.shape[1])):
                self.lds[nth] = int(data[lane, offsets[lane]])
