"""Launches of real kernels that a sample of solutions would seldom or never reach."""

from dataclasses import dataclass, replace

import pytest

from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.workload.expect import check_outputs
from difftest.workload.export import save_workload
from difftest.workload.manifest import load_workload
from difftest.workload.tensile.case import with_tuning
from difftest.workload.tensile.defaults import Recipe
from difftest.workload.tensile.problem import Size
from difftest.workload.tensile.sources.plan import Selection, plan


@dataclass(frozen=True)
class Split(Recipe):
    splits: int = 1

    def tuned(self, solution):
        return with_tuning(solution, self.splits)


@pytest.fixture
def build_workload(shared):
    def built(pattern, size, splits, epilogue="linear"):
        (library,) = (shared / "data/hipblaslt").glob(pattern)
        (case,) = plan([library], Selection(sample=1, shapes=["whole"]))
        return replace(case, request=Split(Size(*size), epilogue, padding=2, splits=splits)).workload("")

    return built


def wrong_after_running(workload):
    assert execute(workload, Settings(threads=1)).findings == ()
    return {check.buffer: check.wrong for check in check_outputs(workload) if check.wrong}


@pytest.mark.parametrize(
    ("pattern", "size", "splits", "kernels"),
    [
        ("gfx90a/*_GG_*.dat", (66, 40, 2, 300), 3, ["Cijk_SH_GG_PostGSU4_VW2"]),
        ("gfx90a/*Aux*.dat", (72, 40, 2, 700), 17, ["Cijk_SH_BiasH_AuxH_HAS_ScaleAlphaVec_PostGSU16_VW4"]),
        ("gfx90a/*Grad*.dat", (64, 40, 1, 100), 2, ["_PostGSU2_VW4", "_MT8x32_VW1_Reduction"]),
        ("gfx90a/*Grad*.dat", (40, 6, 1, 40), 1, ["_MT64x4_VW1_Reduction"]),
        ("gfx1200/*SS_SS*.dat", (40, 40, 2, 100), 2, ["Cijk_SS_PostGSU2_VW4"]),
    ],
)
def test_helper_kernels(build_workload, pattern, size, splits, kernels):
    workload = build_workload(pattern, size, splits)
    helpers = [dispatch.kernel.name for dispatch in workload.dispatches[1:]]
    assert [name[-len(ending) :] for name, ending in zip(helpers, kernels, strict=True)] == kernels
    assert wrong_after_running(workload) == {}


def test_the_gfx12_kernels_of_hipblaslt_7_1_get_a_3d_grid(build_workload):
    workload = build_workload("gfx1200/*SS_SS*.dat", (200, 200, 3, 9), 1)
    x, y, z = workload.dispatches[0].workgroups
    assert x > 1 and y > 1 and z == 3
    assert wrong_after_running(workload) == {}


def test_a_group_survives_export(build_workload, tmp_path):
    workload = load_workload(save_workload(build_workload("gfx90a/*_GG_*.dat", (50, 30, 2, 70), 1), tmp_path))
    assert {"D0", "D1", "D2", "D3", "arguments", "user_arguments"} < workload.buffers.keys()
    assert wrong_after_running(workload) == {}
