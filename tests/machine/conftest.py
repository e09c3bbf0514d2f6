import functools
from pathlib import Path

import pytest

import difftest


@pytest.fixture(scope="session")
def kernels():
    return functools.cache(lambda target: difftest.load(Path(__file__).with_name("kernels.cl"), target))
