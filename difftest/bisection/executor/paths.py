"""The path that the emulator takes through each wave of the chosen workgroup, and what may be compared along it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from difftest.analysis.taints import Taints
from difftest.bisection.executor.assembly import sgpr, vgpr
from difftest.bisection.executor.plan import Plan
from difftest.bisection.executor.prologue import MOST_VISITS
from difftest.bisection.executor.scratch import with_scratch_as_registers
from difftest.isa.instruction import IsaOperand
from difftest.isa.vgpr_banks import BANK_SIZE
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.semantics.hardware_registers import DEALLOCATE_VGPRS
from difftest.state import mode
from difftest.trace.executed import Executed


class ProbeSite(NamedTuple):
    """A place in a wave's path, just before an instruction."""

    pc: int
    visit: int  # earlier executions of that instruction
    banks: int  # as `s_set_vgpr_msb` left them
    signalled: bool  # between the halves of a barrier
    scratch: IsaOperand  # a VGPR that the dump overwrites before it is saved


def is_workgroup_barrier(row: Executed) -> bool:
    """Or a half of it, which has the id -1."""
    action = facts_of(row.instruction).action
    is_half = action in (Action.SIGNAL, Action.AWAIT) and row.instruction.endswith(("-1", "0xffff"))
    return is_half or action is Action.BARRIER


class ProbedPath:
    """A *cut* is the place just before one of its steps."""

    def __init__(self, plan: Plan, rows: Iterable[Executed]) -> None:
        self._plan = plan
        self.rows = [with_scratch_as_registers(row._replace(step=step), plan.lanes) for step, row in enumerate(rows)]
        self.steps_at: dict[int, list[int]] = defaultdict(list)
        self._contexts: list[tuple[int, int, bool] | None] = []
        self._follow_context()
        self.taints = list(accumulate(self.rows, Taints.after, initial=self._taints_at_launch()))  # at each cut

    def _follow_context(self) -> None:
        visits, banks, signalled, blind = Counter[int](), 0, False, False
        for row in self.rows:
            facts = facts_of(row.instruction)
            usable = not blind and visits[row.pc] <= MOST_VISITS
            self._contexts.append((visits[row.pc], banks, signalled) if usable else None)
            self.steps_at[row.pc].append(row.step)
            visits[row.pc] += 1
            if "mode" in row.writes:
                bits = int(row.writes["mode"].values[0])
                banks = mode.vgpr_msb_immediate(bits) * self._plan.target.vgpr_banks
                blind = bool(bits & mode.GPR_INDEXING) and self._plan.target.gpr_indexing
            elif is_workgroup_barrier(row):
                signalled = facts.action is Action.SIGNAL
            elif facts.action is Action.MESSAGE:
                blind |= self._plan.kernel.instruction_at(row.pc).modifiers.get("simm16") == DEALLOCATE_VGPRS

    def _taints_at_launch(self) -> Taints:
        plan, descriptor = self._plan, self._plan.kernel.descriptor
        known = {plan.kernarg_register, plan.kernarg_register + 1, *(register for register, _ in plan.start.id_places)}
        known.update(range(descriptor.user_sgpr_count - descriptor.preload_length, descriptor.user_sgpr_count))
        return Taints(
            {plan.name(sgpr(number)): "the launch" for number in plan.launched - known if number in plan.sgprs}
        )

    def visit_of(self, cut: int) -> int | None:
        context = self._contexts[cut]
        return context[0] if context else None

    def site(self, cut: int) -> ProbeSite | None:
        """None where a probe cannot go."""
        context = self._contexts[cut]
        return context and ProbeSite(self.rows[cut].pc, *context, self._plan.spare or self._least_missed(cut))

    def fence_after(self, step: int) -> ProbeSite | None:
        """That step's instruction, in the state that it leaves."""
        before, after = self.site(step), self.site(step + 1)
        return before and after and after._replace(pc=before.pc)

    def cut_at(self, site: ProbeSite | None) -> int:
        """Where this wave stops under a probe. Past its last step, if it never gets there."""
        steps = self.steps_at.get(site.pc, []) if site else []
        return steps[site.visit] if site and site.visit < len(steps) else len(self.rows)

    def _least_missed(self, cut: int) -> IsaOperand:
        """When no VGPR is spare: one whose value is dead, and failing that the one that is next read last."""
        near = {name for row in self.rows[max(cut - 1, 0) : cut + 1] for name in (*row.reads, *row.writes)}
        candidates = {f"v{number}": number for number in range(min(self._plan.vgprs, BANK_SIZE))}
        candidates = {name: number for name, number in candidates.items() if name not in near | self._plan.needed}
        for row in self.rows[cut:]:
            for name in row.reads:
                if len(candidates) > 1:
                    candidates.pop(name, None)
            for name, write in row.writes.items():
                if name in candidates and write.lanes == 2**self._plan.lanes - 1:
                    return vgpr(candidates[name])
        return vgpr(max(candidates.values()))
