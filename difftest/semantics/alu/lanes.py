"""Instructions that look across lanes, and those that run two others at once."""

from contextlib import ExitStack

from difftest.jit.builder import builder
from difftest.jit.control import count, when
from difftest.jit.pointers import LINE, spilled
from difftest.jit.values import U32, U64, Bool, select
from difftest.semantics.alu.moves import SWAPS
from difftest.semantics.alu.operands import vector
from difftest.semantics.facts import Lanes
from difftest.semantics.registry import DEFINITIONS, instruction
from difftest.state.assumptions import Assumption
from difftest.state.step import WaveStep


def gathered(step: WaveStep, value: U32, sources: U32) -> U32:
    """Lane i gets lane sources[i] of the value. The sources wrap."""
    values, lanes = spilled(value.spread(step.lanes)), spilled((sources & step.lanes - 1).spread(step.lanes))
    if not builder().has_mask_registers:  # a wave is then eight host registers, which is too many to choose among
        for lane in count(step.lanes):
            lanes.set_item(lane, values.item(U32, lanes.item(U32, lane)))
        return lanes.load(U32, step.lanes)
    for offset in count(4 * step.lanes, LINE):
        wanted = (lanes + offset).load(U32, LINE // 4)
        choices = [(values + at).load(U32, LINE // 4).permuted(wanted) for at in range(0, 4 * step.lanes, LINE)]
        for bit in range(4, step.lanes.bit_length() - 1):
            choices = [
                select(wanted.bit(bit), odd, even) for even, odd in zip(choices[::2], choices[1::2], strict=True)
            ]
        (lanes + offset).store(choices[0])
    return lanes.load(U32, step.lanes)


@instruction("v_readfirstlane_b32", lanes=Lanes.FIRST)
def read_first_lane(step: WaveStep) -> None:
    step.write("sdst", step.read("src0", U32).lane(step.exec.trailing_zeros()))


@instruction("v_readlane_b32", lanes=Lanes.READ_ONE)
def read_lane(step: WaveStep) -> None:
    step.write("sdst", step.read("src0", U32).lane(step.read("src1", U32).lane(0)))


@instruction("v_writelane_b32", lanes=Lanes.WRITE_ONE, merges=True)
def write_lane(step: WaveStep) -> None:
    lane = step.read("src1", U32).lane(0) & step.lanes - 1
    step.write("vdst", step.read("src0", U32), U64.of(1) << lane)


@vector("v_mbcnt_{lo,hi}_u32_b32")
def count_below(mask: U32, addend: U32, *, step: WaveStep) -> U32:
    shift = 32 if "_hi_" in step.form.name else 0
    return (mask & U32.each((1 << lane) - 1 >> shift for lane in range(step.lanes))).count_ones() + addend


@instruction("v_permlane{,x}16{,_var}_b32", lanes=Lanes.PERMUTED, merges=True)
def permute_rows(step: WaveStep) -> None:
    """Each place in a row has a four-bit source, in src1 and src2 or in its own lane. The x form reads the next row."""
    place, selectors = step.lane_ids & 15, step.read("src1", U32)
    if step.has("src2"):
        selectors = select(place < 8, selectors, step.read("src2", U32)) >> (place << 2)
    sources = step.lane_ids & ~15 ^ 16 * ("x16" in step.form.name) | selectors & 15
    fetches_inactive, zero_fills = step.flag("op_sel", 0), step.flag("op_sel", 1)
    valid = Bool.of(1) if fetches_inactive else step.exec.spread(step.lanes).bit(sources)
    value = select(valid, gathered(step, step.read("src0", U32), sources), 0)
    step.write("vdst", value, step.exec if zero_fills else step.mask_of(valid))


@instruction("v_permlane64_b32", lanes=Lanes.PERMUTED, merges=True)
def exchange_halves(step: WaveStep) -> None:
    if step.lanes == 64:
        step.write("vdst", step.read("src0", U32).shuffle(lane ^ 32 for lane in range(64)))


@instruction("v_permlane{16,32}_swap_b32", lanes=Lanes.PERMUTED, **SWAPS)
def swap_rows(step: WaveStep) -> None:
    """The odd rows of vdst change places with the even rows of src0."""
    row = 16 if "16" in step.form.name else 32
    partners = [lane ^ row for lane in range(step.lanes)]
    odd_rows = sum(1 << lane for lane in range(step.lanes) if lane & row)
    step.modifier("bound_ctrl")
    if not step.modifier("fi") and step.target.wave_dpp:  # only CDNA5's manual says that inactive lanes are read
        step.assume(Assumption.INACTIVE_SWAP, step.mask_of(step.active.shuffle(partners)) != step.exec)
    first, second = (step.read(role, U32).shuffle(partners) for role in ("vdst", "src0"))
    step.write("vdst", second, step.exec & odd_rows)
    step.write("src0", first, step.exec & ~odd_rows)


def _group_width(step: WaveStep, role: str) -> U32:
    width = step.read(role, U32).lane(0)
    with when((width.count_ones() != 1) | (width > step.lanes), likely=False), when(step.exec != 0):
        step.refuse("a lane group whose width is not a power of two within the wave")
    return width


@instruction("v_permlane_{bcast,up,down,xor}_b32", lanes=Lanes.PERMUTED)
def permute_groups(step: WaveStep) -> None:
    """A lane whose source would lie past its group keeps its own value."""
    lane, amount, width = step.lane_ids, step.read("src1", U32).lane(0), _group_width(step, "src2")
    first, place = lane & -width, lane & width - 1
    match step.form.name.split("_")[2]:
        case "bcast":
            sources = first | amount & width - 1
        case "up":
            sources = select(amount <= place, lane - amount, lane)
        case "down":
            sources = select(amount < width - place, lane + amount, lane)
        case _:
            sources = select(lane ^ amount < first + width, lane ^ amount, lane)
    step.write("vdst", gathered(step, step.read("src0", U32), sources))


@vector("v_permlane_idx_gen_b32")
def address_in_group(index: U32, *, step: WaveStep) -> U32:
    """For ds_bpermute."""
    width = _group_width(step, "src1")
    return (step.lane_ids & -width | index & width - 1) << 2


@instruction("v_dual")
def both_halves(step: WaveStep) -> None:
    with ExitStack() as writes:  # both halves read before either writes
        for half in step.halves:
            writes.enter_context(half.deferring_writes())
            emit = DEFINITIONS[half.form.name].emit
            assert emit is not None
            emit(half)
