"""Checks a few lines of assembly, given a buffer `data` at s[4:5], a poisoned `out` at s[6:7], and v1 = 4 * thread."""

import numpy as np

from difftest.hazards.checked import CHECKS
from difftest.isa.targets import Generation, target_named
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from tests.semantics.bench import assemble


def workload_of(target, lines, *, waves=1, workgroups=1, cluster=1, lds=2048, **settings):
    record = target_named(target)
    wait = "s_wait_kmcnt 0" if record.generation >= Generation.GFX12 else "s_waitcnt lgkmcnt(0)"
    start = f"s_load_dwordx4 s[4:7], s[0:1], 0; v_lshlrev_b32 v1, 2, v0; {wait}"
    defaults = {"vgprs": 64, "directives": "named_barrier_count=1" * ("s_barrier_join" in lines)}
    kernel = assemble(target, f"{start}; {lines}".replace(";", "\n"), lds=lds, **defaults | settings)
    args = [np.arange(1, 1025, dtype=np.uint32), np.full(1024, 0xA5A5A5A5, np.uint32)]
    threads = waves * record.wave_sizes[0]
    workload = kernel.workload(workgroups=workgroups, workgroup_size=threads, args=args, cluster=cluster)
    workload.buffers["arg1"].unwritten = True
    return workload


def findings_of(target, lines, **settings):
    outcome = execute(workload_of(target, lines, **settings), Settings(max_instructions=10**6, checks=CHECKS))
    return [*outcome.findings, *outcome.hazards.findings]


def only_finding(target, lines, **settings):
    """`lines` holds one `{faulty|cured}`. The first must give one finding, and the second none."""
    before, _, rest = lines.partition("{")
    choices, _, after = rest.partition("}")
    faulty, cured = (findings_of(target, before + choice + after, **settings) for choice in choices.split("|"))
    assert cured == []
    assert len(faulty) == 1, faulty
    return faulty[0]
