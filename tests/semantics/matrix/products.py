"""Runs matrix instructions on whole matrices.

The layouts go from a lane and an element to a place in the matrix, as the manuals and AMD's matrix instruction
calculator give them. The emulator's go the other way.
"""

import re
from dataclasses import dataclass, field

import numpy as np

from tests.semantics.bench import run_each
from tests.semantics.matrix.operands import codes_of, dtype_of, opcodes, packed, registers, span, unpacked, width_of

PRODUCT = re.compile(
    r"v_(?P<family>mfma|smfmac|wmma|swmmac)_(?P<scale>scale_|scale16_)?(?P<d>b?[fi]\d\d)(?P<c>f32)?_"
    r"(?P<m>\d+)x(?P<n>\d+)x(?P<k>\d+)_?(\d+b_)?(?P<a>[a-z0-9]+)(_1k|_(?P<b>[a-z0-9]+))?"
)
FORMATS = ["fp8", "bf8", "fp6", "bf6", "fp4"]
A, B, C, D, INDEX, SCALE_A, SCALE_B = 0, 16, 32, 64, 96, 98, 100


def product_opcodes(target):
    """gfx1250's tables also hold RDNA4's instructions, which it lacks."""
    lacking = [*opcodes("gfx1201", PRODUCT), "v_swmmac_bf16f32_16x16x64_bf16"] if target == "gfx1250" else []
    return [name for name in opcodes(target, PRODUCT) if name not in lacking]


@dataclass
class Product:
    """Set `a`, `b` and `c`, each by block. A sparse `a` holds only the values that it keeps, placed by `indices`."""

    target: str
    lanes: int
    name: str
    types: tuple = ()  # of A and B, where the mnemonic leaves them to a modifier
    modifiers: str = ""
    index_set: int = 0
    half: int = 0  # of gfx11's registers, for a 16-bit result
    addend: str = ""  # a constant or registers to use in place of C's own
    destination: int = D
    inputs: dict = field(default_factory=dict)

    def __post_init__(self):
        parts = PRODUCT.fullmatch(self.name)
        self.m, self.n, self.k = (int(parts[letter]) for letter in "mnk")
        self.types = self.types or tuple(name.replace("f4", "fp4") for name in (parts["a"], parts["b"] or parts["a"]))
        self.d_type, self.c_type, self.scale = parts["d"], parts["c"] or parts["d"], parts["scale"]
        self.is_sparse, self.is_cdna = parts["family"].endswith("mac"), self.target.startswith("gfx9")
        self.kept = self.k // 2 if self.is_sparse else self.k
        is_batched = self.is_cdna and self.k * self.m * width_of(self.types[0]) < 64 * self._register_bits()
        self.blocks = 64 * self._register_bits() // (self.k * self.m * width_of(self.types[0])) if is_batched else 1

    def _register_bits(self):
        """The least of A that a lane holds."""
        is_narrow = self.types[0] in ("f32", "i8") or (
            self.name.endswith("bf16") and self.target in ("gfx908", "gfx90a")
        )
        return 32 if is_narrow else 64

    def dtype(self, name):
        return dtype_of(name, self.target)

    def input_places(self, operand):
        """The block, the row or column, and k, each by element and lane."""
        bits, depth = width_of(self.types[operand == "b"]), self.k if operand == "b" else self.kept
        size, lane = self.n if operand == "b" else self.m, np.arange(self.lanes)
        if self.target == "gfx1100":
            return 0, lane % 16, np.arange(16)[:, None]
        count = max(self.blocks * size * depth // self.lanes, 32 // bits)
        element, group = np.arange(count)[:, None], lane // 16
        if self.is_cdna:
            group, groups = lane // (size * self.blocks), 64 // (size * self.blocks)
            if count * bits == 256:  # eight registers are two operands of four, one after the other along k
                return (
                    0,
                    lane % size,
                    element // (count // 2) * depth // 2 + group * count // 2 + element % (count // 2),
                )
            assert groups * count == depth
            return lane // size % self.blocks, lane % size, group * count + element
        if self.target == "gfx1250":
            run = {32: 2, 16: 8, 8: 16, 6: 32, 4: 32}[bits] * (2 if self.is_sparse and operand == "b" else 1)
            run = depth // 2 if operand == "index" else run
            upper, element = np.divmod(element, depth // 2)
            return 0, lane % 16 + 16 * upper, element // run * 2 * run + group * run + element % run
        if self.lanes == 32 and bits == 16:
            return 0, lane % 16, element // (count // 2) * count + group * count // 2 + element % (count // 2)
        if count * self.lanes // 16 > depth:
            group = group % 2
        elif self.lanes == 64 and bits < 16:
            group = np.array([0, 2, 1, 3])[group]
        return 0, lane % 16, group * count + element

    def output_places(self):
        lane = np.arange(self.lanes)
        element = np.arange(self.blocks * self.m * self.n // self.lanes)[:, None]
        if self.d_type == "f64":
            return lane % 16 // self.n, 4 * element + lane // 16, lane % self.n
        if self.m == 4:
            return lane // 4, element, lane % 4
        if self.is_cdna:
            block, element = np.divmod(element, self.m * self.n // 64)
            return block, element // 4 * 256 // self.n + lane // self.n * 4 + element % 4, lane % self.n
        if self.target == "gfx1100":
            return 0, element * self.lanes // 16 + lane // 16, lane % 16
        return 0, element // 8 * 16 + lane // 16 % 2 * 8 + lane // 32 * 4 + element % 8, lane % 16

    def _output_width(self, name):
        return max(width_of(name), 32 if self.target == "gfx1100" else 0)

    def case(self):
        a = packed(self.a[self.input_places("a")], width_of(self.types[0]))
        b = packed(self.b.transpose(0, 2, 1)[self.input_places("b")], width_of(self.types[1]))
        c = packed(self.c[self.output_places()], self._output_width(self.c_type)) << 16 * self.half
        self.dwords = self.c.size * self._output_width(self.d_type) // 32 // self.lanes
        file = "a" if self.target == "gfx908" else "v"
        inputs = registers(A, a) | registers(B, b) | registers(self.destination if self.is_sparse else C, c, file)
        last = self.addend or span(C, len(c), file)
        if self.is_sparse:
            indices = self.indices[self.input_places("index")]
            words = packed(np.concatenate([3 - indices] * self.index_set + [indices]), 2)
            inputs, last = inputs | registers(INDEX, words), span(INDEX, len(words))
        operands = [span(self.destination, self.dwords, file), span(A, len(a)), span(B, len(b)), last]
        if self.scale:
            operands += [span(first, 2 if self.scale == "scale16_" else 1) for first in (SCALE_A, SCALE_B)]
        return f"{self.name} {', '.join(operands)} {self.modifiers}", inputs | self.inputs

    def read(self, state):
        self.words = (state.a if self.target == "gfx908" else state.v)[self.destination :][: self.dwords]
        self.d = np.zeros(self.c.shape, self.dtype(self.d_type))
        self.d[self.output_places()] = unpacked(
            self.words >> 16 * self.half, self._output_width(self.d_type), self.d.dtype
        )

    def fill(self, numbers, addends=None):
        """`numbers(type, shape)` makes an operand."""
        self.a = numbers(self.types[0], (self.blocks, self.m, self.kept))
        self.b = numbers(self.types[1], (self.blocks, self.k, self.n))
        self.c = (addends or numbers)(self.c_type, (self.blocks, self.m, self.n))
        pairs = np.array([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)], np.uint8)
        choices = np.random.default_rng(int(codes_of(self.c).sum())).integers(0, 6, (1, self.m, self.k // 4))
        self.indices = pairs[choices].reshape(1, self.m, -1)
        return self

    def factors(self):
        """The two factors of every product, by block, row, column and k."""
        a, b = self.a[:, :, None, :], self.b.transpose(0, 2, 1)[:, None]
        if self.is_sparse:
            b = np.take_along_axis(b, (np.arange(self.kept) // 2 * 4 + self.indices)[:, :, None, :], axis=3)
        return np.broadcast_arrays(a, b)

    def terms(self):
        a, b = self.factors()
        return a.astype(np.float64) * b.astype(np.float64)

    def __str__(self):
        return f"{self.name} {self.modifiers} {self.addend}"


def run_products(products, **settings):
    first = products[0]
    states = run_each(
        first.target,
        [product.case() for product in products],
        lanes=first.lanes,
        vgprs=104,
        agprs=96 * (first.target == "gfx908"),
        **settings,
    )
    for product, state in zip(products, states, strict=True):
        product.read(state)
    return products
