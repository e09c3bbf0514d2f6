"""Runs many cases, on local processes or a dask cluster. A case that crashes its worker costs only itself."""

import os
import signal
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from difftest.errors import BadInputError, DifftestError
from difftest.machine.settings import usable_cores
from difftest.report.record import CRASHED, Case
from difftest.sweep.results import Result, ResultFile

_LARGEST_BATCH = 24
_BATCHES_IN_FLIGHT = 2  # for each worker
_CONNECT_SECONDS = 10


class Task(Protocol):
    """It must be picklable. Neighbours go to the same worker, so put those that share files side by side."""

    @property
    def key(self) -> str:
        """Equal keys mean equal results."""

    def describe(self) -> tuple[str, str]:
        """Its name, and the command that runs it alone."""

    def run(self) -> Result: ...


@dataclass(frozen=True, kw_only=True)
class Sweep:
    jobs: int | None = 1  # worker processes; 1 works in this process, and None takes every core
    scheduler: str | None = None  # the address of a dask scheduler
    results: Path | None = None  # a Parquet file
    resume: bool = False
    progress: Callable[[int, int, int], None] | None = None  # is told how many are done, have failed, and exist

    def workers(self, task_count: int) -> int:
        return max(1, min(self.jobs or usable_cores(), task_count))

    def threads_for_each(self, task_count: int) -> int:
        """Local workers share the cores out between them."""
        return 1 if self.scheduler else max(1, usable_cores() // self.workers(task_count))

    def run(self, tasks: Sequence[Task]) -> list[Result]:
        if self.resume and not self.results:
            raise BadInputError("--resume needs --results FILE, the file of the sweep to go on with")
        keys = [task.key for task in tasks]
        with ResultFile(self.results, self.resume) as file:
            done = {key: file.earlier[key] for key in keys if key in file.earlier}
            failed = sum(result.case.status == "failed" for result in done.values())
            for result in self._results([task for key, task in zip(keys, tasks, strict=True) if key not in done]):
                file.add(result)
                done[result.key] = result
                failed += result.case.status == "failed"
                if self.progress:
                    self.progress(len(done), failed, len(tasks))
            results = [done[key] for key in keys]
            file.finish(results)
        return results

    def _results(self, tasks: list[Task]) -> Iterator[Result]:
        workers = self.workers(len(tasks))
        if address := self.scheduler:
            return _distribute(tasks, lambda: _cluster(address))
        return map(_attempt, tasks) if workers == 1 else _distribute(tasks, lambda: _processes(workers))


IN_THIS_PROCESS = Sweep()


_Workers = tuple[Executor, int]


def _distribute(tasks: list[Task], start: Callable[[], AbstractContextManager[_Workers]]) -> Iterator[Result]:
    """A worker's death loses every batch in flight. Their cases then run one at a time, to find the one to blame."""
    waiting = deque(tasks)
    suspects: deque[Task] = deque()
    while waiting or suspects:
        with start() as (executor, workers):
            broken = False
            while suspects and not broken:
                task = suspects.popleft()
                future = _submit(executor, [task])
                broken = _was_lost(future)
                yield _crashed(task, "its worker process died") if broken else future.result()[0]
            running: dict[Future[list[Result]], list[Task]] = {}
            while running or (waiting and not broken):
                while waiting and not broken and len(running) < workers * _BATCHES_IN_FLIGHT:
                    size = max(1, min(_LARGEST_BATCH, len(waiting) // (2 * workers * _BATCHES_IN_FLIGHT)))
                    batch = [waiting.popleft() for _ in range(size)]
                    running[_submit(executor, batch)] = batch
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    batch = running.pop(future)
                    if _was_lost(future):
                        broken = True
                        suspects += batch
                    else:
                        yield from future.result()


def _submit(executor: Executor, batch: list[Task]) -> Future[list[Result]]:
    try:
        return executor.submit(_attempt_all, batch)
    except BrokenExecutor as error:
        lost: Future[list[Result]] = Future()
        lost.set_exception(error)
        return lost


def _was_lost(future: Future[list[Result]]) -> bool:
    return future.cancelled() or not isinstance(future.exception(), DifftestError | OSError | None)


def _attempt_all(batch: list[Task]) -> list[Result]:
    return [_attempt(task) for task in batch]


def _attempt(task: Task) -> Result:
    """Bad input and a full disk end the sweep."""
    try:
        return task.run()
    except (DifftestError, OSError):
        raise
    except Exception as error:
        traceback.print_exc()
        return _crashed(task, repr(error))


def _crashed(task: Task, cause: str) -> Result:
    name, command = task.describe()
    case = Case(name=name, status="unsupported", reason=f"{CRASHED}: {cause}", command=command)
    return Result(key=task.key, case=case, crashed=True)


@contextmanager
def _processes(count: int) -> Iterator[_Workers]:
    import multiprocessing  # a single case does not pay for these
    from concurrent.futures import ProcessPoolExecutor

    # Workers inherit this. Without it, numpy's BLAS starts a thread for every core in each of them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as executor:
        try:
            yield executor, count
        except BaseException:  # Ctrl-C must not wait for the batches in flight
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


@contextmanager
def _cluster(address: str) -> Iterator[_Workers]:
    try:
        from distributed import Client
    except ImportError:
        raise BadInputError(
            "--scheduler needs dask: install difftest with its extra, as in pip install '.[cluster]'"
        ) from None
    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise BadInputError(f"cannot reach a dask scheduler at {address}: {error}") from error
        yield client.get_executor(pure=False), max(1, sum(client.nthreads().values()))
