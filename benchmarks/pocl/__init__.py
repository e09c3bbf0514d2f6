"""OpenCL kernels, emulated and compiled for the host by PoCL."""

import os

# Before PoCL loads: one thread, and the instructions that difftest may use.
os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"
if level := {"x86-64-v3": "avx2", "x86-64-v4": "avx512"}.get(os.environ.get("DIFFTEST_CPU", "")):
    os.environ["POCL_KERNELLIB_NAME"] = level
