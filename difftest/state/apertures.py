"""Guest addresses that stand for something other than global memory."""

PRIVATE_APERTURE = 1 << 60
SHARED_APERTURE = 1 << 61

# The base in the buffer descriptor through which older targets reach scratch. It has to fit in 48 bits.
SCRATCH_WINDOW = 0xF000_0000_0000
