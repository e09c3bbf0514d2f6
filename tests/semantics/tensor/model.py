"""The tensor data mover in plain numpy, one element at a time, with its own copy of the descriptor's layout."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Descriptor:
    tile: list  # from dimension 0 up, as many as the rank; a gather has the row length and then its number of indices
    extents: list
    strides: list  # from dimension 1 up
    size: int = 4
    address: int = 0
    lds: int = 0
    count: int = 1
    padding: tuple | None = None  # the interval and the gap, in bytes
    indices: list | None = None
    index_bits: int = 32
    iterate: tuple | None = None  # passes, and the increments in global memory and in LDS
    barrier: int | None = None
    extra: list = field(default_factory=lambda: [0, 0, 0, 0])  # xor-ed into each group

    def words(self):
        tile, extents, strides = ([*values, 0, 0, 0, 0, 0] for values in (self.tile, self.extents, self.strides))
        g0 = self.count | self.lds << 32 | self.address << 64 | 2 << 126
        g1 = self.size.bit_length() - 1 << 16 | extents[0] << 48 | extents[1] << 80
        g1 |= tile[0] << 112 | tile[1] << 128 | tile[2] << 144 | strides[0] << 160 | strides[1] << 208
        g2 = extents[2] | extents[3] << 32 | strides[2] << 64 | tile[3] << 112
        g3 = strides[3] | extents[4] << 48 | tile[4] << 80
        if self.barrier is not None:
            g1 |= 1 << 18 | self.barrier // 8 << 32
        if self.padding:
            g1 |= 1 << 20 | self.padding[0].bit_length() - 4 << 22 | self.padding[1] // 4 - 1 << 25
        if self.iterate:
            g1 |= 1 << 19
            g2 = extents[2] | self.iterate[2] << 32 | self.iterate[1] << 64 | self.iterate[0] - 1 << 112
        if self.indices is not None:
            g0 |= 1 << 31 | (self.index_bits == 32) << 30
            g3, g2 = divmod(sum(index << self.index_bits * n for n, index in enumerate(self.indices)), 2**128)
        groups = zip((g0, g1, g2, g3), self.extra, (16, 32, 16, 16), strict=True)
        return np.frombuffer(b"".join((bits ^ more).to_bytes(size, "little") for bits, more, size in groups), np.uint32)

    def elements(self):
        """For each pass, every element's offset in the tensor, its place in the stream, and whether it is in bounds."""
        rank = len(self.tile)
        strides, extents = np.array([1, *self.strides][:rank]), np.array(self.extents[:rank])
        coordinates = np.indices(self.tile[::-1]).reshape(rank, -1)[::-1].T.copy()
        if self.indices is not None:
            coordinates[:, 1] = np.array(self.indices, int)[coordinates[:, 1]]
        passes, far, near = self.iterate or (1, 0, 0)
        for number in range(passes):
            origin, left = np.zeros(rank, int), number * far
            for dimension in sorted(range(rank), key=lambda d: (strides[d], d), reverse=True):
                if strides[dimension]:
                    origin[dimension], left = divmod(left, strides[dimension])
            inside = (coordinates + origin < extents).all(axis=1)
            yield coordinates @ strides + number * far, np.arange(len(coordinates)) + number * near, inside

    def apply(self, memory, lds, is_load):
        if not self.count:
            return
        for offsets, places, inside in self.elements():
            far, stream = ((each[:, None] * self.size + np.arange(self.size)).ravel() for each in (offsets, places))
            far, inside = far + self.address, inside.repeat(self.size)
            if is_load and self.padding:
                stream += stream // self.padding[0] * self.padding[1]
            near = stream + self.lds
            fits = near < len(lds)
            if is_load:
                lds[near[fits]] = 0
                lds[near[fits & inside]] = memory[far[fits & inside]]
            else:
                memory[far[inside]] = np.where(fits, lds[near * fits], 0)[inside]
        if self.barrier is not None:
            low, reload = lds[self.barrier :][:4].view(np.uint32), int(lds[self.barrier + 4 :][:2].view(np.uint16)[0])
            phase, pending = divmod(int(low[0]), 2**29)
            low[0] = phase << 29 | pending - 1 if pending else (phase - 1) % 8 << 29 | reload
