"""Programs that launch their own kernels."""
