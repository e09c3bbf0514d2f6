"""The bit layouts of every instruction, declared by hand. Opcode numbers are in the generated tables."""

from functools import cache

from difftest.isa.encodings import graphics, memory, scalar, vector
from difftest.isa.encodings.layout import Encoding
from difftest.isa.targets import Generation


@cache
def encodings_of(generation: Generation) -> tuple[Encoding, ...]:
    """Where patterns overlap, the first encoding that matches is the right one."""
    return tuple(encoding for group in (graphics, scalar, vector, memory) for encoding in group.encodings(generation))
