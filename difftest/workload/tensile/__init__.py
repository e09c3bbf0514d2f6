"""TensileLite, the GEMM generator of hipBLASLt: its libraries, how its kernels are launched, and what they compute."""
