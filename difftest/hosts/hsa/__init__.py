"""A stand-in for the HSA runtime, under which AMD's own HIP and OpenCL run on the emulator."""
