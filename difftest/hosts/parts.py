"""The product that stands for each target, where a program asks what GPU it has. Libraries choose kernels by this."""

from typing import NamedTuple

from difftest.errors import BadInputError
from difftest.isa.targets import Target


class Product(NamedTuple):
    name: str
    pci_id: int
    compute_units: int
    simds: int  # in a compute unit
    waves: int  # likewise
    dies: int = 1


_GFX1250 = Product("AMD gfx1250", 0, 256, 4, 64, dies=8)  # no product's figures are published, so these are stand-ins
_PRODUCTS = {
    "gfx900": Product("AMD Radeon RX Vega 64", 0x687F, 64, 4, 40),
    "gfx906": Product("AMD Instinct MI50", 0x66A1, 60, 4, 40),
    "gfx908": Product("AMD Instinct MI100", 0x738C, 120, 4, 40),
    "gfx90a": Product("AMD Instinct MI210", 0x740F, 104, 4, 32),
    "gfx942": Product("AMD Instinct MI300X", 0x74A1, 304, 4, 32, dies=8),
    "gfx950": Product("AMD Instinct MI350X", 0x75A0, 256, 4, 32, dies=8),
    "gfx1010": Product("AMD Radeon RX 5700 XT", 0x731F, 40, 2, 40),
    "gfx1011": Product("AMD Radeon Pro V520", 0x7362, 36, 2, 40),
    "gfx1012": Product("AMD Radeon RX 5500 XT", 0x7340, 22, 2, 40),
    "gfx1030": Product("AMD Radeon RX 6900 XT", 0x73BF, 80, 2, 32),
    "gfx1031": Product("AMD Radeon RX 6700 XT", 0x73DF, 40, 2, 32),
    "gfx1032": Product("AMD Radeon RX 6600 XT", 0x73FF, 32, 2, 32),
    "gfx1033": Product("AMD Custom GPU 0405", 0x163F, 8, 2, 32),
    "gfx1034": Product("AMD Radeon RX 6500 XT", 0x743F, 16, 2, 32),
    "gfx1035": Product("AMD Radeon 680M", 0x1681, 12, 2, 32),
    "gfx1036": Product("AMD Radeon Graphics", 0x164E, 2, 2, 32),
    "gfx1100": Product("AMD Radeon RX 7900 XTX", 0x744C, 96, 2, 32),
    "gfx1101": Product("AMD Radeon RX 7800 XT", 0x747E, 60, 2, 32),
    "gfx1102": Product("AMD Radeon RX 7600", 0x7480, 32, 2, 32),
    "gfx1103": Product("AMD Radeon 780M", 0x15BF, 12, 2, 32),
    "gfx1150": Product("AMD Radeon 890M", 0x150E, 16, 2, 32),
    "gfx1151": Product("AMD Radeon 8060S", 0x1586, 40, 2, 32),
    "gfx1152": Product("AMD Radeon 860M", 0x1114, 8, 2, 32),
    "gfx1153": Product("AMD Radeon 820M", 0x1902, 2, 2, 32),
    "gfx1200": Product("AMD Radeon RX 9060 XT", 0x7590, 32, 2, 32),
    "gfx1201": Product("AMD Radeon RX 9070 XT", 0x7550, 64, 2, 32),
    "gfx1250": _GFX1250,
    "gfx1250-strict": _GFX1250,
}


def product_of(target: Target) -> Product:
    if target.name not in _PRODUCTS:
        raise BadInputError(f"{target.name} is a family of GPUs; name one of {', '.join(_PRODUCTS)}")
    return _PRODUCTS[target.name]
