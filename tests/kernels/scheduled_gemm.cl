// It does nothing, and takes the arguments that ARGUMENTS lists.
kernel void Custom_gemm(ARGUMENTS) {}
