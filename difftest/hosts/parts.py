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


_PRODUCTS = {
    "gfx908": Product("AMD Instinct MI100", 0x738C, 120, 4, 40),
    "gfx90a": Product("AMD Instinct MI210", 0x740F, 104, 4, 32),
    "gfx942": Product("AMD Instinct MI300X", 0x74A1, 304, 4, 32, dies=8),
    "gfx950": Product("AMD Instinct MI350X", 0x75A0, 256, 4, 32, dies=8),
    "gfx1100": Product("AMD Radeon RX 7900 XTX", 0x744C, 96, 2, 32),
    "gfx1101": Product("AMD Radeon RX 7800 XT", 0x747E, 60, 2, 32),
    "gfx1102": Product("AMD Radeon RX 7600", 0x7480, 32, 2, 32),
    "gfx1103": Product("AMD Radeon 780M", 0x15BF, 12, 2, 32),
    "gfx1150": Product("AMD Radeon 890M", 0x150E, 16, 2, 32),
    "gfx1151": Product("AMD Radeon 8060S", 0x1586, 40, 2, 32),
    "gfx1200": Product("AMD Radeon RX 9060 XT", 0x7590, 32, 2, 32),
    "gfx1201": Product("AMD Radeon RX 9070 XT", 0x7550, 64, 2, 32),
    "gfx1250": Product(
        "AMD gfx1250", 0, 256, 4, 64, dies=8
    ),  # no product's figures are published, so these are stand-ins
}


def product_of(target: Target) -> Product:
    if target.name not in _PRODUCTS:
        raise BadInputError(f"{target.name} is a family of GPUs; name one of {', '.join(_PRODUCTS)}")
    return _PRODUCTS[target.name]
