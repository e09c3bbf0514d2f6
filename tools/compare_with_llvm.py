"""Compares our text with LLVM's for every opcode: `python -m tools.compare_with_llvm STEPS [TARGET...]`.

Each form takes a random walk. A step rewrites one field, or flips any bit, and stands if LLVM still accepts the word.
"""

import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import product
from operator import and_

from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.encoder import encode
from difftest.isa.encodings import encodings_of
from difftest.isa.encodings.layout import role_of
from difftest.isa.instruction import Family, Instruction, Kind
from difftest.isa.opcodes import Opcode, all_forms, find_form, form_of
from difftest.isa.printer import format_instruction
from difftest.isa.targets import TARGETS, Generation, Target
from tools.generate_opcodes import seed_word
from tools.llvm_disassembler import Disassembler

WORD_BYTES = 24

_SPECIAL_CODES = (106, 107, 108, 124, 125, 126, 127, 128, 193, 208, 235, 240, 242, 247, 248, 253, 254, 255, 255, 255)
_LITERALS = (0, 1, 64, 65, 0x3C00, 0x3F80, 0x3118, 0xFFF0, 0xFFFF, 0x3C003C00, 0x3F800000, 0x3FF00000, 0xFFFFFFF0)
_LANES = re.compile(r"(dpp8|quad_perm):\S+|\.[lh]| op_sel:\S+")
_HALVES = re.compile(r"(?<=\d)\.[lh]| op_sel:\S+")

# LLVM assembles these, but they mean nothing to a compute kernel on the target.
_MEANINGLESS = re.compile(
    r"src_pops_exiting_wave_id|src_lds_direct"
    r"|src_.* is not a scalar register"  # a read-only source where only a register can be
    r"|lit.* cannot take a 64-bit literal"  # only 4-byte encodings have one
    r"|lit64.*lit\(.* cannot take a 32-bit literal"  # an instruction has one literal, and so one size of it
    r"|scale_offset.* for gfx12(?!50|-5).* reserved bit"  # it came with gfx1250
    r"|_dpp.* cannot take a 32-bit literal"  # the DPP word stands in its place
)


class Comparison:
    def __init__(self, target: Target, wave_size: int) -> None:
        self.target, self.wave_size = target, wave_size
        self.counts: Counter[str] = Counter()
        self.differences: list[str] = []
        self._refused: set[str] = set()
        self._plain = Disassembler(target, wave_size)
        self._true16 = Disassembler(target, wave_size, _true16_feature(target))

    def llvm(self, code: bytes) -> tuple[str, int] | None:
        """What llvm-objdump prints, except where it would hide the high half of a register."""
        plain, true16 = self._plain(code), self._true16(code)
        if plain is None or true16 is None:
            return true16
        return true16 if "op_sel" not in plain[0] and re.search(r"\.h|op_sel", true16[0]) else plain

    def check(self, code: bytes) -> None:
        """`code` is one that LLVM accepts."""
        text, size = self.llvm(code) or ("", 0)
        try:
            instruction = decode(code, 0, self.target, self.wave_size)
        except UndecodableError:
            self.counts["refused"] += 1
            self._refused.add(text)
            return
        if instruction.family == Family.GRAPHICS:
            text = text.split()[0]
        encode(instruction, self.target, self.wave_size)
        ours = format_instruction(instruction, self.target, self.wave_size)
        outcome = "equal" if (ours, instruction.size) == (text, size) else self._fault_of_llvm(code, instruction, ours)
        self.counts[outcome or "different"] += 1
        if not outcome:
            self.differences.append(f"{code[:size].hex()}:\n   {text} ({size})\n   {ours} ({instruction.size})")

    def check_refusals(self) -> None:
        """We may refuse a word that LLVM prints only if LLVM's assembler never makes that word."""
        for text, code in assemble(self.target, self.wave_size, sorted(self._refused)):
            try:
                decode(code, 0, self.target, self.wave_size)
            except UndecodableError as error:
                if not _MEANINGLESS.search(f"{text}: {error}"):
                    self.differences.append(f"{text}: {error}")

    def _fault_of_llvm(self, code: bytes, instruction: Instruction, ours: str) -> str | None:
        text, _ = self.llvm(code) or ("", 0)
        true16_text, _ = self._true16(code) or ("", 0)
        modifiers, src1 = instruction.modifiers, instruction.operands.get("src1")
        if 128 <= modifiers.get("dpp8", modifiers.get("dpp_ctrl", 0)) <= 255 and _LANES.sub("", ours) == _LANES.sub(
            "", text
        ):
            return "LLVM takes a DPP control for an operand code"
        if "fmac" in instruction.name and "_dpp" in ours and src1 and src1.kind == Kind.INLINE:
            return "LLVM prints the code of a constant"
        if re.sub(r"(, vcc\w*)\|", r"|\1", text) == ours:
            return "LLVM closes an absolute value after vcc"
        if not self.target.unified_registers and "atomic" in ours and re.sub(r"\ba(?=[\d[])", "v", text) == ours:
            return "LLVM reads the AGPR bit of a later target"
        if "op_sel" in modifiers and _HALVES.sub("", ours) in (text, true16_text):
            return "LLVM drops op_sel"
        if ".l" in text and text.replace(".l", "") == ours:
            shown = {role_of(key) for key in form_of(instruction, self.target).shape.modifiers}
            tidy = instruction._replace(modifiers={key: modifiers[key] for key in modifiers.keys() & shown})
            if self.llvm(encode(tidy, self.target, self.wave_size)) == (ours, instruction.size):
                return "LLVM prints .l because of an unused bit"
        return None


def _true16_feature(target: Target) -> str:
    return "+real-true16" if target.true16 else ""


def assemble(target: Target, wave_size: int, lines: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Those of the lines that llvm-mc accepts, as it prints them, with their code."""
    features = f"+wavefrontsize{wave_size},{_true16_feature(target)}".rstrip(",")
    command = [
        "llvm-mc-22",
        "-triple=amdgcn-amd-amdhsa",
        f"-mcpu={target.assembled_as or target.name}",
        f"-mattr={features}",
        "-show-encoding",
    ]
    output = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=False)
    if output.returncode not in (0, 1):
        raise RuntimeError(output.stderr[-2000:])
    for text, encoding in re.findall(r"\t(.*?)\s*; encoding: \[([0-9a-fx,]+)\]", output.stdout):
        yield text, bytes(int(byte, 16) for byte in encoding.split(","))


def _step(word: int, form: Opcode, rng: random.Random) -> int:
    encoding = form.encoding
    fields = [*encoding.modifiers.values(), *encoding.alternatives.values()]
    fields += [encoding.slots[operand.key].bits for operand in form.shape.operands if operand.dwords] * 2
    choice = rng.random()
    if choice < 0.15 or not fields:
        return word ^ 1 << rng.randrange(8 * encoding.size)
    if choice < 0.25:
        literal = rng.choice((rng.choice(_LITERALS), rng.choice(_LITERALS) << 32, rng.getrandbits(64)))
        return word & (1 << 8 * encoding.size) - 1 | literal << 8 * encoding.size
    bits = rng.choice(fields)
    anything = rng.getrandbits(bits.width)
    value = rng.choice((anything, anything & ~3, anything & rng.getrandbits(bits.width), rng.choice(_SPECIAL_CODES), 0))
    return word & ~bits.mask | bits.write(value)


def random_walks(comparison: Comparison, steps: int, seed: int = 0) -> Iterator[bytes]:
    """Words that LLVM accepts: for each form, a plain one and those that `steps` changes lead to."""
    target = comparison.target
    rng = random.Random(f"{target.name} {comparison.wave_size} {seed}")
    for form in all_forms(target):
        if form.encoding.name.startswith("vopd") and comparison.wave_size != 32:
            continue
        comparison.counts["forms"] += 1
        word = seed_word(target, form)
        fixed = form.encoding.mask | form.encoding.opcode.mask
        for step in range(steps + 1):
            stepped = _step(word, form, rng) & ~fixed | word & fixed if step else word
            code = stepped.to_bytes(WORD_BYTES, "little")
            text, size = comparison.llvm(code) or ("", 0)
            is_same_form = size >= form.encoding.size and form.name in text.replace("v_dual_", "v_")
            if is_same_form and (stepped != word or not step):
                word = stepped
                yield code


def missing_opcodes(comparison: Comparison, tries: int) -> set[str]:
    """What LLVM makes of random words with opcodes that our table lacks. There should be nothing."""
    target = comparison.target
    rng = random.Random(target.name)
    found = set()
    for encoding in encodings_of(target.generation):
        if encoding.halves:
            continue
        fixed = encoding.mask | encoding.opcode.mask
        unknown = (opcode for opcode in range(1 << encoding.opcode.width) if not find_form(target, encoding, opcode))
        for opcode, attempt in product(unknown, range(tries)):
            noise = reduce(and_, (rng.getrandbits(8 * encoding.size) for _ in range(1 + attempt % 4)))
            code = (encoding.match | encoding.opcode.write(opcode) | noise & ~fixed).to_bytes(WORD_BYTES, "little")
            is_gfx9_word = target.generation > Generation.GFX9 and code[3] == 0xD3  # LLVM reads v_fma_mix there
            # An opcode without sources has no SDWA or DPP form, and LLVM then reads only the plain one's bytes.
            if not is_gfx9_word and (accepted := comparison.llvm(code)) and accepted[1] >= encoding.size:
                try:
                    decode(code, 0, target, comparison.wave_size)
                except UndecodableError as error:
                    if "has no opcode" in str(error):
                        found.add(f"{accepted[0].split()[0]}: {error}")
    return found


def compare(target: Target, wave_size: int, steps: int, seed: int = 0) -> Comparison:
    comparison = Comparison(target, wave_size)
    for code in random_walks(comparison, steps, seed):
        comparison.check(code)
    comparison.check_refusals()
    comparison.differences += sorted(missing_opcodes(comparison, steps))
    return comparison


def main(steps: str, *names: str) -> int:
    status = 0
    for target in (TARGETS[name] for name in names or TARGETS):
        for wave_size in target.wave_sizes:
            comparison = compare(target, wave_size, int(steps))
            print(f"{target.name} wave{wave_size}: {dict(comparison.counts)}", *comparison.differences[:20], sep="\n")
            status |= bool(comparison.differences)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
