"""What the library in the program and the server in difftest agree on."""

import struct
from enum import IntEnum

from difftest.semantics.registry import expand

SOCKET_VARIABLE = "DIFFTEST_RUNTIME"
ARGUMENTS = 10  # no call takes more
REQUEST = struct.Struct(f"<{1 + ARGUMENTS}Q")  # a call's number in CALLS, and its arguments
REPLY = struct.Struct("<6Q")  # a `Reply`, and its operands

# Host memory that kernels can reach is one sparse file that both processes map. Its first word counts announcements.
ARENA, ARENA_BYTES = 0x0E00_0000_0000, 1 << 40
SIGNAL_VALUE, SIGNAL_QUEUE = 8, 48  # offsets in amd_signal_t; only a doorbell has a queue
QUEUE_WRITE_INDEX, QUEUE_READ_INDEX = 56, 128  # offsets in amd_queue_t
FOR_DOORBELLS, FOR_OTHERS = 1, 2  # a futex's bitset says which announcements wake a thread


class Reply(IntEnum):
    RETURN = 0  # this value
    CALL = 1  # a function with three arguments, and send its result
    VISIT = 2  # a function with (owner, first + n, data) for each n below a count, and return as the last call does
    ABORT = 3


class Status(IntEnum):
    """hsa_status_t"""

    SUCCESS = 0
    INVALID_MEMORY_POOL = 40
    MEMORY_FAULT = 43
    NOT_SUPPORTED = 47
    ERROR = 0x1000
    INVALID_ARGUMENT = 0x1001
    INVALID_QUEUE_CREATION = 0x1002
    INVALID_ALLOCATION = 0x1003
    INVALID_AGENT = 0x1004
    INVALID_SIGNAL = 0x1006
    INVALID_QUEUE = 0x1007
    OUT_OF_RESOURCES = 0x1008
    NOT_INITIALIZED = 0x100B
    INCOMPATIBLE_ARGUMENTS = 0x100D
    INVALID_CODE_OBJECT = 0x1010
    INVALID_EXECUTABLE = 0x1011
    INVALID_SYMBOL_NAME = 0x1013
    EXCEPTION = 0x1016


class StatusError(Exception):
    """The call fails as it would on hardware."""

    def __init__(self, status: Status) -> None:
        self.status = status


# All that ROCr exports, apart from what the library answers itself. A program may link to any, so each must exist.
_EXPORTED = """
    init shut_down status_string iterate_agents extension_get_name cache_get_info region_get_info wavefront_get_info
    system_get_{info,extension_table,major_extension_table} {system,agent}_{,major_}extension_supported
    agent_{get_info,get_exception_policies,iterate_caches,iterate_isas,iterate_regions}
    isa_{compatible,from_name,get_exception_policies,get_info,get_info_alt,get_round_method,iterate_wavefronts}
    memory_{allocate,assign_agent,copy,deregister,free,register} queue_{create,destroy,inactivate} soft_queue_create
    signal_{create,destroy} signal_group_{create,destroy,wait_any_relaxed,wait_any_scacquire} code_symbol_get_info
    code_object_{deserialize,destroy,get_info,get_symbol,get_symbol_from_name,iterate_symbols,serialize}
    code_object_reader_{create_from_file,create_from_memory,destroy}
    executable_{create,create_alt,destroy,freeze,get_info,get_symbol,get_symbol_by_name,validate,validate_alt}
    executable_{agent_global,global,readonly}_variable_define executable_iterate_{,agent_,program_}symbols
    executable_load_{,agent_,program_}code_object executable_symbol_get_info
    ext_image_{clear,copy,destroy,export,import} ext_image_{create,data_get_info,get_capability}{,_with_layout}
    ext_program_{add_module,create,destroy,finalize,get_info,iterate_modules} ext_sampler_{create,create_v2,destroy}
    amd_agent_{iterate_memory_pools,memory_pool_get_info,set_async_scratch_limit} amd_agents_allow_access
    amd_ais_file_{read,write} amd_async_function amd_coherency_{get,set}_type amd_{,de}register_deallocation_callback
    amd_enable_logging amd_image_{create,get_info_max_dim} amd_interop_{,un}map_buffer amd_register_system_event_handler
    amd_ipc_memory_{attach,create,detach} amd_ipc_signal_{attach,create} amd_memory_async_copy{,_on_engine,_rect}
    amd_memory_{copy_engine_status,fill,get_preferred_copy_engine,lock,lock_to_pool,migrate,unlock}
    amd_memory_pool_{allocate,can_migrate,free,get_info} amd_pointer_info{,_set_userdata}
    amd_portable_{close_dmabuf,export_dmabuf,export_dmabuf_v2} amd_queue_{cu_get_mask,cu_set_mask,get_info,set_priority}
    amd_profiling_{async_copy_enable,convert_tick_to_system_domain,set_profiler_enabled}
    amd_profiling_get_{async_copy,dispatch}_time amd_signal_{async_handler,create,value_pointer,wait_all,wait_any}
    amd_spm_{acquire,release,set_dest_buffer} amd_svm_{attributes_get,attributes_set,prefetch_async}
    amd_vmem_address_{free,reserve,reserve_align} amd_vmem_{export,import}_shareable_handle amd_vmem_{get,set}_access
    amd_vmem_{get_alloc_properties_from_handle,handle_create,handle_release,map,retain_alloc_handle,unmap}
    ven_amd_pcs_{create,create_from_id,destroy,flush,iterate_configuration,start,stop}
"""
INTERNAL_CALLS = ("result", "attach", "deliver_events")
CALLS = (*INTERNAL_CALLS, *expand(_EXPORTED))
