"""Grids that end in the middle of a workgroup."""

import numpy as np
import pytest

import difftest
from difftest.machine.start import describe_dispatch
from difftest.trace.header import Filter, promised_waves
from difftest.workload.export import save_workload
from tests.app import rocm

SOURCE = """
typedef constant unsigned short *Halves;
#define AXES(name) {__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), __builtin_amdgcn_##name##_z()}

// Each work-item stores the place of the one that lies opposite it in its workgroup.
kernel void mirror(global unsigned *out) {
    local unsigned places[256];
    Halves hidden = (Halves)__builtin_amdgcn_implicitarg_ptr();
    unsigned group[] = AXES(workgroup_id), item[] = AXES(workitem_id), grid[] = AXES(grid_size);
    unsigned place = 0, own = 0, members = 1;
    for (int axis = 2; axis >= 0; axis--) {
        unsigned size = group[axis] < hidden[2 * axis] ? hidden[6 + axis] : hidden[9 + axis];
        place = place * grid[axis] + group[axis] * hidden[6 + axis] + item[axis];
        own = own * size + item[axis];
        members *= size;
    }
    places[own] = place;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    out[place] = places[members - 1 - own];
}
"""
MANIFEST = """
[buffers]
out = {{ expect = "out.npy" }}
[[dispatch]]
code = "mirror.cl"
target = "{}"
work_items = [45, 7, 4]
workgroup_size = [20, 4, 3]
args = ["out"]
"""


@pytest.fixture
def manifest(tmp_path, target):
    out = np.arange(4 * 7 * 45, dtype=np.uint32).reshape(4, 7, 45)
    for z, y, x in np.ndindex(2, 2, 3):
        workgroup = out[3 * z :, 4 * y :, 20 * x :][:3, :4, :20]
        workgroup[:] = np.flip(workgroup).copy()
    np.save(tmp_path / "out.npy", out)
    (tmp_path / "mirror.cl").write_text(SOURCE)
    (tmp_path / "mirror.toml").write_text(MANIFEST.format(target))
    return tmp_path / "mirror.toml"


@pytest.mark.parametrize("target", ["gfx90a", "gfx1201"])
def test_a_partial_workgroup_has_only_its_own_work_items(manifest, tmp_path):
    assert difftest.run(manifest, hazards=True).exit_status == 0
    assert difftest.run(save_workload(difftest.load_workload(manifest), tmp_path / "saved")).exit_status == 0


@pytest.mark.parametrize("target", ["gfx90a"])
def test_a_trace_promises_only_the_waves_that_exist(manifest):
    dispatch = describe_dispatch(difftest.load_workload(manifest).dispatches[0])
    sizes = [x * y * z for x in (20, 20, 5) for y in (4, 3) for z in (3, 1)]
    assert promised_waves(dispatch, Filter()) == sum(-(-size // 64) for size in sizes)
    assert promised_waves(dispatch, Filter(workgroups=((0, 0, 0), (2, 1, 1), (3, 0, 0)))) == 4 + 1


@pytest.mark.parametrize("target", ["gfx90a"])
def test_the_grid_is_given_one_way(manifest):
    manifest.write_text(manifest.read_text() + "workgroups = 2\n")
    with pytest.raises(difftest.BadInputError, match="either `workgroups` or `work_items`"):
        difftest.load_workload(manifest)


@pytest.mark.usefixtures("hipcc")
@pytest.mark.parametrize("target", ["gfx90a"])
def test_the_hip_adapter_launches_them(manifest, tmp_path, target):
    expected = np.load(tmp_path / "out.npy")
    (got := tmp_path / "got").mkdir()
    saved = save_workload(difftest.load_workload(manifest), tmp_path / "saved")
    assert difftest.app([*rocm.HIP_ADAPTER, str(saved), str(got)], target).exit_status == 0
    assert np.array_equal(np.load(got / "out.npy"), expected)
