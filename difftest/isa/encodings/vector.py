"""Vector ALU encodings, with their SDWA and DPP extensions, the matrix instructions and the dual ones."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

from difftest.isa.encodings.layout import (
    AGPR_CODE,
    IMPLIED_VCC,
    LITERAL64_CODE,
    TRAILING_LITERAL,
    Bits,
    Encoding,
    OperandSlot,
    accumulating,
    fields,
    role_of,
    sgpr,
    sized,
    source,
    vgpr,
)
from difftest.isa.instruction import VCC, Family, Variant
from difftest.isa.targets import Generation

_SDWA_CODE = 0xF9
_DPP16_CODE = 0xFA
_DPP8_CODE = 0xE9
_DPP8_FETCH_INACTIVE_CODE = 0xEA

_ELEMENT_BITS_BY_FORMAT = {0: 8, 1: 8, 2: 6, 3: 6, 4: 4}
_LONG_SOURCES = {"src0": source("40:32"), "src1": source("49:41"), "src2": source("58:50")}
_MULTIPLY_ADD_LITERALS = {"src1.literal": TRAILING_LITERAL, "src2.literal": TRAILING_LITERAL}


def encodings(generation: Generation) -> list[Encoding]:
    if generation == Generation.GFX9:
        short = [form for plain in _short() for form in (_sdwa(plain), _dpp16(plain, generation), plain)]
        return [*short, _scaled_mfma(), _packed_gfx9(), _vop3(generation)]
    if generation == Generation.GFX10:
        forms = ((_sdwa(plain), _dpp16(plain, generation), *_dpp8(plain), plain) for plain in _short())
        return [*chain.from_iterable(forms), _packed(generation), _vop3(generation)]
    single = [*map(_with_halves, _short()), _packed(generation), _vop3(generation)]
    extended = [form for plain in single for form in (_dpp16(plain, generation), *_dpp8(plain), plain)]
    if generation == Generation.GFX125:
        return [_scaled_wmma("scale", 0x35), _scaled_wmma("scale16", 0x3A), *extended, _vopd3(), _vopd()]
    return [*extended, _vopd()]


def _short() -> list[Encoding]:
    vdst, src0, src1 = vgpr("24:17"), source("8:0"), vgpr("16:9")
    literal64 = OperandSlot(base=LITERAL64_CODE)
    vop1 = {"vdst": vdst, "vdst.agpr": replace(vdst, base=AGPR_CODE), "sdst": sgpr("24:17"), "src0": src0}
    vop1["src0.agpr"] = OperandSlot(Bits("7:0"), base=AGPR_CODE)
    vopc = {"sdst.vcc": IMPLIED_VCC, "src0": src0, "src1": src1}
    vop2 = {"vdst": vdst, **vopc, "src2.addend": src1, "src2.vcc": IMPLIED_VCC, **_MULTIPLY_ADD_LITERALS}
    vop2 |= {"src1.literal64": literal64, "src2.literal64": literal64}
    return [
        Encoding("vop1", Family.VALU, 4, {"31:25": 0x3F}, Bits("16:9"), vop1, takes_literal=True),
        Encoding("vopc", Family.VALU, 4, {"31:25": 0x3E}, Bits("24:17"), vopc, takes_literal=True),
        Encoding("vop2", Family.VALU, 4, {"31": 0}, Bits("30:25"), vop2, takes_literal=True),
    ]


def _with_halves(plain: Encoding) -> Encoding:
    halved = {
        f"{key}.half": replace(plain.slots[key], has_halves=True)
        for key in ("vdst", "src0", "src1", "src2.addend")
        if key in plain.slots
    }
    return replace(plain, slots=halved | plain.slots)


def _extended(
    plain: Encoding, name: str, variant: Variant, code: int, modifiers: dict[str, Bits], alternatives: dict[str, Bits]
) -> Encoding:
    """A special code in src0 announces one more dword, whose low byte is the real src0."""
    start = plain.size * 8
    src0 = vgpr(f"{start + 7}:{start}")
    return replace(
        plain,
        name=f"{plain.name}.{name}",
        size=plain.size + 4,
        pattern=plain.pattern | {"8:0" if plain.size == 4 else "40:32": code},
        slots={
            key: replace(src0, has_halves=slot.has_halves) if role_of(key) == "src0" else slot
            for key, slot in plain.slots.items()
        },
        modifiers=plain.modifiers | modifiers,
        alternatives=plain.alternatives | alternatives,
        variant=variant,
        takes_literal=False,
    )


def _sdwa(plain: Encoding) -> Encoding:
    modifiers = fields(src0_sel="50:48", sext="59,51", neg="60,52", abs="61,53")
    slots = {"src0": replace(vgpr("39:32"), scalar=Bits("55"))}
    if "src1" in plain.slots:
        modifiers |= fields(src1_sel="58:56")
        slots["src1"] = replace(plain.slots["src1"], scalar=Bits("63"))
    if "vdst" in plain.slots:
        modifiers |= fields(dst_sel="42:40", dst_unused="44:43", clamp="45", omod="47:46")
    else:
        slots["sdst"] = replace(sgpr("46:40"), enable=Bits("47"), disabled=VCC)
    sdwa = _extended(plain, "sdwa", Variant.SDWA, _SDWA_CODE, modifiers, {})
    return replace(sdwa, slots=sdwa.slots | slots)


def _dpp16(plain: Encoding, generation: Generation) -> Encoding:
    start = plain.size * 8
    modifiers = fields(
        dpp_ctrl=f"{start + 16}:{start + 8}",
        bound_ctrl=f"{start + 19}",
        bank_mask=f"{start + 27}:{start + 24}",
        row_mask=f"{start + 31}:{start + 28}",
    )
    alternatives = {}
    if generation > Generation.GFX9:
        modifiers |= fields(fi=f"{start + 18}")
    if plain.size == 4:
        modifiers |= fields(neg="54,52", abs="55,53")
        alternatives["neg.sext"] = modifiers["neg"]
    return _extended(plain, "dpp16", Variant.DPP16, _DPP16_CODE, modifiers, alternatives)


def _dpp8(plain: Encoding) -> list[Encoding]:
    start = plain.size * 8
    lanes = fields(dpp8=f"{start + 31}:{start + 8}")
    fetch_inactive = fields(fi=f"{start - 31}")  # a bit that is set in the second code alone
    return [
        _extended(plain, "dpp8", Variant.DPP8, _DPP8_CODE, lanes, {}),
        _extended(plain, "dpp8fi", Variant.DPP8, _DPP8_FETCH_INACTIVE_CODE, lanes | fetch_inactive, {}),
    ]


def _vop3(generation: Generation) -> Encoding:
    alternatives = {
        "neg.sext": Bits("63:61"),
        "bitop3": Bits("60:59,10:8,63:61"),
        "byte_sel.source": Bits("11,12"),
        "byte_sel.result": Bits("14:13"),
        "scale_sel": Bits("14:11"),
        "fi.swap": Bits("11"),
        "bound_ctrl.swap": Bits("12"),
    }
    return Encoding(
        "vop3",
        Family.VALU,
        8,
        {"31:26": 0b110100 if generation == Generation.GFX9 else 0b110101},
        Bits("25:16"),
        {"vdst": vgpr("7:0"), "sdst": sgpr("7:0"), "sdst.carry": sgpr("14:8"), **_LONG_SOURCES},
        fields(abs="10:8", op_sel="14:11", clamp="15", omod="60:59", neg="63:61"),
        alternatives,
        takes_literal=generation > Generation.GFX9,
    )


def _by_format(elements: int) -> Callable[[int, int], int | None]:
    def dwords(matrix_format: int, _: int) -> int | None:
        element_bits = _ELEMENT_BITS_BY_FORMAT.get(matrix_format)
        return element_bits and elements * element_bits // 32

    return dwords


def _vop3p(
    pattern: dict[str, int], opcode: str, slots: dict[str, OperandSlot], alternatives: dict[str, Bits]
) -> Encoding:
    # Assemblers fill an unused op_sel_hi with ones, so it counts only for the opcodes that have one.
    select_high = Bits("14,60:59")
    return Encoding(
        "vop3p",
        Family.PACKED,
        8,
        pattern,
        Bits(opcode),
        slots | {"vdst": vgpr("7:0"), **_LONG_SOURCES},
        fields(neg_hi="10:8", op_sel="13:11", clamp="15", neg="63:61"),
        {"op_sel_hi": select_high, "neg.neg_lo": Bits("63:61"), "neg_hi.abs": Bits("10:8"), **alternatives},
    )


def _packed_gfx9() -> Encoding:
    a, b = accumulating(_LONG_SOURCES["src0"], "59"), accumulating(_LONG_SOURCES["src1"], "60")
    slots = {
        "vdst.acc": accumulating(vgpr("7:0"), "15"),
        "vdst.agpr": replace(vgpr("7:0"), base=AGPR_CODE),
        "src0.format": sized(a, "10:8", _by_format(32)),
        "src1.format": sized(b, "63:61", _by_format(32)),
        "src0.acc": a,
        "src1.acc": b,
        "src2.acc": accumulating(_LONG_SOURCES["src2"], "15"),
        # Always an AGPR: the bit that marks a vector register serves as the acc bit.
        "src0.agpr": replace(_LONG_SOURCES["src0"], acc=Bits("40")),
        "src2.agpr": replace(_LONG_SOURCES["src2"], acc=Bits("58")),
    }
    matrix = fields(cbsz="10:8", abid="14:11", blgp="63:61") | {"blgp.neg": Bits("63:61")}
    return _vop3p({"31:23": 0x1A7}, "22:16", slots, matrix)


def _packed(generation: Generation) -> Encoding:
    slots = {
        "src0.format": sized(_LONG_SOURCES["src0"], "13:11", _by_format(64)),
        "src1.format": sized(_LONG_SOURCES["src1"], "14,60:59", _by_format(64)),
    }
    matrix = fields(
        index_key="12:11", matrix_a_fmt="13:11", matrix_b_fmt="14,60:59", matrix_a_reuse="13", matrix_b_reuse="14"
    )
    matrix |= _WMMA_SCALING
    opcode = "23:16" if generation == Generation.GFX125 else "22:16"
    return replace(_vop3p({"31:24": 0xCC}, opcode, slots, matrix), takes_literal=True)


_WMMA_SCALING = fields(matrix_a_scale="11", matrix_b_scale="59", matrix_a_scale_fmt="62:61", matrix_b_scale_fmt="9:8")


def _prefixed(
    packed: Encoding, name: str, prefix: dict[str, int], kept: list[str], scaling: dict[str, Bits]
) -> Encoding:
    """Two dwords that name the scales, then a matrix instruction."""
    slots = {
        key: replace(slot, bits=slot.bits.later(64), acc=slot.acc.later(64), sized_by=slot.sized_by.later(64))
        for key, slot in packed.slots.items()
    }
    return Encoding(
        name,
        Family.PACKED,
        16,
        prefix,
        packed.opcode.later(64),
        slots | {"scale0": _LONG_SOURCES["src0"], "scale1": _LONG_SOURCES["src1"]},
        scaling | {key: packed.modifier_bits(key).later(64) for key in kept if "." not in key and "fmt" not in key},
        {key: packed.modifier_bits(key).later(64) for key in kept if "." in key or "fmt" in key},
        exclusive=False,
    )


def _scaled_mfma() -> Encoding:
    scaling = fields(op_sel="12:11", op_sel_hi="60:59")
    return _prefixed(_packed_gfx9(), "scale", {"31:16": 0xD3AC, "95:87": 0x1A7}, ["cbsz", "blgp"], scaling)


def _scaled_wmma(name: str, prefix_opcode: int) -> Encoding:
    kept = ["neg", "neg_hi", "clamp", "neg.neg_lo", "matrix_a_fmt", "matrix_b_fmt"]
    scaling = _WMMA_SCALING | fields(matrix_a_reuse="13", matrix_b_reuse="14")
    prefix = {"31:24": 0xCC, "23:16": prefix_opcode, "95:88": 0xCC}
    return _prefixed(_packed(Generation.GFX125), name, prefix, kept, scaling)


def _dual(name: str, size: int, pattern: dict[str, int], *halves: Encoding) -> Encoding:
    return Encoding(name, Family.DUAL, size, pattern, Bits(), takes_literal=size == 8, halves=halves)


def _vopd() -> Encoding:
    pattern = {"31:26": 0b110010}

    def half(name: str, opcode: str, vdst: OperandSlot, src0: str, src1: str) -> Encoding:
        slots = {"vdst": vdst, "src0": source(src0), "src1": vgpr(src1), "src2.addend": vgpr(src1)}
        slots |= {"src2.mask": replace(IMPLIED_VCC, printed=False), **_MULTIPLY_ADD_LITERALS}
        return Encoding(name, Family.VALU, 8, pattern, Bits(opcode), slots)

    opposite_parity = replace(vgpr("55:49,56"), invert=1)
    return _dual(
        "vopd",
        8,
        pattern,
        half("vopdx", "25:22", vgpr("63:56"), "8:0", "16:9"),
        half("vopdy", "21:17", opposite_parity, "40:32", "48:41"),
    )


def _vopd3() -> Encoding:
    pattern = {"31:24": 0xCF}

    def half(name: str, opcode: str, vdst: str, src0: str, src1: str, src2: str, neg: str) -> Encoding:
        slots = {"vdst": vgpr(vdst), "src0": source(src0), "src1": vgpr(src1)}
        slots |= {"src2": vgpr(src2), "src2.sgpr": sgpr(src2)}
        return Encoding(name, Family.VALU, 12, pattern, Bits(opcode), slots, fields(neg=neg), fields(bitop3=src2))

    return _dual(
        "vopd3",
        12,
        pattern,
        half("vopd3x", "23:18", "71:64", "8:0", "55:48", "63:56", "43:41"),
        half("vopd3y", "17:12", "95:88", "40:32", "79:72", "87:80", "46:44"),
    )
