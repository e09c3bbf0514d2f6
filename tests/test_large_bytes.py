import random

import pytest

from difftest.files import read_input
from difftest.large_bytes import WORTH_HUGE_PAGES, filled_bytes


@pytest.mark.parametrize("size", [0, 5, WORTH_HUGE_PAGES + 5])
def test_only_what_was_written_is_kept(size):
    data = random.Random(size).randbytes(size)

    def fill(room):
        room[:size] = data
        return size

    assert filled_bytes(size, fill) == filled_bytes(size + 3, fill) == data


def test_a_large_file_is_read_whole_or_as_far_as_is_asked(tmp_path):
    (path := tmp_path / "large").write_bytes(data := random.Random(0).randbytes(WORTH_HUGE_PAGES + 1))
    assert (read_input(path), read_input(path, 7)) == (data, data[:7])
