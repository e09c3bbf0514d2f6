"""The ranking of suspects was developed on these. Each of two programs takes half of the rows."""

import triton
import triton.language as tl


@triton.jit
def rotary(x, y, out, N):
    i, j = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None], tl.arange(0, 32)[None, :]
    first, second = tl.load(x + i * 64 + j), tl.load(x + i * 64 + 32 + j)
    cosine, sine = tl.load(y + i * 32 + j), tl.load(y + 512 + i * 32 + j)
    tl.store(out + i * 64 + j, first * cosine - second * sine)
    tl.store(out + i * 64 + 32 + j, second * cosine + first * sine)


@triton.jit
def cross_entropy(x, y, out, N):
    j = tl.arange(0, 512)
    place, inside = tl.program_id(0) * 512 + j, j < 100 * N
    logits = tl.load(x + place, mask=inside, other=-float("inf"))
    powers = tl.exp(logits - tl.max(logits, 0))
    tl.store(out + place, (powers / tl.sum(powers, 0) - tl.where(j == N, 1.0, 0.0)) * tl.load(y + tl.program_id(0)))


@triton.jit
def linear_relu(x, y, out, N):
    i, j = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    k = tl.arange(0, 32)
    total = tl.dot(tl.load(x + i * 32 + k[None, :]), tl.load(y + k[:, None] * 32 + j))
    total += tl.load(y + 1024 + j).to(tl.float32)
    tl.store(out + i * 32 + j, tl.where(total > 0, total, 0.01 * total))


@triton.jit
def quantise(x, y, out, N):
    i, j = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None], tl.arange(0, 128)[None, :]
    values = tl.load(x + i * 128 + j) + tl.load(y + j)
    scale = 32767 / tl.max(tl.abs(values), 1)[:, None]
    tl.store(out + i * 128 + j, tl.floor(values * scale + 0.5).to(tl.int32))


@triton.jit
def norm_gradient(x, y, out, N):
    place = tl.program_id(0) * 512 + tl.arange(0, 512)
    values, gradient = tl.load(x + place).to(tl.float32), tl.load(y + place).to(tl.float32)
    inverse = tl.rsqrt(tl.sum(values * values, 0) / 512 + 1e-5)
    along = tl.sum(values * gradient, 0) / 512
    tl.store(out + place, inverse * (gradient - values * along * inverse * inverse))


@triton.jit
def embedding_bag(x, y, out, N):
    i, j = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None], tl.arange(0, 64)[None, :]
    total = tl.zeros((8, 64), tl.int32)
    for k in range(N):
        total += tl.load(x + (tl.load(y + i * N + k) & 15) * 64 + j) >> 4
    tl.store(out + i * 64 + j, total)
