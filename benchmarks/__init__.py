"""Speed as ratios to baselines in the same run. docs/performance.md has the method and the figures."""

import os

# Baselines are held to the instructions that difftest may use. Their libraries read these as they load.
CPU = os.environ.get("DIFFTEST_CPU") or "native"
os.environ.pop("OPENBLAS_CORETYPE", None)
if CPU == "x86-64-v3":
    os.environ["OPENBLAS_CORETYPE"] = "Haswell"
    os.environ["NPY_DISABLE_CPU_FEATURES"] = "X86_V4 AVX512_ICL AVX512_SPR"
    os.environ["POCL_KERNELLIB_NAME"], os.environ["POCL_LLVM_CPU_NAME"] = "avx2", "haswell"
