"""What the system, its CPU and its one GPU say of themselves. Attributes are numbered as in hsa.h and hsa_ext_amd.h."""

import os
import struct
import time
from collections.abc import Mapping

from difftest.errors import UnsupportedError
from difftest.hosts.hsa.arena import Arena
from difftest.hosts.hsa.memory import CPU, GPU, POOLS, Memory
from difftest.hosts.hsa.process import Process, Word, iterate, serves
from difftest.hosts.hsa.protocol import Status, StatusError
from difftest.hosts.parts import product_of
from difftest.isa.targets import Target
from difftest.machine.start import MAX_WORKGROUP_SIZE

Attributes = Mapping[int, tuple[object, ...]]  # each a layout for `struct`, and its values

LARGEST_QUEUE = 1 << 17  # packets
_ISA = 0x30
_TICKS = 10**9  # in a second
_PAGE = 4096
_PCIE = 2
# HIP has no pitch for hipMallocPitch without this extension. With limits of zero, it still offers no images.
_IMAGES, _IMAGE_LIMITS, _WORDS_OF_IMAGE_LIMITS = 2, 0x3000, (1, 1, 1, 2, 2, 2, 2, 3, 1, 1, 1, 1)


def answer(process: Process, attributes: Attributes, attribute: int, out: int) -> None:
    if attribute not in attributes:
        raise UnsupportedError(f"attribute {attribute:#x}")
    layout, *values = attributes[attribute]
    process.pack(str(layout), out, *values)


class Agents:
    def __init__(self, process: Process, arena: Arena, memory: Memory, target: Target) -> None:
        self._process, self._arena, self._memory, self._target = process, arena, memory, target
        self._product, self._texts = product_of(target), dict[int, int]()
        features = ":sramecc+" * target.sram_ecc + ":xnack-" * target.xnack
        self._isa = f"amdgcn-amd-amdhsa--{target.name}{features}".encode()

    @serves("system_get_info")
    def _system_info(self, attribute: Word, out: int) -> None:
        attributes: Attributes = {
            0: ("H", 1),
            1: ("H", 1),
            0x207: ("H", 1),
            0x208: ("H", 7),  # versions
            2: ("Q", time.monotonic_ns()),
            3: ("Q", _TICKS),
            4: ("Q", 2**64 - 1),
            5: ("I", 0),
            6: ("I", 1),
            7: ("128x",),  # little-endian, 64 bits, and no extensions
            **dict.fromkeys(range(0x201, 0x207), ("?", False)),  # no SVM, dma-buf, virtual memory or XNACK
        }
        answer(self._process, attributes, attribute, out)

    @serves("iterate_agents")
    def _iterate(self, function: int, data: int) -> int:
        return iterate(function, [CPU, GPU], data)

    @serves("agent_get_info")
    def _info(self, agent: int, attribute: Word, out: int) -> None:
        if agent not in (CPU, GPU):
            raise StatusError(Status.INVALID_AGENT)
        is_gpu, target, product, now = agent == GPU, self._target, self._product, time.monotonic_ns()
        largest, units = MAX_WORKGROUP_SIZE * is_gpu, product.compute_units if is_gpu else os.cpu_count()
        words = {
            2: is_gpu,
            3: 1,
            4: not is_gpu,
            5: 2,
            23: 4,  # features, machine model, profile and rounding
            6: target.wave_sizes[0] * is_gpu,
            8: largest,
            10: 2**32 - 1,
            11: 32,  # sizes
            12: 128,
            13: 64,
            14: LARGEST_QUEUE,
            15: 0,  # queues
            16: is_gpu,
            17: is_gpu,
            0xA004: is_gpu,
            0xA112: is_gpu,  # node and kind
            0xA000: product.pci_id * is_gpu,
            0xA006: 0x100 * is_gpu,
            0xA00F: 0,
            0xA012: 0,  # on the bus
            0xA002: units,
            0xA014: units,
            0xA00A: product.waves,
            0xA00B: product.simds,
            0xA111: product.dies,
            0xA001: 128,
            0xA003: 2000,
            0xA007: 4096,
            0xA008: 1300,
            0xA00C: 8,
            0xA00D: 1,  # a stand-in's speeds
            0xA10A: 2,
            0xA10B: 0,
            0xA110: 0,  # copy engines and IOMMU
        }
        attributes: Attributes = {
            **{number: ("I", word) for number, word in words.items()},
            0: ("64s", target.name.encode() if is_gpu else b"CPU"),
            1: ("64s", b"AMD" if is_gpu else b"CPU"),
            0xA009: ("64s", product.name.encode() if is_gpu else b"CPU"),
            0xA011: ("21s", b"GPU-00000000d1ff7e57" if is_gpu else b"CPU-XX"),
            7: ("3H", *[largest] * 3),
            9: ("3I", 2**31 - 1, *[2**16 - 1] * 2),
            18: ("4I", 1 << 15, 1 << 22, 0, 0),
            19: ("Q", _ISA * is_gpu),
            20: ("B127x", _IMAGES * is_gpu),
            **{_IMAGE_LIMITS + nth: (f"{4 * words}x",) for nth, words in enumerate(_WORDS_OF_IMAGE_LIMITS)},
            21: ("H", 1),
            22: ("H", 1),
            24: ("?", is_gpu),
            0xA00E: ("16x",),
            0xA114: ("8x",),
            0xA115: ("8x",),
            0xA113: ("Q", CPU),
            0xA010: ("?", is_gpu),
            0xA013: ("?", False),  # cooperative queues, and direct access by the host
            0xA015: ("Q", self._memory.available),
            0xA016: ("Q", _TICKS // 10),
            0xA116: ("Q", 1 << 32),
            0xA117: ("Q", 1 << 32),
            0xA118: ("4Q", now, now, now, _TICKS),
        }
        answer(self._process, attributes, attribute, out)

    @serves("agent_iterate_isas")
    def _iterate_isas(self, agent: int, function: int, data: int) -> int:
        return iterate(function, [_ISA] * (agent == GPU), data)

    @serves("isa_get_info_alt")
    def _isa_info(self, _isa: int, attribute: Word, out: int) -> None:
        answer(self._process, {0: ("I", len(self._isa)), 1: (f"{len(self._isa)}s", self._isa)}, attribute, out)

    @serves("system_extension_supported")
    def _has_extension(self, _extension: Word, _major: Word, _minor: Word, out: int) -> None:
        self._process.pack("?", out, False)

    @serves("agent_extension_supported")
    def _agent_has_extension(self, _extension: Word, _agent: int, _major: Word, _minor: Word, out: int) -> None:
        self._process.pack("?", out, False)

    @serves("system_get_major_extension_table")
    def _extension_table(self) -> Status:
        """HIP asks for the loader's without asking whether it exists, and does without."""
        return Status.ERROR

    @serves("status_string")
    def _status_string(self, status: Word, out: int) -> None:
        name = next((each.name for each in Status if each.value == status), f"{status:#x}")
        if status not in self._texts:
            self._texts[status] = self._arena.take(64)
            self._arena.pack("64s", self._texts[status], f"HSA_STATUS_{'ERROR_' * bool(status)}{name}".encode())
        self._process.pack("Q", out, self._texts[status])

    @serves("amd_agent_iterate_memory_pools")
    def _iterate_pools(self, agent: int, function: int, data: int) -> int:
        return iterate(function, [handle for handle, pool in POOLS.items() if pool.owner == agent], data)

    @serves("amd_memory_pool_get_info")
    def _pool_info(self, handle: int, attribute: Word, out: int) -> None:
        pool = self._memory.pool(handle)
        size, granule = (self._memory.capacity, _PAGE) if pool.flags else (self._target.lds_bytes, 0)
        attributes: Attributes = {
            0: ("I", 0 if pool.flags else 3),
            1: ("I", pool.flags),
            17: ("I", pool.owner == GPU),
            2: ("Q", size),
            16: ("Q", size),
            5: ("?", bool(pool.flags)),
            15: ("?", pool.owner == CPU),
            **dict.fromkeys((6, 7, 18), ("Q", granule)),
        }
        answer(self._process, attributes, attribute, out)

    @serves("amd_agent_memory_pool_get_info")
    def _link_info(self, agent: int, handle: int, attribute: Word, out: int) -> None:
        """The host cannot reach device memory, as on a GPU without a large BAR, so the checks see every write to it."""
        owner = self._memory.pool(handle).owner
        access = 1 if agent == owner else 2 if owner == CPU else 0  # by default, once allowed, and never
        link = struct.pack("<4I3?x2I", 0, 0, 0, 0, True, True, True, _PCIE, 20)
        answer(self._process, {0: ("I", access), 1: ("I", agent != owner), 2: ("28s", link)}, attribute, out)

    @serves("amd_memory_copy_engine_status", "amd_memory_get_preferred_copy_engine")
    def _copy_engines(self, _to: int, _from: int, out: int) -> None:
        self._process.pack("I", out, 0b11)

    @serves("amd_queue_set_priority", "amd_queue_cu_set_mask", "amd_agent_set_async_scratch_limit")
    def _tune(self) -> None:
        """These change only how fast kernels run."""

    @serves("amd_profiling_set_profiler_enabled", "amd_profiling_async_copy_enable", "amd_coherency_set_type")
    def _switch(self) -> None:
        """Times are always kept, and memory is always coherent."""
