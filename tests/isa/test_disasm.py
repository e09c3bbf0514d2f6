"""`difftest disasm` against llvm-objdump, line for line."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from difftest.cli.main import main
from difftest.codeobject import load_code_object
from difftest.isa.targets import GFX1250
from tools.compare_with_llvm import Comparison, random_walks

SMALL_LIBRARY_BYTES = 40_000


@pytest.fixture
def disasm(capsys):
    def lines(path, *options):
        assert main(["disasm", str(path), *options]) == 0
        return capsys.readouterr().out.splitlines()

    return lines


def objdump(path, *options):
    return subprocess.check_output(["llvm-objdump-22", "-d", *options, path], text=True).splitlines()


def link(folder, target, source):
    path = folder / "code.hsaco"
    command = ["llvm-mc-22", "-triple=amdgcn-amd-amdhsa", f"-mcpu={target}", "-filetype=obj", "-o", folder / "code.o"]
    subprocess.run(command, input=source, text=True, check=True)
    subprocess.run(["ld.lld-22", "-shared", folder / "code.o", "-o", path], check=True)
    return path


@pytest.mark.parametrize("target", ["gfx90a", "gfx1100", "gfx1200"])
def test_hipblaslt_libraries(llvm, shared, disasm, tmp_path, target):
    bundles = (shared / "data/hipblaslt" / target).glob("*.co")
    small = [bundle for bundle in bundles if bundle.stat().st_size < SMALL_LIBRARY_BYTES]
    assert small
    for bundle in small:
        code_object, path = load_code_object(bundle), tmp_path / "library.elf"
        path.write_bytes(code_object.elf)
        [wave_size] = {kernel.wave_size for kernel in code_object.kernels.values()}
        assert disasm(bundle)[2:] == objdump(path, f"--mattr=+wavefrontsize{wave_size}")[2:]


@pytest.mark.parametrize("name", ["gemm", "gemm_desc", "gluon_gemm_tdm"])
def test_triton_kernels(llvm, triton_kernel, disasm, name):
    path = triton_kernel(name, "gfx1250").path
    assert disasm(path) == objdump(path)


def test_one_kernel(llvm, shared, disasm):
    [bundle] = (shared / "data/hipblaslt/gfx90a").glob("*DD_DD*.co")
    kernel = max(load_code_object(bundle).kernels.values(), key=lambda kernel: kernel.entry)
    whole, one = disasm(bundle), disasm(bundle, "--kernel", kernel.name)
    assert one[5].startswith(f"{kernel.entry:016x} <")
    assert one[4:] == whole[whole.index(one[5]) - 1 :]


def test_host_code_follows_its_instruction(triton_kernel, disasm, monkeypatch):
    stand_in = SimpleNamespace(host_listing=lambda instruction, kernel: [f"{kernel.name} {instruction.name}"])
    monkeypatch.setitem(sys.modules, "difftest.machine.host_code", stand_in)
    lines = disasm(triton_kernel("gemm", "gfx1250").path, "--host")
    assert lines[lines.index("\t\tgemm s_endpgm") - 1].startswith("\ts_endpgm ")


def test_symbols_padding_and_data(llvm, disasm, tmp_path):
    source = """
        s_nop 1
        .type function,@function
        function: zebra: aardvark: s_branch zebra
        s_cbranch_scc0 "two words"
        s_branch other
        s_branch 1
        s_branch -100
        .long 0xffffffff, 0, 0, 0
        "two words": s_nop 0
        .long 0
        .type other,@function
        other: s_endpgm
        .byte 1, 2
    """
    path = link(tmp_path, "gfx90a", source)
    assert disasm(path) == objdump(path)


def test_vgprs_above_255_in_every_form(llvm, disasm, tmp_path):
    comparison = Comparison(GFX1250, 32)
    lines = []
    for code in random_walks(comparison, steps=0):
        text, size = comparison.llvm(code)
        if ".l" not in text:  # llvm-objdump cannot read the opcodes that exist only with 16-bit registers
            lines += ["s_set_vgpr_msb 0x79", f".byte {','.join(map(str, code[:size]))}", "v_mov_b32 v1, v2"]
    path = link(tmp_path, "gfx1250", "\n".join(lines))
    ours, theirs = disasm(path), objdump(path)
    assert [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]] == []


def test_a_symbol_cannot_drive_the_terminal(llvm, disasm, tmp_path):
    listing = "".join(disasm(link(tmp_path, "gfx90a", '"red\x1b[31m": s_branch "red\x1b[31m"')))
    assert "\x1b" not in listing
    assert listing.count(r"red\x1b[31m") == 2
