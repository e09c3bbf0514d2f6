"""Random instructions with wild operands never reach host memory. DIFFTEST_SEQUENCES and DIFFTEST_SEED run more."""

import contextlib
import ctypes
import mmap
import os
import random
from collections import Counter

import numpy as np
import pytest

import difftest
from difftest.codeobject import load_code_object
from difftest.isa.instruction import Family
from difftest.isa.opcodes import all_forms
from difftest.isa.targets import Generation, target_named
from difftest.machine.dialect import dialect_of
from difftest.machine.execution import execute
from difftest.machine.lowering import Context
from difftest.machine.recorder import Recording
from difftest.machine.settings import Settings
from difftest.machine.start import start_mode
from difftest.machine.translator import configuration_of
from difftest.state.apertures import PRIVATE_APERTURE, SCRATCH_WINDOW, SHARED_APERTURE
from difftest.workload.model import Buffer, BufferPointer, Dispatch, Workload
from tests.semantics.bench import assemble
from tests.trials import SEED

SEQUENCES = int(os.environ.get("DIFFTEST_SEQUENCES", "100"))  # for each machine, with handlers
SHARES = {"handlers": 1, "recorded": 1 / 8, "fused": 1 / 100}  # the others take longer over a new sequence
ADDRESS, SIZE, CANARY = 0x5_0000_0000, 4 * mmap.PAGESIZE - 64, 0xC5
SLOT, SLOTS = 128, 250  # bytes for a sequence; sequences in a kernel
BATCH = 8  # workgroups in a launch, each with a sequence of its own
VGPRS = 16  # that start with random values; operands mostly name these
SETTINGS = Settings(threads=1, max_instructions=2000, keeps_images=False)


class Discard:
    def write(self, batch):
        batch.validate(full=True)


def guarded():
    """An array that ends at a page which nothing may touch, and the canary bytes before it."""
    memory = np.frombuffer(mmap.mmap(-1, 6 * mmap.PAGESIZE), np.uint8)
    for page in 0, 5:
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE), mmap.PAGESIZE, 0)
    inner = memory[mmap.PAGESIZE : -mmap.PAGESIZE]
    inner[:] = CANARY
    return inner[-SIZE:], inner[:-SIZE]


def random_instruction(rng, kernel, forms):
    """One that the engine takes. The rest would only end their sequences early."""
    while True:
        form = rng.choice(forms[rng.choice(list(forms))])
        encoding = form.encoding
        word = encoding.match | encoding.opcode.write(form.opcode) | rng.getrandbits(64) << 8 * encoding.size
        for slot in encoding.slots.values():
            is_source = slot.bits.width == 9
            code = rng.choice([rng.randrange(VGPRS) + 256 * is_source] * 3 + [4 * rng.randrange(8), rng.getrandbits(9)])
            word |= slot.bits.write(code) & ~encoding.mask
        for name, bits in encoding.modifiers.items():
            if name in ("offen", "idxen") or rng.random() < (0.4 if name.startswith(("offset", "simm")) else 0.03):
                word |= bits.write(rng.getrandbits(rng.choice([min(4, bits.width), bits.width])))
        code = word.to_bytes(32, "little")
        with contextlib.suppress(difftest.UnsupportedError):
            dialect = dialect_of(Context(configuration_of(kernel), start_mode(kernel), False))
            return code[: dialect.translate(code[:16]).size]


def random_registers(generator, count):
    """Pairs that are addresses in or near every kind of memory, among small, extreme and arbitrary words."""
    near = generator.choice([0, 8, 256, SIZE - 1024, SIZE - 16, SIZE - 3, SIZE, 2**32 - 4], count).astype(np.uint64)
    bases = np.array([ADDRESS] * 6 + [0, SHARED_APERTURE, PRIVATE_APERTURE, SCRATCH_WINDOW], np.uint64)
    words = (generator.choice(bases, count) + near).view(np.uint32)[:count]
    others = generator.choice([0, 1, 4, 64, SIZE, 0x20000, 0x31027000, 2**31, 2**32 - 1], count)
    words = np.where(generator.random(count) < 0.3, others, words)
    return np.where(generator.random(count) < 0.05, generator.integers(0, 2**32, count), words).astype(np.uint32)


def template(target, lanes):
    """Loads its registers from the first argument, and jumps to its workgroup's slot after the one in the second."""
    is_gfx9 = target.generation is Generation.GFX9
    word, pair, many = ("dword", "dwordx2", "dwordx16") if is_gfx9 else ("b32", "b64", "b512")
    lines = [f"s_load_{pair} s[40:41], s[0:1], 0", f"s_load_{word} s42, s[0:1], 8", f"v_lshlrev_b32 v{VGPRS}, 6, v0"]
    lines += [f"s_mul_i32 s43, {'ttmp9' if target.generation >= Generation.GFX12 else 's2'}, {SLOT}"]
    lines += ["s_add_u32 s42, s42, s43", "s_add_u32 s40, s40, s43"]
    lines += [f"global_load_{word} v{i}, v{VGPRS}, s[40:41] offset:{128 + 4 * i}" for i in range(VGPRS)]
    lines += [f"s_load_{many} s[{first}:{first + 15}], s[40:41], {4 * first}" for first in (0, 16)]
    lines += ["s_mov_b32 m0, s3", "s_getpc_b64 s[44:45]", "s_add_u32 s44, s44, s42", "s_setpc_b64 s[44:45]"]
    lines += [".long 0x600df00d", f".rept {SLOT * SLOTS // 4}", "s_endpgm", ".endr"]
    kernel = assemble(
        target.name, "\n".join(lines), lanes=lanes, vgprs=256, agprs=256 * target.accumulators, lds=4096, scratch=64
    )
    return kernel.code


def with_sequences(empty, sequences):
    elf = bytearray(empty.code_object.elf)
    first = elf.index((0x600DF00D).to_bytes(4, "little")) + 4
    for slot, sequence in enumerate(sequences):
        elf[first + slot * SLOT : first + slot * SLOT + len(sequence)] = sequence
    return load_code_object(bytes(elf)).kernels["bench"]


def endings_from(slot, count, kernel, items, buffers, recording):
    """Of those that one launch gets through: the first that does not finish ends it."""
    args = [BufferPointer("registers"), (12 + SLOT * slot).to_bytes(4, "little")]
    workload = Workload("random", buffers, [Dispatch(kernel, (count, 1, 1), (items, 1, 1), args)])
    try:
        findings = execute(workload, SETTINGS, recording=recording).findings
    except difftest.UnsupportedError:
        return ["refused"] if count == 1 else endings_from(slot, 1, kernel, items, buffers, recording)
    return ["finished"] * findings[0].workgroup[0] + [findings[0].kind] if findings else ["finished"] * count


@pytest.mark.parametrize("tier", SHARES)
@pytest.mark.parametrize(
    ("name", "lanes"), [("gfx90a", 64), ("gfx950", 64), ("gfx1100", 64), ("gfx1201", 32), ("gfx1250", 32)]
)
def test_random_sequences_stay_inside_the_guest(monkeypatch, name, lanes, tier):
    monkeypatch.setenv("DIFFTEST_TIER", tier)
    target, rng = target_named(name), random.Random(f"{name} {tier} {SEED}")
    generator, forms = np.random.default_rng(rng.getrandbits(32)), {}
    for form in all_forms(target):
        if form.encoding.family is not Family.GRAPHICS:
            forms.setdefault(form.encoding.family, []).append(form)
    # Compiling is what takes the time, so instructions recur, and fused sequences run again with other register values.
    empty = template(target, lanes)
    pool = [random_instruction(rng, empty, forms) for _ in range(min(SEQUENCES // 4, 600))]
    repeats = 8 if tier == "fused" else 1
    total = max(round(SEQUENCES * SHARES[tier]), 100 // repeats)
    (data, canary), endings = guarded(), Counter()
    recording = Recording(lambda header: contextlib.nullcontext(Discard())) if tier == "recorded" else None
    words = 32 + 2 * lanes * VGPRS + BATCH * SLOT // 4
    done = 0
    # A few sequences may all end alike by chance, so then there are more.
    while done < total * (1 if endings["finished"] and endings["out-of-bounds"] else 50):
        slots = min(total - done % total, SLOTS)
        done += slots
        kernel = with_sequences(empty, (b"".join(rng.choices(pool, k=rng.randint(2, 6))) for _ in range(slots)))
        stock = random_registers(generator, 4 * words)
        for _ in range(repeats):
            slot = 0
            while slot < slots:
                registers = stock[2 * rng.randrange(words) :][:words].copy()
                if rng.random() < 0.5:  # lanes that agree get further before they fault
                    registers[32:].reshape(-1, VGPRS)[:] = registers[32 : 32 + VGPRS]
                buffers = {"registers": Buffer(registers), "data": Buffer(data, ADDRESS)}
                items = rng.choice([lanes, lanes + 5])
                reached = endings_from(slot, min(slots - slot, BATCH), kernel, items, buffers, recording)
                endings.update(reached)
                slot += len(reached)
                assert (canary == CANARY).all()
    print(name, tier, f"{done} sequences:", dict(endings))
    assert endings["finished"] and endings["out-of-bounds"]
