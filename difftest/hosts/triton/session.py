"""Runs the launches of a test suite or a script on a device that lasts, and keeps what each test's launches showed."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.kernel import CodeObject
from difftest.errors import UnsupportedError
from difftest.hosts.account import Account
from difftest.hosts.triton.configurations import Outlier, Trial, Trials
from difftest.machine.device import Device
from difftest.machine.outcome import Run
from difftest.machine.settings import Settings
from difftest.workload.fill import poisoned
from difftest.workload.model import Dispatch, Workload

MOST_KEPT_BYTES, _MOST_KEPT_LAUNCHES = 256 << 20, 100  # of a test's last launches
_MOST_LOADED = 256  # code objects


class Prepared(NamedTuple):
    workload: Workload  # in the tensors' own memory
    unwritten: Mapping[str, NDArray[np.bool_]]  # by buffer, a flag for each byte

    @property
    def size(self) -> int:
        return sum(buffer.data.nbytes for buffer in self.workload.buffers.values())


class Kept(NamedTuple):
    """A launch as it was before it ran."""

    number: int
    workload: Workload
    size: int
    blank: list[str]  # the buffers of which nothing had been written

    def for_saving(self) -> Workload:
        buffers = dict(self.workload.buffers)
        for name in self.blank:
            data = buffers[name].data
            buffers[name] = replace(buffers[name], data=poisoned(data.dtype, data.shape), unwritten=True)
        return replace(self.workload, buffers=buffers)


@dataclass
class Ledger:
    """Of one test."""

    settings: Settings
    account: Account
    process: int = field(default_factory=os.getpid)
    launches: int = 0
    has_allowed: bool = False  # a finding
    latest: deque[Kept] = field(default_factory=deque)
    first_failed: Kept | None = None  # if it was small enough to keep
    has_failed: bool = False
    configurations: dict[int, str] = field(default_factory=dict)  # of the launches that were an autotuner's trials
    outliers: list[Outlier] = field(default_factory=list)

    def keep(self, prepared: Prepared) -> Kept | None:
        self.launches += 1
        if (size := prepared.size) > MOST_KEPT_BYTES:
            return None
        room = MOST_KEPT_BYTES - size
        while len(self.latest) >= _MOST_KEPT_LAUNCHES or sum(each.size for each in self.latest) > room:
            self.latest.popleft()
        blank = [name for name, flags in prepared.unwritten.items() if flags.all()]
        self.latest.append(Kept(self.launches - 1, prepared.workload.copy(), size, blank))
        return self.latest[-1]

    def note_failure(self, kept: Kept | None) -> None:
        if not self.has_failed:
            self.has_failed, self.first_failed = True, kept


class Session:
    def __init__(self, settings: Settings, heed: Callable[[Run, Dispatch], object]) -> None:
        """`heed` gets each run, and may raise."""
        self._heed, self._devices = heed, dict[bool, Device]()
        self._loaded: dict[tuple[Device, CodeObject], None] = {}  # the least recently used first
        self._lock = threading.Lock()
        self._configuration: str | None = None
        self._trials: Trials | None = None
        self.begin(settings)

    def begin(self, settings: Settings, tries_all_configurations: bool = False) -> None:
        """Starts a new ledger. Its settings may differ only in whether they check, and in what they allow."""
        self.ledger = Ledger(settings, Account("*", bool(settings.checks), lambda: ""))
        self.tries_all_configurations = tries_all_configurations

    def launch(self, prepared: Prepared) -> None:
        if os.getpid() != self.ledger.process:
            self.refuse("a launch from a forked process is not supported, as the test would not hear of its hazards")
        if prepared.workload.dispatches:
            with self._lock:
                if self._configuration is None:
                    self._run(prepared)
                else:
                    self._try(prepared, self._configuration)

    def _try(self, prepared: Prepared, configuration: str) -> None:
        number, finished = self.ledger.launches, prepared.workload.copy()
        self.ledger.configurations[number] = configuration
        run = self._run(prepared._replace(workload=finished))
        self._trials = self._trials or Trials(self.ledger.settings)
        self._trials.add(Trial(configuration, number, prepared.workload.copy(), finished, run.instructions))

    def _run(self, prepared: Prepared) -> Run:
        ledger, (dispatch,), regions = self.ledger, prepared.workload.dispatches, []
        kept, device = ledger.keep(prepared), self._device_for(dispatch.kernel.code_object)
        try:
            for name, buffer in prepared.workload.buffers.items():
                regions.append((region := device.allocate(name, buffer), buffer))
                if name in prepared.unwritten:
                    device.forget(region, prepared.unwritten[name])
            run = ledger.account.dispatch(device, dispatch, is_the_programs=True)
        except UnsupportedError as error:
            ledger.account.note_error(error)
            ledger.note_failure(kept)
            raise
        finally:
            for region, buffer in regions:
                device.free(region, remember=buffer.address is None)  # only then can the device reuse the address
        are_allowed = [each.allowed for each in run.hazards.findings] if run.hazards else []
        ledger.has_allowed |= any(are_allowed)
        if run.findings or not all(are_allowed):
            ledger.note_failure(kept)
        self._heed(run, dispatch)
        return run

    def _device_for(self, code: CodeObject) -> Device:
        """Checks are built into a device's translations, so a test that turns them off needs a second."""
        settings = self.ledger.settings
        if (is_checked := bool(settings.checks)) not in self._devices:
            self._devices[is_checked] = Device(settings)
        device = self._devices[is_checked]
        device.settings = settings
        device.load(code)
        self._loaded[device, code] = self._loaded.pop((device, code), None)
        if len(self._loaded) > _MOST_LOADED:
            del self._loaded[oldest := next(iter(self._loaded))]
            oldest[0].unload(oldest[1])
        return device

    @contextmanager
    def noting_refusals(self) -> Iterator[None]:
        """So that a test which catches the error still fails."""
        try:
            yield
        except UnsupportedError as error:
            self.ledger.account.note_error(error)
            self.ledger.note_failure(None)
            raise

    def refuse(self, reason: str) -> NoReturn:
        with self.noting_refusals():
            raise UnsupportedError(reason)

    @contextmanager
    def trying(self, configuration: str) -> Iterator[None]:
        """A launch in this block runs on a copy of its memory, and is compared with the other trials."""
        self._configuration = configuration
        try:
            yield
        finally:
            self._configuration = None

    def end_trials(self) -> None:
        trials, self._trials = self._trials, None
        self.ledger.outliers += trials.outliers() if trials else ()
