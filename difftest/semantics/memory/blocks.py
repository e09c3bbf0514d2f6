"""Block loads and stores: up to 32 registers, chosen by the bits of M0, each at its own place in a block of memory."""

from functools import partial

from difftest.isa.instruction import M0
from difftest.jit.control import set_bits, when
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U32, U64
from difftest.semantics.facts import Action, Implicit
from difftest.semantics.memory import transfers
from difftest.semantics.memory.flat import reach_global, reach_scratch
from difftest.semantics.memory.transfers import IMMEDIATES, Perform, Reach
from difftest.semantics.registry import instruction
from difftest.state import memory
from difftest.state.hooks import LaneAccess
from difftest.state.memory import Staging
from difftest.state.step import WaveStep

_REGISTERS = 32


def _move(step: WaveStep, reach: Reach, registers: Pointer, perform: Perform) -> None:
    if step.modifier("scale_offset"):
        step.unsupported("scale_offset on a block")

    def each_chosen(first: LaneAccess) -> None:
        for index in set_bits(step.scalar(M0).to(U64)):
            addresses = first.addresses + (index * 4).to(type(first.addresses))
            perform(first._replace(addresses=addresses, data=registers + index * 4 * step.lanes, is_rare=True))

    reach(step, Staging(step, 4), each_chosen)


def _load(reach: Reach, step: WaveStep) -> None:
    transfers.order_if_coherent(step, polls=True)
    size = _REGISTERS * 4 * step.lanes
    registers, chosen = stack(size), step.scalar(M0)
    registers.clear(U32.of(size))
    _move(step, reach, registers, partial(memory.load, step))
    for index in range(_REGISTERS):
        with when(chosen.bit(index)):
            step.write_dwords("vdst", [(registers + index * 4 * step.lanes).load(U32, step.lanes)], first=index)


def _store(reach: Reach, step: WaveStep) -> None:
    transfers.order_if_coherent(step, polls=False)
    chosen = step.scalar(M0)
    for index in range(_REGISTERS):
        with when(chosen.bit(index)):
            step.note_read("data0", index, 1)
    _move(step, reach, step.place("data0"), partial(memory.store, step))


for _family, _reach in ("global", reach_global), ("scratch", reach_scratch):
    for _verb, _emit, _action in ("load", _load, Action.LOAD), ("store", _store, Action.STORE):
        _define = instruction(f"{_family}_{_verb}_block", *IMMEDIATES, action=_action, reads=Implicit.M0, merges=True)
        _define(partial(_emit, _reach))
