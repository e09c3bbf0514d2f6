"""The words for each topic of a remark. `{waves:wave}` is a count with its noun; `sentences.word` fills them in."""

from difftest.analysis import remarks

_FENCED = (
    "the difference vanishes if the waves wait for their accesses and for one another just before this instruction"
)
_UNFENCED = ": a wait or a barrier is missing, or does not work there"
_MISORDERED = "no order of the atomics at {place} gives what each found there in the capture"
_CUT_OFF = "the {side} trace stops before the end of {waves:wave}, first {first}"
_UNFINISHED = "The program ended with {dispatches:dispatch} still running or queued, and so not fully checked."
_ON_PATH = "Every wave of the capture ({waves:,}) follows the path of an emulated one, over {steps:instruction}"
_HAZARDS = "The kernel has {hazards:hazard}; the first is {first.kind} at pc {first.pc:#x}"
_ADOPTED = "{updates:atomic update} found other values in the capture, which were adopted."

PHRASES: dict[type[remarks.Remark], dict[str, str]] = {}
PHRASES[remarks.Unseen] = {
    "reads": "neither trace says which registers the instruction read",
    "register": "{register} is not known to be the same on both sides",
    "differed-at-start": "{register} already differed when the wave started",
    "differed-in-gap": "{register} already differed, through steps that were not recorded",
    "differed-on-resuming": "these registers already differed when recording resumed here:"
    " the cause lies in the gap before",
    "exec-differed": "EXEC already differed",
    "exec-write": "the write that made EXEC differ was not recorded",
    "changed-with-input": "the instruction differs, but so does its input, which depends on {source}",
    "pointer-arithmetic": "its address comes from a pointer, whose arithmetic could not be compared",
    "regions": "the headers name no region in common, so pointers were compared as plain numbers",
    "learnt-addresses": "the buffers' addresses were learnt from the capture, so a pointer that it loaded may be wrong",
    "loaded-bytes": "the bytes that it loaded were not recorded",
    "stores": "a store to {place} may be among the waves or steps that were not recorded",
    "stored-data": "the data last stored to {place} was not recorded",
    "initial-memory": "no recorded row stores {place}, so either the initial memory differs or the load is wrong",
    "undumped-memory": "the memory that it loads was not dumped at that moment",
    "late-result": "{register} arrives at step {step}, but a result belongs to the row that issued it",
    "no-dump": "the other side gets to this step but leaves no dump after it ({crash}), so its effect is unknown",
    "no-next-step": "the other side's wave gets to this step, but not to the next",
    "detour": "it may not write {register} itself, but lead through other code that does",
    "all-but-outputs": "only outputs were observed: this is the first wrong element's store,"
    " and the cause may be any step before",
    "all-but-modelled-outputs": "only outputs were observed; the fault model {model} reproduces them {how},"
    " but so may another cause",
}
PHRASES[remarks.Race] = {
    "store": "{place} is stored by {wave} at step {step}, and that store is not known to come before this load,"
    " with the same data, on both sides; it may be a race",
    "store-order": "the order of this load and the stores to {place} is not known",
    "row-order": "a trace does not give the order of its rows, so the store that overtook the load is not known",
    "waits": "the builds wait differently for the load of {register}, so it may not have arrived on one side",
    "deadlock": "one side's waves stop at a barrier, and a trace cannot tell a deadlock from being cut off",
    "hazard": "through the hazard at pc {pc:#x}, it may have met other inputs than the recorded ones",
    "atomic": "atomics may rightly land in another order",
    "atomic-order": _MISORDERED,
    "atomic-order-of-two": _MISORDERED + "; the wrong one may instead be step {step} of {wave}",
    "flaky": "the other side is flaky, so a step counted as good after {runs} runs that agreed",
    "unsteady": "other things differ if the waves are kept in step just before it, so this may be a race",
    "unfenced": "it could not be tried with the waves in step, so this may be a race",
    "right-alone": "each lane stores rightly when it runs alone, so lanes or waves may race for the same bytes",
    "torn": "the other side's waves see LDS differently even after the probe's barrier",
    "overtaken-load": "registers that it does not write differ, so a store may have overtaken an earlier load",
    "earlier-stores": "memory differs although it stores nothing, so earlier stores may race",
    "other-waves": "other waves took several steps between the two probes",
    "leaking-barrier": "this barrier lets waves through early there, and what differs depends on their order",
    "cured-by-fence": _FENCED + _UNFENCED,
    "cured-after-barrier": _FENCED + ", or after the barrier at pc {pc:#x}" + _UNFENCED,
}
PHRASES[remarks.OtherMode] = {
    "unrecorded": "the wave may have set MODE, which one side does not record",
    "changed-setter": "the builds differ at pc {pc:#x}, {instruction}, whose effect may not be recorded",
    "banks": "no SGPR is idle, so what s_set_vgpr_msb had set could not be dumped",
}
PHRASES[remarks.OtherStart] = {
    "value": "{what} is {ours} in A and {theirs} in B",
    "contents": "{what} holds other bytes in A than in B",
    "unknown-lds": "the traces do not say how much LDS each side had, and an access beyond that is dropped",
    "unnamed": "one emulator ran the same instruction on both sides, so something that they were given differs",
}
PHRASES[remarks.Inexact] = {
    "unbounded": "the sides' arithmetic is {ours} and {theirs}, so this instruction may round differently,"
    " and the difference was not bounded",
    "within-bound": "its result is within its error bound, so this may be only rounding",
    "unmeasured": "the manuals do not settle this instruction's result, and nobody has measured it on {target}",
    "unmeasured-nan": "both results are NaNs, and nobody has measured which NaN {target} gives",
    "loose-memory": "memory that holds rounded results was compared loosely",
}
PHRASES[remarks.Alignment] = {
    "several-here": "the two builds differ by more than one instruction here, so their alignment is a guess",
    "other-changes": "the builds differ in other instructions too, which may make up for this one",
    "other-changes-reorder": "the builds differ in other instructions too, which may reorder the waves",
    "following-code": "the code that follows differs between the builds, so their alignment is a guess",
    "start": "the recordings begin at different instructions",
    "no-pcs": "pcs were not recorded, so the sides may have parted earlier",
    "unrecorded-fork": "the sides parted at this instruction or in the unrecorded steps after it",
    "inseparable": "no probe could part this step from {others:other} around it",
    "only-stores": "the builds' instructions could not be lined up, and this is only the store of a wrong element;"
    " the cause may be any step before",
    "only-a-fault": "this is where the run fails, and the cause may be any step before",
    "by-values": "the builds' instructions could not be lined up, so it was chosen by its values and by experiment;"
    " {side} is taken to be the wrong build",
    "wave-of-dump": "of the registers that differ when {wave} stops, this wrote the oldest;"
    " a dump does not name its wave or step",
    "wave-of-path": "the capture does not say which wave {wave} is; this one follows it furthest",
    "wave-of-log": "its result differs when step {step} reads it; the log does not say which wave {wave} is",
}
PHRASES[remarks.Licence] = {
    "varying-source": "that depends on {instruction}, which may rightly give another result",
    "printing": "the kernel prints, and the addresses and waits of that differ from one runtime to another",
    "flag": "it reads a flag that another wave sets, so it may rightly give another result",
    "unknown-address": "the capture's address of {region} could not be learnt. Give it in the header's `regions`",
}
PHRASES[remarks.Dependence] = {
    "register": "{register}",
    "unwritten-register": "{register}, which was never written",
    "unwritten-memory": "{space} bytes that were never written",
    "pointer": "a pointer, and the two sides' buffers or code lie at different addresses",
    "clock": "a clock or a hardware id",
    "rounding": "rounding",
}
PHRASES[remarks.Shortfall] = {
    "wave-sizes": "one side has waves of {ours} lanes and the other of {theirs}",
    "no-common-wave": "the traces have no wave in common",
    "no-common-step": "the traces have no step in common",
    "unaligned": "the code of dispatch {dispatch} differs too much to be aligned",
    "uneven": "one side has more rows than the other for {wave}",
    "cut-off": _CUT_OFF,
    "no-ends": _CUT_OFF + " (no row has `end`, which marks a wave's last)",
    "steps": "the {side} trace lacks steps of {waves:wave}, first {first}",
    "waves": "the {side} trace lacks {waves:wave} that the other has, and its filter does not say so",
    "promised-waves": "the {side} trace holds {held:,} of the {waves:wave} that its header describes",
    "values": "the traces have few or no register values or memory accesses in common, so little was compared",
    "excused": "step {step} of {wave} {deed} differently, in a way that depends on {source}",
}
PHRASES[remarks.Obstacle] = {
    "nothing-compared": "Nothing was compared: {why}.",
    "partly-compared": "No divergence in {compared:instruction}, but {why}.",
    "untraceable": "The sides differ within {stop:,} instructions, but not in a way that their traces show.",
    "no-room": "The sides differ within {stop:,} instructions, but not in the 1 GiB of traces that there is room for.",
    "idle-builds": "The builds differ too much to compare instructions, and neither changes a buffer.",
    "idle-kernel": "The kernel changes no buffer on either side.",
    "outputs-missing": "Nothing that the kernel writes was compared: the other side lacks {buffers}.",
    "crash": "{side} fails: {reason}.",
    "crash-without-probe": "{side} fails, but not with a probe in the kernel.",
    "atomics-unfollowed": "No instruction is blamed, but the emulator could not follow the capture's order of atomics:"
    " {reason}.",
    "loads-after-atomics": "No instruction is blamed, but {loads:load} gave other data,"
    " as the order of atomics may explain; first step {step} of {wave}, {instruction}.",
    "stray-wave": "{wave} stopped at pc {pc:#x}, where no emulated wave ever goes.",
    "many-visits": "{wave} is like none of the first {visits} visits to pc {pc:#x}, and there are more.",
    "unlike-after-atomic": "{wave} is like no emulated wave, but that may be down to the order of {atomic}.",
    "one-instant": "All {values:value} that could be compared agree, but a dump shows only one instant.",
    "no-values": _ON_PATH + ", but it has no values to compare.",
    "no-stores": _ON_PATH + ", and {values:value} read agree, but it has no stores.",
    "stray-path": "{wave} leaves every emulated path after {steps:instruction}, where there is no branch:"
    " is it a capture of the same code, from the wave's start?",
    "input-overwritten": "The kernel reads bytes of {buffer} that it also writes, so its input is not in the capture.",
    "untouched-bytes": "All that the emulator stores is as on the hardware,"
    " but it never touches {idle:byte} of {buffer}, and the capture cannot tell whether the hardware stored those.",
    "dispatch-not-compared": "Dispatch {dispatch:,} could not be compared: {reason}",
    "none-chosen": "No kernel matches --kernel {glob}, so none was looked at.",
    "unfinished": _UNFINISHED,
    "no-kernel": "The program launched no kernel. If it has a path for the CPU, it may have taken that.",
    "lost-in-saving": "Once saved in {folder}, it no longer fails alike: {evidence}",
}
PHRASES[remarks.Agreement] = {
    "rows": "The two sides agree on all {compared:instruction} that both recorded.",
    "digests": "The two sides agree through all {compared:instruction}: in every store to global memory,"
    " and in all registers and LDS after every {interval:,}.",
    "outputs": "The outputs agree: {buffers}.",
    "builds": "Both builds leave the same contents in every buffer. They write {buffers}.",
    "dispatches": "The two sides agree in {dispatches:dispatch}.",
    "runs": "Every buffer is the same, bit for bit, in {runs} runs.",
}
PHRASES[remarks.Caveat] = {
    "unchecked-atomics": "The values of {updates:atomic update} were adopted, and could not be checked.",
    "schedule-reproduces": "Another schedule gives the other side's outputs: `{command}`.",
    "weak-ranking": "The evidence is weak: no experiment singles out one instruction.",
    "all-finite": "No element that it stores is left with a NaN or an infinity.",
    "rival-cures": "The evidence is weak: a change elsewhere does as well, at {rivals:other instruction}.",
    "cured-by-change": "With `{change}` at pc {pc:#x}, the sides agree.",
    "cured-by-values": "With the other build's values in place of the results at pc {pc:#x}, the sides agree"
    " in what those waves store.",
    "lone-fault": "{other} runs cleanly, but in {side} {fault}.",
    "hazard-of-build": "That is in {build}.",
    "feeding-hazard": _HAZARDS + ", which feeds what differs.",
    "hazard": _HAZARDS + ", not seen to feed what differs.",
}
PHRASES[remarks.Note] = {
    "also": "Also, {why}.",
    "schedule-changes": "Another schedule changes {elements:element} of {buffer}: `{command}`.",
    "scheduled": "This schedule changes {elements:element} of {buffer}.",
    "schedule-stops": "Under another schedule, a fault stops the run: `{command}`.",
    "schedule-cures": "Under another schedule, every output is as expected: `{command}`.",
    "schedule-resembles": "Another schedule changes the same elements, though to other values: `{command}`.",
    "no-damage": "No output changed under {schedules:other schedule}. A GPU may still differ.",
    "no-reproduction": "None of {schedules:schedule} gives the other side's outputs.",
    "no-schedules": "The run is too large to try other schedules on it unasked. `run --schedule` tries one.",
    "earlier-suspect": "Step {step} of {wave} differs too, but {doubt}.",
    "other-start": "Dispatch {dispatch:,} starts differently: {difference}.",
    "other-input": "The sides start differently: {difference}.",
    "harmless-changes": "The two sides' code differs, but not in what it did in this run.",
    "several-changes": "The two sides' code differs in several instructions.",
    "relocated": "Addresses were compared as region plus offset; values derived from pointers were not compared.",
    "partial-capture": "The capture holds only part of the run, and only that part was compared.",
    "filtered": "The {side} trace is filtered: only what both traces hold was compared.",
    "unrecorded": "The {side} trace does not record {registers}.",
    "null-column": "The {side} trace lacks the {contents} of {rows:row}.",
    "untraced-start": "Digests show no lasting difference in the first {start:,} instructions,"
    " so few of those were traced.",
    "only-stores": "The builds differ in several instructions, so registers and LDS were not compared.",
    "untraced-end": "The runs are too long to trace whole in 1 GiB, so only their beginnings were compared.",
    "untraced-builds": "The runs are too long to trace whole in 1 GiB, so only their final buffers were compared.",
    "long-workgroup": "The workgroup is long, so only the values of its first {rows:instruction} were compared.",
    "uncompared-outputs": "The kernel also writes {buffers}, which the other side lacks.",
    "no-probes": "Probes could not be used: {reason}.",
    "within-tolerance": "The outputs differ only within their tolerance.",
    "first-difference": "The first difference: {evidence}",
    "only-rounding": "Probes show no difference but rounding.",
    "unlisted-waves": "If the capture is meant to hold only these waves, list them in its header's `filter`.",
    "learnt-addresses": "The addresses of {buffers:buffer} were learnt from the capture's pointers, taken as right.",
    "adopted-padding": "The capture has other bytes between or after the arguments, which were adopted.",
    "adopted-relays": "{loads:load} of what other waves rounded agreed only roughly.",
    "adopted-rounding": "{results:result} differed within the error bound; the capture's were adopted.",
    "adopted-atomics": _ADOPTED,
    "adopted-order": _ADOPTED + " Some order of the atomics gives them.",
    "stray-wave": "It went another way, unless it runs another kernel or other inputs; a dump does not say which.",
    "kerncap-replayer": "kerncap's replayer saves a true before and after with --dump-output.",
    "untyped": "The capture has no element types, so bytes were compared exactly, and rounding counts as a difference.",
    "hazards-unchecked": "Hazards could not be checked: {reason}.",
    "no-source-lines": "The lcov file is empty: no kernel that ran to its end has source lines. Build with -g.",
    "first-dispatch": "Dispatch {dispatch:,} is the first that differs; {agreed:,} before it agreed.",
    "rounded-dispatches": "The outputs of {dispatches:dispatch} differed only by rounding.",
    "dispatches-compared": "{agreed:dispatch} agreed, and {others:,} could not be compared.",
    "recorded": "{dispatches:dispatch} recorded in {folder}.",
    "recording-full": "The recording stops there, as it would pass {limit} GiB or fill the disk. --kernel narrows it.",
    "not-recorded": "Dispatch {dispatch:,} was not recorded: {reason}.",
    "unfinished": _UNFINISHED,
    "refused-call": "The program called {call}, which is not supported, and was told so.",
    "no-failure": "There is no failure to reduce.",
    "no-divergence": "There is no divergence to reduce. Without --against, the wrong output is reduced.",
    "unshrunk-capture": "A capture cannot run a smaller workload, so that stays as it is.",
    "reduced": "Reduced from {before} to {after}, in {manifest}.",
    "no-test": "The instruction has no test of its own: {reason}.",
    "no-test-of-store": "The instruction has no test of its own: it is blamed only for storing what differs.",
    "test": "{manifest} runs the instruction alone, from {source}, and expects A's results.",
    "test-of-build": "{test} {manifest} has B's in its place.",
    "test-crashes": "{test} B fails on it: {reason}.",
    "test-passes": "{test} But B gets it right there, so the fault needs more than this instruction and its inputs.",
    "test-fails": "{test} B gets it wrong there too, with the results in observed/.",
}
