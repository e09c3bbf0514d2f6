"""Tensor transfers against the numpy model. One kernel serves all: each workgroup reads a descriptor from memory."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import difftest
from difftest.semantics.tensor.descriptor import describe
from difftest.state.assumptions import Assumption
from tests.semantics.bench import assemble
from tests.semantics.tensor.model import Descriptor

LDS, MEMORY = 4096, 16384
DESCRIPTORS = 500  # for each mode and direction
BOTH_GROUPS = ", s[28:31], s[32:35]"


@cache
def kernel(is_load, groups):
    def lds_copy(*body):
        return "\n".join(line.format(offset) for offset in range(0, LDS, 512) for line in body)

    body = f"""
        s_load_b128 s[4:7], s[0:1], 0
        s_load_b64 s[8:9], s[0:1], 16
        s_mul_i32 s10, ttmp9, 80
        s_load_b128 s[16:19], s[4:5], s10
        s_load_b512 s[20:35], s[4:5], s10 offset:16
        s_mul_i32 s10, ttmp9, {MEMORY}
        s_add_co_u32 s6, s6, s10
        s_add_co_ci_u32 s7, s7, 0
        s_add_nc_u64 s[18:19], s[18:19], s[6:7]
        v_lshlrev_b32 v0, 4, v0
        v_lshl_add_u32 v1, ttmp9, 12, v0
        {lds_copy("global_load_b128 v[4:7], v1, s[8:9] offset:{}", "ds_store_b128 v0, v[4:7] offset:{}")}
        s_mov_b32 exec_lo, 0
        {"tensor_load_to_lds" if is_load else "tensor_store_from_lds"} s[16:19], s[20:27]{groups}
        s_wait_tensorcnt 0
        s_mov_b32 exec_lo, -1
        {lds_copy("ds_load_b128 v[4:7], v0 offset:{}", "global_store_b128 v1, v[4:7], s[8:9] offset:{}")}
    """
    return assemble("gfx1250", body, lds=LDS)


def check(descriptors, is_load=True, groups=BOTH_GROUPS, means=None):
    """`means` has the descriptors that the model gets, if they are others."""
    rng = np.random.default_rng(1)
    memory, lds = (rng.integers(0, 256, (len(descriptors), size), np.uint8) for size in (MEMORY, LDS))
    lds[::2, -8:-4].view(np.uint32)[:] &= 7 << 29  # barriers with nothing pending
    wanted_memory, wanted_lds = memory.copy(), lds.copy()
    words = np.stack([descriptor.words() for descriptor in descriptors])
    run = kernel(is_load, groups).launch(workgroups=len(words), workgroup_size=32, args=[words, memory, lds])
    for index, descriptor in enumerate(means or descriptors):
        descriptor.apply(wanted_memory[index], wanted_lds[index], is_load)
        assert np.array_equal(lds[index], wanted_lds[index]), descriptor
        assert np.array_equal(memory[index], wanted_memory[index]), descriptor
    return run


def _dense(rng, rank):
    tile = [int(rng.integers(1, 20 if rank < 4 else 6)), *rng.integers(1, 5 if rank < 4 else 4, rank - 1).tolist()]
    extents = [int(rng.choice([0, 2**32 - 1, rng.integers(1, size + 3)], p=[0.04, 0.16, 0.8])) for size in tile]
    strides = [int(rng.choice([0, rng.integers(1, 150)], p=[0.05, 0.95])) for _ in range(rank - 1)]
    # What lies beyond the rank is ignored.
    extents += rng.choice([0, 1, 99], 5 - rank).tolist()
    return Descriptor(tile, extents, strides + rng.integers(0, 2**48, 5 - rank).tolist())


def _gather(rng, bits):
    rows, length, height = int(rng.integers(0, 256 // bits + 1)), int(rng.integers(1, 20)), int(rng.integers(0, 40))
    indices = [int(rng.choice([rng.integers(45), 2**bits - 1], p=[0.9, 0.1])) for _ in range(256 // bits)]
    ignored = int(rng.integers(2)) << 19 | int(rng.integers(9)) << 144 | int(rng.integers(2**48)) << 208
    extents, strides = [int(rng.integers(0, length + 3)), height], [int(rng.integers(30))]
    return Descriptor([length, rows], extents, strides, indices=indices, index_bits=bits, extra=[0, ignored, 0, 0])


def _iterating(rng, rank):
    tile = [int(rng.integers(1, 12)), *rng.integers(1, 4, rank - 1).tolist()]
    extents = [int(rng.integers(0, 20)), *rng.integers(0, 7, rank - 1).tolist()]
    order, strides, span = rng.permutation(rank - 1), [0] * (rank - 1), extents[0]
    for dimension in order:  # either outer dimension may be the slower
        strides[dimension] = span + int(rng.integers(2, 5))
        span = strides[dimension] * max(extents[dimension + 1], 1)
    far = int(
        rng.choice(
            [0, tile[0], *(stride * size for stride, size in zip(strides, tile[1:], strict=True)), rng.integers(60)]
        )
    )
    near = int(np.prod(tile) + rng.integers(-3, 9)) if np.prod(tile) > 3 else 4
    return Descriptor(tile, extents, strides, iterate=(int(rng.integers(1, 7)), far, near))


MODES = {f"rank {rank}": (_dense, rank) for rank in range(1, 6)}
MODES |= {f"{bits}-bit gather": (_gather, bits) for bits in (16, 32)}
MODES |= {f"iterate, rank {rank}": (_iterating, rank) for rank in (2, 3)}


def random_descriptors(mode, seed):
    rng, (make, argument) = np.random.default_rng([seed, list(MODES).index(mode)]), MODES[mode]
    for _ in range(DESCRIPTORS):
        size = int(rng.choice([1, 2, 4, 8]))
        yield replace(
            make(rng, argument),
            size=size,
            address=size * int(rng.integers(64)),
            lds=size * int(rng.integers(64)) + (LDS - 512) * (rng.random() < 0.1),  # some run out of LDS
            count=int(rng.random() > 0.05),
            padding=(8 << int(rng.integers(8)), 4 * int(rng.integers(1, 129))) if rng.random() < 0.4 else None,
            barrier=LDS - 8 if rng.random() < 0.3 else None,
        )


@pytest.mark.parametrize("is_load", [True, False], ids=["load", "store"])
@pytest.mark.parametrize("mode", MODES)
def test_random_descriptors_match_the_model(mode, is_load):
    check(list(random_descriptors(mode, is_load)), is_load)


PLAIN = Descriptor([8, 4], [6, 3], [16])
CUBE = Descriptor([4, 2, 2], [4, 2, 2], [8, 64])
GATHER = Descriptor([4, 3], [4, 5], [8], indices=[1, 2, 4])


@pytest.mark.parametrize("is_load", [True, False])
def test_null_groups_read_as_zeros(is_load):
    arriving = replace(CUBE, barrier=LDS - 8)
    check([PLAIN, arriving], is_load, "", means=[PLAIN, replace(arriving, extents=[4, 2, 0])])


def test_group_3_is_absent_if_it_is_group_2_again():
    check([replace(CUBE, strides=[8, 64, 5 << 16])], groups=", s[28:31], s[28:31]")


def test_rows_longer_than_a_padding_interval_and_the_most_passes():
    long_rows = Descriptor([700, 2], [650, 2], [800], size=2, padding=(1024, 512))
    check([long_rows, replace(long_rows, padding=None), Descriptor([2, 1], [2, 200], [3], iterate=(256, 3, 3))])


def test_masked_elements_touch_no_memory():
    check([Descriptor([8, 4], [6, 1], [2**48 - 1]), replace(PLAIN, extents=[0, 3], address=2**50)])


@pytest.mark.parametrize("stride", [0x10000, 0x12345, 2**20, 2**48 - 1])
def test_long_strides_decode_to_themselves(stride):
    words = Descriptor([1] * 5, [1] * 5, [stride] * 4).words().tolist()
    fields = describe([words[:4], words[4:12], words[12:16], words[16:]])
    assert [fields[f"tensor_dim{d}_stride"] for d in range(4)] == [stride] * 4


@pytest.mark.parametrize("dimension", range(4))
def test_all_48_bits_of_a_stride_reach_the_address(dimension):
    def wild_address(stride):
        tile, strides = [1] * (dimension + 1) + [2], [0] * dimension + [stride]
        with pytest.raises(difftest.KernelFaultError) as error:
            check([Descriptor(tile, tile, strides, size=1)])
        assert error.value.run.findings[0].kind == "out-of-bounds"
        return error.value.run.findings[0].addresses[0]

    assert wild_address(2**48 - 1) - wild_address(2**24) == 2**48 - 1 - 2**24


@pytest.mark.parametrize(
    ("descriptor", "words"),
    [
        (replace(PLAIN, count=2), "count is 2 or 3"),
        (replace(PLAIN, extra=[1 << 126, 0, 0, 0]), "type is not 2"),
        *((replace(PLAIN, extra=[1 << bit, 0, 0, 0]), "reserved") for bit in (2, 9, 10, 29, 121, 125)),
        (Descriptor([1] * 5, [1] * 5, [], extra=[0, 0, 0, 1 << 96]), "reserved"),
        (replace(CUBE, tile=[4, 0, 2]), "tile_dim is 0"),
        (replace(PLAIN, iterate=(257, 0, 0)), "256 passes"),
        (replace(GATHER, tile=[4, 9]), "more than the indices"),
        (replace(GATHER, tile=[4, 17], index_bits=16), "more than the indices"),
        (Descriptor([65535] * 5, [1] * 5, [], size=8), "over 1 MiB"),
        (Descriptor([32768] * 5, [1] * 5, [], size=8), "over 1 MiB"),
        (replace(PLAIN, extra=[0, 2, 0, 0]), "outside the cluster"),
        (replace(PLAIN, strides=[4], iterate=(2, 16, 32)), "strides overlap"),
    ],
)
def test_an_impossible_descriptor_is_a_finding(descriptor, words):
    with pytest.raises(difftest.KernelFaultError, match=words) as error:
        check([descriptor])
    assert [finding.kind for finding in error.value.run.findings] == ["descriptor"]


def test_overlapping_strides_do_no_harm_while_the_origin_stays():
    check([replace(PLAIN, strides=[4], iterate=(2, 0, 32)), replace(PLAIN, strides=[4], iterate=(1, 16, 32))])


@pytest.mark.filterwarnings("ignore:.*a load reaches outside its buffer")
def test_arbitrary_bits_end_in_a_result_or_a_finding():
    rng, kinds = np.random.default_rng(2), set()
    memory, lds = np.zeros(MEMORY, np.uint8), np.zeros(LDS, np.uint8)
    for number in range(300):
        words = (CUBE, GATHER)[number % 2].words() ^ np.packbits(rng.random(640) < 0.01).view(np.uint32)
        try:
            kernel(number % 3 > 0, BOTH_GROUPS).launch(workgroups=1, workgroup_size=32, args=[words, memory, lds])
            kinds.add("ran")
        except difftest.KernelFaultError as error:
            kinds.add(error.run.findings[0].kind)
    assert kinds == {"ran", "descriptor", "out-of-bounds"}


@pytest.mark.parametrize(
    ("descriptor", "is_load", "relied_on"),
    [
        (PLAIN, True, None),
        (replace(PLAIN, extra=[1 << 127, 0, 0, 0]), True, Assumption.UNTYPED_TENSOR),
        (replace(PLAIN, extents=[6, 8], iterate=(2, 64, 32)), True, None),
        (replace(PLAIN, extents=[6, 7], iterate=(2, 64, 32)), True, Assumption.ITERATE_BOUNDS),
        (replace(PLAIN, tile=[0, 4], barrier=8), True, Assumption.EMPTY_TILE_ARRIVES),
        (replace(PLAIN, tile=[3, 4], size=2, padding=(8, 4)), True, Assumption.UNALIGNED_PADDED_ROW),
        (replace(GATHER, indices=[4, 1, 1]), True, None),
        (replace(GATHER, indices=[4, 1, 1]), False, Assumption.REPEATED_SCATTER_ROW),
        (replace(GATHER, indices=[1, 9, 9]), False, None),
        (replace(GATHER, indices=[1, 9, 2]), True, Assumption.UNSORTED_GATHER),
    ],
)
def test_a_run_names_the_open_choices_that_it_relied_on(descriptor, is_load, relied_on):
    assert check([descriptor], is_load).assumptions == ((relied_on.value,) if relied_on else ())
