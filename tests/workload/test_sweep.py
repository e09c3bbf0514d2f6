import multiprocessing
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from pyarrow import parquet

from difftest.errors import BadInputError
from difftest.report.record import Case
from difftest.sweep.results import Result
from difftest.sweep.workers import Sweep


@dataclass(frozen=True)
class Task:
    key: str
    log: Path
    misbehaviour: str = ""

    def describe(self):
        return self.key, f"run {self.key}"

    def run(self):
        with self.log.open("a") as log:
            print(self.key, file=log)
        if self.misbehaviour == "dies":
            os._exit(1)
        if self.misbehaviour:
            raise {"raises": ZeroDivisionError, "refuses": BadInputError, "interrupted": KeyboardInterrupt}[
                self.misbehaviour
            ]
        return [Result(key=self.key, case=Case(name=self.key, status="passed"), elements=1)]


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])  # so that workers can import Task
    return lambda count, **odd: [Task(f"t{n}", tmp_path / "log", odd.get(f"t{n}", "")) for n in range(count)]


def crashes(results):
    return {result.key: result.case.reason for result in results if result.case.status != "passed"}


def test_a_crash_costs_only_its_case(tasks):
    results = Sweep(jobs=2).run(tasks(60, t7="dies", t40="raises"))
    assert [result.key for result in results] == [f"t{n}" for n in range(60)]
    assert crashes(results) == {
        "t7": "difftest crashed: its worker process died",
        "t40": "difftest crashed: ZeroDivisionError()",
    }


def test_bad_input_in_a_worker_ends_the_sweep(tasks):
    with pytest.raises(BadInputError):
        Sweep(jobs=2).run(tasks(9, t3="refuses"))


def test_an_interruption_between_results_ends_the_workers_at_once(tasks):
    def interrupt(*_):
        raise KeyboardInterrupt

    others = multiprocessing.active_children()
    with pytest.raises(KeyboardInterrupt) as interruption:  # its traceback keeps the sweep's frames alive
        Sweep(jobs=2, progress=interrupt).run(tasks(60))
    assert interruption.traceback and set(multiprocessing.active_children()) <= set(others)


def test_an_interrupted_sweep_resumes(tasks, tmp_path):
    path = tmp_path / "results.parquet"
    with pytest.raises(KeyboardInterrupt):
        Sweep(results=path).run(tasks(5, t3="interrupted"))
    assert not path.exists()
    with path.with_name("results.parquet.partial").open("a") as journal:
        journal.write('{"key": "t3", "cas')
    for _ in range(2):
        Sweep(results=path, resume=True).run(tasks(5))
    assert (tmp_path / "log").read_text().split() == ["t0", "t1", "t2", "t3", "t3", "t4"]
    assert parquet.read_table(path)["status"].to_pylist() == ["passed"] * 5


def test_a_dask_cluster_survives_a_lost_worker(tasks):
    distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
    settings = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings, scheduler_kwargs={"allowed_failures": 0}) as cluster:
        results = Sweep(scheduler=cluster.scheduler_address).run(tasks(12, t5="dies"))
    assert len(results) == 12
    assert crashes(results) == {"t5": "difftest crashed: its worker process died"}


def test_a_dask_cluster_with_no_workers_is_not_waited_on_for_ever(tasks, monkeypatch, caplog):
    distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
    monkeypatch.setattr("difftest.sweep.workers._WORKERLESS_SECONDS", 0.5)
    cluster = distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None)
    with cluster, pytest.raises(BadInputError, match="has no workers"):
        Sweep(scheduler=cluster.scheduler_address).run(tasks(3))
    assert "Waiting 0.5 s" in caplog.text
