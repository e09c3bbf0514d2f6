"""Triton kernels whose results are rounded in many ways. tests/trials/rounded.py has a reference for each."""

import triton
import triton.language as tl


@triton.jit
def gemm(a, b, c, M, N, K, PRECISION: tl.constexpr, SUM: tl.constexpr, BK: tl.constexpr):
    """Tiles of 32 by 32. The sum is rounded to SUM after every BK products."""
    m = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    n = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros((32, 32), SUM)
    for first in range(0, K, BK):
        k = first + tl.arange(0, BK)
        x = tl.load(a + m * K + k[None, :], mask=m < M)
        y = tl.load(b + k[:, None] * N + n, mask=n < N)
        if SUM.primitive_bitwidth == 16:
            total = (total + tl.dot(x, y)).to(SUM)
        else:
            total = tl.dot(x, y, total, input_precision=PRECISION, out_dtype=SUM)
    tl.store(c + m * N + n, total, mask=(m < M) & (n < N))


@triton.jit
def attention(q, k, v, out, R, ROUNDING: tl.constexpr, PRECISION: tl.constexpr):
    """Causal flash attention over [R, 64]. The weights are narrowed to the type of v."""
    m, d = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, 64)[None, :]
    queries = tl.load(q + m[:, None] * 64 + d)
    peak, total = tl.full((32,), -float("inf"), tl.float32), tl.zeros((32,), tl.float32)
    mixed = tl.zeros((32, 64), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * 32, 32):
        n = first + tl.arange(0, 32)
        keys, values = tl.load(k + n[:, None] * 64 + d), tl.load(v + n[:, None] * 64 + d)
        products = tl.dot(queries, tl.trans(keys), input_precision=PRECISION)
        logits = tl.where(n[None, :] <= m[:, None], products / 8, -float("inf"))
        higher = tl.maximum(peak, tl.max(logits, 1))
        weights, decay = tl.exp(logits - higher[:, None]), tl.exp(peak - higher)
        total, peak = total * decay + tl.sum(weights, 1), higher
        narrow = weights.to(values.dtype, fp_downcast_rounding=ROUNDING)
        mixed = tl.dot(narrow, values, mixed * decay[:, None], input_precision=PRECISION)
    tl.store(out + m[:, None] * 64 + d, mixed / total[:, None])


@triton.jit
def scores(q, k, out, LENGTH, SCALE, ADDS: tl.constexpr):
    """Of 64 queries and 64 keys. Keys from LENGTH on are masked with -1e9, which replaces the score or is added."""
    i, j = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    logits = tl.dot(tl.load(q + i * 64 + j), tl.load(k + j * 64 + i)) * SCALE
    masked = logits + tl.where(j < LENGTH, 0.0, -1e9) if ADDS else tl.where(j < LENGTH, logits, -1e9)
    tl.store(out + i * 64 + j, masked)


@triton.jit
def rows(x, out, N, OPERATION: tl.constexpr):
    """Each program takes a row of N elements, and pads its results with zeros to 1,024."""
    i = tl.arange(0, 1024)
    inside = i < N
    row = tl.load(x + tl.program_id(0) * N + i, mask=inside, other=0.0).to(tl.float32)
    shifted = tl.where(inside, row - tl.max(row, 0), -float("inf"))
    centred = tl.where(inside, row - tl.sum(row, 0) / N, 0.0)
    if OPERATION == "softmax":
        result = tl.exp(shifted) / tl.sum(tl.exp(shifted), 0)
    elif OPERATION == "log_softmax":
        result = shifted - tl.log(tl.sum(tl.exp(shifted), 0))
    elif OPERATION == "layer_norm":
        result = centred / tl.sqrt(tl.sum(centred * centred, 0) / N + 1e-5)
    elif OPERATION == "rms_norm":
        result = row * tl.rsqrt(tl.sum(row * row, 0) / N + 1e-5)
    elif OPERATION == "cumsum":
        result = tl.cumsum(row, 0)
    elif OPERATION == "cumprod":
        result = tl.cumprod(1 + row / 16, 0)
    elif OPERATION == "gelu":
        result = 0.5 * row * (1 + tl.erf(row * 0.7071067811865476))
    elif OPERATION == "silu":
        result = row * tl.sigmoid(row)
    elif OPERATION == "softplus":
        result = tl.log(1 + tl.exp(row))
    else:
        result = tl.cos(row) - row * tl.sin(row)
    tl.store(out + tl.program_id(0) * 1024 + i, tl.where(inside, result, 0.0))
