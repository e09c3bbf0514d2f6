"""Control flow, and the instructions that only concern timing."""

from collections.abc import Callable

from difftest.isa.instruction import EXEC, VCC
from difftest.jit.control import when
from difftest.jit.values import I64, U64, Bool
from difftest.semantics.alu.comparison import signed_immediate
from difftest.semantics.registry import instruction, without_effect
from difftest.state.ordering import note_poll
from difftest.state.step import Step

# Every instruction is complete before the next one starts, so there is never anything to wait for.
without_effect("s_waitcnt{,_vscnt,_vmcnt,_expcnt,_lgkmcnt,_depctr} s_wait_{idle,alu,event} s_delay_alu")
without_effect("s_wait_{load,store,ds,km,x,async,tensor,sample,bvh,exp}cnt s_wait_{load,store}cnt_dscnt")
without_effect("s_nop v_nop ds_nop s_clause s_setprio{,_inc_wg} s_wakeup s_version v_pipeflush v_clrexcp")
without_effect("s_{inc,dec}perflevel s_ttracedata{,_imm} s_set_inst_prefetch_distance s_icache_inv")

_CONDITIONS: dict[str, Callable[[Step], Bool]] = {
    "scc0": lambda step: ~step.scc,
    "scc1": lambda step: step.scc,
    "vccz": lambda step: step.scalar_mask(VCC) == 0,
    "vccnz": lambda step: step.scalar_mask(VCC) != 0,
    "execz": lambda step: step.scalar_mask(EXEC) == 0,
    "execnz": lambda step: step.scalar_mask(EXEC) != 0,
}
without_effect("s_cbranch_{cdbgsys,cdbguser,cdbgsys_or_user,cdbgsys_and_user}")  # no debugger is attached


@instruction("s_branch", "simm16", ends_block=True)
def branch(step: Step) -> None:
    step.jump(step.next_pc + (signed_immediate(step) * 4).to(U64))


@instruction(f"s_cbranch_{{{','.join(_CONDITIONS)}}}", "simm16", ends_block=True)
def branch_if(step: Step) -> None:
    with when(_CONDITIONS[step.form.name.removeprefix("s_cbranch_")](step)):
        branch(step)


@instruction("s_getpc_b64 s_get_pc_i64", "next_pc")
def get_pc(step: Step) -> None:
    step.write("sdst", step.next_pc + step.launch.load_address)


@instruction("s_call_{b64,i64}", "simm16", ends_block=True)
def call(step: Step) -> None:
    get_pc(step)
    branch(step)


@instruction("s_{setpc_b64,set_pc_i64,swappc_b64,swap_pc_i64}", ends_block=True)
def jump_indirectly(step: Step) -> None:
    destination = step.read("src0", U64) & ~3
    if step.has("sdst"):
        get_pc(step)
    step.jump(destination - step.launch.load_address)


@instruction("s_add_pc_i64", ends_block=True)
def jump_relatively(step: Step) -> None:
    step.jump(step.next_pc + step.read("src0", I64).view(U64))


@instruction("s_{sleep,sleep_var,monitor_sleep}", "simm16", "next_pc")
def sleep(step: Step) -> None:
    note_poll(step)


@instruction("s_trap")
def trap(step: Step) -> None:
    number = step.modifier("simm16") & 0xFF
    if number != 3:  # llvm.debugtrap, which does nothing without a debugger
        step.fault("trap", f"the kernel raised trap {number}" + (", as a failed assertion does" * (number == 2)))


@instruction("s_code_end v_illegal")
def illegal(step: Step) -> None:
    step.fault("trap", "the wave reached an illegal instruction")


@instruction("s_sethalt")
def halt(step: Step) -> None:
    if step.modifier("simm16") & 1:
        step.fault("trap", "the wave halted itself")
