"""The columns of a trace. docs/traces.md describes them for users."""

import pyarrow as pa

MAX_ACCESS_BYTES = 1 << 20  # over all of an access's addresses

REGISTER_VALUE = pa.struct(
    [
        ("register", pa.string()),  # one dword: v7, a0, s12, ttmp9, vcc_lo, exec_hi, m0, scc, mode
        ("lanes", pa.uint64()),  # the lanes written, as a mask; 0 for a scalar register
        ("values", pa.list_(pa.uint32())),  # one for each lane of the wave, or one for a scalar register
    ]
)

MEMORY_ACCESS = pa.struct(
    [
        ("space", pa.string()),  # global, lds or scratch
        ("store", pa.bool_()),  # an atomic is a load and then a store; so is a copy
        ("size", pa.uint32()),  # bytes at each address
        ("lanes", pa.uint64()),  # the lanes that reached memory; 0 for an access that the wave makes as a whole
        ("addresses", pa.list_(pa.uint64())),  # one for each lane of the wave, or one for a whole-wave access
        ("data", pa.binary()),  # `size` bytes for each address; address and data are 0 for lanes left out
    ]
)

SCHEMA = pa.schema(
    [
        ("dispatch", pa.uint32()),
        ("workgroup_x", pa.uint32()),
        ("workgroup_y", pa.uint32()),
        ("workgroup_z", pa.uint32()),
        ("wave", pa.uint32()),
        ("step", pa.uint64()),  # instructions that the wave executed before this one
        ("pc", pa.uint64()),  # the ELF address
        ("instruction", pa.string()),
        ("exec", pa.uint64()),  # before the instruction
        ("epoch", pa.uint32()),  # workgroup barriers that the wave had passed
        ("order", pa.uint64()),  # place among the dispatch's atomics and coherent accesses; null for other rows
        ("state", pa.list_(REGISTER_VALUE)),  # registers before a wave's first row or a row after a gap, else null
        ("reads", pa.list_(pa.string())),  # registers read, implied ones included; EXEC only as an operand
        ("writes", pa.list_(REGISTER_VALUE)),
        ("memory", pa.list_(MEMORY_ACCESS)),
        ("end", pa.string()),  # finished or faulted, on a wave's last row; a wave without one was cut off
    ]
)
