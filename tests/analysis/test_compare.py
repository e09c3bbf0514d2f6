import random

import pytest
from msgspec.structs import replace

from difftest import Verdict
from difftest.analysis.compare import compare_traces
from difftest.trace import wave
from difftest.trace.header import Filter
from tests.analysis.toy import EXCHANGE, Toy, as_trace, assemble, edit, pc_of

ADD, LOAD, LDS_WRITE, LDS_READ, RCP, STORE = map(
    pc_of, ["v_add_u32 v4", "global_load", "ds_write", "ds_read", "v_rcp", "global_store"]
)
PADDED = edit("s_mov_b32 s5, 0", "s_nop 0\ns_mov_b32 s5, 0", edit("s_add_u32 s5", "s_waitcnt 0\ns_add_u32 s5"))


@pytest.fixture(autouse=True, params=[4096, 7], ids=["one chunk", "many chunks"])
def chunk_rows(request, monkeypatch):
    monkeypatch.setattr(wave, "CHUNK_ROWS", request.param)


def compare(left, right):
    return Verdict.of(compare_traces(*(side.trace() if isinstance(side, Toy) else side for side in (left, right))))


def blamed(left, right, certainty="proved"):
    verdict = compare(left, right)
    assert verdict.verdict == "diverge", verdict.summary
    assert verdict.divergence.certainty == certainty, verdict.divergence.unobserved
    return verdict.divergence


def shuffled(toy):
    rows = random.Random(0).sample(toy.rows, len(toy.rows))
    return as_trace(replace(toy.header, sequential=False), rows, batch_rows=33)


def without(toy, *columns):
    return as_trace(toy.header, [row | dict.fromkeys(columns) for row in toy.rows])


class TestAgreement:
    @pytest.mark.parametrize(
        "other",
        [
            lambda: Toy().trace(batch_rows=17),
            lambda: Toy(reverse=True),
            lambda: shuffled(Toy()),
            lambda: Toy(garbage=0xDEAD),
            lambda: Toy(base=0x7000000),
            lambda: Toy(edit("v_add_u32 v4, v4, s5", "v_add_u32 v4, s5, v4")),
            lambda: Toy(edit("s_waitcnt vmcnt(0)", "s_nop 0")),
            lambda: without(Toy(), "reads", "instruction", "exec", "state", "epoch"),
            lambda: without(Toy(), "pc", "step"),
        ],
    )
    def test_counts_every_instruction(self, other):
        verdict = compare(Toy(), other())
        assert verdict.verdict == "agree", verdict.summary
        assert (verdict.compared.instructions, verdict.compared.waves) == (8 * 31, 8)

    def test_builds_shifted_by_nops_and_waits(self):
        assert compare(Toy(), Toy(PADDED)).verdict == compare(Toy(PADDED), Toy()).verdict == "agree"

    def test_rewriting_a_value_is_no_effect(self):
        source = edit("s_barrier", "s_mov_b32 s5, 3\ns_barrier")
        assert compare(Toy(source), Toy(edit("s_mov_b32 s5, 3", "s_nop 0", source))).verdict == "agree"


class TestChangedInstruction:
    @pytest.mark.parametrize(
        ("old", "new", "kind", "step"),
        [
            ("v_add_u32 v4, v4, s5", "v_sub_u32 v4, v4, s5", "value", 13),  # the first pass adds 0
            ("v_add_u32 v4, v4, s5", "v_add_u32 v4, v4, s9", "value", 13),
            ("v_add_u32 v4, v4, s5", "s_nop 0", "value", 13),
            ("v_add_u32 v4, v4, s5", "v_add_u32 v9, v4, s5", "value", 9),
            ("s_mov_b32 s5, 0", "s_nop 0", "value", 8),
            ("s_cmp_lt_u32 s5, 3", "s_cmp_lt_u32 s5, 2", "value", 15),
            ("s_cbranch_scc1 loop", "s_cbranch_scc0 loop", "control", 12),
            ("s_cbranch_scc1 loop", "s_cbranch_scc1 -3", "control", 12),
            ("s_cbranch_scc1 loop", "s_nop 0", "control", 12),
            ("s_cbranch_scc1 loop", "s_branch loop", "control", 20),  # never ends
            ("s_waitcnt vmcnt(0)", "s_endpgm", "control", 7),
            ("ds_write_b32 v1, v4", "ds_write_b32 v0, v4", "address", 21),
            ("ds_write_b32 v1, v4", "s_nop 0", "address", 21),
            ("global_load_dword v4, v3", "global_load_dword v4, v2", "address", 6),  # faults
            ("s_mov_b32 exec_lo, s6", "s_mov_b32 exec_lo, 1", "exec", 26),
            ("s_barrier", "s_nop 0", "control", 22),
        ],
    )
    @pytest.mark.parametrize("swap", [False, True])
    def test_is_blamed_where_its_effect_first_differs(self, old, new, kind, step, swap):
        sides = [Toy(), Toy(edit(old, new))]
        found = blamed(*(sides[::-1] if swap else sides))
        assert (found.pc, found.kind, found.step) == (pc_of(old.removesuffix("loop")), kind, step)
        assert found.changed
        assert found.other.instruction != found.instruction

    def test_even_if_it_reads_garbage(self):
        mutant = Toy(edit("v_add_u32 v4, v4, s5", "v_add_u32 v4, v4, v20"), garbage=99)
        assert blamed(Toy(), mutant, "suspected").pc == ADD

    def test_a_lane_mask_gives_its_differing_bits(self):
        found = blamed(Toy(), Toy(edit("v0, 112", "v0, 114")))
        assert (found.wave, found.lanes) == (3, (16, 17))

    def test_a_removed_barrier_is_found_from_another_waves_load(self):
        for mutant in (Toy(edit("s_barrier", "s_nop 0")), Toy(edit("s_barrier", ""))):
            for side in (mutant, shuffled(mutant)):
                found = blamed(Toy(), side)
                assert (found.instruction, found.symptom.pc) == ("s_barrier", LDS_READ)
                assert blamed(side, Toy()).pc == pc_of("s_barrier")

    @pytest.mark.parametrize("replacement", ["s_nop 0", ""])
    def test_so_is_one_that_only_the_overwriting_wave_has_passed(self, replacement):
        def with_refill(guard):
            return Toy(edit("v_cmp_lt_u32", f"{guard}\nds_write_b32 v1, v0\nv_cmp_lt_u32"))

        sides = with_refill("s_barrier"), with_refill(replacement)
        assert blamed(*sides).pc == blamed(*sides[::-1]).pc == LDS_READ + 4

    def test_a_changed_wait_makes_the_reader_only_suspected(self):
        stale = Toy(edit("s_waitcnt vmcnt(0)", "s_nop 0"), corrupt=(0, 0, ADD, 1))
        assert "wait differently" in blamed(Toy(), stale, "suspected").unobserved[0]

    @pytest.mark.parametrize(("old", "new"), [("v5, v1, 384", "v5, v1, 256"), ("scc1 loop", "scc1 -3")])
    def test_in_a_shifted_build(self, old, new):
        mutant = Toy(edit(old, new, PADDED))
        found = blamed(Toy(), mutant)
        name = "v_xor" if "v5" in old else "s_cbranch"
        assert (found.pc, found.other.pc) == (pc_of(name), pc_of(name, PADDED))

    def test_an_inserted_instruction_is_suspected(self):
        found = blamed(Toy(), Toy(edit("ds_write", "v_add_u32 v4, v4, 1\nds_write")), "suspected")
        assert (found.instruction, found.only_on) == ("v_add_u32 v4, v4, 1", 1)

    def test_swapped_instructions_are_suspected(self):
        first, second = "s_mul_u32 s4, s1, 512", "v_mul_u32 v1, v0, 4"
        swapped = Toy(edit(f"{first}\n    {second}", f"{second}\n{first}"))
        assert "guess" in blamed(Toy(), swapped, "suspected").unobserved[0]

    def test_unrelated_code_is_refused(self):
        other = "\n".join(f"s_mov_b32 s{nth}, 1" for nth in range(10, 40)) + "\ns_endpgm"
        verdict = compare(Toy(), Toy(other))
        assert verdict.verdict == "inconclusive"
        assert "differs too much" in verdict.summary


class TestCorruptedResult:
    RESULTS = tuple(text for text in assemble(EXCHANGE) if not text.startswith(("s_w", "s_b", "s_cb", "s_e")))

    @pytest.mark.parametrize("text", RESULTS)
    @pytest.mark.parametrize("arrange", [Toy.trace, shuffled])
    def test_is_blamed_whatever_the_order_of_rows(self, text, arrange):
        found = blamed(arrange(Toy()), arrange(Toy(corrupt=(1, 3, pc_of(text), 5), reverse=True)))
        assert (found.workgroup, found.wave, found.pc) == ((1, 0, 0), 3, pc_of(text))

    def test_an_lds_write_comes_before_another_waves_read(self):
        found = blamed(Toy(), Toy(corrupt=(0, 3, LDS_WRITE, 5)))
        assert (found.wave, found.lanes, found.addresses) == (3, (5,), ("lds+0x194",))
        assert found.differences[0].values == ("0x000002c7", "0x000002c3")
        assert (found.symptom.wave, found.symptom.pc) == (0, LDS_READ)
        data = found.operands[1]
        assert (data.register, data.values[5], data.producer.step) == ("v4", 0x2C7, 17)

    def test_a_load_that_misreads_known_bytes_is_proved(self):
        assert blamed(Toy(), Toy(corrupt=(0, 0, LDS_READ, 5), misread=True)).pc == LDS_READ

    def test_a_load_of_bytes_that_nobody_stored_is_suspected(self):
        found = blamed(Toy(), Toy(seed=2), "suspected")
        assert found.pc == LOAD
        assert "no recorded row stores in+0x0" in found.unobserved[0]

    def test_unless_memory_is_known_to_start_the_same(self):
        traces = Toy().trace(), Toy(corrupt=(0, 0, LOAD, 5), misread=True).trace()
        assert compare_traces(*traces, same_initial_memory=True).is_proved

    def test_in_a_shifted_build(self):
        assert blamed(Toy(), Toy(PADDED, corrupt=(1, 1, pc_of("v_rcp", PADDED), 2))).pc == RCP

    def test_a_rule_that_nobody_measured_on_the_target_is_only_suspected(self):
        def with_fract(toy):
            rows = [row | {"instruction": row["instruction"].replace("v_rcp", "v_fract")} for row in toy.rows]
            return as_trace(toy.header, rows)

        assert blamed(with_fract(Toy()), with_fract(Toy(corrupt=(1, 1, RCP, 2))), "suspected").pc == RCP

    def test_a_race_is_only_suspected(self):
        racy = edit("s_barrier", "")
        assert "race" in blamed(Toy(racy), Toy(racy, reverse=True), "suspected").unobserved[0]


class TestAcrossWorkgroups:
    # Workgroup 1 publishes a value and a flag. Workgroup 0 spins on the flag and copies the value.
    SOURCE = """
        s_load_dword s3, s0, 4
        v_mov_b32 v1, s3
        v_add_u32 v2, v1, 4
        s_cmp_lt_u32 s1, 1
        s_cbranch_scc1 spin
        v_mov_b32 v3, 77
        global_store_dword v2, v3
        global_store_dword v1, 1
        s_endpgm
    spin:
        s_sleep 1
        s_load_dword s4, s3, 0
        s_cmp_lt_u32 s4, 1
        s_cbranch_scc1 spin
        global_load_dword v4, v2
        s_endpgm
    """
    SLOW = edit("v_mov_b32 v3, 77", "s_sleep 1\n" * 4 + "v_mov_b32 v3, 77", SOURCE)

    def test_spin_loops_align_at_their_exit(self):
        fast, slow = Toy(self.SOURCE, waves=1), Toy(self.SLOW, waves=1)
        assert sum("s4, s3" in row["instruction"] for row in slow.rows) > 2
        assert compare(fast, slow).verdict == compare(slow, fast).verdict == "agree"

    def test_the_later_workgroup_that_stored_the_value_is_blamed(self):
        pc = pc_of("v_mov_b32 v3", self.SOURCE)
        found = blamed(Toy(self.SOURCE, waves=1), Toy(self.SOURCE, waves=1, corrupt=(1, 0, pc, 31)))
        assert (found.workgroup, found.pc, found.symptom.workgroup) == ((1, 0, 0), pc, (0, 0, 0))

    def test_a_flag_that_is_never_set(self):
        mutant = Toy(edit("global_store_dword v1, 1", "s_nop 0", self.SOURCE), waves=1, limit=200)
        assert blamed(Toy(self.SOURCE, waves=1), mutant).instruction == "global_store_dword v1, 1"

    def test_an_earlier_dispatch_comes_first(self):
        def twice(first, second):
            header = replace(first.header, dispatches=first.header.dispatches * 2, sequential=False)
            return as_trace(header, [row | {"dispatch": 1} for row in second.rows] + first.rows)

        spoiled = twice(Toy(corrupt=(1, 2, STORE, 0)), Toy(corrupt=(0, 0, ADD, 0)))
        found = blamed(twice(Toy(), Toy()), spoiled)
        assert (found.dispatch, found.pc, found.addresses) == (0, STORE, ("out+0x300",))


class TestTooLittle:
    @pytest.mark.parametrize(
        ("other", "words"),
        [
            (lambda: Toy(limit=240), "stops before the end"),
            (lambda: Toy(limit=124), "lacks 4 waves"),
            (lambda: as_trace(Toy().header, []), "no wave in common"),
            (lambda: without(Toy(), "writes", "memory"), "little was compared"),
        ],
    )
    def test_is_inconclusive(self, other, words):
        for verdict in (compare(Toy(), other()), compare(other(), Toy())):
            assert (verdict.verdict, verdict.exit_status) == ("inconclusive", 4)
            assert words in verdict.summary

    @pytest.mark.parametrize("limit", [124, 240])
    def test_both_cut_off_alike(self, limit):
        assert compare(Toy(limit=limit), Toy(limit=limit)).verdict == "inconclusive"

    def test_both_fault_alike(self):
        wild = edit("global_load_dword v4, v3", "global_load_dword v4, v2")
        assert compare(Toy(wild), Toy(wild)).verdict == "fault"

    def test_filters_that_do_not_meet(self):
        early, late = (Toy(filter=Filter(pcs=((pc, pc),))) for pc in (ADD, RCP))
        assert compare(early, late).verdict == "inconclusive"

    def test_pcs_alone_still_show_a_branch(self):
        mutant = without(Toy(edit("s5, 3", "s5, 2")), "writes", "memory", "state")
        assert blamed(Toy(), mutant, "suspected").pc == pc_of("s_cbranch")


class TestFiltered:
    TAIL = Filter(pcs=((ADD, ADD), (RCP, STORE)))

    @pytest.mark.parametrize("chosen", [TAIL, Filter(waves=(2,)), Filter(workgroups=((1, 0, 0),))])
    def test_agrees_and_says_so(self, chosen):
        for first in (Toy(), Toy(filter=chosen)):
            verdict = compare(first, Toy(filter=chosen))
            assert verdict.verdict == "agree"
            assert verdict.compared.instructions == len(Toy(filter=chosen).rows)
            assert any("filtered" in note for note in verdict.notes)

    @pytest.mark.parametrize("first", [Filter(), TAIL])
    def test_the_state_after_a_gap_proves_inputs_equal(self, first):
        assert blamed(Toy(filter=first), Toy(filter=self.TAIL, corrupt=(1, 1, RCP, 3))).pc == RCP

    @pytest.mark.parametrize("first", [Filter(), TAIL])
    def test_a_cause_in_the_gap_is_not_put_on_its_reader(self, first):
        found = blamed(Toy(filter=first), Toy(filter=self.TAIL, corrupt=(1, 1, LDS_READ, 3)), "suspected")
        assert "already differed" in found.unobserved[0]

    def test_a_writer_that_was_not_recorded(self):
        chosen = Filter(waves=(0,))
        found = blamed(Toy(filter=chosen), Toy(filter=chosen, corrupt=(0, 3, LDS_WRITE, 5)), "suspected")
        assert "not recorded" in found.unobserved[0]

    def test_a_window_that_starts_late(self):
        toy = Toy(corrupt=(0, 1, RCP, 3))
        late = as_trace(toy.header, [row for row in toy.rows if row["step"] >= 23])
        assert blamed(Toy(), late).pc == RCP


class TestExcusedDifferences:
    THROUGH_LDS = "v_add_u32 v11, v10, 1\nv_add_u32 v12, v1, 1024\nds_write_b32 v12, v11\nds_read_b32 v13, v12\n"
    GARBAGE = edit("s_barrier", THROUGH_LDS + "ds_read_b32 v14, v12, 1024\ns_barrier")

    def test_values_computed_from_garbage_are_ignored(self):
        assert compare(Toy(self.GARBAGE), Toy(self.GARBAGE, garbage=5)).verdict == "agree"

    def test_and_do_not_hide_a_real_error(self):
        pc = pc_of("v_rcp", self.GARBAGE)
        assert blamed(Toy(self.GARBAGE), Toy(self.GARBAGE, garbage=5, corrupt=(0, 2, pc, 1))).pc == pc

    @pytest.mark.parametrize("register", ["v10", "v13", "v14"])
    def test_unless_they_reach_global_memory(self, register):
        source = edit("v8, v7", f"v8, {register}", self.GARBAGE)
        verdict = compare(Toy(source), Toy(source, garbage=5))
        assert verdict.verdict == "inconclusive"
        assert "never written" in verdict.summary

    def test_or_steer_a_branch(self):
        source = edit("s_cmp_lt_u32 s5, 3", "s_cmp_lt_u32 s5, s20")
        assert compare(Toy(source), Toy(source, garbage=5)).verdict == "inconclusive"

    def test_garbage_in_some_lanes_does_not_excuse_the_others(self):
        source = edit("s_endpgm", "s_mov_b32 exec_lo, 0xffffffff\nv_add_u32 v9, v7, 1\ns_endpgm")
        pc = pc_of("v_add_u32 v9", source)
        assert compare(Toy(source), Toy(source, garbage=5)).verdict == "agree"
        found = blamed(Toy(source), Toy(source, garbage=5, corrupt=(0, 3, pc, 1)))
        assert (found.pc, found.lanes) == (pc, (1,))

    def test_a_clock(self):
        source = edit("s_barrier", "s_memtime s20\ns_add_u32 s21, s20, 1\ns_barrier")
        assert compare(Toy(source), Toy(source, reverse=True)).verdict == "agree"

    @pytest.mark.parametrize("pc", [LOAD, LDS_WRITE, STORE])
    def test_other_addresses_do_not_hide_a_wrong_value(self, pc):
        assert blamed(Toy(), Toy(base=0x7000000, corrupt=(1, 2, pc, 9))).pc == pc

    def test_or_a_wrong_address(self):
        found = blamed(Toy(), Toy(base=0x7000000, corrupt=(0, 0, pc_of("v_add_u32 v8"), 2)), "suspected")
        assert (found.pc, found.kind, found.differences[0].values) == (STORE, "address", ("out+0x8", "out+0xc"))

    def test_changed_pointer_arithmetic_is_named(self):
        mutant = Toy(edit("v8, v2, s3", "v8, v1, s3"), base=0x7000000)
        assert blamed(Toy(), mutant, "suspected").pc == pc_of("v_add_u32 v8")

    def test_a_stored_pointer(self):
        source = edit("v8, v7", "v8, v3")
        assert compare(Toy(source), Toy(source, base=0x7000000)).verdict == "agree"

    def test_other_arithmetic_is_only_suspected(self):
        found = blamed(Toy(), Toy(arithmetic="other", corrupt=(0, 0, RCP, 1)), "suspected")
        assert found.pc == RCP
        assert "round differently" in found.unobserved[0]

    def test_and_does_not_soften_an_exact_instruction(self):
        assert blamed(Toy(), Toy(arithmetic="other", corrupt=(0, 0, ADD, 1))).pc == ADD
