import re
import struct
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from difftest.codeobject import load_code_object
from difftest.errors import BadInputError, DifftestError, UnsupportedError
from difftest.workload.build import build


@pytest.fixture(scope="module")
def tables(kernel_sources):
    return build(kernel_sources / "tables.cl", "gfx942")


def readelf(*arguments):
    return subprocess.run(["llvm-readelf-22", *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("version", [4, 5, 6])
def test_versions(kernel_sources, version):
    code = load_code_object(build(kernel_sources / "speed.cl", "gfx90a", [f"-mcode-object-version={version}"]))
    assert (code.version, code.target.name, set(code.kernels)) == (version, "gfx90a", {"vadd", "alu", "sgemm", "mma"})
    assert [(slot.offset, slot.size) for slot in code.kernels["alu"].explicit_arguments] == [(0, 8), (8, 8), (16, 4)]


@pytest.mark.parametrize(("features", "sramecc"), [("", None), (":sramecc+", True), (":sramecc-:xnack+", False)])
def test_sramecc(kernel_sources, features, sramecc):
    assert load_code_object(build(kernel_sources / "tables.cl", f"gfx90a{features}")).sramecc is sramecc


def test_relocations_and_zeroed_data(tables):
    code, base = load_code_object(tables), 0x7F00_0000_0000
    segments = code.segments(base)
    image = np.full(max(address + len(data) for address, data, _ in segments), 0xEE, np.uint8)
    for address, data, _ in segments:
        image[address : address + len(data)] = data
    symbols = {symbol.name: symbol.address for symbol in code.symbols.objects()}
    pointers = struct.unpack_from("<2Q", image, symbols["tables"])
    assert [struct.unpack_from("<i", image, pointer - base)[0] for pointer in pointers] == [1, 4]
    assert struct.unpack_from("<i", image, symbols["counter"]) == (0,)
    for _, data, writable in segments:
        assert np.shares_memory(data, np.frombuffer(code.elf, np.uint8)) != writable


def test_a_hipblaslt_file_equals_llvm(llvm, shared, tmp_path):
    """It is a compressed bundle, with one note for each kernel and symbols of size 0."""
    (path,) = (shared / "data/hipblaslt/gfx1100").glob("*SS_SS*.co")
    code = load_code_object(path)
    (tmp_path / "elf").write_bytes(code.elf)
    functions = re.findall(r": (\w+) +0 FUNC .* (\w+)$", readelf("--dyn-syms", tmp_path / "elf"), re.MULTILINE)
    assert len(functions) > 1
    assert {name: kernel.entry for name, kernel in code.kernels.items()} == {n: int(at, 16) for at, n in functions}
    kernels = sorted(code.kernels.values(), key=lambda kernel: kernel.entry)
    assert [kernel.end for kernel in kernels] == [*(k.entry for k in kernels[1:]), code.text_address + len(code.text)]
    noted = re.findall(r"\.name: +(Cijk\w+).*?\.vgpr_count: +(\d+)", readelf("--notes", tmp_path / "elf"), re.DOTALL)
    assert {name: str(kernel.metadata[".vgpr_count"]) for name, kernel in code.kernels.items()} == dict(noted)


def test_a_missing_kernel_gets_suggestions(kernel_sources):
    kernels = load_code_object(build(kernel_sources / "speed.cl", "gfx90a")).kernels
    assert "sgemn" not in kernels and kernels.get("sgemn") is None
    with pytest.raises(BadInputError, match=r"^code object has no kernel 'sgemn'; did you mean sgemm\?$"):
        kernels["sgemn"]


@pytest.mark.parametrize(
    ("offset", "byte", "error", "message"),
    [
        (0, 0, BadInputError, "neither an ELF code object nor an offload bundle"),
        (8, 1, UnsupportedError, "versions 4 to 6"),
        (16, 1, BadInputError, "not linked"),
        (18, 62, BadInputError, "for a host"),
        (48, 0x2A, UnsupportedError, "unsupported GPU"),
    ],
)
def test_other_files_are_refused(tables, offset, byte, error, message):
    with pytest.raises(error, match=message):
        load_code_object(tables[:offset] + bytes([byte]) + tables[offset + 1 :])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data())
def test_damage_is_reported_or_harmless(tables, data):
    damaged = bytearray(tables)
    places = st.integers(0, 0x900) | st.integers(len(tables) - 0x600, len(tables) - 1)
    for place in data.draw(st.lists(places, min_size=1, max_size=6)):
        damaged[place] = data.draw(st.integers(0, 255))
    try:
        code = load_code_object(bytes(damaged))
        code.segments(0)
        text = range(code.text_address, code.text_address + len(code.text))
        assert all(kernel.entry in text and kernel.end <= text.stop for kernel in code.kernels.values())
    except DifftestError as error:
        assert "code object" in str(error)
