"""Workloads from the launches of Triton kernels. Nothing here imports Triton."""
