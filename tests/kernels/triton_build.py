"""Compiles variants of triton_kernels.py with no GPU."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from difftest.files import replacing
from tests.kernels import triton_kernels as kernels


class Variant(NamedTuple):
    function: object
    types: str
    constants: dict | None = None
    options: dict | None = None
    small_tensors: bool = False  # a promise of under 2 GiB, which lets Triton use buffer instructions


GEMM = "*bf16 *bf16 *fp32 i32 i32 i32"
TILE = {"BM": 64, "BN": 64, "BK": 64}
ONE_WAVE = {"num_warps": 1}


def variants(target):
    return {
        "gemm": Variant(kernels.gemm, GEMM, TILE),
        "gemm_buf": Variant(kernels.gemm, GEMM, TILE, small_tensors=True),
        "gemm_desc": Variant(kernels.gemm_desc, GEMM, TILE),
        "gemm_desc_big": Variant(kernels.gemm_desc, GEMM, TILE | {"BM": 256, "BN": 256}),
        "gemm_fp8": Variant(kernels.gemm, "*fp8e4nv *fp8e4nv *fp32 i32 i32 i32", TILE | {"BK": 128}),
        "gemm_mx": Variant(
            kernels.gemm_mx,
            "*u8 *u8 *u8 *u8 *fp32",
            {"FA": "e4m3", "FB": "e2m1", "PA": 1, "PB": 2},
            {"num_warps": 1 if target == "gfx1250" else 4, "matrix_instr_nonkdim": 16},
        ),
        "softmax": Variant(kernels.softmax, "*fp32 *fp32 i32", {"B": 1024}),
        "layer_norm": Variant(kernels.layer_norm, "*fp16 *fp16 *fp16 *fp16 i32", {"B": 256}),
        "attention": Variant(kernels.attention, "*fp16 *fp16 *fp16 *fp32 i32", {"BM": 64, "BN": 32, "D": 64}),
        "ids": Variant(kernels.ids, "*i32"),
        "ids_cluster": Variant(kernels.ids, "*i32", options={"num_ctas": 2}),
        "copy_hostdesc": Variant(kernels.copy_hostdesc, "tensordesc<fp32[32,32]> tensordesc<fp32[32,32]>"),
        "gluon_gemm_tdm": Variant(kernels.gluon_gemm_tdm, GEMM),
        "gluon_gather32": Variant(kernels.gluon_gather, "*fp32 *i32 *fp32 i32", options=ONE_WAVE),
        "gluon_gather16": Variant(kernels.gluon_gather, "*fp32 *i16 *fp32 i32", options=ONE_WAVE),
        "gluon_rank5": Variant(kernels.gluon_rank5, "*fp32 *fp32", options=ONE_WAVE),
        "gluon_mbarrier": Variant(kernels.gluon_mbarrier, "*fp32 *fp32"),
    }


def compile_variant(name, target):
    function, types, constants, options, small_tensors = variants(target)[name]
    constants = constants or {}
    names = [argument for argument in function.arg_names if argument not in constants]
    signature = dict(zip(names, types.split(), strict=True))
    attributes = {}
    for argument, kind in signature.items():
        if argument != "R" and "desc" not in kind:  # R, a row count, is the one integer that may be ragged
            promises = [["tt.divisibility", 16]]
            if small_tensors and kind.startswith("*"):
                promises.append(["tt.pointer_range", 32])
            attributes[(function.arg_names.index(argument),)] = promises
    source_class = GluonASTSource if name.startswith("gluon") else ASTSource
    source = source_class(function, signature | dict.fromkeys(constants, "constexpr"), constants, attributes)
    wave_size = 64 if target.startswith("gfx9") else 32
    return triton.compile(source, target=GPUTarget("hip", target, wave_size), options=options or {})


def write_variant(name, target, has_lines, stem):
    """Writes STEM.hsaco, and then the launch facts as STEM.json."""
    with triton.knobs.cache.scope(), triton.knobs.compilation.scope(), TemporaryDirectory() as scratch:
        triton.knobs.cache.dir, triton.knobs.compilation.disable_line_info = scratch, not has_lines
        compiled = compile_variant(name, target)
    facts = {
        "name": compiled.metadata.name,
        "threads": compiled.metadata.num_warps * compiled.metadata.warp_size,
        "lds": compiled.metadata.shared,
        "cluster": compiled.metadata.num_ctas,
    }
    for suffix, contents in ((".hsaco", compiled.asm["hsaco"]), (".json", json.dumps(facts).encode())):
        with replacing(Path(f"{stem}{suffix}")) as temporary:
            temporary.write_bytes(contents)
