"""Kernel descriptors, against the directives that LLVM's disassembler recovers from them."""

import re
import subprocess

import pytest

from difftest.codeobject import load_code_object

DIRECTIVES = {
    "group_segment_fixed_size": "group_segment_size",
    "private_segment_fixed_size": "private_segment_size",
    "kernarg_size": "kernarg_size",
    "next_free_vgpr": "vgpr_count",
    "accum_offset": "accum_offset",
    "dx10_clamp": "dx10_clamp",
    "ieee_mode": "ieee_mode",
    "fp16_overflow": "fp16_overflow",
    "enable_private_segment": "enable_private_segment",
    "system_sgpr_private_segment_wavefront_offset": "enable_private_segment",
    "system_sgpr_workgroup_id_x": "enable_workgroup_id_x",
    "system_sgpr_workgroup_id_y": "enable_workgroup_id_y",
    "system_sgpr_workgroup_id_z": "enable_workgroup_id_z",
    "system_sgpr_workgroup_info": "enable_workgroup_info",
    "user_sgpr_private_segment_buffer": "enable_private_segment_buffer",
    "user_sgpr_dispatch_ptr": "enable_dispatch_ptr",
    "user_sgpr_queue_ptr": "enable_queue_ptr",
    "user_sgpr_kernarg_segment_ptr": "enable_kernarg_segment_ptr",
    "user_sgpr_dispatch_id": "enable_dispatch_id",
    "user_sgpr_flat_scratch_init": "enable_flat_scratch_init",
    "user_sgpr_private_segment_size": "enable_private_segment_size",
    "uses_dynamic_stack": "uses_dynamic_stack",
    "user_sgpr_kernarg_preload_length": "preload_length",
    "user_sgpr_kernarg_preload_offset": "preload_offset",
}


@pytest.mark.parametrize("target", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"])
def test_fields_equal_llvm(llvm, triton_kernel, target):
    built = triton_kernel("softmax", target)
    kernel = load_code_object(built.path).kernels[built.name]
    command = ["llvm-objdump-22", "-D", f"--mcpu={target}", f"--disassemble-symbols={built.name}.kd", built.path]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    llvm_says = {name: int(value) for name, value in re.findall(r"\.amdhsa_(\w+) (\d+)", listing)}
    compared = {name: value for name, value in llvm_says.items() if name in DIRECTIVES}
    assert len(compared) > 12
    assert {name: getattr(kernel.descriptor, DIRECTIVES[name]) for name in compared} == compared
    modes = ["float_round_mode_32", "float_round_mode_16_64", "float_denorm_mode_32", "float_denorm_mode_16_64"]
    assert kernel.descriptor.float_mode == sum(llvm_says[name] << 2 * index for index, name in enumerate(modes))
    assert kernel.descriptor.workitem_id_dimensions == llvm_says["system_vgpr_workitem_id"] + 1
    assert kernel.wave_size == kernel.metadata[".wavefront_size"]
