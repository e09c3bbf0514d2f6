"""Programs, libraries and object files as the HIP compiler writes them, and the names of their kernels."""

import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.errors import BadInputError
from difftest.kernel_names import demangled, parameter_types, symbols_called
from tests.sources import KERNELS

TARGETS = "--offload-arch=gfx942", "--offload-arch=gfx1100"
ONE = {"workgroups": 1, "workgroup_size": 1}


@pytest.fixture(scope="module")
def built(hipcc, tmp_path_factory):
    """The second unit's bundle is compressed, and the others are plain."""
    folder = tmp_path_factory.mktemp("host")

    def run(*arguments):
        subprocess.run([hipcc, *arguments], cwd=folder, check=True)

    for unit, options in (1, TARGETS), (2, [*TARGETS, "--offload-compress"]), (3, TARGETS[:1]):
        run("-O2", "-fPIC", "-c", f"-DUNIT={unit}", *options, KERNELS / "unit.hip", "-o", f"{unit}.o")
    run("1.o", "2.o", "3.o", "-o", "program")
    run("-shared", "-s", "1.o", "2.o", "3.o", "-o", "library.so")
    run("-fgpu-rdc", "-c", "-DUNIT=1", TARGETS[0], KERNELS / "unit.hip", "-o", "bitcode.o")
    run("-fgpu-rdc", "--cuda-device-only", "-c", "-DUNIT=1", TARGETS[0], KERNELS / "unit.hip", "-o", "bitcode.bc")
    return folder


@pytest.mark.parametrize("file", ["program", "library.so"])
@pytest.mark.parametrize(("target", "units"), [("gfx942", (1, 2, 3)), ("gfx1100", (1, 2))])
def test_every_units_kernels_run(built, file, target, units):
    kernels = difftest.load(built / file, target)
    for unit in units:
        out, marked = np.zeros(1, np.uint64), np.zeros(1, np.int32)
        kernels[f"only_in_{unit}"].launch(**ONE, args=[None, out, np.int16(10)])
        kernels[f"mark@{unit}"].launch(**ONE, args=[marked])
        assert (out[0], marked[0]) == (unit + 10, unit)
    assert len({kernels[name] for name in kernels}) == len(kernels) == 3 * len(units) + 1


def test_an_object_file_and_a_template_that_every_unit_has(built):
    for file, target in ("2.o", "gfx1100"), ("3.o", None), ("program", "gfx942"):
        values = np.array([7], np.float32)
        difftest.load(built / file, target)["scale<float, 2>"].launch(**ONE, args=[values, np.float32(3)])
        assert values[0] == 42


def test_an_ambiguous_name_lists_choices_that_each_work(built):
    kernels = difftest.load(built / "program", "gfx942")
    for name, number in ("scale", 4), ("mark", 3):
        with pytest.raises(BadInputError, match=f"has {number} kernels called '{name}'") as refusal:
            kernels[name]
        assert len({kernels[line.strip()] for line in str(refusal.value).splitlines()[1:]}) == number
    for name in "mark@4", "only_in_1@2", "scale<float, 3>", "ath::scale<float, 2>":
        assert name not in kernels


def test_info_disasm_and_init_take_a_program(built, command, monkeypatch):
    monkeypatch.chdir(built)
    assert "3 translation units of HIP for gfx1100, gfx942" in command("info program")
    listing = command("info program --target gfx942")
    assert "void math::scale<double, 3>(double*, double)\n" in listing
    assert "mark(int*)@2\n" in listing
    assert "_ZN4math5scaleIfLi2EEEvPT_S1_" in command("info 3.o --kernel 'scale<float,2>'")
    assert "v_mul_f64" in command("disasm program --target gfx1100 --kernel 'scale<double, 2>'")
    assert command("disasm program --target gfx1100").count("<_ZL4markPi>:") == 2
    command("init program --target gfx942 --kernel only_in_2 --output draft.toml")
    draft = tomllib.loads(Path("draft.toml").read_text())
    assert [buffer["dtype"] for buffer in draft["buffers"].values()] == ["f16", "u64"]
    assert draft["dispatch"][0]["args"][2] == {"i16": 0}
    assert "only_in_2(__half const*, unsigned long*, short)" in command("info draft.toml")
    assert command("run draft.toml").startswith("ran")
    command("init program --target gfx942 --kernel mark@3 --output third.toml")
    difftest.run(workload := difftest.load_workload("third.toml"))
    assert workload.buffers["arg0"].data[0] == 3


def test_what_holds_no_linked_kernels_is_refused_by_name(built, tmp_path):
    subprocess.run(["ar", "rc", tmp_path / "static.a", built / "1.o"], check=True)
    for file, target, problem in [
        (built / "bitcode.o", "gfx942", "-fgpu-rdc"),
        (built / "bitcode.bc", "gfx942", "-fgpu-rdc"),
        (tmp_path / "static.a", "gfx942", "ar x"),
        ("/bin/sh", None, "holds no HIP kernels"),
        (built / "program", None, "several targets; .* gfx1100, gfx942"),
        (built / "program", "gfx90a", "no code for gfx90a; .* gfx1100, gfx942"),
    ]:
        with pytest.raises(BadInputError, match=problem):
            difftest.load(file, target)


def test_a_damaged_program_is_read_or_refused(built):
    whole, random, refusals = (built / "2.o").read_bytes(), np.random.default_rng(0), 0
    places = [
        *range(64),
        *range(whole.index(b"CCOB"), whole.index(b"CCOB") + 64),
        *range(len(whole) - 1500, len(whole)),
    ]
    for place in places:
        for damaged in whole[:place], whole[:place] + random.bytes(1) + whole[place + 1 :]:
            try:
                assert len(difftest.load(damaged, "gfx942")) == 4
            except difftest.DifftestError:
                refusals += 1
    assert refusals > len(places)


SYMBOLS = [
    "_Z4fillPf",  # fill(float*)
    "_ZN1a4fillEPf",  # a::fill(float*)
    "_ZN1a1b4copyIfLi4EEEvPT_PFviiE",  # void a::b::copy<float, 4>(float*, void (*)(int, int))
    "_ZN12_GLOBAL__N_14hideEv",  # (anonymous namespace)::hide()
    "fill_plain",
]


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("fill", [0, 1]),
        ("fill(float *)", [0]),
        ("a::fill", [1]),
        ("copy", [2]),
        ("b::copy<float,4>", [2]),
        ("copy(float*, void (*)(int, int))", [2]),
        ("void a::b::copy<float, 4>(float*, void (*)(int, int))", [2]),
        ("hide", [3]),
        ("(anonymous namespace)::hide", [3]),
        ("fill_plain", [4]),
        ("_Z4fillPf", [0]),
        ("fil", []),
        ("a::copy", []),
        ("", []),
    ],
)
def test_shorter_forms_of_a_name(name, chosen):
    assert symbols_called(name, SYMBOLS) == [SYMBOLS[index] for index in chosen]


def test_parameter_types():
    assert [parameter_types(each) for each in SYMBOLS[1:]] == [["float*"], ["float*", "void (*)(int, int)"], [], []]


def test_a_name_that_was_mangled_wrongly_is_kept():
    symbol = "_ZN5aiter35too_shortE"
    assert demangled(symbol) == symbol
