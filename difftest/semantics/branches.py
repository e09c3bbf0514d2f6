"""Control flow, and the instructions that only concern timing."""

from collections.abc import Callable

from difftest.isa.instruction import EXEC, VCC
from difftest.jit.control import when
from difftest.jit.values import I64, U64, Bool
from difftest.semantics.alu.comparison import signed_immediate
from difftest.semantics.facts import Action, Flow, Implicit
from difftest.semantics.registry import expand, instruction, without_effect
from difftest.state.ordering import note_poll
from difftest.state.step import WaveStep

# Every instruction is complete before the next one starts, so there is never anything to wait for.
without_effect("s_waitcnt", Action.WAIT, awaits=("vmcnt", "expcnt", "lgkmcnt"))
without_effect("s_wait_idle", Action.WAIT, awaits=("everything",))
without_effect("s_waitcnt_depctr s_wait_alu", Action.WAIT, awaits=("depctr",))
without_effect("s_wait_event", Action.WAIT)
for _counter in expand("{vs,vm,exp,lgkm}cnt"):
    without_effect(f"s_waitcnt_{_counter}", Action.WAIT, awaits=(_counter,))
for _counters in expand("{load,store,ds,km,x,async,tensor,sample,bvh,exp}cnt {load,store}cnt_dscnt"):
    without_effect(f"s_wait_{_counters}", Action.WAIT, awaits=tuple(_counters.split("_")))
without_effect("s_nop", Action.NOP)
without_effect("v_nop ds_nop s_delay_alu s_clause s_setprio{,_inc_wg} s_wakeup s_version v_pipeflush v_clrexcp")
without_effect("s_{inc,dec}perflevel s_ttracedata_imm s_set_inst_prefetch_distance s_icache_inv")
without_effect("s_inst_prefetch", quirk="prefetch")
without_effect("s_ttracedata", samples_m0=True)

# No debugger is attached.
without_effect("s_cbranch_cdbg{sys,user,sys_or_user,sys_and_user}", Action.SYSTEM, flow=Flow.CONDITIONAL)


@instruction("s_branch", "simm16", flow=Flow.BRANCH)
def branch(step: WaveStep) -> None:
    step.jump(step.next_pc + (signed_immediate(step) * 4).to(U64))


def _define_branches(if_clear: str, if_set: str, tested: Implicit, is_set: Callable[[WaveStep], Bool]) -> None:
    @instruction(f"s_cbranch_{if_clear}", "simm16", flow=Flow.CONDITIONAL, reads=tested, branches_if=False)
    @instruction(f"s_cbranch_{if_set}", "simm16", flow=Flow.CONDITIONAL, reads=tested)
    def branch_if(step: WaveStep) -> None:
        with when(is_set(step) if step.form.name.endswith(if_set) else ~is_set(step)):
            branch(step)


_define_branches("scc0", "scc1", Implicit.SCC, lambda step: step.scc)
_define_branches("vccz", "vccnz", Implicit.VCC, lambda step: step.scalar_mask(VCC) != 0)
_define_branches("execz", "execnz", Implicit.EXEC, lambda step: step.scalar_mask(EXEC) != 0)


@instruction("s_getpc_b64 s_get_pc_i64", "next_pc", reads=Implicit.PC)
def get_pc(step: WaveStep) -> None:
    step.write("sdst", step.next_pc + step.launch.load_address)


@instruction("s_call_{b64,i64}", "simm16", flow=Flow.CALL, reads=Implicit.PC)
def call(step: WaveStep) -> None:
    get_pc(step)
    branch(step)


@instruction("s_setpc_b64 s_set_pc_i64", flow=Flow.JUMP)
@instruction("s_swappc_b64 s_swap_pc_i64", flow=Flow.INDIRECT_CALL, reads=Implicit.PC)
def jump_indirectly(step: WaveStep) -> None:
    destination = step.read("src0", U64) & ~3
    if step.has("sdst"):
        get_pc(step)
    step.jump(destination - step.launch.load_address)


@instruction("s_add_pc_i64", flow=Flow.LONG_BRANCH)
def jump_relatively(step: WaveStep) -> None:
    step.jump(step.next_pc + step.read("src0", I64).view(U64))


@instruction("s_{sleep,sleep_var,monitor_sleep}", "simm16", "next_pc", action=Action.SLEEP)
def sleep(step: WaveStep) -> None:
    note_poll(step)


@instruction("s_trap", action=Action.SYSTEM)
def trap(step: WaveStep) -> None:
    number = step.modifier("simm16") & 0xFF
    if number != 3:  # llvm.debugtrap, which does nothing without a debugger
        step.fault("trap", f"the kernel raised trap {number}" + (", as a failed assertion does" * (number == 2)))


@instruction("s_code_end v_illegal", action=Action.SYSTEM)
def illegal(step: WaveStep) -> None:
    step.fault("trap", "the wave reached an illegal instruction")


@instruction("s_sethalt", action=Action.SYSTEM)
def halt(step: WaveStep) -> None:
    if step.modifier("simm16") & 1:
        step.fault("trap", "the wave halted itself")
