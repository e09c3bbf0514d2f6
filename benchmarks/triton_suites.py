"""A pytest plugin that runs a seeded sample of someone's Triton tests, within limits, and records each outcome.

    pytest -p benchmarks.triton_suites --difftest-target gfx950 --results out.jsonl --sample 300 THEIR_TESTS
    python -m benchmarks.triton_suites out.jsonl

The sample takes one parameter set of each test function, then a second of each, and so on. A test that passes a limit
is ended, and recorded as too large. A second run goes on where the first stopped.
"""

import json
import math
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from itertools import zip_longest
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
import pytest
from _pytest.runner import runtestprotocol


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--results", type=Path, required=True)
    parser.addoption("--sample", type=int, default=300, help="How many tests, over all parts.")
    parser.addoption("--sample-seed", type=int, default=0)
    parser.addoption("--smallest", type=float, default=1, help="Draw from this share of each function's sizes.")
    parser.addoption("--part", default="0/1", help="K/N runs every Nth test of the sample.")
    parser.addoption("--passed-in", type=Path, help="In place of a sample, the tests that passed in these results.")
    parser.addoption("--most-seconds", type=float, default=10, help="Of CPU time, for a test.")
    parser.addoption("--most-megabytes", type=float, default=500, help="That a test may add to the process.")


def _read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _size(item: pytest.Item) -> int:
    """The product of the integers among its parameters."""

    def product(value: Any) -> int:
        if isinstance(value, list | tuple):
            return math.prod(map(product, value))
        return max(value, 1) if isinstance(value, int) else 1

    return product(list(item.callspec.params.values())) if hasattr(item, "callspec") else 1


def _sample(items: list[pytest.Item], options: Any) -> list[pytest.Item]:
    if options.passed_in:
        passed = {each["test"] for each in _read(options.passed_in) if each["outcome"] == "passed"}
        return [item for item in items if item.nodeid in passed]
    functions = defaultdict(list)
    for item in items:
        functions[item.nodeid.partition("[")[0]].append(item)
    for name, group in functions.items():
        random.Random(f"{options.sample_seed} {name}").shuffle(group)
        largest = sorted(map(_size, group))[math.ceil(len(group) * options.smallest) - 1]
        group[:] = [item for item in group if _size(item) <= largest]
    names = sorted(functions, key=lambda name: random.Random(f"{name} {options.sample_seed}").random())
    drawn = [item for row in zip_longest(*map(functions.get, names)) for item in row if item][: options.sample]
    part, parts = map(int, options.part.split("/"))
    print(f"\nThe sample has {len(drawn):,} of {len(items):,} tests, from {len(functions):,} functions.")
    return drawn[part::parts]


def _work(items: list[pytest.Item], pipe: Connection) -> None:
    for item in items:
        started = time.process_time()
        reports = runtestprotocol(item, log=False)
        report = next((each for each in reports if not each.passed), reports[0])
        outcome = getattr(report, "difftest_verdict", None) or report.outcome
        launches = sum(getattr(each, "difftest_launches", 0) for each in reports)
        seconds = round(time.process_time() - started, 4)
        pipe.send({"outcome": outcome, "launches": launches, "seconds": seconds, "why": report.longreprtext[-8000:]})


def _own_bytes(worker: psutil.Process) -> int:
    memory = worker.memory_info()
    return int(memory.rss - memory.shared)


def _await(pipe: Connection, worker: psutil.Process, options: Any) -> dict[str, Any]:
    started, held = sum(worker.cpu_times()[:2]), _own_bytes(worker)
    while not pipe.poll(0.05):
        seconds, megabytes = sum(worker.cpu_times()[:2]) - started, (_own_bytes(worker) - held) / 1e6
        if seconds > options.most_seconds or megabytes > options.most_megabytes:
            return {"outcome": "too large", "seconds": seconds, "why": f"{seconds:.1f} s, {megabytes:.0f} MB"}
    try:
        return dict(pipe.recv())
    except EOFError:
        return {"outcome": "crashed", "seconds": 0, "why": ""}


def pytest_runtestloop(session: pytest.Session) -> bool:
    options = session.config.option
    done = {each["test"] for each in _read(options.results)}
    items = [item for item in _sample(session.items, options) if item.nodeid not in done]
    while items:
        ours, theirs = Pipe(duplex=False)
        if not (worker := os.fork()):
            try:
                _work(items, theirs)
            finally:
                os._exit(0)
        theirs.close()
        outcome = ""
        while items and outcome not in ("too large", "crashed"):
            result = {"test": items.pop(0).nodeid} | _await(ours, psutil.Process(worker), options)
            outcome = result["outcome"]
            with options.results.open("a") as file:
                print(json.dumps(result), file=file)
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
    return True


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        results = _read(Path(argument))
        tally = ", ".join(f"{n:,} {name}" for name, n in Counter(each["outcome"] for each in results).most_common())
        print(f"{argument}: {tally}; {sum(each['seconds'] for each in results):.1f} s")
