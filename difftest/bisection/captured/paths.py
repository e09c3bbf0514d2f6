"""Judges a capture that has only pcs, by matching each of its waves with an emulated one."""

from dataclasses import dataclass

import numpy as np

from difftest.analysis.describe import suspect_at
from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Difference
from difftest.analysis.remarks import Alignment, Obstacle
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array
from difftest.trace.importers.paths import PathCapture
from difftest.trace.wave import Wave, Waves


@dataclass
class _Path:
    wave: Wave
    offsets: Array  # from the entry, of the steps that a capture must have
    positions: Array

    def may_part_after(self, steps: int) -> bool:
        return steps > 0 and facts_of(self.wave.row(int(self.positions[steps - 1])).instruction).is_transfer


def judge_paths(ours: Waves, capture: PathCapture, values: int = 0) -> Evidence:
    """`values` counts the operands that were seen to agree."""
    paths, silent = _emulated_paths(ours)
    partings, steps = [], 0
    for name, offsets in capture.waves.items():
        matches = []
        for path in paths:
            theirs = np.array([offset for offset in offsets if offset not in silent[path.wave.key.dispatch]], np.int64)
            length = min(len(theirs), len(path.offsets))
            common = int(np.flatnonzero(theirs[:length] != path.offsets[:length]).min(initial=length))
            matches.append((common == len(theirs), common, path, theirs))
        is_whole, common, path, theirs = max(matches, key=lambda match: match[:2])
        steps += common
        if not is_whole:
            partings.append((common, name, path, int(theirs[common])))
    if not partings:
        obstacle = Obstacle(
            "no-stores" if values else "no-values", waves=len(capture.waves), steps=steps, values=values
        )
        return Evidence(obstacle=obstacle)
    # A log also holds the runtime's own kernels, and may start in mid-wave. Such waves part where no wave can.
    common, name, path, offset = min(partings, key=lambda each: (not each[2].may_part_after(each[0]), each[0]))
    if not path.may_part_after(common):
        return Evidence(obstacle=Obstacle("stray-path", wave=name, steps=common))
    entry = path.wave.dispatch.entry
    upcoming = f"{entry + int(path.offsets[common]):#x}" if common < len(path.offsets) else "finished"
    difference = Difference("next pc", None, (upcoming, f"{entry + offset:#x}"))
    doubt = Alignment("wave-of-path", wave=name)
    return suspect_at(path.wave, int(path.positions[common - 1]), "control", [difference], doubt)


def _emulated_paths(ours: Waves) -> tuple[list[_Path], dict[int, set[int]]]:
    """The distinct ones, and for each dispatch the instructions without effect, which tracers may leave out."""
    paths: dict[tuple[int, bytes], _Path] = {}
    silent: dict[int, set[int]] = {}
    for wave in map(ours.__getitem__, range(len(ours.keys))):
        offsets = np.concatenate([pcs for _, pcs in wave.pcs(0, wave.length)]) - wave.dispatch.entry
        if (key := (wave.key.dispatch, offsets.tobytes())) in paths:
            continue
        places, firsts = np.unique(offsets, return_index=True)
        texts = (wave.row(first).instruction for first in firsts.tolist())
        own = places[[facts_of(text).is_inert or facts_of(text).is_barrier for text in texts]]
        silent.setdefault(wave.key.dispatch, set()).update(own.tolist())
        positions = np.flatnonzero(~np.isin(offsets, own))
        paths[key] = _Path(wave, offsets[positions], positions)
    return list(paths.values()), silent
