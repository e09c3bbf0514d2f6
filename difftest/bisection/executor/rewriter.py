"""Rewrites a kernel so that one workgroup's waves leave it at a chosen visit to an instruction, to report their state.

The kernel's code stays where it is. One branch takes the place of the chosen instruction, and the descriptor leads
to a new prologue.
"""

from collections.abc import Callable

from difftest.bisection.executor.assembly import Assembly
from difftest.bisection.executor.dump import emit_dump
from difftest.bisection.executor.paths import ProbeSite
from difftest.bisection.executor.plan import Plan
from difftest.bisection.executor.prologue import Scope, emit_prologue
from difftest.bisection.executor.space import IdleCode
from difftest.bisection.executor.stash import VISIT
from difftest.codeobject.kernel import Kernel
from difftest.isa.printer import branch_target
from difftest.machine.start import entry_pc
from difftest.semantics.catalog import facts_of

# Emits the labels `arrived 0` and `arrived 1`, one for each value that SCC had. The stash is open there.
Arrival = Callable[[Assembly, Plan, ProbeSite], None]


def probed_kernel(
    plan: Plan, scope: Scope, site: ProbeSite | None, fence: ProbeSite | None = None, arrival: Arrival = emit_dump
) -> Kernel:
    """Without a site, the waves run to their end. At a `fence` they wait for their accesses and for one another."""
    kernel, code = plan.kernel, Assembly(plan.target, plan.lanes)
    code.raw(bytes(kernel.code_object.read(kernel.entry, entry_pc(kernel) - kernel.entry)))
    emit_prologue(code, plan, scope, site.visit if site else 0)
    if site:
        _count(code, plan, site)
        arrival(code, plan, site)
    if fence:
        _fence(code, kernel, fence)
    space = IdleCode(kernel, plan.free, code.hooks, code.jump)
    address = space.allocate(code.size, site.pc if site else kernel.entry)
    changes = {address: code.link(address, space.first_hop)}
    changes |= {pc: code.jump(pc, space.first_hop(pc, address + offset)) for pc, offset in code.hooks.items()}
    descriptor = kernel.descriptor.with_entry(address - kernel.descriptor_address).with_every_sgpr()
    return kernel.patched(changes | space.changes, descriptor)


def _count(code: Assembly, plan: Plan, site: ProbeSite) -> None:
    """Counts a visit. SCC has no register to wait in, so there is a copy of this for each of its values."""
    code.hook(site.pc, site.banks)
    code.branch("count 1", "s_cbranch_scc1")
    for scc in 0, 1:
        code.label(f"count {scc}")
        plan.stash.open(code, site.scratch)
        code.alu("s_sub_u32", plan.stash.words[1], plan.stash.words[1], VISIT)
        code.branch(f"arrived {scc}", "s_cbranch_scc1")
        plan.stash.close(code, site.scratch, site.banks)
        code.set_scc(bool(scc))
        code.branch("resume")
    code.label("resume")
    _displaced(code, plan.kernel, site.pc)
    code.branch(site.pc + plan.kernel.instruction_at(site.pc).size)


def _displaced(code: Assembly, kernel: Kernel, pc: int) -> None:
    instruction = kernel.instruction_at(pc)
    destination = branch_target(instruction, code.target, pc)
    if destination is None or instruction.operands:
        code.raw(bytes(kernel.code_object.read(pc, instruction.size)))
    else:
        code.branch(destination, instruction.name)


def _fence(code: Assembly, kernel: Kernel, fence: ProbeSite) -> None:
    """Comes after its instruction, unless that may go elsewhere. `signalled` is the state at the fence itself."""
    code.hook(fence.pc, fence.banks)
    instruction = kernel.instruction_at(fence.pc)
    leaves = facts_of(instruction).is_transfer
    if not leaves:
        _displaced(code, kernel, fence.pc)
    code.settle()
    code.barrier(fence.signalled)
    if fence.signalled:
        code("s_barrier_signal", src0=-1)
    if leaves:
        _displaced(code, kernel, fence.pc)
    code.branch(fence.pc + instruction.size)
