"""A process takes a kernel's translation from the disk, and only if that is of the very same kernel."""

import json
import subprocess
import sys

import numpy as np
import pytest

import difftest
from difftest.jit import native
from difftest.machine import images, tiers, translator
from difftest.machine.native.fusion import FusedRun
from tests.hazards.snippets import findings_of
from tests.semantics.bench import assemble
from tests.test_docs import ROOT

RUN = """
import json, sys, difftest
verdict = difftest.run(sys.argv[1], hazards=False)
print(json.dumps([verdict.verdict, verdict.stats.instructions, "difftest.semantics.alu.integer" in sys.modules]))
"""


@pytest.fixture(autouse=True)
def own_images(monkeypatch, tmp_path):
    """Compiled code stays in the usual cache, where it is found sooner."""
    monkeypatch.setattr("difftest.machine.images._folder", lambda: tmp_path / "images")


def test_another_process_decodes_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DIFFTEST_TIER", "fused")
    command = [sys.executable, "-c", RUN, ROOT / "corpus/gemm/gemm.toml"]
    first, second = (json.loads(subprocess.check_output(command)) for _ in range(2))
    assert first == ["agree", second[1], True] and second == ["agree", first[1], False]
    next((tmp_path / "cache").glob("code-*/image*")).write_bytes(b"damaged")
    assert json.loads(subprocess.check_output(command)) == first


@pytest.mark.parametrize("tier", ["", "fused"])
@pytest.mark.parametrize(
    ("lines", "kinds"),
    [
        ("global_load_dword v2, v1, s[4:5]; s_waitcnt vmcnt(0); global_store_dword v1, v2, s[6:7]", []),
        ("global_load_dword v2, v1, s[4:5]; s_branch 0; global_store_dword v1, v2, s[6:7]", ["missing-wait"]),
        ("v_readfirstlane_b32 s4, v0; s_branch 0; v_readlane_b32 s5, v1, s4", ["wait-states"]),
        ("s_nop 0;" * 5000 + "v_add_u32 v2, v9, v1; global_store_dword v1, v2, s[6:7]", ["uninitialized"]),
    ],
    ids=["clean", "wait", "spacing", "long"],
)
def test_the_checks_find_the_same_in_an_image(monkeypatch, tier, lines, kinds):
    monkeypatch.setenv("DIFFTEST_TIER", tier)
    first = findings_of("gfx90a", lines)
    monkeypatch.delattr(translator.Translation, "_entries")
    assert findings_of("gfx90a", lines) == first and [each.kind for each in first] == kinds


def test_a_kernel_that_is_run_often_enough_is_fused_although_no_process_would_gain(monkeypatch):
    fused, rounds = [], 5000
    monkeypatch.setattr(tiers, "_RUNS_THAT_REPAY_FUSING", 2 * rounds)
    monkeypatch.setattr(FusedRun, "is_compiled", lambda _: False)
    monkeypatch.setattr(FusedRun, "handler", lambda run, real=FusedRun.handler: fused.append(run) or real(run))
    kernel = assemble("gfx90a", f"s_mov_b32 s8, {rounds}\nagain:\ns_sub_u32 s8, s8, 1\ns_cbranch_scc0 again")

    def is_fused_in_a_new_process():
        translator.translation_of.cache_clear()
        difftest.launch(kernel.workload(workgroups=1, workgroup_size=64, args=[]))
        return bool(fused)

    assert [is_fused_in_a_new_process() for _ in range(3)] == [False, False, True]


def test_an_image_holds_no_address(monkeypatch):
    stored = []
    monkeypatch.setenv("DIFFTEST_TIER", "fused")
    monkeypatch.setattr(images.zstandard, "compress", lambda image, _: stored.append(image) or b"")
    difftest.run(ROOT / "corpus/gemm/gemm.toml")
    words = np.frombuffer(images._DECODER.decode(stored[-1]).records, np.uint64)
    assert len(words) > 1000 and native._symbols.keys().isdisjoint(words.tolist())


def test_code_that_a_kernel_calls_is_part_of_its_image():
    def result(number):
        own = "s_load_dwordx2 s[4:5], s[0:1], 0; s_call_b64 s[6:7], other; global_store_dword v0, v1, s[4:5]; s_endpgm"
        other = f".size bench, . - bench; .globl after; .type after,@function; after:; other: v_mov_b32 v1, {number}"
        kernel = assemble("gfx90a", f"{own}; {other}; s_setpc_b64 s[6:7]".replace(";", "\n"))
        out = np.zeros(1, np.uint32)
        assert kernel.code.end - kernel.code.entry == 24
        kernel.launch(workgroups=1, workgroup_size=1, args=[out])
        return out[0]

    assert [result(number) for number in (1, 2, 1)] == [1, 2, 1]


def test_kernels_that_share_a_file_are_told_apart(monkeypatch):
    monkeypatch.setattr("difftest.machine.images._FILES", 1)
    store = "; global_store_dword v1, v2, s[6:7]"
    assert [bool(findings_of("gfx90a", f"v_mov_b32 v2, {each}{store}")) for each in ("v0", "v9", "v0")] == [0, 1, 0]
