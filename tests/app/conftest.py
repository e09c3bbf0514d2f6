import subprocess
from functools import cache
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def built(hipcc, tmp_path_factory):
    """Compiles a HIP source, given by its path in the checkout, and returns the program's path."""

    @cache
    def build(source, target, *options):
        program = tmp_path_factory.mktemp("program") / Path(source).stem
        source = Path(__file__).resolve().parents[2] / source
        subprocess.run([hipcc, "-g", "-O2", f"--offload-arch={target}", *options, source, "-o", program], check=True)
        return str(program)

    return build
