import pytest

from difftest.analysis.observations import Difference, Site
from difftest.analysis.unmeasured import unmeasured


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
