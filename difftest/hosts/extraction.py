"""Takes a dispatch out of a running program, as a workload that reads as if someone had written it."""

from dataclasses import replace
from typing import NamedTuple

from difftest.analysis.elements import Outputs
from difftest.codeobject.kernel import Kernel
from difftest.machine.device import Device
from difftest.workload.arguments import encode_argument, pack_arguments, without_services
from difftest.workload.dtypes import DTYPES, c_element_type
from difftest.workload.model import ArgumentValue, Buffer, BufferPointer, Dispatch, Structure, Workload


class Extracted(NamedTuple):
    workload: Workload  # as it is before it runs
    addresses: dict[str, int]

    def outputs(self, device: Device) -> Outputs:
        """What the device holds now."""
        return {
            name: device.bytes_at(self.addresses[name], each.data.nbytes).view(each.data.dtype)
            for name, each in self.workload.buffers.items()
        }


def extract(device: Device, dispatch: Dispatch) -> Extracted:
    """Buffers are named after the arguments that lead to them, so that two runs of a program name them alike."""
    workload = device.workload(replace(dispatch, args=_arguments(dispatch)))
    (taken,), names, dtypes = workload.dispatches, dict[str, str](), dict[str, str]()
    for index, (value, (_, declared)) in enumerate(zip(taken.args, taken.kernel.parameters, strict=False)):
        if isinstance(value, BufferPointer):
            names.setdefault(value.buffer, f"arg{index}")
            dtype = c_element_type(declared) or "u8"
            dtypes[value.buffer] = dtype if dtypes.get(value.buffer, dtype) == dtype else "u8"
    names |= {name: f"reached{nth}" for nth, name in enumerate(each for each in workload.buffers if each not in names)}

    def renamed(pointer: BufferPointer) -> BufferPointer:
        return replace(pointer, buffer=names[pointer.buffer])

    def with_names(value: ArgumentValue) -> ArgumentValue:
        if isinstance(value, Structure):
            return replace(value, fields=[each if isinstance(each, bytes) else renamed(each) for each in value.fields])
        return value if isinstance(value, bytes) else renamed(value)

    def typed(name: str, buffer: Buffer) -> Buffer:
        dtype = DTYPES[dtypes.get(name, "u8")]
        data = buffer.data if buffer.data.nbytes % dtype.itemsize else buffer.data.view(dtype)
        return replace(buffer, data=data, pointers={at: renamed(each) for at, each in buffer.pointers.items()})

    buffers = {names[name]: typed(name, workload.buffers[name]) for name in names}
    named = replace(workload, buffers=buffers).with_dispatch(0, args=list(map(with_names, taken.args)))
    return Extracted(named, {name: buffer.address or 0 for name, buffer in buffers.items()})


def _arguments(dispatch: Dispatch) -> list[ArgumentValue]:
    """One for each that the metadata lists, unless that would lose a byte which the kernel may read."""
    kernel = dispatch.kernel
    block = without_services(kernel, encode_argument(dispatch.args[0], {}))
    apart = replace(dispatch, args=[block[slot.offset :][: slot.size] for slot in kernel.explicit_arguments])
    whole = replace(dispatch, args=[Structure([block], whole_segment=True)])
    is_lossless = _reads_only_what_is_listed(kernel) and _listed_bytes(apart) == _listed_bytes(whole)
    return list((apart if is_lossless else whole).args)


def _reads_only_what_is_listed(kernel: Kernel) -> bool:
    """A compiler's kernel does, and one in assembly may not. Padding holds litter, so its contents cannot decide."""
    is_compiled = kernel.name.startswith("_Z") or any(slot.is_hidden for slot in kernel.arguments)
    return bool(kernel.metadata) and (is_compiled or sum(slot.size for slot in kernel.arguments) >= kernel.kernarg_size)


def _listed_bytes(dispatch: Dispatch) -> list[bytes]:
    block, slots = pack_arguments(dispatch, {}), dispatch.kernel.arguments
    return [block[slot.offset :][: slot.size] for slot in slots if slot.value_kind != "hidden_grid_dims"]
