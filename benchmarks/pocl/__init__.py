"""OpenCL kernels, emulated and compiled for the host by PoCL."""

import os

# Before PoCL loads: one thread.
os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"
