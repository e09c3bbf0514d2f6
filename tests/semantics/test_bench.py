import numpy as np
import pytest

from tests.semantics.bench import run

MACHINES = [("gfx908", 64), ("gfx90a", 64), ("gfx950", 64), ("gfx1100", 32), ("gfx1100", 64), ("gfx1250", 32)]


@pytest.mark.parametrize(("target", "lanes"), MACHINES)
def test_inactive_lanes_keep_their_registers(target, lanes):
    ids = np.arange(lanes, dtype=np.uint32)
    inputs = {"v0": ids, "v1": 7, "s3": 0x100, "exec": 0b1010, "vcc": 5, "scc": 1}
    left = run(target, "v_or_b32 v1, s3, v0", inputs, lanes=lanes)
    assert left.v[1].tolist() == [7, 0x101, 7, 0x103] + [7] * (lanes - 4)
    assert (left.s[3], left.exec, left.vcc, left.scc) == (0x100, 0b1010, 5, 1)
