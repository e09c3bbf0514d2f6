import numpy as np
import pytest

from difftest.machine.native.streaming import stream


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 200, 4096, 100_001])
def test_it_copies_just_the_bytes_at_any_alignment(size):
    source = np.random.default_rng(size).integers(1, 256, size + 3, np.uint8)[3:]
    for start in range(66):
        memory = np.zeros(size + 200, np.uint8)
        stream(memory[start : start + size], source)
        np.testing.assert_array_equal(memory, np.pad(source, (start, 200 - start)))
