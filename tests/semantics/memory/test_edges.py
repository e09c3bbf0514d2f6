"""Addresses at and beyond the ends of each space, special values in atomics, and what is refused."""

import numpy as np
import pytest

import difftest
from difftest.state.apertures import PRIVATE_APERTURE
from difftest.state.assumptions import Assumption
from tests.semantics.bench import assemble, run
from tests.semantics.memory import models
from tests.semantics.memory.rig import GFX908, GFX942, GFX950, GFX1100, GFX1200_64, GFX1250, LDS_BYTES, MACHINES, check


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_each_addressing_mode(machine):
    word = "dwordx2" if machine.has_old_names else "b64"
    check(machine, [(models.load, f"{family}_load_{word}") for family in ("global", "scratch", "flat")] * 8)


def test_scratch_with_no_address_operand_ignores_v0():
    def case(state):
        yield "scratch_load_dword v1, off, off offset:4"
        for lane in state.active:
            state.put(1, lane, state.scratch[lane, 4:8])

    check(GFX942, [case])


def test_lds_beyond_the_allocation_reads_zeros_and_drops_stores():
    def case(state):
        state.exec = 0b1111
        state.put_each(0, [LDS_BYTES - 4, LDS_BYTES, 0x7FFF_FFFF, -4])
        yield "ds_load_b32 v8, v0\nds_store_b32 v0, v2"
        state.v[8, :4] = [state.lds[-4:].view(np.uint32)[0], 0, 0, 0]
        state.lds[-4:] = state.get(2, 0, 4)

    check(GFX1250, [case])


def test_a_store_at_two_equal_offsets_takes_the_first_operand():
    def case(state):
        state.put_each(0, 4 * np.arange(64))
        yield "ds_write2_b32 v0, v2, v4 offset0:3 offset1:3"
        state.lds[12:].view(np.uint32)[state.active] = state.v[2, state.active]

    check(GFX942, [case])


def test_a_masked_async_load_touches_no_memory():
    def case(state):
        state.v[2] = 0x7FFF_FFFF
        yield "global_load_async_to_lds_b32 v2, v[0:1], off"

    check(GFX1250, [case])


@pytest.mark.parametrize(
    ("target", "distance"), [("gfx1250", -(2**24)), ("gfx1200", 0xFF00_0000), ("gfx942", 0xFF00_0000)]
)
def test_the_sign_of_an_offset_beside_a_scalar_base(target, distance):
    def wild_address(offset):
        with pytest.raises(difftest.KernelFaultError) as error:
            run(target, "global_load_dword v1, v0, s[40:41]", {"v0": offset, "exec": 1}, buffers=[np.zeros(1)])
        return error.value.run.findings[0].addresses[0]

    assert wild_address(0xFF00_0000) - wild_address(2**24) == distance - 2**24


@pytest.mark.parametrize(
    ("text", "lanes"),
    [
        ("global_store_dwordx2 v0, v[2:3], s[40:41]", (3, 4)),
        ("global_atomic_add v0, v1, s[40:41]", (4,)),
        ("scratch_store_dword v0, v1, off", (4,)),
        ("s_store_dword s0, s[40:41], 16", ()),
    ],
)
def test_an_access_past_the_end_is_a_finding_with_its_lanes(text, lanes):
    with pytest.raises(difftest.KernelFaultError) as error:
        run("gfx942", text, {"v0": 4 * np.arange(64), "exec": 0b11111}, buffers=[np.zeros(4, np.uint32)], scratch=16)
    assert [(finding.kind, finding.lanes) for finding in error.value.run.findings] == [("out-of-bounds", lanes)]


def test_a_d16_load_keeps_the_other_half_without_sram_ecc():
    text, data = "global_load_short_d16_hi v1, v0, s[40:41]", np.array([0xABCD], np.uint16)
    results = [
        run("gfx90a", text, {"v1": 0x1111_2222}, buffers=[data], options=options).v[1, 0]
        for options in ([], ["-mcpu=gfx90a:sramecc-"])
    ]
    assert results == [0xABCD_0000, 0xABCD_2222]


ONE, NAN, NEGATIVE_ZERO = 0x3F80_0000, 0x7FC0_0000, 0x8000_0000


@pytest.mark.parametrize(
    ("target", "text", "denormals", "old", "data", "new", "is_open"),
    [
        ("gfx942", "ds_add_f32 v0, v1", 3, 1, 2, 3, False),
        ("gfx942", "ds_add_f32 v0, v1", 0, 1, 2, 0, True),
        ("gfx942", "ds_min_f32 v0, v1", 3, 0, NEGATIVE_ZERO, NEGATIVE_ZERO, False),
        ("gfx942", "ds_max_f32 v0, v1", 3, NAN, ONE, ONE, True),
        ("gfx942", "ds_cmpst_f32 v0, v0, v1", 3, NEGATIVE_ZERO, ONE, ONE, False),
        ("gfx942", "ds_cmpst_f32 v0, v0, v1", 0, 1, 2, 2, False),
        ("gfx942", "global_atomic_add_f32 v0, v1, s[2:3]", 3, 1, 2, 3, False),
        ("gfx90a", "global_atomic_add_f32 v0, v1, s[2:3]", 3, 1, 2, 0, True),
    ],
)
def test_special_values_in_float_atomics(target, text, denormals, old, data, new, is_open):
    body = f"""
        s_load_dwordx2 s[2:3], s[0:1], 0
        v_mov_b32 v1, {data}
        v_mov_b32 v2, {old}
        ds_write_b32 v0, v2
        {text}
        {"ds_read_b32 v2, v0" if text.startswith("ds") else "s_endpgm"}
        global_store_dword v0, v2, s[2:3]
    """
    cell = np.array([old], np.uint32)
    kernel = assemble(target, body, lds=4, directives=f"float_denorm_mode_32={denormals}")
    relied_on = kernel.launch(workgroups=1, workgroup_size=1, args=[cell]).assumptions
    assert (cell[0], relied_on) == (new, (Assumption.ATOMIC_SPECIAL_VALUE.value,) * is_open)


@pytest.mark.parametrize(
    ("machine", "text", "reason"),
    [
        (GFX908, "ds_add_u32 v0, v1 gds", "gds"),
        (GFX908, "ds_add_src2_u32 v0 offset:0x8000", "packed into the first"),
        (GFX950, "ds_wrxchg2_rtn_b32 v[2:3], v0, v1, v1", "equal offsets"),
        (GFX950, "buffer_load_format_x off, s[0:3], 0 lds", "formatted load to LDS"),
        (GFX1100, "buffer_load_b32 v[2:3], off, s[0:3], 0 tfe", "tfe"),
        (GFX1200_64, "global_load_tr_b64 v2, v[0:1], off", "wave of 64"),
        (GFX1250, "flat_load_b32 v2, v[0:1]", "another lane's scratch"),
    ],
    ids=str,
)
def test_what_no_source_defines_is_refused(machine, text, reason):
    with pytest.raises(difftest.UnsupportedError, match=reason):
        run(machine.target, text, {"v1": PRIVATE_APERTURE >> 32}, lanes=machine.lanes, scratch=16)
