"""MFMA and WMMA."""
