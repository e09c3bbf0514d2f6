"""The test suites of GPU libraries, run under `difftest app`."""
