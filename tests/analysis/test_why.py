"""Histories of registers and LDS, and how values read."""

import numpy as np
import pytest

import difftest
from difftest.analysis.meanings import meanings, source_type
from difftest.trace.header import Header, Region
from tests.analysis.test_outputs import GEMM, exchange

PAIRS = """
kernel void pairs(global float *in, global double *out) {
    local float staged[64];
    unsigned own = __builtin_amdgcn_workitem_id_x();
    staged[own] = in[own];
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    out[own] = staged[own % 32];
    out[64 + own] = staged[own % 32 + 8];
}
"""


def test_a_register_and_lds_are_taken_just_after_a_step(tmp_path):
    manifest = exchange(tmp_path)
    links = {link.instruction.split()[0]: link for link in difftest.why(manifest, "out[64]").slices[0].links[::-1]}
    load, store = links["global_load_b32"], links["ds_store_b32"]
    register, place = load.result.split()[0], store.result.split()[-1]
    wave = {"workgroup": (1, 0, 0), "wave": 1}
    (found,) = difftest.why(manifest, register.upper(), **wave, step=load.step, lane=2).slices
    assert (int(found.value, 16), found.inputs) == (64 + 32 + 2, ("1 element of in [98]",))
    for when in {}, {"step": store.step}:
        (found,) = difftest.why(manifest, place, **wave, **when).slices
        assert (int(found.value, 16), found.inputs) == (127 << 3, ("1 element of in [127]",))
    assert "no instruction has written it" in difftest.why(manifest, place, **wave, step=store.step - 1).summary


@pytest.mark.parametrize(
    ("element", "options", "words"),
    [
        ("v1", {"step": 999}, "no step 999 of wave 0"),
        ("v1", {"wave": 2}, "no wave 2"),
        ("v1", {"lane": 32}, "no lane 32"),
        ("lds+0", {"workgroup": (2, 0, 0)}, "no workgroup"),
        ("s0", {"dispatch": 1}, "no dispatch 1"),
        ("out[0]", {"step": 3}, "only a register or LDS"),
    ],
)
def test_a_moment_that_never_comes_is_refused(tmp_path, element, options, words):
    with pytest.raises(difftest.BadInputError, match=words):
        difftest.why(exchange(tmp_path), element, **options)


def test_an_instruction_with_two_results_shows_the_one_that_counts(tmp_path):
    (source := tmp_path / "pairs.cl").write_text(PAIRS)
    args = [np.arange(64, dtype=np.float32) + 0.5, np.zeros(128)]
    workload = difftest.load(source, "gfx90a")["pairs"].workload(workgroups=1, workgroup_size=64, args=args)
    results = {link.instruction.split()[0]: link.result for link in difftest.why(workload, "arg1[67]").slices[0].links}
    assert results["ds_read2_b32"].endswith("(11.5) from lds+0x2c")
    assert results["v_cvt_f64_f32_e32"].endswith("(11.5)")


def test_moves_and_loads_take_the_type_of_what_they_carry():
    a, c = (np.load(GEMM / f"{name}.npy") for name in "ac")
    links = difftest.why(GEMM / "gemm.toml", "c[3,17]").slices[0].links
    move = next(link for link in links if link.instruction.startswith("v_mov_b32") and not link.steers)
    assert move.result.endswith(f"({c[3, 17]})")
    pair, offset = next(link.result for link in links if " from a+" in link.result).split(" (")[1].split(") from a+")
    assert list(map(float, pair.split(","))) == a.ravel()[int(offset, 16) // 2 :][:2].tolist()


def test_a_pair_of_registers_is_an_address_only_near_a_buffer():
    header = Header(producer="", dispatches=(), regions=(Region("c", 0x7F00_0010_0000, 256),))
    words = {"s0": 0x100040, "s1": 0x0004_7F00, "v2": 0x100040, "v3": 0x3F80_0000, "v4": 2**32 - 3, "v5": 77}
    types = {"v3": "f32", "v4": "i32", "v5": "i32"}
    assert meanings(words, types, header) == {"s0": "c+0x40", "v3": "1.0", "v4": "-3"}


def test_a_reader_gives_the_type_of_its_operands():
    product = "v_mfma_f32_16x16x16_bf16 v[0:3], v[4:5], v[6:7], v[8:11]"
    assert [source_type(product, name) for name in ("v5", "v6", "v11")] == ["bf16", "bf16", "f32"]
    assert source_type("v_cvt_f32_f16_e32 v0, v1", "v1") == "f16"
    assert source_type("v_fma_mix_f32 v0, v1, v2, v3", "v1") is None
