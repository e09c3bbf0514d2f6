"""Models of the integer, logic and comparison opcodes, and of those that change nothing."""

import operator
import re

from tests.semantics.alu.table import Out, model

INT = r"_[iu]\d+"
BITS = r"_b\d+"
WORD = 2**32


def fields(value, width, count):
    return [value >> width * index & (1 << width) - 1 for index in range(count)]


def signed(value, width):
    return (value + (1 << width - 1)) % (1 << width) - (1 << width - 1)


def clip(value, low, high):
    return max(low, min(high, value))


def digits(value, m):
    """In binary, as wide as the source."""
    width = 64 if m.name.endswith("64") else 32
    return format(value % 2**width, f"0{width}b")


def with_carry(exact):
    return Out(exact, not 0 <= exact < WORD)


def with_overflow(exact):
    return Out(exact, exact != signed(exact, 32))


def extracted(value, offset, width, m):
    field = value >> offset % m.result.width & (1 << width) - 1
    return signed(field, width) if width and m.result.low else field


def distance(a, b, width, masked=False):
    pairs = zip(fields(a, width, 32 // width), fields(b, width, 32 // width), strict=True)
    return sum(abs(x - y) for x, y in pairs if y or not masked)


def four_distances(a_u64, b_u32, c_u128, m):
    totals = fields(c_u128, m.result.width, 4)
    return [distance(a_u64 >> 8 * index, b_u32, 8, "mqsad" in m.name) + totals[index] for index in range(4)]


def relu(value, m):
    return max(value, 0) if m.modifiers.get("clamp") else value


def permute(a, b, c):
    source = fields(a << 32 | b, 8, 8)
    choices = source + [255 * (byte >> 7) for byte in source[1::2]] + [0]
    return int.from_bytes(bytes(choices[pick] if pick < 13 else 255 for pick in fields(c, 8, 4)), "little")


def look_up(a_u64, b_u64, c_u64, m):
    width = int(m.name[13])
    entries = fields(a_u64 << (32 if width == 4 else 64) | b_u64, width, 16)
    return sum(entries[index] << width * place for place, index in enumerate(fields(c_u64, 4, 16)))


def truth_table(a, b, c, m):
    rows = (4 * (a >> bit & 1) + 2 * (b >> bit & 1) + (c >> bit & 1) for bit in range(32))
    return sum((m.modifiers.get("bitop3", 0) >> row & 1) << bit for bit, row in enumerate(rows))


def compare(a, b, m):
    relation = m.name.split("_")[2]
    outcome = "<" if a < b else "=" if a == b else ">" if a > b else "?"
    holds_for = {"lt": "<", "eq": "=", "le": "<=", "gt": ">", "lg": "<>", "ge": ">=", "o": "<=>", "u": "?", "f": ""}
    holds_for |= {"ne": "<>", "t": "<=>?", "tru": "<=>?"}
    return outcome in holds_for[relation] if relation in holds_for else outcome not in holds_for[relation[1:]]


def logic(a, b, m):
    name = re.sub(r"^[sv]_|_(save|wr)exec|_b\d+$", "", m.name)
    if negated := re.search(r"(n1|_not0)$|(n2|_not1)$", name):
        name, a, b = name[: negated.start()], ~a if negated[1] else a, ~b if negated[2] else b
    inverse = {"nand": "and", "nor": "or", "xnor": "xor"}.get(name)
    result = getattr(operator, f"__{inverse or name}__")(a, b)
    return (~result if inverse else result) % 2**m.result.width


def change_exec(a, m):
    new = logic(a, m.exec, m)
    return Out(m.exec if "save" in m.name else new, new != 0, new)


model(r"s_wait\w*|nop|delay_alu|clause|setprio\w*|wakeup|version|pipeflush|clrexcp|(inc|dec)perflevel", lambda: None)
model(r"ttracedata\w*|(set_)?inst_prefetch\w*|icache_inv|cbranch_cdbg\w+|sleep(_var)?|monitor_sleep", lambda: None)

model(r"v_mov_b32", lambda a_f32: a_f32, flush_in=False)
model(r"[sv]_mov_b\d+|sext_i32_i\d+|cvt_(i32_i16|u32_u16)", lambda a: a)
model("cndmask_b32", lambda a_f32, b_f32, carry: b_f32 if carry else a_f32, flush_in=False)
model("cndmask_b16", lambda a_f16, b_f16, carry: b_f16 if carry else a_f16, flush_in=False)
model("cselect" + BITS, lambda a, b, carry: a if carry else b)
model("cmov" + BITS, lambda a, old, carry: a if carry else old)
model("movk_i32", lambda imm: imm)
model("cmovk_i32", lambda imm, old, carry: imm if carry else old)
model("addk(_co)?_i32", lambda imm, old: with_overflow(old + imm))
model("mulk_i32", lambda imm, old: old * imm)

model(r"cmpk_\w+", lambda a, imm, m: compare(a, imm, m))
model(r"cmpx?_(?!class)\w+", compare)
model("bitcmp[01]" + BITS, lambda a, b, m: digits(a, m)[::-1][b % m.result.width] == m.name[8])

model("s_add(_co)?_i32", lambda a, b: with_overflow(a + b))
model("s_sub(_co)?_i32", lambda a, b: with_overflow(a - b))
model("s_add_u32|add_co_u32", lambda a, b: with_carry(a + b), saturates=True)
model("s_sub_u32|sub_co_u32", lambda a, b: with_carry(a - b), saturates=True)
model("subrev_co_u32", lambda a, b: with_carry(b - a), saturates=True)
model("(addc|addc_co|add_co_ci)_u32", lambda a, b, carry: with_carry(a + b + carry), saturates=True)
model("(subb|subb_co|sub_co_ci)_u32", lambda a, b, carry: with_carry(a - b - carry), saturates=True)
model("(subbrev_co|subrev_co_ci)_u32", lambda a, b, carry: with_carry(b - a - carry), saturates=True)
model("add(_nc)?" + INT, lambda a, b: a + b, saturates=True)
model("sub(_nc)?" + INT, lambda a, b: a - b, saturates=True)
model("subrev(_nc)?" + INT, lambda a, b: b - a, saturates=True)
model("add3_u32", lambda a, b, c: a + b + c)
model("xad_u32", lambda a, b, c: (a ^ b) + c)
model("add_lshl_u32", lambda a, b, c: a + b << c % 32)
model("lshl_add_u32", lambda a, b, c: (a << b % 32) + c)
model("lshl_add_u64", lambda a, b_u32, c: (a << [0, 1, 2, 3, 4, 0, 0, 0][b_u32 % 8]) + c)
model(r"lshl\d_add_u32", lambda a, b, m: with_carry(a * 2 ** int(m.name[6]) + b))
model("abs_i32", lambda a: abs(a), nonzero=True)
model("absdiff_i32", lambda a, b: abs(signed(a - b, 32)), nonzero=True)

model("mul_[iu]32_[iu]24", lambda a, b: a * b, saturates=True)
model("mul(_lo)?" + INT, lambda a, b: a * b)
model(r"mul_hi\w+", lambda a, b: a * b >> 32)
model("mad(_legacy)?" + INT, lambda a, b, c: a * b + c, saturates=True)
model(r"mad_u32_u\d+", lambda a, b, c_u32: a * b + c_u32, saturates=True)
model(r"mad_i32_i\d+", lambda a, b, c_i32: a * b + c_i32, saturates=True)
model("mad(_co|_nc)?_u64_u32", lambda a, b, c_u64: Out(a * b + c_u64, a * b + c_u64 >= 2**64), saturates=True)
model("mad(_co|_nc)?_i64_i32", lambda a, b, c_i64: Out(a * b + c_i64, a * b + c_i64 < 0), saturates=True)

model("s_min" + INT, lambda a, b: Out(min(a, b), a < b))
model("s_max" + INT, lambda a, b: Out(max(a, b), a >= b))
model("min" + INT, lambda a, b: min(a, b))
model("max" + INT, lambda a, b: max(a, b))
model("v_pk_min3" + INT, lambda a, b, c, m: relu(min(a, b, c), m), saturates=True)
model("v_pk_max3" + INT, lambda a, b, c, m: relu(max(a, b, c), m), saturates=True)
model("min3" + INT, lambda a, b, c: min(a, b, c))
model("max3" + INT, lambda a, b, c: max(a, b, c))
model("med3" + INT, lambda a, b, c: sorted([a, b, c])[1])
model("minmax" + INT, lambda a, b, c: max(min(a, b), c))
model("maxmin" + INT, lambda a, b, c: min(max(a, b), c))
model("add_min" + INT, lambda a, b, c, m: relu(min(m.result.saturated(a + b), c), m), saturates=True)
model("add_max" + INT, lambda a, b, c, m: relu(max(m.result.saturated(a + b), c), m), saturates=True)

model(r"\w+_(save|wr)exec" + BITS, change_exec)
model(r"(n?and|n?or|xn?or)(n[12]|_not[01])?" + BITS, logic, nonzero=True)
model("not" + BITS, lambda a: ~a, nonzero=True)
model("or3_b32", lambda a, b, c: a | b | c)
model("xor3_b32", lambda a, b, c: a ^ b ^ c)
model("and_or_b32", lambda a, b, c: a & b | c)
model("bitop3" + BITS, truth_table)
model("bitop2_b32", lambda a, b, m: truth_table(a, b, 0, m))

model("lshl" + BITS, lambda a, b_u32, m: a << b_u32 % m.result.width, nonzero=True)
model(r"(lshr|ashr)_[bi]\d+", lambda a, b_u32, m: a >> b_u32 % m.result.width, nonzero=True)
model("lshlrev" + BITS, lambda a, b, m: b << a % m.result.width)
model(r"(lshr|ashr)rev_[bi]\d+", lambda a, b, m: b >> a % m.result.width)
model("lshl_or_b32", lambda a, b, c: a << b % 32 | c)
model("alignbit_b32", lambda a, b, c: (a << 32 | b) >> c % 32)
model("alignbyte_b32", lambda a, b, c: (a << 32 | b) >> c % 4 * 8)
model("v_bfe" + INT, lambda a, b, c, m: extracted(a, b, c % 32, m))
model("s_bfe" + INT, lambda a, b_u32, m: extracted(a, b_u32, (b_u32 >> 16) % 128, m), nonzero=True)
model("bfi_b32", lambda a, b, c: a & b | ~a & c)
model("bfm" + BITS, lambda a, b, m: 2 ** (a % m.result.width) - 1 << b % m.result.width)
model("perm_b32", permute)
model(r"perm_pk16_\w+", look_up, result="u128")
model("prng_b32", lambda a: a << 1 ^ 197 * (a >> 31))

model("bf?rev" + BITS, lambda a, m: int(digits(a, m)[::-1], 2))
model(r"bcnt[01]_\w+", lambda a, m: digits(a, m).count(m.name[6]), nonzero=True)
model("bcnt_u32_b32", lambda a, b: a.bit_count() + b)
model("mbcnt_lo_u32_b32", lambda a, b, m: (a % 2**m.lane).bit_count() + b)
model("mbcnt_hi_u32_b32", lambda a, b, m: ((a << 32) % 2**m.lane).bit_count() + b)
model(r"(ff1|ffbl|ctz)_\w+", lambda a, m: digits(a, m)[::-1].find("1"))
model(r"ff0_\w+", lambda a, m: digits(a, m)[::-1].find("0"))
model(r"ffbh_u32|flbit_i32_b\d+|clz_\w+", lambda a, m: digits(a, m).find("1"))
model(r"ffbh_i32|(flbit|cls)_i32(_i64)?", lambda a, m: digits(a, m).find("0" if a < 0 else "1"))
model("bitset0" + BITS, lambda a_u32, old, m: old & ~(1 << a_u32 % m.result.width))
model("bitset1" + BITS, lambda a_u32, old, m: old | 1 << a_u32 % m.result.width)
model("quadmask" + BITS, lambda a: sum(bool(quad) << i for i, quad in enumerate(fields(a, 4, 16))), nonzero=True)
model("wqm" + BITS, lambda a: sum(15 << 4 * i for i, quad in enumerate(fields(a, 4, 16)) if quad), nonzero=True)
model("bitreplicate_b64_b32", lambda a: int("".join(2 * digit for digit in f"{a:b}"), 2))
model("pack_ll_b32_b16", lambda a_u32, b_u32: [a_u32, b_u32], result="u16")
model("pack_lh_b32_b16", lambda a_u32, b_u32: [a_u32, b_u32 >> 16], result="u16")
model("pack_hl_b32_b16", lambda a_u32, b_u32: [a_u32 >> 16, b_u32], result="u16")
model("pack_hh_b32_b16", lambda a_u32, b_u32: [a_u32 >> 16, b_u32 >> 16], result="u16")

model("cvt_pk_(i16_i32|u16_u32)", lambda a, b, m: [m.result.saturated(a), m.result.saturated(b)], saturates=True)
model("ashr_pk_[iu]8_i32", lambda a, b, c, m: [m.result.saturated(value >> c % 32) for value in (a, b)])
model("sat_pk_u8_i16", lambda a_u32: [clip(signed(half, 16), 0, 255) for half in fields(a_u32, 16, 2)])
model("sat_pk4_i4_i8", lambda a_u32: [clip(signed(byte, 8), -8, 7) for byte in fields(a_u32, 8, 4)])
model("sat_pk4_u4_u8", lambda a_u32: [min(byte, 15) for byte in fields(a_u32, 8, 4)])

SUMS = {"result": "u32", "saturates": True}
model("sad" + INT, lambda a_u32, b_u32, c_u32, m: distance(a_u32, b_u32, int(m.name[7:])) + c_u32, **SUMS)
model("msad_u8", lambda a_u32, b_u32, c_u32: distance(a_u32, b_u32, 8, masked=True) + c_u32, **SUMS)
model("sad_hi_u8", lambda a_u32, b_u32, c_u32: (distance(a_u32, b_u32, 8) << 16) + c_u32, **SUMS)
model(r"m?qsad_\w+", four_distances, saturates=True)
model(
    "lerp_u8",
    lambda a_u32, b_u32, c_u32: [
        (x + y + z % 2) // 2 for x, y, z in zip(*(fields(word, 8, 4) for word in (a_u32, b_u32, c_u32)), strict=True)
    ],
)
