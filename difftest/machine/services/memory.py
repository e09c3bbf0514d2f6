"""The memory that a dispatch's services need. A kernel that only declares one gets none, and pays nothing."""

import math
import struct

from difftest.codeobject.kernel import Kernel
from difftest.codeobject.metadata import Argument
from difftest.machine.start import waves_in_workgroup
from difftest.workload.model import Dispatch

HOSTCALLS, PRINTF, HEAP = "hostcalls", "printf", "heap"
PACKET_HEADER = struct.Struct("<QQII")  # the next on its stack, the active lanes, the service, the control word
SLOT_BYTES, PAYLOAD_BYTES = 64, 64 * 64  # of a lane, and of a packet
FIRST_HEADER = 128

_SERVICES = {"hidden_hostcall_buffer": HOSTCALLS, "hidden_printf_buffer": PRINTF, "hidden_heap_v1": HEAP}
_MOST_PACKETS = 1024  # a wave holds one at a time, and few of those that wait are in the middle of a call
_PRINTF_BYTES = 4 << 20  # as much as ROCm gives


def declares_services(kernel: Kernel) -> bool:
    return any(slot.value_kind in _SERVICES for slot in kernel.arguments)


def services_of(dispatch: Dispatch, kernarg: bytes) -> list[tuple[str, Argument, int]]:
    """Each with its argument, and its size. A pointer that is not null is a runtime's, which serves it."""
    code, services = dispatch.kernel.code_object, []
    for slot in dispatch.kernel.arguments:
        if slot.value_kind in _SERVICES and kernarg[slot.offset : slot.offset + slot.size] == bytes(8):
            if (service := _SERVICES[slot.value_kind]) == PRINTF and code.printf_formats:
                services.append((service, slot, _PRINTF_BYTES))
            elif service != PRINTF and code.interrupts_host:
                size = FIRST_HEADER + packet_count(dispatch) * (PACKET_HEADER.size + PAYLOAD_BYTES)
                services.append((service, slot, size if service == HOSTCALLS else 1))  # any use of the heap is refused
    return services


def packet_count(dispatch: Dispatch) -> int:
    return min(1 << (math.prod(dispatch.workgroups) * waves_in_workgroup(dispatch)).bit_length(), _MOST_PACKETS)
