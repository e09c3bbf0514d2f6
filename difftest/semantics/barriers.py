"""Barriers, and the end of a wave, which leaves them."""

from difftest.isa.instruction import M0
from difftest.jit.control import block, finish, when
from difftest.jit.values import I16, I32, U32, U64, Bool, select
from difftest.semantics.facts import Action, Flow, Implicit, Queue
from difftest.semantics.registry import instruction, without_effect
from difftest.state.assumptions import Assumption
from difftest.state.form import Origin
from difftest.state.ordering import take_turn
from difftest.state.records import NAMED_BARRIERS, NEVER, Barrier, Exit
from difftest.state.step import WaveStep

_WORKGROUP, _CLUSTER = -1, -3

without_effect("s_wakeup_barrier")  # a sleeping wave wakes at once anyway


def _of_workgroup(step: WaveStep, number: U32 | int = 0) -> Barrier:
    """Number 0 is the workgroup's own barrier, and the named ones follow."""
    return Barrier.nth(step.workgroup.barriers, number)


def _complete_if_full(barrier: Barrier) -> None:
    with when((barrier.signals >= barrier.members) & (barrier.signals != 0)):
        barrier.signals = 0
        barrier.completions += 1


def _note_arrival(step: WaveStep, barrier: Barrier) -> None:
    for hook in step.hooks:
        hook.arrived(step, barrier)


def _signal(step: WaveStep, barrier: Barrier) -> None:
    _note_arrival(step, barrier)
    barrier.signals += 1
    _complete_if_full(barrier)


def _leave(step: WaveStep, barrier: Barrier) -> None:
    _note_arrival(step, barrier)
    barrier.members = barrier.members.saturating_sub(1)
    _complete_if_full(barrier)


def _wait(step: WaveStep, barrier: Barrier, epoch: str) -> None:
    """Hardware keeps a flag and not a count, so completions that the wave never waited for count as one."""
    awaited = (getattr(step.wave, epoch) + 1).max(barrier.completions)
    setattr(step.wave, epoch, awaited)
    for hook in step.hooks:
        hook.awaits(step, barrier, awaited)
    _sleep_until(step, barrier, awaited)


def _sleep_until(step: WaveStep, barrier: Barrier, completions: U64) -> None:
    with when(barrier.completions < completions):
        step.wave.awaited = barrier.pointer + Barrier.offset_of("completions")
        step.wave.awaited_count = completions
        step.pause()


@instruction("s_barrier", action=Action.BARRIER)
def barrier(step: WaveStep) -> None:
    _signal(step, _of_workgroup(step))
    _wait(step, _of_workgroup(step), "epoch")


@instruction("ds_gws_barrier", "offset", action=Action.GRID_BARRIER, space=None, reads=Implicit.M0, samples_m0=True)
def grid_barrier(step: WaveStep) -> None:
    """The operand counts the other waves that take part."""
    step.modifier("gds")
    with when((step.scalar(M0).field(16, 6) + step.immediate("offset")) % 64 != 0, likely=False):
        step.refuse("a GWS resource other than 0")
    take_turn(step)
    step.assume(Assumption.GRID_BARRIER)
    shared = Barrier(step.launch.grid_barrier)
    step.wave.grid_epoch = shared.completions + 1
    shared.members = step.read("addr", U32).lane(step.exec.trailing_zeros()) + 1
    shared.signals += 1
    _complete_if_full(shared)
    _sleep_until(step, shared, step.wave.grid_epoch)


def _named_by(step: WaveStep) -> I32:
    """The id in src0: an inline constant, or the low bits of M0."""
    if step.source("src0") is Origin.FIXED:
        step.unsupported("a barrier id that is neither an integer nor M0")
    value = step.read("src0", I32)
    return select(step.register_id("src0") == M0, value & 0x1F, value)


def _barrier_with(step: WaveStep, number: I32) -> Barrier:
    is_named = (number >= 0) & (number <= NAMED_BARRIERS)
    with when(~is_named & (number != _WORKGROUP) & (number != _CLUSTER), likely=False):
        step.refuse("a barrier id other than -1, -3 and 0 to 16")
    own = _of_workgroup(step, number.max(0).view(U32))
    return Barrier(select(number == _CLUSTER, step.cluster.barrier, own.pointer))


def _does_nothing(step: WaveStep, number: I32) -> Bool:
    is_unallocated = number > step.launch.named_barriers.view(I32)
    return (number == 0) | is_unallocated | ((number == _CLUSTER) & (step.launch.workgroups_in_cluster == 1))


@instruction("s_barrier_signal", action=Action.SIGNAL)
@instruction("s_barrier_signal_isfirst", action=Action.SIGNAL, reads=Implicit.CLOCK, writes=Implicit.SCC)
def signal(step: WaveStep) -> None:
    number = _named_by(step)
    chosen = _barrier_with(step, number)
    with when(~_does_nothing(step, number)):
        if step.form.name.endswith("isfirst"):
            step.scc = chosen.signals == 0
        members = step.read("src0", U32).field(16, 7)
        with when((number > 0) & (members != 0)):
            chosen.members = members
        _signal(step, chosen)


@instruction("s_barrier_wait", "simm16", action=Action.AWAIT)
def wait(step: WaveStep) -> None:
    number = step.immediate("simm16").to(I16).to(I32)
    number = select(number >= 0, step.wave.joined.view(I32), number)
    chosen = _barrier_with(step, number)
    with block() as done:
        done.leave_if(_does_nothing(step, number))
        for epoch, applies in ("epoch", number == _WORKGROUP), ("cluster_epoch", number == _CLUSTER):
            with when(applies):
                _wait(step, chosen, epoch)
                done.leave()
        _wait(step, chosen, "named_epoch")


@instruction("s_barrier_init", action=Action.MEMBERSHIP, reads=Implicit.M0)
def initialize(step: WaveStep) -> None:
    number = _named_by(step)
    chosen = _barrier_with(step, number)
    with when((number > 0) & ~_does_nothing(step, number)):
        chosen.members = step.scalar(M0).field(16, 7)
        chosen.signals = 0


@instruction("s_barrier_join", action=Action.MEMBERSHIP)
def join(step: WaveStep) -> None:
    number = _named_by(step).max(0)
    chosen = _barrier_with(step, number)
    with when(number.view(U32) <= step.launch.named_barriers):
        step.wave.named_epoch = chosen.completions
        step.wave.joined = number.view(U32)


@instruction("s_barrier_leave", "simm16", action=Action.MEMBERSHIP, writes=Implicit.SCC)
def leave(step: WaveStep) -> None:
    joined = _of_workgroup(step, step.wave.joined)
    with when(step.wave.joined != 0):
        _leave(step, joined)
    step.scc = (step.wave.joined == 0) | (joined.members == 0)
    step.wave.joined = 0


@instruction("s_get_barrier_state", action=Action.SYSTEM, queue=Queue.SCALAR)
def get_state(step: WaveStep) -> None:
    chosen = _barrier_with(step, _named_by(step))
    step.write("sdst", 1 | chosen.members << 4 | chosen.signals << 16 | step.launch.named_barriers // 4 << 24)


@instruction("s_endpgm", "simm16", flow=Flow.END)
def end(step: WaveStep) -> None:
    own = _of_workgroup(step)
    _leave(step, own)
    with when(own.members == 0):
        _leave(step, Barrier(step.cluster.barrier))
    step.cluster.live_waves -= 1
    step.wave.awaited_count = U64.of(NEVER)
    for hook in step.hooks:
        hook.ended(step)
    finish(Exit.YIELD)
