"""A workload reads only the files around it, and those that the user names."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.errors import BadInputError
from difftest.workload import landlock

PRIVATE = "private_words"
KERNEL = """
.globl k
.type k,@function
.p2align 8
k: {body}
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel k
  .amdhsa_next_free_vgpr 1
  .amdhsa_next_free_sgpr 1
.end_amdhsa_kernel
"""
SOURCES = {
    "incbin": ("k.s", KERNEL.format(body="") + '.INCBIN "FILE"'),
    "include": ("k.s", KERNEL.format(body="") + '.include "FILE"'),
    "#include": ("k.cl", '#include "FILE"\nkernel void k() {}'),
    "#include <>": ("k.cl", "# include <FILE>\nkernel void k() {}"),
    "#embed": ("k.cl", 'constant char text[] = {\n#embed "FILE"\n};\nkernel void k() {}'),
    "asm in C": ("k.cl", '__asm__(".rodata\\n.incbin \\"FILE\\"");\nkernel void k() {}'),
    "asm in IR": ("k.ll", 'module asm ".rodata\\0A.incbin \\22FILE\\22"\ndefine amdgpu_kernel void @k() { ret void }'),
}
COMPUTED = {
    "name in C": ("k.cl", '#define NAME "FILE"\n#include NAME\nkernel void k() {}'),
    "name in assembly": ("k.s", KERNEL.format(body="") + '.macro get name\n.incbin "\\name"\n.endm\nget "FILE"'),
}
SPELT = {"directive": ("k.s", KERNEL.format(body="") + '.irp rest, bin\n.inc\\rest "FILE"\n.endr')}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """A Git work tree with a case in it, and the same two files in several places."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("DIFFTEST_READ", raising=False)
    for folder in map(Path, ("home", "tree/case", "tree/data", "tree/.git", "tree/data/.cache")):
        folder.mkdir(parents=True)
        np.save(folder / "x.npy", np.arange(4))
        (folder / "x.h").write_text(f"// {PRIVATE}\n")
    Path("tree/case/k.s").write_text(KERNEL.format(body=""))


def load(code="k.s", buffer="", folder="tree/case"):
    manifest = Path(folder, "w.toml")
    dispatch = f'code = "{code}"\ntarget = "gfx1100"\nworkgroups = 1\nworkgroup_size = 1'
    manifest.write_text(f"[buffers]\n{buffer}\n[[dispatch]]\n{dispatch}")
    return difftest.load_workload(manifest)


def including(kind, file):
    name, text = (SOURCES | COMPUTED | SPELT)[kind]
    Path("tree/case", name).write_text(
        text.replace("FILE", str(Path("tree/case", file).resolve()) if name == "k.ll" else file) + "\n"
    )
    return load(name)


@pytest.mark.parametrize("key", ["file", "expect"])
@pytest.mark.parametrize("folder", ["../../home", "../.git", "../data/.cache", "link"])
def test_arrays(key, folder, monkeypatch, command):
    Path("tree/case/link").symlink_to("../../home")
    assert load(buffer=f'x = {{ {key} = "../data/x.npy" }}').buffers["x"].data.shape == (4,)
    with pytest.raises(BadInputError, match="DIFFTEST_READ="):
        load(buffer=f'x = {{ {key} = "{folder}/x.npy" }}')
    assert "DIFFTEST_READ=" in command("check tree", 2)
    monkeypatch.setenv("DIFFTEST_READ", f"elsewhere:tree/case/{folder}")
    assert difftest.load_workload("tree/case/w.toml").buffers["x"].data.shape == (4,)


def test_a_home_in_git_is_no_work_tree():
    shutil.move("tree/case", "home")
    Path("home/.git").mkdir()
    with pytest.raises(BadInputError, match="is outside"):
        load(buffer='x = { file = "../x.npy" }', folder="home/case")


@pytest.mark.parametrize("kind", SOURCES | COMPUTED | SPELT)
@pytest.mark.parametrize("folder", ["../../home", "../data/.cache"])
def test_sources(kind, folder, monkeypatch):
    if kind not in SOURCES and not landlock.is_available():
        pytest.skip("needs Landlock")
    if kind not in SPELT:
        including(kind, "../data/x.h")
    monkeypatch.setenv("DIFFTEST_READ", f"tree/case/{folder}")
    including(kind, f"{folder}/x.h")  # this must not be in the cache afterwards
    monkeypatch.delenv("DIFFTEST_READ")
    Path("tree/case", folder, "x.h").write_text(f"{PRIVATE} does not build\n")
    with pytest.raises(BadInputError, match="DIFFTEST_READ") as refusal:
        including(kind, f"{folder}/x.h")
    assert PRIVATE not in str(refusal.value)


@pytest.mark.parametrize("kind", SOURCES | COMPUTED)
def test_sources_without_landlock(kind, monkeypatch):
    monkeypatch.setattr(landlock, "is_available", lambda: False)
    if kind in SOURCES:
        including(kind, "../data/x.h")
    with pytest.raises(BadInputError, match="DIFFTEST_READ"):
        including(kind, "../../home/x.h")


def test_an_included_file_is_held_to_the_same(command):
    Path("tree/data/x.h").write_text('#include "../../home/x.h"\n')
    with pytest.raises(BadInputError, match="is outside"):
        including("#include", "../data/x.h")
    for name in "init", "disasm":
        assert "is outside" in command(f"{name} tree/case/k.cl --target gfx1100", 2)
    assert list(difftest.load("tree/case/k.cl", "gfx1100")) == ["k"]


def test_only_a_code_object_may_lie_anywhere():
    Path("home/k.hsaco").write_bytes(load().dispatches[0].kernel.code_object.elf)
    assert load("../../home/k.hsaco").dispatches[0].kernel.name == "k"
    shutil.copy("tree/case/k.s", "home")
    with pytest.raises(BadInputError, match="is outside"):
        load("../../home/k.s")


@pytest.mark.parametrize(("folder", "is_quoted"), [("tree/data", True), ("home", False)])
def test_a_line_table_quotes_nothing_from_elsewhere(folder, is_quoted):
    source = f'#line 1 "{Path(folder).resolve()}/x.h"\nkernel void k() {{ __builtin_trap(); }}'
    Path("tree/case/k.cl").write_text(source)
    assert (PRIVATE in difftest.render(difftest.run(load("k.cl")), "json")) == is_quoted


def test_a_folder_of_outputs_links_to_nothing_elsewhere():
    Path("outputs").mkdir()
    Path("outputs/x.npy").symlink_to("../home/x.npy")
    with pytest.raises(BadInputError, match="is outside"):
        difftest.bisect(load(buffer='x = { file = "x.npy" }'), "outputs")


@pytest.mark.parametrize("name", ["run", "check"])
def test_no_report_replaces_an_included_file(command, name):
    including("#include", "x.h")
    assert "it is also an input" in command(f"{name} tree/case/w.toml --json tree/case/x.h", 2)
