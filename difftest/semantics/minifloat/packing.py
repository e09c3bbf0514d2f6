"""Fields of any width, packed from bit 0 of a run of dwords. Those of six bits cross from one dword to the next."""

from collections.abc import Sequence

from difftest.jit.values import U32


def fields_of(words: Sequence[U32], bits: int) -> list[U32]:
    """Each lies in the low bits of its value, below whatever followed it."""
    fields = []
    for start in range(0, 32 * len(words), bits):
        word, shift = divmod(start, 32)
        field = words[word] >> shift
        fields.append(field | words[word + 1] << 32 - shift if shift + bits > 32 else field)
    return fields


def words_of(fields: Sequence[U32], bits: int) -> list[U32]:
    words = [U32.of(0)] * -(-len(fields) * bits // 32)
    for index, field in enumerate(fields):
        word, shift = divmod(index * bits, 32)
        words[word] |= field << shift
        if shift + bits > 32:
            words[word + 1] |= field >> 32 - shift
    return words
