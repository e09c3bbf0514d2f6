"""BUFFER instructions: accesses through a descriptor, which masks those that are out of its range."""

from functools import partial
from typing import Any, NamedTuple

from difftest.jit.control import block, count, when
from difftest.jit.values import U32, U64, Bool, Int, Value, select
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.semantics.memory import copies, transfers
from difftest.semantics.memory.atomics import Atomic, named_atomics
from difftest.semantics.memory.resource import UNLIMITED, Resource, is_buffer, is_scratch, limits, read_resource
from difftest.semantics.memory.transfers import ELEMENTS, IMMEDIATES, Perform
from difftest.semantics.registry import Emitter, instruction
from difftest.state.apertures import SCRATCH_WINDOW
from difftest.state.assumptions import Assumption
from difftest.state.hooks import Space
from difftest.state.memory import Staging, note_dropped
from difftest.state.step import WaveStep

# Triton gives every tensor this size, and masks a lane with an offset of 2 ** 31. One much larger is a negative index.
_TRITON_RECORDS, _LOWEST_NEGATIVE = 2**31 - 2, 3 << 30


class _Request(NamedTuple):
    resource: Resource
    scalar_offset: U64
    row: U32  # the index
    offset: U32  # the VGPR's plus the immediate
    indexed: bool

    def addresses(self, extra: U32) -> U64:
        return (self.offset + extra).to(U64) + (self.resource.base + self.scalar_offset) + self._row_start()

    def _row_start(self) -> U64:
        return self.row.to(U64) * self.resource.stride.to(U64)

    def swizzled_addresses(self, step: WaveStep, extra: U32) -> U64:
        resource, offset = self.resource, self.offset + extra
        base = resource.base + self.scalar_offset
        if step.target.wide_descriptors:
            base, offset = resource.base, offset + self.scalar_offset.to(U32)
        element, rows = resource.element_size, resource.index_stride
        outer = (self.row // rows * resource.stride + offset // element * element).to(U64) * rows.to(U64)
        return base + outer + (self.row % rows * element + offset % element).to(U64)

    def room(self, step: WaveStep) -> Int:
        """For each lane, the bytes that are in range from its address on."""
        resource = self.resource
        if not step.target.wide_descriptors:
            limit = limits(step, resource, self.scalar_offset, self.indexed)
            in_range = resource.is_bound & (self.row.to(U64) < limit.rows)
            return select(in_range, limit.offset.saturated(U32), 0).saturating_sub(self.offset)
        within_row = self.offset.to(U64) + self.scalar_offset
        room = resource.records.saturating_sub(within_row + self._row_start())
        room = select(resource.check != 0, room.min(resource.stride.to(U64).saturating_sub(within_row)), room)
        return select(resource.swizzled, UNLIMITED, room)


def _request(step: WaveStep) -> _Request:
    indexed = bool(step.modifier("idxen"))
    index = step.read("addr", U32) if indexed else U32.of(0)
    offset = step.immediate("offset")
    with when(offset.bit(31), likely=False):
        step.refuse("a negative offset in a buffer instruction")
    if step.modifier("offen"):
        offset += step.read("addr", U32, indexed)
    scalar_offset = step.read("soffset", U32).to(U64) if step.has("soffset") else U64.of(0)
    return _Request(read_resource(step, "rsrc"), scalar_offset, index, offset, indexed)


def _reach(step: WaveStep, staging: Staging, perform: Perform, *, whole: bool = False) -> None:
    """Each dword is range-checked alone, unless the access is `whole`."""
    request, size = _request(step), staging.size
    resource = request.resource
    if step.hooks:
        with when(resource.records == _TRITON_RECORDS):
            negative = step.mask_of(request.offset >= _LOWEST_NEGATIVE)
            is_store = facts_of(step.form).action in (Action.STORE, Action.ATOMIC)
            note_dropped(step, Space.GLOBAL, request.offset, U32.of(size), negative, is_store)
    with block() as done:
        if step.modifier("may_reach_scratch"):
            with when(is_scratch(resource.base)):
                # The base and the scalar offset count the bytes of the whole wave, whose lanes interleave.
                start = ((resource.base - SCRATCH_WINDOW + request.scalar_offset) // step.lanes).to(U32)
                perform(staging.access(Space.SCRATCH, request.offset + start, step.exec))
                done.leave()
        with step.usually(~resource.swizzled & ~resource.adds_lane_id):
            room = request.room(step)
            fitting = step.mask_of(room >= size)
            is_simple = Bool.of(1) if whole or size <= 4 else step.mask_of(room >= 4) == fitting
            with step.usually(is_simple):
                perform(staging.access(Space.GLOBAL, request.addresses(U32.of(0)), fitting))
                done.leave()
        if not step.attempt:
            is_split = not whole and size > 4
            _reach_piecemeal(step, request, staging, perform, U32.of(size), 4 if is_split else size, whole=not is_split)


def reach_texel(size: U32, step: WaveStep, staging: Staging, perform: Perform) -> None:
    """For a formatted access, whose size only its format tells. It is in range as a whole or not at all."""
    request = _request(step)
    if step.modifier("may_reach_scratch"):
        with when(is_scratch(request.resource.base), likely=False):
            step.refuse("a formatted access to scratch")
    for piece in 1, 2, 4:
        with when(size.min(4) == piece):
            _reach_piecemeal(step, request, staging, perform, size, piece, whole=True)


def _reach_piecemeal(
    step: WaveStep, request: _Request, staging: Staging, perform: Perform, size: U32, piece: int, *, whole: bool
) -> None:
    resource = request.resource
    request = request._replace(row=request.row + select(resource.adds_lane_id, step.lane_ids, 0))
    room = request.room(step).saturated(U32)
    if step.target.wide_descriptors and step.has("vdst") and not request.indexed and not whole:
        step.assume(Assumption.STRADDLING_LOAD, ~resource.swizzled)
        room = select(room < size, room.saturating_sub(4), room)
    for start in count(size, piece):
        addresses = select(resource.swizzled, request.swizzled_addresses(step, start), request.addresses(start))
        access = staging.access(Space.GLOBAL, addresses, step.mask_of(room >= (size if whole else start + piece)))
        perform(access._replace(size=piece, data=staging.data + start, is_rare=True))


def _update(atomic: Atomic, kind: type[Value], step: WaveStep) -> None:
    transfers.global_atomic(atomic, kind, partial(_reach, whole=True), step, "vdst" if step.has("vdst") else "data0")


def define_buffer_instruction(patterns: str, emit: Emitter, *immediates: str, **facts: Any) -> None:
    @instruction(patterns, *IMMEDIATES, *immediates, **facts)
    def unless_ignored(step: WaveStep) -> None:
        with step.usually(is_buffer(step, "rsrc")):
            emit(step)


for _suffix, _element in ELEMENTS.items():
    for _action, _emit in (Action.LOAD, copies.load_to_registers_or_lds), (Action.STORE, transfers.store):
        _name = f"buffer_{_action.name.lower()}_{_suffix}"
        define_buffer_instruction(_name, partial(_emit, _element, _reach), **_element.moved_by(_action))
for _name, _suffix, _atomic, _kind in named_atomics():
    define_buffer_instruction(f"buffer_atomic_{_name}{_suffix}", partial(_update, _atomic, _kind), **_atomic.facts)
