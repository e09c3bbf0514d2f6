"""SMEM instructions."""

from functools import partial

from difftest.jit.control import when
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U32, U64, UNSIGNED, Value, select
from difftest.semantics.facts import Action, Pipe, Queue
from difftest.semantics.memory import transfers
from difftest.semantics.memory.atomics import Atomic, named_atomics
from difftest.semantics.memory.flat import signed_offset
from difftest.semantics.memory.resource import is_scratch, read_resource
from difftest.semantics.memory.transfers import ELEMENTS, IMMEDIATES, DataType
from difftest.semantics.registry import instruction, without_effect
from difftest.state import memory
from difftest.state.hooks import Space
from difftest.state.ordering import note_poll, take_turn
from difftest.state.over_reads import fill_as_outside
from difftest.state.step import WaveStep
from difftest.state.windows import span

_LINE = 64  # bytes, of the scalar cache

without_effect("s_dcache_wb{,_vol}", Action.WRITE_BACK, cache="scalar")
without_effect("s_dcache_discard{,_x2}", Action.WRITE_BACK)
without_effect("s_atc_probe{,_buffer}", pipe=Pipe.SMEM, queue=Queue.SCALAR)
without_effect("s_prefetch_{inst,data}{,_pc_rel} s_buffer_prefetch_data", pipe=Pipe.SMEM)


@instruction("s_dcache_inv{,_vol}", "next_pc", action=Action.INVALIDATE, cache="scalar")
@instruction("s_gl1_inv", "next_pc", action=Action.INVALIDATE, cache="far")
def invalidate(step: WaveStep) -> None:
    note_poll(step)


def _locate(step: WaveStep, size: int) -> tuple[U64, U32]:
    """The address, and how many bytes of the access lie within a descriptor's range."""
    is_buffer, unit = step.form.name.startswith("s_buffer_"), min(size, 4)
    offset = step.read("soffset", U32).to(U64) if step.has("soffset") else U64.of(0)
    if step.modifier("scale_offset") and not is_buffer:
        offset *= size
    if step.form.name.startswith("s_scratch_"):
        offset *= _LINE
        with when(is_scratch(step.read("sbase", U64)), likely=False):
            step.refuse("a scalar access to the wave's own scratch")
    if not is_buffer:
        terms = step.read("sbase", U64), offset, signed_offset(step)
        if step.target.aligns_scalar_terms:
            return sum((term & -unit for term in terms), U64.of(0)), U32.of(size)
        return sum(terms, U64.of(0)) & -unit, U32.of(size)
    resource = read_resource(step, "sbase")
    offset = offset + signed_offset(step) & -unit
    # Stride 0 is a buffer of bytes.
    room = (resource.records * resource.stride.max(1).to(U64)).saturating_sub(offset)
    return (resource.base & -unit) + offset, room.min(size).to(U32) & -unit


def _load(element: DataType, step: WaveStep) -> None:
    transfers.order_if_coherent(step, polls=True)
    address, size = _locate(step, element.size)
    host, available = span(step, Space.GLOBAL, address, False)

    def write(data: Pointer) -> None:
        if element.size < 4:
            step.write("sdst", transfers.extended(data.load(UNSIGNED[8 * element.size]).to(U32), element))
        else:
            step.write("sdst", data.load(U32, element.size // 4))

    with step.block_for_shortcuts() as done:
        with step.usually(available.min(size.to(U64)) == element.size):
            memory.note_by_wave(step, Space.GLOBAL, address, size, host, False)
            write(host)
            if not done:
                return
            done.leave()
        # Compilers widen a scalar load where alignment makes that safe, so it may run past a buffer within a line.
        ends_in_last_line = (address + available - 1) // _LINE == (address + size.to(U64) - 1) // _LINE
        (data := stack(element.size)).clear(element.size)
        trimmed = select((available != 0) & ends_in_last_line, available.min(size.to(U64)).to(U32), size)
        with when(trimmed != size):
            fill_as_outside(step, address, size, data)
        memory.load_by_wave(step, Space.GLOBAL, address, trimmed, data)
        write(data)


def _store(element: DataType, step: WaveStep) -> None:
    transfers.order_if_coherent(step, polls=False)
    address, size = _locate(step, element.size)
    data = stack(element.size)
    for index, dword in enumerate(step.read_dwords("data0")):
        data.set_item(index, dword)
    memory.store_by_wave(step, Space.GLOBAL, address, size, data)


def _update(atomic: Atomic, kind: type[Value], step: WaveStep) -> None:
    step.modifier("coherent")
    take_turn(step)
    address, size = _locate(step, kind.bits // 8)
    size = select(size == kind.bits // 8, size, 0)
    operands = [step.read("data0", kind, index * kind.bits // 32) for index in range(atomic.operands)]
    old = memory.update_by_wave(
        step, Space.GLOBAL, address, kind, lambda old: atomic.apply(step, Space.GLOBAL, old, *operands), size
    )
    if step.modifier("returns"):
        note_poll(step)
        step.write("data0", old)


for _prefix, _space in ("s_{,scratch_}", "global"), ("s_buffer_", "buffer"):
    _define = partial(instruction, space=_space)
    for _suffix, _element in ELEMENTS.items():
        _define(f"{_prefix}load_{_suffix}", *IMMEDIATES, **_element.moved_by(Action.LOAD))(partial(_load, _element))
        _define(f"{_prefix}store_{_suffix}", *IMMEDIATES, **_element.moved_by(Action.STORE))(partial(_store, _element))
    for _name, _suffix, _atomic, _kind in named_atomics():
        _define(f"{_prefix}atomic_{_name}{_suffix}", *IMMEDIATES, **_atomic.facts)(partial(_update, _atomic, _kind))
