"""Barriers. A wave runs until it blocks, so the first wave would outrun the rest if a barrier did not hold it."""

import re
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.isa.opcodes import opcode_names
from difftest.isa.targets import TARGETS
from tests.semantics.bench import assemble
from tests.semantics.tensor.model import Descriptor

WAVES = 4
SYNCHRONIZE = "s_barrier_signal -1\ns_barrier_wait -1"


def launch(body, *, target="gfx1250", workgroups=1, cluster=1, cells=None):
    """The body has its wave's index in s4 and `cells` in s[2:3]. Each wave's s5 is returned.

    `count` adds one to the first cell, and `read` puts that cell in s5.
    """
    lanes = TARGETS[target].wave_sizes[0]
    group = "s_bfe_u32 s8, ttmp6, 0x40000" if cluster > 1 else "s_mov_b32 s8, 0"
    source = f"""
        .macro count
          v_mov_b32 v2, 1
          global_atomic_add v1, v2, s[2:3]
        .endm
        .macro read
          s_load_dword s5, s[2:3], 0
        .endm
        s_load_dwordx2 s[2:3], s[0:1], 0
        s_load_dwordx2 s[6:7], s[0:1], 8
        v_readfirstlane_b32 s4, v0
        s_lshr_b32 s4, s4, {lanes.bit_length() - 1}
        {group}
        s_mov_b32 s5, 0
        v_mov_b32 v1, 0
        s_mov_b{lanes} {"exec" if lanes == 64 else "exec_lo"}, 1
        {body}
        done:
        s_lshl2_add_u32 s8, s8, s4
        v_lshlrev_b32 v1, 2, s8
        v_mov_b32 v2, s5
        global_store_dword v1, v2, s[6:7]
    """
    kernel = assemble(target, source, lds=2048, directives="named_barrier_count=1" * (target == "gfx1250"))
    cells, results = np.zeros(1, np.uint32) if cells is None else cells, np.zeros(workgroups * WAVES, np.uint32)
    kernel.launch(workgroups=workgroups, workgroup_size=WAVES * lanes, cluster=cluster, args=[cells, results])
    return results.tolist()


def only(condition, body):
    return f"s_cmp_{condition}\ns_cbranch_scc0 1f\n{body}\n1:\n"


def test_every_barrier_opcode_appears_here():
    names = {name for target in TARGETS.values() for name in opcode_names(target) if re.match("s_.*barrier", name)}
    assert names <= set(re.findall(r"\bs_\w+", Path(__file__).read_text().replace("\\n", " ")))


@pytest.mark.parametrize(
    ("target", "barrier"), [("gfx942", "s_barrier"), ("gfx1100", "s_barrier"), ("gfx1200", SYNCHRONIZE)]
)
def test_no_wave_passes_until_all_have_come(target, barrier):
    assert launch("count\nread", target=target) == [1, 2, 3, 4]
    assert launch(f"count\n{barrier}\nread\n{barrier}\n" * 3, target=target) == [12] * 4


def test_a_signal_does_not_block_and_only_the_first_sets_scc():
    assert launch("count\ns_barrier_signal -1\nread\ns_barrier_wait -1") == [1, 2, 3, 4]
    body = "s_cmp_eq_u32 0, 0\ns_barrier_signal_isfirst -1\ns_cselect_b32 s5, 1, 0\ns_barrier_wait -1"
    assert launch(body) == [1, 0, 0, 0]


def test_an_ended_wave_leaves_the_barrier():
    assert launch("count\n" + only("eq_u32 s4, 3", "s_branch done") + f"{SYNCHRONIZE}\nread") == [4, 4, 4, 0]


def test_a_wait_that_nothing_signals_is_a_deadlock():
    with pytest.raises(difftest.KernelFaultError) as error:
        launch(only("lg_u32 s4, 2", "s_barrier_signal -1") + "s_barrier_wait -1")
    assert error.value.run.findings[0].kind == "deadlock"


def test_the_cluster_barrier_joins_its_workgroups():
    body = f"count\n{SYNCHRONIZE}\n" + only("eq_u32 s4, 0", "s_barrier_signal -3") + "s_barrier_wait -3\nread"
    assert launch(body, workgroups=3, cluster=3) == [12] * 12
    assert launch(body) == [4] * 4  # without a cluster it does nothing


def test_an_ended_workgroup_leaves_the_cluster_barrier():
    body = "count\n" + only("eq_u32 s8, 1", "s_branch done") + only("eq_u32 s4, 0", "s_barrier_signal -3")
    assert launch(body + "s_barrier_wait -3\nread", workgroups=2, cluster=2) == [8] * 4 + [0] * 4


# Waves 0 and 2 join barrier 1, and waves 1 and 3 barrier 2.
PAIRS = f"""
    s_and_b32 s9, s4, 1
    s_add_u32 m0, s9, 2 << 16 | 1
    {only("lt_u32 s4, 2", "s_barrier_init m0")}
    {SYNCHRONIZE}
    s_and_b32 m0, m0, 31
    s_barrier_join m0
    {SYNCHRONIZE}
"""


def test_named_barriers_hold_only_their_members():
    body = f"""{PAIRS}
        v_lshlrev_b32 v3, 2, s9
        v_lshlrev_b32 v2, s4, 1
        ds_or_b32 v3, v2
        s_barrier_signal m0
        s_wakeup_barrier m0
        s_barrier_wait 1
        ds_load_b32 v2, v3
        v_readfirstlane_b32 s5, v2
    """
    assert launch(body) == [0b0101, 0b1010] * 2


def test_the_state_of_a_named_barrier():
    body = PAIRS + only("eq_u32 s4, 0", "s_barrier_signal 1") + f"{SYNCHRONIZE}\ns_get_barrier_state s5, m0"
    idle = 1 | 2 << 4 | 1 << 24
    assert launch(body) == [idle | 1 << 16, idle] * 2


def test_a_signal_can_replace_the_member_count():
    signal = "s_mov_b32 m0, 0x80030001\ns_barrier_signal m0"
    body = PAIRS + only("eq_u32 s4, 0", signal) + f"{SYNCHRONIZE}\ns_get_barrier_state s5, 1"
    assert launch(body) == [1 | 3 << 4 | 1 << 16 | 1 << 24] * 4


def test_leaving_releases_the_waiters_and_tells_the_last():
    early = only("lt_u32 s4, 2", "s_barrier_signal m0\ns_barrier_wait 1")
    assert launch(PAIRS + early + "s_barrier_leave\ns_cselect_b32 s5, 1, 0") == [1, 1, 0, 0]


def test_each_workgroup_of_a_multicast_gets_the_tile():
    words = Descriptor([4], [4], [], extra=[0, 0b111, 0, 0]).words()[:12]
    body = "".join(f"s_mov_b32 s{16 + index}, {word}\n" for index, word in enumerate(words))
    body += f"""
        s_or_b64 s[18:19], s[18:19], s[2:3]
        {only("eq_u32 s4, 3", "tensor_load_to_lds s[16:19], s[20:27]")}
        s_wait_tensorcnt 0
        {SYNCHRONIZE}
        v_lshlrev_b32 v2, 2, s4
        ds_load_b32 v2, v2
        v_readfirstlane_b32 s5, v2
    """
    assert launch(body, workgroups=3, cluster=3, cells=np.uint32([5, 6, 7, 8])) == [5, 6, 7, 8] * 3
