import ml_dtypes
import numpy as np
import pytest

from difftest.errors import BadInputError
from difftest.workload.arrays import load_array, save_array
from difftest.workload.dtypes import DTYPES, dtype_name, dtype_named


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.npy"


@pytest.mark.parametrize("name", sorted(set(DTYPES) - {"bool"}))
@pytest.mark.parametrize("save", [save_array, np.save])
def test_every_bit_survives_a_round_trip(path, name, save):
    array = np.frombuffer(bytes(range(256)) * 2, dtype_named(name)).reshape(4, -1)
    save(path, array)
    loaded = load_array(path, array.dtype)
    assert (dtype_name(loaded.dtype), loaded.shape, loaded.tobytes()) == (name, array.shape, array.tobytes())


def test_fortran_order_and_big_endian(path):
    np.save(path, np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3)))
    loaded = load_array(path)
    assert loaded.flags.c_contiguous and loaded.flags.writeable
    assert loaded.data.tobytes() == np.arange(6, dtype="<f4").tobytes()


def test_bf16_saved_as_uint16(path):
    np.save(path, np.array([0x3F80, 0xC000], ">u2"))
    assert load_array(path, np.dtype(ml_dtypes.bfloat16)).tolist() == [1.0, -2.0]


@pytest.mark.parametrize(("values", "name"), [([0.1], "f32"), ([256], "u8"), ([-1], "u64"), ([1.5], "i32")])
def test_a_conversion_must_keep_the_values(path, values, name):
    np.save(path, np.array(values))
    with pytest.raises(BadInputError, match=f"that {name} cannot hold"):
        load_array(path, DTYPES[name])


def test_pickles_are_refused(path):
    np.save(path, np.array([{}], object))
    with pytest.raises(BadInputError, match=r"not a whole \.npy file of numbers"):
        load_array(path)


def test_every_truncation_is_refused(path):
    np.save(path, np.arange(3))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(BadInputError):
            load_array(path)
