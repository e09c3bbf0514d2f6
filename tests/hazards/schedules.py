"""Runs a workload as unkind hardware might, sharing nothing with the checks.

Every result arrives at the last moment that the waits allow, and the waves of a workgroup run in a strict order of
priority. An instruction is put off by keeping a copy of its wave, on which it runs later.
"""

import ctypes
import random
import re
import struct
from collections import defaultdict
from functools import cache

import numpy as np

from difftest.isa.decoder import decode
from difftest.isa.instruction import EXEC, NULL, Kind
from difftest.isa.printer import format_instruction
from difftest.isa.targets import Generation
from difftest.jit.control import call, finish, when
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import U64
from difftest.machine.execution import execute
from difftest.machine.instrumentation import Instrument
from difftest.machine.lowering import banked_operands
from difftest.machine.monitoring import Monitor
from difftest.machine.settings import Settings
from difftest.state import flow
from difftest.state.records import FIRST_AGPR, NEVER, VECTOR_FILE, Exit, WaveRecord

FUNCTION = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)
CALL = struct.Struct("<3Q")  # a handler, the number of an action, and the bytes to the next record
ACTIONS = []


@cache
def native_handlers():
    def ask_python(pointer, record):
        wave = WaveRecord(pointer)
        with when(call(wave.shadow, pointer, record) != 0):
            flow.leave(wave, Exit.YIELD, record)
        flow.run_record(wave, record + record.item(U64, 2))

    def stop(_: Pointer, __: Pointer):
        finish(0)

    return [native_function(f"schedule {body.__name__}", body, persistent=False) for body in (ask_python, stop)]


def calling(*action, skipped=b""):
    ACTIONS.append(action)
    return CALL.pack(native_handlers()[0], len(ACTIONS) - 1, CALL.size + len(skipped)) + skipped


@cache
def decoded(code, target, lanes):
    instruction = decode(code, 0, target, lanes)
    return instruction, format_instruction(instruction, target, lanes)


@cache
def counter_of(text, generation):
    is_split = generation >= Generation.GFX12
    for pattern, counter in [
        (r"\w*prefetch|buffer_gl", None),
        (r"tensor_", "tensorcnt"),
        (r"\w*_async_", "asynccnt"),
        (r"ds_", "dscnt" if is_split else "lgkmcnt"),
        (r"s_(buffer_)?load", "kmcnt" if is_split else "lgkmcnt"),
        (r"(global|buffer|scratch)_store", "storecnt" if is_split else "vscnt" if generation > 90 else "vmcnt"),
        (r"(global|buffer|scratch)_(load|inv)", "loadcnt" if is_split else "vmcnt"),
    ]:
        if re.match(pattern, text):
            return counter


def limits_of(text):
    """What a wait's text asks of each counter."""
    if text.startswith("s_waitcnt "):
        return {name: int(count) for name, count in re.findall(r"(\w+)\((\d+)\)", text)}
    names = re.findall(r"_([a-z]+cnt)", text.removeprefix("s_waitcnt").removeprefix("s_wait"))
    count = int(text.split()[-1], 0) if names else 0
    return dict(zip(reversed(names), (count & 0xFF, count >> 8), strict=False))


class Postponer(Instrument):
    def __init__(self, kernel):
        self.synchronisers = {}  # the text of each wait and barrier, by pc

    def records(self, block):
        first, *rest = map(self.surrounded, block)
        return b"", [calling("give_way") + first, *rest]

    def surrounded(self, placed):
        target, lanes = placed.context.configuration[:2]
        (instruction, text), record = decoded(bytes(placed.code), target, lanes), placed.record()
        if text.startswith("s_endpgm"):
            return calling("drain") + record
        if re.match(r"s_barrier(_wait|$)", text):
            self.synchronisers[placed.pc] = text
            return record + calling("give_way")
        if text.startswith("s_wait") and (limits := limits_of(text)):
            self.synchronisers[placed.pc] = text
            return calling("wait", limits)
        if not (counter := counter_of(text, target.generation)):
            return record
        operands = banked_operands(instruction, placed.context)
        result = None if "_async_" in text else operands.get("vdst") or operands.get("sdst")
        is_partial = "_d16" in text and not placed.context.configuration.sram_ecc
        bits = (0xFFFF0000 if "d16_hi" in text else 0xFFFF) if is_partial else 0xFFFFFFFF
        touches_lds = text.startswith("ds_") or "lds" in text
        most = 15 if (counter, target.generation) == ("lgkmcnt", Generation.GFX9) else 63
        later = record + struct.pack("<Q", native_handlers()[1])
        return calling("issue", counter, most, result, bits, touches_lds, text.startswith("s_"), skipped=later)


class Schedule(Monitor):
    instrument = Postponer

    def __init__(self, last_wave_first):
        self.last_wave_first, self.has_faulted, self.errors = last_wave_first, False, []
        self.pending, self.clusters = defaultdict(lambda: defaultdict(list)), {}
        self.callback = FUNCTION(self.serve)

    def attach(self, cluster):
        self.launch = cluster.launch
        for wave in cluster.waves:
            wave.shadow = ctypes.cast(self.callback, ctypes.c_void_p).value
            self.clusters[ctypes.addressof(wave)] = cluster

    def serve(self, wave, record):
        name, *arguments = ACTIONS[ctypes.c_uint64.from_address(record + 8).value]
        try:
            return int(bool(getattr(self, name)(wave, record, *arguments)))
        except Exception as error:  # ctypes would only print it
            self.errors.append(error)
            return 0

    def give_way(self, wave, _):
        waves, index = self.clusters[wave].waves, WaveRecord.at(wave).index
        return any(
            other.awaited_count != NEVER and ctypes.c_uint64.from_address(other.awaited).value >= other.awaited_count
            for other in (waves[index + 1 :] if self.last_wave_first else waves[:index])
        )

    def words(self, wave):
        return self.clusters[wave].bytes_at(wave, self.launch.shared.wave_stride).view(np.uint32)

    def issue(self, wave, record, counter, most, result, bits, touches_lds, is_scalar):
        """Global memory keeps a wave's accesses in order, so there only the result is late."""
        live, lanes = self.words(wave), self.launch.lanes
        copy, record = live.copy(), record + CALL.size

        def perform():
            self.has_faulted |= FUNCTION(ctypes.c_uint64.from_address(record).value)(copy.ctypes.data, record) != 0

        def complete():
            if touches_lds:
                perform()
            if result is None or result[:2] == (Kind.SGPR, NULL):
                return
            if is_scalar:
                live[result.number :][: result.dwords] = copy[result.number :][: result.dwords]
                return
            first = VECTOR_FILE // 4 + (result.number + FIRST_AGPR * (result.kind is Kind.AGPR)) * lanes
            ours, theirs = (each[first:][: result.dwords * lanes].reshape(-1, lanes) for each in (live, copy))
            active = np.unpackbits(copy[EXEC : EXEC + lanes // 32].view(np.uint8), bitorder="little")
            ours ^= (ours ^ theirs) & active * np.uint32(bits)

        if not touches_lds:
            perform()
        self.pending[wave][counter].append((is_scalar, complete))
        self.wait(wave, record, {counter: most})

    def wait(self, wave, _, limits):
        """Scalar loads may return in any order, so the latest goes first, and they let LDS overtake them."""
        for counter, most in limits.items():
            queue = self.pending[wave][counter]
            while len(queue) > most:
                queue.pop(next((place for place, (is_scalar, _) in enumerate(queue) if not is_scalar), -1))[1]()

    def monitor(self, checks):
        """It is its own check."""
        return self

    def drain(self, wave, record):
        self.wait(wave, record, dict.fromkeys(self.pending[wave], 0))


class Shuffler(Postponer):
    def records(self, block):
        return b"", [calling("give_way") + placed.record() for placed in block]


class Shuffle(Schedule):
    """Only the order of the waves changes, between blocks, so a run can be traced."""

    instrument = Shuffler

    def __init__(self, seed):
        super().__init__(False)
        self.generator = random.Random(seed)

    def give_way(self, wave, _):
        if self.generator.random() < (0.02 if WaveRecord.at(wave).index % 2 else 0.4):
            WaveRecord.at(wave).deadline = 0


def run_delayed(workload, last_wave_first, max_instructions=None):
    """Returns whether the run reached its end, and the waits and barriers that its last dispatch met."""
    schedule = Schedule(last_wave_first)
    outcome = execute(workload, Settings(arithmetic="fast", max_instructions=max_instructions, checks=[schedule]))
    assert not schedule.errors, schedule.errors[0]
    return not (outcome.findings or schedule.has_faulted), schedule.launch.translation.instrument.synchronisers
