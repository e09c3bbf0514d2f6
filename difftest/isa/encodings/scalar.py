"""Scalar ALU and scalar memory encodings."""

from dataclasses import replace

from difftest.isa.encodings.layout import TRAILING_LITERAL, Bits, Encoding, fields, sgpr, source
from difftest.isa.instruction import NULL, Family
from difftest.isa.registers import NULL_CODE
from difftest.isa.targets import Generation


def encodings(generation: Generation) -> list[Encoding]:
    return [*_alu(), *_memory(generation)]


def _alu() -> list[Encoding]:
    sdst, src0, src1 = sgpr("22:16"), source("7:0"), source("15:8")
    simm16 = fields(simm16="15:0")
    sop1 = Encoding(
        "sop1",
        Family.SALU,
        4,
        {"31:23": 0x17D},
        Bits("15:8"),
        {"sdst": sdst, "src0": src0},
        alternatives={"simm16": Bits("7:0")},  # the message of s_sendmsg_rtn
        takes_literal=True,
    )
    sopc = Encoding(
        "sopc",
        Family.SALU,
        4,
        {"31:23": 0x17E},
        Bits("22:16"),
        {"src0": src0, "src1": src1},
        alternatives={"simm16": Bits("15:8")},  # the mode of s_set_gpr_idx_on
        takes_literal=True,
    )
    sopp = Encoding("sopp", Family.SALU, 4, {"31:23": 0x17F}, Bits("22:16"), modifiers=simm16)
    sopk_slots = {"sdst": sdst, "src0.read": sdst, "src0.literal": TRAILING_LITERAL}
    sopk = Encoding("sopk", Family.SALU, 4, {"31:28": 0b1011}, Bits("27:23"), sopk_slots, simm16, takes_literal=True)
    sop2_slots = {"sdst": sdst, "src0": src0, "src1": src1, "src2.addend": src1}
    sop2_slots |= {"src1.literal": TRAILING_LITERAL, "src2.literal": TRAILING_LITERAL}
    sop2 = Encoding("sop2", Family.SALU, 4, {"31:30": 0b10}, Bits("29:23"), sop2_slots, takes_literal=True)
    return [sop1, sopc, sopp, sopk, sop2]


def _memory(generation: Generation) -> list[Encoding]:
    slots = {"sdst": sgpr("12:6"), "data0": sgpr("12:6"), "sbase": sgpr("5:0,-")}
    soffset = sgpr("63:57")
    smem = Encoding(
        "smem",
        Family.SMEM,
        8,
        {"31:26": 0b111101},
        Bits("25:18"),
        slots | {"soffset": replace(soffset, off=NULL_CODE, absent_text="null")},
        {"offset": Bits("52:32", signed=True)} | fields(glc="14", dlc="13"),
        {"simm16": Bits("12:6")},  # a probe's mode or a prefetch's length
    )
    if generation >= Generation.GFX12:
        modifiers = {"offset": Bits("55:32", signed=True)} | fields(th="24:23", scope="22:21", nv="20")
        if generation >= Generation.GFX125:
            modifiers |= fields(scale_offset="56")
        return [replace(smem, opcode=Bits("18:13"), modifiers=modifiers, reserved=Bits("56"))]
    if generation >= Generation.GFX11:
        return [smem]
    if generation == Generation.GFX10:
        slots["soffset"] = replace(smem.slots["soffset"], off=NULL)
        return [replace(smem, slots=slots, modifiers=smem.modifiers | fields(glc="16", dlc="14"))]
    cache_policy = fields(glc="16", nv="15")
    return [
        replace(
            smem,
            pattern={"31:26": 0b110000, "17": 1},
            slots=slots | {"soffset": replace(soffset, enable=Bits("14"))},
            modifiers={"offset": smem.modifiers["offset"]} | cache_policy,
        ),
        *(
            replace(
                smem,
                name=name,
                pattern={"31:26": 0b110000, "17": 0, "14": enabled},
                slots=slots | {"soffset": register},
                modifiers=cache_policy,
            )
            for name, enabled, register in (("smem.sgpr", 0, sgpr("39:32")), ("smem.soffset", 1, soffset))
        ),
    ]
