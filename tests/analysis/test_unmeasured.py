import numpy as np
import pytest

from difftest import bisect, capture, load
from difftest.analysis.observations import Difference, Site
from difftest.analysis.unmeasured import unmeasured
from difftest.isa.encoder import encode
from tests.analysis.executors import emulator, mutating
from tests.analysis.subjects import record


@pytest.mark.parametrize(
    ("instruction", "values", "target", "is_doubted"),
    [
        ("v_fract_f32 v0, v1", ("0x3f7fffff", "0x3f800000"), "gfx1201", False),
        ("v_fract_f32 v0, v1", ("0x3f7fffff", "0x3f800000"), "gfx90a", True),
        ("v_add_f32 v0, v1, v2", ("0xffc00000", "0x7fc00000"), "gfx1100", False),
        ("v_add_f32 v0, v1, v2", ("0xffc00000", "0x7fc00000"), "gfx1250", True),
        ("v_add_f32 v0, v1, v2", ("0xffc00000", "0x7f800000"), "gfx1250", False),
        ("v_pk_add_f16 v0, v1, v2", ("0x3c00fe00", "0x3c007e01"), "gfx908", True),
        ("v_pk_add_f16 v0, v1, v2", ("0x3c00fe00", "0x3c017e01"), "gfx908", False),
        ("v_add_f64 v[0:1], v[2:3], v[4:5]", ("0xfff80000", "0x7ff80000"), "gfx908", True),
        ("v_xor_b32 v0, v1, v2", ("0xffc00000", "0x7fc00000"), "gfx908", False),
    ],
)
def test_what_may_be_our_own_mistake_is_doubted(instruction, values, target, is_doubted):
    place = {"dispatch": 0, "workgroup": (0, 0, 0), "wave": 0, "step": 0, "pc": 0}
    site = Site(**place, instruction=instruction, kind="value", differences=(Difference("v0", 0, values),))
    assert bool(unmeasured(site, target)) == is_doubted


KERNEL = "kernel void fraction(global float *x) { x[get_local_id(0)] = __builtin_amdgcn_fractf(x[get_local_id(0)]); }"


@pytest.mark.parametrize(("target", "certainty"), [("gfx1201", "proved"), ("gfx1030", "suspected")])
def test_another_machine_is_proved_wrong_only_where_the_rule_was_measured(target, certainty, tmp_path):
    (tmp_path / "fraction.cl").write_text(KERNEL)
    kernel = load(tmp_path / "fraction.cl", target)["fraction"]
    workload = kernel.workload(workgroups=1, workgroup_size=32, args=[np.linspace(1.1, 9, 32, dtype=np.float32)])
    rows = record(workload)[0].to_arrow().to_pylist()
    step, pc = next((row["step"], row["pc"]) for row in rows if "v_fract" in row["instruction"])
    code = workload.dispatches[0].kernel
    floor = encode(code.instruction_at(pc)._replace(name="v_floor_f32"), code.code_object.target, 32)
    executor = emulator(mutating(code, code.patched({pc: floor}), pc))
    capture(workload, executor, tmp_path / "capture.arrow", step=step, steps=2)
    for side in executor, tmp_path / "capture.arrow":
        found = bisect(workload, side).divergence
        assert (found.pc, found.certainty) == (pc, certainty)
        assert ("nobody has measured it on gfx1030" in " ".join(found.unobserved)) == (certainty == "suspected")
