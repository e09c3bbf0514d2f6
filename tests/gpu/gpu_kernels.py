import triton
import triton.language as tl


@triton.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr = 256):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * factor, mask=i < n)


@triton.jit
def unmasked_load(x, out, n):
    i = tl.arange(0, 64)
    values = tl.load(x + i)  # no mask
    tl.store(out + i, tl.where(i < n, values, 0))


@triton.jit
def unmasked_store(out):
    tl.store(out + tl.arange(0, 64), 1.0)  # overruns


@triton.jit
def shifted(x, out, READ: tl.constexpr, WRITE: tl.constexpr, FIRST: tl.constexpr = 0):
    i = tl.arange(0, 64)
    tl.store(out + (i + WRITE), tl.load(x + (i + READ), mask=i >= FIRST, other=0), mask=i >= FIRST)


@triton.jit
def racy(out):
    tl.store(out, tl.program_id(0))  # races


@triton.jit
def gather(table, out):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.load(source))


@triton.jit
def speaks(x):
    tl.device_print("x", tl.load(x))
    tl.device_assert(tl.load(x) > 0, "x must be positive")


@triton.jit
def unsupported(out):
    word = tl.inline_asm_elementwise(
        "s_getreg_b32 $0, hwreg(HW_REG_TRAPSTS)\ns_rfe_b64 s[0:1]", "=s", [], tl.int32, False, 1
    )
    tl.store(out, word)


@triton.jit
def total(x, out, n, BLOCK: tl.constexpr):
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n - BLOCK + 1, BLOCK):  # it drops a last, partial block
        sums += tl.load(x + start + tl.arange(0, BLOCK))
    tl.store(out, tl.sum(sums))


@triton.jit
def count(out, n, value):
    i = tl.arange(0, 4)
    tl.atomic_add(out + i, value, mask=i < n)
