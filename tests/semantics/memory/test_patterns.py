"""Address patterns that have a shortcut, and near misses of each, against numpy."""

import numpy as np
import pytest

import difftest
from tests.semantics.bench import run, run_each

SIZE = 1024
DATA = np.random.default_rng(0).integers(1, 256, SIZE, np.uint8)


def patterns(lanes):
    """Byte offsets, and which lanes take part."""
    lane, everyone = np.arange(lanes), (1 << lanes) - 1
    shapes = [4 * lane, 4 * lane[::-1], 8 * lane, 12 * lane, 4 * (lane ^ 5), lane // 16 * 40, 0 * lane, 3 * lane]
    shapes += [4 * lane + 2 * (lane == 7), 4 * lane + 128 * (lane == 9), np.where(lane == 3, 0, 4 * lane + 8)]
    for offsets in shapes:
        for mask in everyone, everyone >> 3, everyone - 3, 0b111000, 0b101, 1 << lanes - 1, 0:
            active = np.array([mask >> each & 1 for each in range(lanes)], bool)
            low, high = (offsets[active].min(), offsets[active].max()) if mask else (0, 0)
            for first in 0, 101, SIZE - 4 - (high - low):
                yield offsets - low + first, mask, active


def words_at(offsets):
    return np.ascontiguousarray(DATA[offsets[:, None] + np.arange(4)]).view(np.uint32)[:, 0]


@pytest.mark.parametrize(("target", "lanes", "word"), [("gfx90a", 64, "dword"), ("gfx1100", 32, "b32")])
def test_loads(target, lanes, word):
    cases, load = list(patterns(lanes)), f"global_load_{word} v2, v1, s[40:41]"
    inputs = [(load, {"v1": offsets, "v2": 7, "exec": mask}) for offsets, mask, _ in cases]
    for (offsets, _, active), left in zip(cases, run_each(target, inputs, vgprs=4, buffers=[DATA]), strict=True):
        np.testing.assert_array_equal(left.v[2], np.where(active, words_at(offsets * active), 7))


def test_stores():
    cases = list(patterns(64))
    stored, expected = np.zeros((2, len(cases), SIZE), np.uint8)
    values, inputs = DATA[:256].view(np.uint32), []
    for row, (offsets, mask, active) in enumerate(cases):
        inputs.append(("global_store_dword v1, v2, s[40:41]", {"v1": offsets + row * SIZE, "v2": values, "exec": mask}))
        for lane in np.flatnonzero(active):
            expected[row, offsets[lane] :][:4] = DATA[4 * lane :][:4]
    run_each("gfx90a", inputs, vgprs=4, buffers=[stored])
    np.testing.assert_array_equal(stored, expected)


def test_a_partial_run_that_ends_one_byte_outside_faults():
    inputs = {"v1": 4 * np.arange(64) + SIZE - 39, "exec": 0x3FC}
    with pytest.raises(difftest.KernelFaultError) as caught:
        run("gfx90a", "global_store_dword v1, v1, s[40:41]", inputs, buffers=[DATA.copy()])
    assert caught.value.run.findings[0].lanes == (9,)
