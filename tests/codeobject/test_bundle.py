"""Bundles as clang-offload-bundler writes them."""

import os
import struct
import subprocess

import pytest

from difftest.codeobject import load_code_object
from difftest.errors import BadInputError
from difftest.workload.build import build

TARGETS = ("gfx90a:xnack+", "gfx90a:xnack-", "gfx1100")


@pytest.fixture(params=[None, 2, 3], ids=["plain", "compressed-v2", "compressed-v3"])
def bundle(request, llvm, kernel_sources, tmp_path):
    command = ["clang-offload-bundler-22", "--type=o", f"--output={tmp_path}/bundle", f"--input={os.devnull}"]
    for index, target in enumerate(TARGETS):
        (tmp_path / str(index)).write_bytes(build(kernel_sources / "tables.cl", target))
        command.append(f"--input={tmp_path}/{index}")
    command.append(
        "--targets=host-x86_64-unknown-linux-gnu" + "".join(f",hipv4-amdgcn-amd-amdhsa--{t}" for t in TARGETS)
    )
    environment = os.environ | {"COMPRESSED_BUNDLE_FORMAT_VERSION": str(request.param or 3)}
    subprocess.run(command + ["--compress"] * bool(request.param), env=environment, check=True)
    data = (tmp_path / "bundle").read_bytes()
    assert data.startswith(b"CCOB" + bytes([request.param]) if request.param else b"__CLANG")
    return data


def test_each_target_comes_out_whole(bundle, kernel_sources):
    for target in TARGETS:
        assert load_code_object(bundle, target).elf == build(kernel_sources / "tables.cl", target)


def test_an_unclear_choice_lists_the_targets(bundle):
    for target, problem in [(None, "several targets"), ("gfx90a", "several targets"), ("gfx942", "no code for gfx942")]:
        with pytest.raises(BadInputError, match=rf"{problem}; .* gfx90a:xnack\+, gfx90a:xnack-, gfx1100"):
            load_code_object(bundle, target)


def test_a_bundle_that_is_cut_short(bundle):
    for length in (6, 20, 30, 100, len(bundle) // 2, len(bundle) - 1):
        with pytest.raises(BadInputError):
            load_code_object(bundle[:length], "gfx1100")


def test_a_huge_bundle_is_refused_before_it_is_expanded():
    with pytest.raises(BadInputError, match="the limit is"):
        load_code_object(struct.pack("<4sHHQQQ", b"CCOB", 3, 1, 32, 1 << 40, 0))
