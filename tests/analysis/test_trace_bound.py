"""Temporary traces stay within their bound, and a verdict says what that left out."""

import tempfile

import numpy as np
import pytest

import difftest
from difftest.trace import spool
from tests.semantics.bench import assemble

BOUND = 16 << 20
BODY = """
s_load_b64 s[4:5], s[0:1], 0
s_wait_kmcnt 0
v_mov_b32 v1, 0
{extra}
v_mov_b32 v2, {early}
s_mov_b32 s6, {passes}
again: v_add_nc_u32 v1, v2, v1
s_sub_co_u32 s6, s6, 1
s_cbranch_scc0 again
v_add_nc_u32 v1, {late}, v1
v_lshlrev_b32 v0, 2, v0
global_store_b32 v0, v1, s[4:5]
"""


def build(early=1, late=1, extra="", passes=60_000):
    kernel = assemble("gfx1250", BODY.format(early=early, late=late, extra=extra, passes=passes))
    return kernel.workload(workgroups=1, workgroup_size=32, args=[np.zeros(32, np.uint32)])


@pytest.fixture
def sizes(monkeypatch, tmp_path):
    """Of all temporary files together, after each batch."""
    seen, write = [], spool.Spool.write

    def measured(self, batch):
        write(self, batch)
        seen.append(sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(spool.Spool, "write", measured)
    return seen


def test_a_history_is_the_same_in_pieces(sizes, monkeypatch):
    workload, bound = build(passes=30_000), BOUND // 2
    whole = difftest.why(workload, "arg0[3]").slices
    assert max(sizes) > 1.5 * bound
    sizes.clear()
    monkeypatch.setattr(spool, "MOST_BYTES", bound)
    assert difftest.why(workload, "arg0[3]").slices == whole
    assert max(sizes) <= bound


@pytest.mark.parametrize(
    ("change", "verdict", "blamed", "compared"),
    [
        ({"early": 2}, "diverge", "v_mov_b32", "only their beginnings"),
        ({"late": 2}, "diverge", "global_store_b32", "only the values of its first"),
        ({"extra": "s_nop 0"}, "agree", None, "only their final buffers"),
    ],
)
def test_two_builds(sizes, monkeypatch, change, verdict, blamed, compared):
    monkeypatch.setattr(spool, "MOST_BYTES", BOUND)
    found = difftest.bisect(build(), build(**change), output_map=False)
    assert found.verdict == verdict and compared in " ".join(found.notes)
    assert found.divergence.instruction.startswith(blamed) if blamed else not found.divergence
    assert max(sizes) <= BOUND
