"""The emulator bugs that this project was founded on. `corpus/` has a workload for each."""

from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, select
from difftest.semantics.faults.models import FAULTS, FaultModel
from difftest.semantics.memory import copies, flat, transposing
from difftest.semantics.tensor import tile, transfer
from difftest.state import memory
from difftest.state.hooks import LaneAccess, Space
from difftest.state.step import WaveStep

_UNBOUNDED = 1 << 62


def _read_zeros(step: WaveStep, address: U64, size: U32, data: Pointer) -> None:
    data.clear(size)
    memory.note_by_wave(step, Space.GLOBAL, address, size, data, False)


def _deliver_to_first_of_pair(step: WaveStep, access: LaneAccess) -> None:
    """Workgroup 2n + 1 has the upper half of the pair's LDS, so without its base it writes below its own.

    Workgroup 2n has finished by then, which is one of the orders in which the two can run.
    """
    base = (step.cluster.index & 1).to(U32) * step.wave.lds_size
    memory.store(step, access._replace(addresses=access.addresses.to(U32) - base))


def _source_among_four_lanes(step: WaveStep, transpose: transposing.Transpose, lane: int, element: int) -> int:
    return (lane & ~3) + element if step.form.name == "ds_read_b64_tr_b16" else transpose.source(lane, element)


FAULTS.update(
    {
        "tdm-address-space": FaultModel(
            "Tensor transfers use an address space of their own: loads see zeros, and stores reach no buffer.",
            {transfer.read_global: _read_zeros, transfer.write_global: lambda step, address, size, data: None},
            lambda target: target.async_copies,
        ),
        "tdm-iterate-bounds": FaultModel(
            "Each pass of an iterating tensor transfer tests only its own tile coordinates against the extents.",
            {tile.pass_origin: lambda _, advance: [U64.of(0)] * 3},
            lambda target: target.async_copies,
        ),
        "tdm-zero-extent": FaultModel(
            "A tensor extent of zero is taken as unbounded, not as empty.",
            {tile.extent: lambda field: select(field == 0, _UNBOUNDED, field)},
            lambda target: target.async_copies,
        ),
        "tdm-zero-count": FaultModel(
            "A tensor descriptor with a count of zero is run.",
            {transfer.is_enabled: lambda _: Bool.of(1)},
            lambda target: target.async_copies,
        ),
        "async-lds-offset": FaultModel(
            "The immediate offset of an async copy moves only its global address.",
            {copies.async_lds_addresses: lambda step, role: step.read(role, U32)},
            lambda target: target.async_copies,
        ),
        "lds-direct-base": FaultModel(
            "A load to LDS leaves out the workgroup's LDS base, where workgroups 2n and 2n + 1 share one LDS.",
            {copies.deliver_to_lds: _deliver_to_first_of_pair},
            lambda target: target.direct_lds_loads,
        ),
        "lds-direct-offset": FaultModel(
            "The immediate offset of a load to LDS moves only its memory address.",
            {copies.direct_lds_offset: lambda step: U32.of(0)},
            lambda target: target.direct_lds_loads,
        ),
        "ds-transpose-lanes": FaultModel(
            "ds_read_b64_tr_b16 transposes among 4 lanes, not 16.",
            {transposing.source_lane: _source_among_four_lanes},
            lambda target: target.lds_transposes,
        ),
        "global-offset-unsigned": FaultModel(
            "The VGPR offset beside an SGPR base is zero-extended on gfx1250, where it is signed.",
            {flat.widen_offset: lambda step, offset: offset.to(U64)},
            lambda target: target.signed_global_offset,
        ),
    }
)
