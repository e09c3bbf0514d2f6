"""Keeps runs deterministic on any number of threads.

Atomics and coherent accesses are the only race-free way for workgroups to talk. A cluster makes one only when all
earlier clusters have finished or parked, so they happen in the order that a single thread would give them.
"""

from difftest.jit.control import Variable, block, count, when
from difftest.jit.values import U64, Bool
from difftest.state import flow
from difftest.state.records import CLAIM_STRIDE, Cluster, Exit, LaunchRecord
from difftest.state.step import WaveStep

_SPINS = 20_000  # about as long as a return to Python takes


def has_turn(cluster: Cluster) -> Bool:
    launch = LaunchRecord(cluster.launch)
    earliest = Variable(cluster.index)
    for thread in count(launch.threads):
        earliest.value = earliest.value.min((launch.claims + thread * CLAIM_STRIDE).acquire())
    return earliest.value == cluster.index


def take_turn(step: WaveStep) -> None:
    """The instruction may be started again, so it must not have had an effect yet."""
    step.cluster.takes_turns = 1
    with block() as waiting:
        for _ in count(_SPINS):
            waiting.leave_if(has_turn(step.cluster))
        flow.leave(step.wave, Exit.WAIT_TURN, step.record)
    for hook in step.hooks:
        hook.ordered(step)


def note_poll(step: WaveStep) -> None:
    """An instruction that can wait for another wave. If a loop has come round to it, the other waves go first."""
    wave, pc = step.wave, step.immediate("next_pc")
    with when(pc <= wave.last_poll):
        step.cluster.polls += 1
        wave.deadline = U64.of(0)
    wave.last_poll = pc
