"""However unlike the two producers are, no innocent instruction is proved guilty and no wrong output agrees."""

import random
import re

import pytest
from msgspec.structs import replace

from difftest import compare
from difftest.trace.header import Filter
from tests.analysis.toy import ENTRY, EXCHANGE, Toy, as_trace
from tests.trials import SEED

LINES = [line.strip() for line in EXCHANGE.strip().splitlines()]
HARD_SEEDS = [757, 2883]  # shifted builds in which a branch came or went
TRIALS = 120  # for each DIFFTEST_SEED


def mutated(line, generator):
    numbers = list(re.finditer(r"(?<=[ vs])\d+\b", line))
    if not numbers or generator.random() < 0.25:
        return generator.choice(["s_nop 0", "s_barrier", "s_branch 1", "s_endpgm", "v_mov_b32 v4, 1"])
    number = generator.choice(numbers)
    return f"{line[: number.start()]}{int(number[0]) ^ 1 << generator.randrange(4)}{line[number.end() :]}"


def output_of(toy):
    return [toy.memory[toy.regions[2].address + offset] for offset in range(0, 1024, 4)]


@pytest.mark.parametrize("seed", [*range(SEED * TRIALS, (SEED + 1) * TRIALS), *HARD_SEEDS])
def test_an_unlike_producer_with_one_fault(seed):
    generator = random.Random(seed)

    def sometimes():
        return generator.random() < 0.3

    lines = list(LINES)
    place = generator.choice([nth for nth, line in enumerate(lines[:-1]) if not line.endswith(":")])
    corrupting = generator.random() < 0.5
    lines[place] = lines[place] if corrupting else mutated(lines[place], generator)
    padded = list(lines)
    padding = generator.randrange(len(lines)) if sometimes() else None
    if padding is not None:
        padded.insert(padding, "s_nop 1")
    pc = ENTRY + 4 * sum(not line.endswith(":") for line in lines[:place])
    other_pc = pc + 4 * (padding is not None and padding <= place)

    options = {"reverse": sometimes(), "limit": 1000}
    options |= {"garbage": 0x5A5A0} if sometimes() else {}
    options |= {"base": 0x7000000} if sometimes() else {}
    options |= {"corrupt": (1, generator.randrange(4), other_pc, generator.randrange(32))} if corrupting else {}
    if sometimes():
        low = ENTRY + 4 * generator.randrange(20)
        options["filter"] = generator.choice([Filter(waves=(0, 2)), Filter(pcs=((low, low + 24),))])
    clean, faulty = Toy(), Toy("\n".join(padded) + "\ns_endpgm", **options)
    other = faulty.trace()
    if sometimes():
        other = as_trace(replace(faulty.header, sequential=False), generator.sample(faulty.rows, len(faulty.rows)))

    for side, traces in enumerate([(clean.trace(), other), (other, clean.trace())]):
        verdict = compare(*traces)
        if verdict.verdict == "agree" and "filter" not in options:
            assert output_of(clean) == output_of(faulty)
        if (found := verdict.divergence) and found.certainty == "proved":
            assert found.pc == (pc, other_pc)[side ^ (found.only_on or 0)], (
                verdict.summary,
                lines[place],
                padding,
                options,
            )
