"""Triton's own use of tensor transfers and clusters, against numpy."""

import numpy as np
import pytest

import difftest
from difftest.machine.execution import execute
from difftest.workload.model import Buffer, Dispatch, Workload
from tests.semantics.tensor.model import Descriptor

pytestmark = pytest.mark.usefixtures("hazard_free_launches")


@pytest.fixture
def launch(triton_kernel):
    def launched(variant, *args, programs=(1, 1, 1)):
        built = triton_kernel(variant, "gfx1250")
        difftest.load(built.path)[built.name].launch(
            workgroups=(programs[0] * built.cluster, *programs[1:]),
            workgroup_size=built.threads,
            cluster=built.cluster,
            lds=built.lds,
            args=[*args, None, None],
        )

    return launched


def random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize("bits", [16, 32])
def test_gather(launch, bits):
    source, result = random(40, 32), np.full((16, 32), np.nan, np.float32)
    rows = np.array([39, 0, 7, 7, 3, 21, 30, 1, 2, 38, 11, 5, 20, 40, 41, 500], f"int{bits}")
    launch(f"gluon_gather{bits}", source, rows, result, np.int32(40))
    assert np.array_equal(result, np.where((rows < 40)[:, None], source[rows % 40], 0))


def test_rank_5(launch):
    strides, tile = [0x444440, 0x33330, 0x2220, 0x110, 1], [2, 2, 4, 8, 16]
    source, result = random(0x480000), np.full(tile, np.nan, np.float32)
    launch("gluon_rank5", source, result)
    assert np.array_equal(result, np.lib.stride_tricks.as_strided(source, tile, [4 * stride for stride in strides]))


def test_padded_load_that_arrives_on_an_lds_barrier(launch):
    source, result = random(16, 32), np.full((16, 32), np.nan, np.float32)
    launch("gluon_mbarrier", source, result)
    assert np.array_equal(result, source)


def test_descriptors_that_the_host_builds(triton_kernel):
    """Each is groups 0 and 1 for one wave's 8 rows, and is followed by the tensor's shape and strides."""
    source, result = random(20, 40), np.full((40, 24), -1, np.float32)
    buffers = {"source": Buffer(source, 0x7000_0000), "result": Buffer(result, 0x5_0000_0000)}
    built, args = triton_kernel("copy_hostdesc", "gfx1250"), []
    for buffer, padding in zip(buffers.values(), [(128, 16), None], strict=True):
        rows, columns = buffer.data.shape
        words = Descriptor([32, 8], [columns, rows], [columns], address=buffer.address, padding=padding).words()
        args += [each.tobytes() for each in (words[:12], *np.int32([rows, columns]), *np.int64([columns, 1]))]
    kernel = difftest.load(built.path)[built.name].code
    dispatch = Dispatch(kernel, (1, 1, 1), (built.threads, 1, 1), [*args, bytes(8), bytes(8)], built.lds)
    assert execute(Workload("copy", buffers, [dispatch])).findings == ()
    assert np.array_equal(result[:32], np.pad(source[:, :24], [(0, 12), (0, 0)]) + 1)
    assert (result[32:] == -1).all()


def test_the_workgroups_of_a_cluster_share_a_program(launch):
    """Along x only: Triton 3.9's num_programs counts workgroups, although its program_id counts clusters."""
    result = np.full((5, 128), -1, np.int32)
    launch("ids_cluster", result, programs=(5, 1, 1))
    assert np.array_equal(result, np.arange(5)[:, None] * 1000 + np.arange(128))
