"""Only for measuring the ranking of suspects: do not develop on these. Each of two programs takes half of the rows."""

import triton
import triton.language as tl


@triton.jit
def swiglu(x, y, out, N):
    place = tl.program_id(0) * 512 + tl.arange(0, 512)
    gate, value = tl.load(x + place).to(tl.float32), tl.load(y + place).to(tl.float32)
    tl.store(out + place, gate * tl.sigmoid(gate) * value, mask=place < 200 * N)


@triton.jit
def group_norm(x, y, out, N):
    i, j = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None], tl.arange(0, 128)[None, :]
    values = tl.load(x + i * 128 + j)
    centred = values - tl.sum(values, 1)[:, None] / 128
    deviation = tl.sqrt(tl.sum(centred * centred, 1) / 128 + 1e-5)[:, None]
    tl.store(out + i * 128 + j, centred / deviation * tl.load(y + j) + tl.load(y + 128 + j))


@triton.jit
def small_attention(x, y, out, N):
    i, j = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    k = tl.arange(0, 32)[:, None]
    scores = tl.dot(tl.load(x + i * 32 + j), tl.load(y + j * 32 + k)) * 0.18
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    mixed = tl.dot(weights.to(tl.float16), tl.load(y + 1024 + k * 32 + j))
    tl.store(out + i * 32 + j, mixed / tl.sum(weights, 1)[:, None])


@triton.jit
def dropout(x, y, out, N):
    place = tl.program_id(0) * 512 + tl.arange(0, 512)
    state = (place + N).to(tl.uint32) * 747796405 + 1013904223
    word = ((state >> ((state >> 28) + 4)) ^ state) * 277803737
    tl.store(out + place, tl.where(word >> 24 > 50, tl.load(x + place) * 1.25, 0.0) + tl.load(y + place))


@triton.jit
def causal_filter(x, y, out, N):
    i, j = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None], tl.arange(0, 64)[None, :]
    total = tl.zeros((8, 64), tl.float32)
    for tap in range(N):
        total += tl.load(x + i * 64 + j - tap, mask=j >= tap, other=0.0) * tl.load(y + i * N + tap)
    tl.store(out + i * 64 + j, total)


@triton.jit
def transposed_residues(x, y, out, N):
    i, j = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
    values = tl.load(x + i * 32 + j) >> 8
    shifted = values - tl.min(values, 1)[:, None] + (tl.load(y + j) & 1023)
    tl.store(out + j * 32 + i, shifted % 8191 * N)
