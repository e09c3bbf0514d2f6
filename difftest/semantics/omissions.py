"""The compute opcodes that do not execute, and why. Error messages and the coverage table quote the reasons."""

from difftest.semantics.facts import Flow
from difftest.semantics.registry import unsupported

unsupported("s_rfe_{b64,i64,restore_b64}", "it belongs in a trap handler, and none is run", flow=Flow.JUMP)
unsupported("s_endpgm_saved", "it belongs in a trap handler, and none is run", flow=Flow.END)
unsupported("tensor_{save,stop}", "it belongs in a context switch, and no source describes it")
unsupported("s_sendmsghalt s_setkill", "it hands the wave to the host or a debugger")
unsupported("s_cbranch_{g_fork,i_fork,join}", "its branch stack is not modelled; LLVM never emits it", flow=Flow.JUMP)
unsupported("s_subvector_loop_{begin,end}", "its passes are not modelled; LLVM never emits it", flow=Flow.CONDITIONAL)
unsupported("s_get_waveid_in_workgroup", "LLVM lists it for gfx10, but the manuals do not")
unsupported("s_alloc_vgpr", "it needs a launch with dynamic VGPRs, which is not modelled")
unsupported("v_{exp,log}_legacy_f32", "no source says how it differs from the ordinary form")
unsupported(
    "ds_gws_{init,sema_v,sema_br,sema_p,sema_release_all} ds_ordered_count",
    "it uses the global data share, which is set up outside the code object",
)
unsupported("buffer_store_lds_dword", "the manuals do not say which LDS bytes each lane supplies")
unsupported(
    "v_mfma_ld_scale_b32 v_wmma_ld_scale_paired_b32 v_wmma_ld_scale16_paired_b64",
    "it runs only as the prefix of a scaled product, with which it decodes as one instruction",
)
unsupported("v_swmmac_bf16f32_16x16x64_bf16", "no source says where its f32 addend and bf16 result lie in one operand")
