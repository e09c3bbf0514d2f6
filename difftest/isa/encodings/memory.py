"""LDS, flat, buffer and tensor encodings."""

from dataclasses import replace

from difftest.isa.encodings.layout import (
    ALWAYS_OFF,
    Bits,
    Encoding,
    OperandSlot,
    accumulating,
    fields,
    sgpr,
    sized,
    source,
    vgpr,
)
from difftest.isa.instruction import NULL, Family
from difftest.isa.registers import NULL_CODE
from difftest.isa.targets import Generation

_SEGMENTS = {"flat": 0, "scratch": 1, "global": 2}
_NO_REGISTER = 0x7F  # in saddr, before gfx11


def encodings(generation: Generation) -> list[Encoding]:
    flat = [_flat(segment, generation) for segment in _SEGMENTS]
    if generation == Generation.GFX10:
        flat.insert(0, _without_address(_flat("scratch", generation)))
    tensor = [_tensor()] if generation == Generation.GFX125 else []
    return [_ds(generation), *flat, *_buffers(generation), *tensor]


def _with_agprs(slots: dict[str, OperandSlot], bit: str) -> dict[str, OperandSlot]:
    data = {f"{key}.acc": accumulating(slot, bit) for key, slot in slots.items() if key.startswith(("vdst", "data"))}
    return data | slots


def _ds(generation: Generation) -> Encoding:
    slots = {"vdst": vgpr("63:56"), "addr": vgpr("39:32"), "data0": vgpr("47:40"), "data1": vgpr("55:48")}
    ds = Encoding(
        "ds",
        Family.DS,
        8,
        {"31:26": 0b110110},
        Bits("25:18"),
        slots,
        fields(offset="15:0", gds="17"),
        fields(offset0="7:0", offset1="15:8") | {"offset.swizzle": Bits("15:0")},
    )
    if generation > Generation.GFX9:
        return ds
    slots = {"addr.acc": accumulating(slots["addr"], "25")} | _with_agprs(slots, "25")  # the value of ds_gws_*
    return replace(ds, opcode=Bits("24:17"), slots=slots, modifiers=fields(offset="15:0", gds="16"))


def _gfx12_cache_policy() -> tuple[dict[str, Bits], dict[str, Bits]]:
    modifiers = fields(scope="51:50", th="54:52", nv="7")
    return modifiers, {"th.store": modifiers["th"], "th.atomic": modifiers["th"]}


def _flat_slots(
    segment: str, *, vdst: str, addr: str, data: str, saddr: str, off: int, returns: str, sve: str
) -> dict[str, OperandSlot]:
    address = replace(vgpr(addr), absent_text="off")
    slots = {"vdst.returned": sized(vgpr(vdst), returns, lambda returned, dwords: dwords * returned)}
    slots |= {"vdst": vgpr(vdst), "data0": vgpr(data)}
    base = replace(sgpr(saddr), off=off, absent_text="" if segment == "flat" else "off")
    if segment == "scratch":
        slots["addr.enabled"] = replace(address, enable=Bits(sve))
        slots["addr.instead"] = sized(address, saddr, lambda code, _: int(code == off))
    else:
        slots["addr.based"] = sized(address, saddr, lambda code, _: 2 if code == off else 1)
    return slots | {"addr": address, "saddr": base}


def _flat(segment: str, generation: Generation) -> Encoding:
    number = _SEGMENTS[segment]
    if generation >= Generation.GFX12:
        slots = _flat_slots(
            segment, vdst="39:32", addr="71:64", data="62:55", saddr="6:0", off=NULL_CODE, returns="52", sve="49"
        )
        modifiers, alternatives = _gfx12_cache_policy()
        modifiers["offset"] = Bits("95:72", signed=True)
        if generation == Generation.GFX125:
            modifiers |= fields(scale_offset="48")
        pattern = {"31:26": 0b111011, "25:24": number}
        return Encoding(
            segment, Family.FLAT, 12, pattern, Bits("21:14"), slots, modifiers, alternatives, reserved=Bits("48")
        )

    registers = {"vdst": "63:56", "addr": "39:32", "data": "47:40", "saddr": "54:48"}
    offset = {"offset": Bits("12:0", signed=segment != "flat")}
    if generation == Generation.GFX11:
        slots = _flat_slots(segment, **registers, off=NULL_CODE, returns="14", sve="55")
        modifiers = offset | fields(dlc="13", glc="14", slc="15")
        return Encoding(segment, Family.FLAT, 8, {"31:26": 0b110111, "17:16": number}, Bits("24:18"), slots, modifiers)

    off = NULL if generation == Generation.GFX10 else _NO_REGISTER
    slots = _flat_slots(segment, **registers, off=off, returns="16", sve="13")
    slots = {"vdst.lds": sized(slots["vdst"], "13", lambda to_lds, dwords: 0 if to_lds else dwords)} | slots
    flat = Encoding(segment, Family.FLAT, 8, {"31:26": 0b110111, "15:14": number}, Bits("24:18"), reserved=Bits("13"))
    if generation == Generation.GFX10:
        modifiers = {"offset": Bits("11:0", signed=segment != "flat")} | fields(dlc="12", glc="16", slc="17")
        return replace(flat, slots=slots, modifiers=modifiers, alternatives=fields(lds="13"))
    return replace(
        flat,
        slots=_with_agprs(slots, "55"),
        modifiers=offset | fields(glc="16", slc="17", scc="25"),
        alternatives=fields(lds="13", sc0="16", nt="17", sc1="25"),
    )


def _without_address(scratch: Encoding) -> Encoding:
    """On gfx10, a second code for "no SGPR" switches the VGPR off too."""
    slots = {key: slot for key, slot in scratch.slots.items() if key.startswith(("vdst", "data"))}
    slots |= dict.fromkeys(("addr", "saddr"), ALWAYS_OFF)
    return replace(scratch, name="scratch.fixed", pattern=scratch.pattern | {"54:48": _NO_REGISTER}, slots=slots)


def _buffer_slots(
    *, data: str, addr: str, rsrc: str, soffset: OperandSlot, enables: str, tfe: str
) -> dict[str, OperandSlot]:
    with_status = sized(vgpr(data), tfe, lambda status, dwords: dwords + status)
    return {
        "vdst.tfe": with_status,
        "vdst": vgpr(data),
        "data0.tfe": with_status,
        "data0": vgpr(data),
        "addr": sized(replace(vgpr(addr), absent_text="off"), enables, lambda enabled, _: enabled.bit_count()),
        "rsrc": sgpr(rsrc),
        "soffset": soffset,
    }


def _buffers(generation: Generation) -> list[Encoding]:
    if generation >= Generation.GFX12:
        slots = _buffer_slots(data="39:32", addr="71:64", rsrc="49:41", soffset=sgpr("6:0"), enables="63:62", tfe="22")
        modifiers, alternatives = _gfx12_cache_policy()
        modifiers |= fields(tfe="22", offen="62", idxen="63") | {"offset": Bits("95:72", signed=True)}
        alternatives |= fields(format="61:55")  # untyped opcodes ignore it, and assemblers leave a 1 there
        buffer = Encoding("buffer", Family.BUFFER, 12, {"31:26": 0b110001}, Bits("21:14"))
        return [replace(buffer, slots=slots, modifiers=modifiers, alternatives=alternatives)]

    def slots_with(enables: str, tfe: str) -> dict[str, OperandSlot]:
        soffset = source("63:56")
        return _buffer_slots(data="47:40", addr="39:32", rsrc="52:48,-,-", soffset=soffset, enables=enables, tfe=tfe)

    mubuf = Encoding("mubuf", Family.BUFFER, 8, {"31:26": 0b111000}, Bits("25:18"))
    mtbuf = Encoding("mtbuf", Family.BUFFER, 8, {"31:26": 0b111010}, Bits("18:15"))
    typed = fields(format="25:19")
    if generation == Generation.GFX11:
        slots = slots_with("55:54", "53")
        modifiers = fields(offset="11:0", slc="12", dlc="13", glc="14", tfe="53", offen="54", idxen="55")
        return [
            replace(mubuf, slots=slots, modifiers=modifiers),
            replace(mtbuf, slots=slots, modifiers=modifiers | typed),
        ]

    slots = slots_with("13:12", "55")
    modifiers = fields(offset="11:0", offen="12", idxen="13", glc="14", tfe="55")
    loads = {
        "vdst.lds.tfe": sized(slots["vdst"], "16,55", lambda bits, dwords: 0 if bits & 2 else dwords + bits),
        "vdst.lds": sized(slots["vdst"], "16", lambda to_lds, dwords: 0 if to_lds else dwords),
    }
    if generation == Generation.GFX10:
        modifiers |= fields(dlc="15", slc="54")
        return [
            replace(
                mubuf, slots=loads | slots, modifiers=modifiers, alternatives=fields(lds="16"), reserved=Bits("16")
            ),
            replace(mtbuf, opcode=Bits("53,18:16"), slots=slots, modifiers=modifiers | typed),
        ]
    return [
        replace(
            mubuf,
            opcode=Bits("24:18"),
            slots=_with_agprs(loads | slots, "55"),
            modifiers=modifiers | fields(scc="15", slc="17"),
            alternatives=fields(sc0="14", sc1="15", lds="16", nt="17"),
            reserved=Bits("16"),
        ),
        replace(
            mtbuf,
            slots=_with_agprs(slots, "55"),
            modifiers=modifiers | typed | fields(scc="53", slc="54"),
            alternatives=fields(sc0="14", sc1="53", nt="54"),
        ),
    ]


def _tensor() -> Encoding:
    slots = {"group0": sgpr("71:64"), "group1": sgpr("79:72")}
    for role, ranges in (("group2", "87:80"), ("group3", "95:88")):
        slots[role] = replace(sgpr(ranges), off=NULL_CODE, absent_text="null")
    modifiers, alternatives = _gfx12_cache_policy()
    return Encoding("tensor", Family.TENSOR, 12, {"31:26": 0b110100}, Bits("21:14"), slots, modifiers, alternatives)
