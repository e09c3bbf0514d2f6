"""Runs many cases, on local processes or a dask cluster. A case that crashes its worker costs only itself."""

import logging
import os
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from difftest.errors import BadInputError, DifftestError
from difftest.machine.settings import usable_cores
from difftest.report.record import CRASHED, Case
from difftest.sweep.results import Result, ResultFile

_LARGEST_BATCH = 24
_BATCHES_IN_FLIGHT = 2  # for each worker
_CONNECT_SECONDS = 10
_LOOK_SECONDS = 1.0
_WORKERLESS_SECONDS = 60.0  # a cluster that grows on demand needs a while


class Task(Protocol):
    """It must be picklable."""

    @property
    def key(self) -> str:
        """Equal keys mean equal results."""

    def describe(self) -> tuple[str, str]:
        """Its name, and the command that runs it alone."""

    def run(self) -> list[Result]:
        """One for each of its cases. It may choose later ones by how the earlier ones went."""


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

    def run(self, tasks: Sequence[Task], running_order: Sequence[Task] = ()) -> list[Result]:
        """Results are in the order of `tasks`. Neighbours in `running_order` share a worker, and so its caches."""
        if self.resume and not self.results:
            raise BadInputError("--resume needs --results FILE, the file of the sweep to go on with")
        keys = [task.key for task in tasks]
        with ResultFile(self.results, self.resume) as file:
            done = {key: file.earlier[key] for key in keys if key in file.earlier}
            failed = sum(map(_has_failed, done.values()))
            with closing(self._results([task for task in running_order or tasks if task.key not in done])) as arriving:
                for results in arriving:
                    file.add(results)
                    done[results[0].key] = results
                    failed += _has_failed(results)
                    if self.progress:
                        self.progress(len(done), failed, len(tasks))
            results = [result for key in keys for result in done[key]]
            file.finish(results)
        return results

    def _results(self, tasks: list[Task]) -> Generator[list[Result], None, None]:
        """Closing it ends the workers."""
        workers = self.workers(len(tasks))
        if address := self.scheduler:
            return _distribute(tasks, lambda: _cluster(address))
        return (_attempt(task) for task in tasks) if workers == 1 else _distribute(tasks, lambda: _processes(workers))


IN_THIS_PROCESS = Sweep()


def _has_failed(results: list[Result]) -> bool:
    return any(result.case.status == "failed" for result in results)


_Batch = Future[list[list[Result]]]


class _Workers(NamedTuple):
    executor: Executor
    count_now: Callable[[], int]

    def first_done(self, batches: Iterable[_Batch]) -> set[_Batch]:
        """A cluster may have no worker from the start, or lose its last."""
        since = None
        while not (done := wait(batches, _LOOK_SECONDS, FIRST_COMPLETED).done):
            if self.count_now():
                since = None
            elif since is None:
                since = time.monotonic()
                logging.getLogger(__name__).warning(
                    "The dask scheduler has no workers. Waiting %g s for one.", _WORKERLESS_SECONDS
                )
            elif time.monotonic() - since > _WORKERLESS_SECONDS:
                raise BadInputError("the dask scheduler has no workers; start some with `dask worker ADDRESS`")
        return done


def _distribute(
    tasks: list[Task], start: Callable[[], AbstractContextManager[_Workers]]
) -> Generator[list[Result], None, None]:
    """A worker's death loses every batch in flight. Their cases then run one at a time, to find the one to blame."""
    waiting = deque(tasks)
    suspects: deque[Task] = deque()
    while waiting or suspects:
        with start() as workers:
            broken = False
            while suspects and not broken:
                task = suspects.popleft()
                (future,) = workers.first_done([_submit(workers.executor, [task])])
                broken = _was_lost(future)
                yield _crashed(task, "its worker process died") if broken else future.result()[0]
            running: dict[_Batch, list[Task]] = {}
            while running or (waiting and not broken):
                room = max(1, workers.count_now()) * _BATCHES_IN_FLIGHT
                while waiting and not broken and len(running) < room:
                    size = max(1, min(_LARGEST_BATCH, len(waiting) // (2 * room)))
                    batch = [waiting.popleft() for _ in range(size)]
                    running[_submit(workers.executor, batch)] = batch
                for future in workers.first_done(running):
                    batch = running.pop(future)
                    if _was_lost(future):
                        broken = True
                        suspects += batch
                    else:
                        yield from future.result()


def _submit(executor: Executor, batch: list[Task]) -> _Batch:
    try:
        return executor.submit(_attempt_all, batch)
    except BrokenExecutor as error:
        lost: _Batch = Future()
        lost.set_exception(error)
        return lost


def _was_lost(future: _Batch) -> bool:
    return future.cancelled() or not isinstance(future.exception(), DifftestError | OSError | None)


def _attempt_all(batch: list[Task]) -> list[list[Result]]:
    return [_attempt(task) for task in batch]


def _attempt(task: Task) -> list[Result]:
    """Bad input and a full disk end the sweep."""
    try:
        return task.run()
    except (DifftestError, OSError):
        raise
    except Exception as error:
        traceback.print_exc()
        return _crashed(task, repr(error))


def _crashed(task: Task, cause: str) -> list[Result]:
    name, command = task.describe()
    case = Case(name=name, status="unsupported", reason=f"{CRASHED}: {cause}", command=command)
    return [Result(key=task.key, case=case, crashed=True)]


@contextmanager
def _processes(count: int) -> Iterator[_Workers]:
    import multiprocessing  # a single case does not pay for these
    from concurrent.futures import ProcessPoolExecutor

    # Workers inherit this. Without it, numpy's BLAS starts a thread for every core in each of them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, _become_worker) as executor:
        try:
            yield _Workers(executor, lambda: count)
        except BaseException:  # Ctrl-C must not wait for the batches in flight
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _become_worker() -> None:
    """The sweep's own process handles Ctrl-C. If that is killed, nothing else would end this one."""
    import multiprocessing

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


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
        yield _Workers(client.get_executor(pure=False), lambda: sum(client.nthreads().values()))
