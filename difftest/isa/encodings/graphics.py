"""Image, export and interpolation encodings: just enough to give their names and step over them."""

from difftest.isa.encodings.layout import Bits, Encoding
from difftest.isa.instruction import Family
from difftest.isa.targets import Generation

_SINCE_GFX11 = [
    ("export", 8, {"31:26": 0b111110}, ""),
    ("vinterp", 8, {"31:24": 0xCD}, "22:16"),
    ("ldsdir", 4, {"31:24": 0xCE}, "21:20"),
]
_LAYOUTS = {
    Generation.GFX9: [
        ("export", 8, {"31:26": 0b110001}, ""),
        ("vintrp", 4, {"31:26": 0b110101}, "17:16"),
        ("interp", 8, {"31:26": 0b110100, "25:19": 0x4E}, "18:16"),
        ("image", 8, {"31:26": 0b111100}, "0,24:18"),
    ],
    Generation.GFX10: [
        ("export", 8, {"31:26": 0b111110}, ""),
        ("vintrp", 4, {"31:26": 0b110010}, "17:16"),
        ("interp", 8, {"31:26": 0b110101, "25:18": 0x80}, "17:16"),
        ("interp_p1", 8, {"31:26": 0b110101, "25:17": 0x1A1}, "16"),
        ("interp_p2", 8, {"31:26": 0b110101, "25:16": 0x35A}, ""),
        ("image", 8, {"31:26": 0b111100, "2:1": 0}, "0,24:18"),
        *((f"image.nsa{more}", 8 + 4 * more, {"31:26": 0b111100, "2:1": more}, "0,24:18") for more in (1, 2, 3)),
    ],
    Generation.GFX11: [
        *_SINCE_GFX11,
        ("image", 8, {"31:26": 0b111100, "0": 0}, "25:18"),
        ("image.nsa", 12, {"31:26": 0b111100, "0": 1}, "25:18"),
    ],
    Generation.GFX12: [
        *_SINCE_GFX11,
        ("image", 12, {"31:26": 0b110100}, "21:14"),
        ("sample", 12, {"31:26": 0b111001}, "21:14"),
    ],
    Generation.GFX125: [],
}


def encodings(generation: Generation) -> list[Encoding]:
    return [
        Encoding(name, Family.GRAPHICS, size, pattern, Bits(opcode))
        for name, size, pattern, opcode in _LAYOUTS[generation]
    ]
