"""Instructions that look across lanes, and those that run two others at once."""

from contextlib import ExitStack

from difftest.jit.control import count
from difftest.jit.pointers import spilled
from difftest.jit.values import U32, U64, Bool, select
from difftest.semantics.alu.operands import vector
from difftest.semantics.registry import DEFINITIONS, Definition, instruction
from difftest.state.step import Step


def gathered(step: Step, value: U32, sources: U32) -> U32:
    """Lane i gets lane sources[i] of the value. The sources wrap."""
    values, lanes = spilled(value.spread(step.lanes)), spilled((sources & step.lanes - 1).spread(step.lanes))
    for lane in count(step.lanes):
        lanes.set_item(lane, values.item(U32, lanes.item(U32, lane)))
    return lanes.load(U32, step.lanes)


@instruction("v_readfirstlane_b32")
def read_first_lane(step: Step) -> None:
    step.write("sdst", step.read("src0", U32).lane(step.exec.trailing_zeros()))


@instruction("v_readlane_b32")
def read_lane(step: Step) -> None:
    step.write("sdst", step.read("src0", U32).lane(step.read("src1", U32).lane(0)))


@instruction("v_writelane_b32")
def write_lane(step: Step) -> None:
    lane = step.read("src1", U32).lane(0) & step.lanes - 1
    step.write("vdst", step.read("src0", U32), U64.of(1) << lane)


@vector("v_mbcnt_{lo,hi}_u32_b32")
def count_below(mask: U32, addend: U32, *, step: Step) -> U32:
    shift = 32 if "_hi_" in step.form.name else 0
    return (mask & U32.each((1 << lane) - 1 >> shift for lane in range(step.lanes))).count_ones() + addend


@instruction("v_{permlane16,permlanex16}_b32")
def permute_rows(step: Step) -> None:
    """src1 and src2 hold a four-bit source for each place in a row. The x form reads the neighbouring row."""
    place = step.lane_ids & 15
    selectors = select(place < 8, step.read("src1", U32), step.read("src2", U32))
    row = step.lane_ids & ~15 ^ 16 * ("x16" in step.form.name)
    sources = row | selectors >> (place << 2) & 15
    fetches_inactive, zero_fills = step.flag("op_sel", 0), step.flag("op_sel", 1)
    valid = Bool.of(1) if fetches_inactive else step.exec.spread(step.lanes).bit(sources)
    value = select(valid, gathered(step, step.read("src0", U32), sources), 0)
    step.write("vdst", value, step.exec if zero_fills else step.mask_of(valid))


def _emit_dual(step: Step) -> None:
    with ExitStack() as writes:  # both halves read before either writes
        for half in step.halves:
            writes.enter_context(half.deferring_writes())
            emit = DEFINITIONS[half.form.name].emit
            assert emit is not None
            emit(half)


DUAL = Definition(_emit_dual)
