"""Runs a launch on threads, and serves whatever native code comes back for."""

import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager

from difftest.jit.native import optimise_hot_drafts
from difftest.machine import stops
from difftest.machine.host import Host
from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.machine.monitoring import Monitor
from difftest.machine.native.scheduler import scheduler
from difftest.machine.outcome import Finding
from difftest.machine.over_reads import OverReads
from difftest.machine.pool import pool
from difftest.state import mode
from difftest.state.records import MODE_REGISTER, Exit

_SLICE = 1 << 20  # instructions between looks at the budget
_PAUSE_SECONDS = 0.05  # between returns to Python, which alone can take a signal
_FIRST_STRIDE = 1 << 15  # instructions
_MOST_PARKED = 2048  # clusters; a GPU holds only so many too
_HOSTS_WAIT_SECONDS = 0.2  # for its turn, while parked clusters do new things but none ends
_SLICES_BETWEEN_STALL_CHECKS = 8
_ROUNDS_BETWEEN_STALL_CHECKS = 4
_MOST_BYTES_IN_SPARE_CLUSTER = 1 << 20  # a larger one takes longer to run than to lay out
_WORTH_THREADS = 20_000  # instructions; waking a thread takes about as long
_EXITS = {each.value: each for each in Exit}
_DONE, _PARK = Exit.DONE, Exit.PARK  # an enum's attributes are slow, and each launch needs these


class Observer:
    """Any but this one needs the launch to have a single thread."""

    def serve(self, reason: Exit, cluster: ResidentCluster) -> None:
        """For FLUSH and INTERVENE."""

    def instructions_until_look(self, instructions: int) -> int:
        return _SLICE

    def look(self, instructions: int, clusters: Sequence[ResidentCluster]) -> None:
        """Between slices, with the clusters that are under way; and at the end, with none."""

    def between_clusters(self, instructions: int, following: int) -> None:
        """Where a cluster's `announces_start` has asked for it, and every earlier one has finished."""

    def finish(self, stop: Finding | None) -> None:
        pass


class Services:
    """Those of a launch that can neither print nor assert."""

    def start(self) -> None:
        """Their memory has been mapped."""

    def serve(self, cluster: ResidentCluster) -> None:
        """The hostcall of its current wave."""

    def finish(self, fault: Finding | None) -> Finding | None:
        """Returns the fault, in the light of what the host was told."""
        return fault


class _StallDetector:
    """The machine is deterministic, so if its whole state comes round again, it always will."""

    def __init__(self, launch: ResidentLaunch, awaits_host: Callable[[float], bool] | None = None) -> None:
        self._launch = launch
        self._seen: dict[tuple[object, ...], int | None] = {}
        self._awaits_host, self._changed = awaits_host, 0.0

    def has_seen(self, clusters: list[ResidentCluster]) -> bool:
        state = tuple(cluster.fingerprint() for cluster in clusters)
        if state not in self._seen:
            self._seen[state] = None  # global memory may be large, and is only worth a look after a repeat
            self._changed = time.monotonic()
            return False
        if self._awaits_host and self._awaits_host(time.monotonic() - self._changed):
            return False
        memory = 0
        for mapping in self._launch.space.writable:
            memory = zlib.crc32(mapping.data.data, memory)
        previous, self._seen[state] = self._seen[state], memory
        return previous == memory


class LaunchRun:
    """It can run any number of dispatches of one shape, as long as each runs to its end."""

    def __init__(self, launch: ResidentLaunch, monitor: Monitor | None, host: Host | None) -> None:
        self.launch, self._monitor, self._host, self._provisions = launch, monitor, host, 0
        self._gate, self._in_native_code = threading.Lock(), set[ResidentCluster]()
        waves = len(launch.places) * launch.waves_in_workgroup
        self._most_parked = host.resident_waves // waves if host else _MOST_PARKED
        self._scheduler = scheduler(launch.lanes)
        self._parked: deque[ResidentCluster] = deque()
        self._lock = threading.Lock()
        self._spare_cluster: ResidentCluster | None = None
        self._watch: object = None  # what the monitor has kept of the last run
        self.instructions, self.was_short = 0, False
        self.over_reads = OverReads(launch)
        self.stop: stops.Stop | None = None

    def run(self, budget: int, observer: Observer, services: Services) -> Finding | None:
        """Returns the fault that stopped it, if one did."""
        launch, self._budget, self._observer, self._services = self.launch, budget, observer, services
        services.start()
        first_cluster, assumptions = launch.shared.next_cluster, launch.assumptions
        self._run_clusters(self._watch)
        if launch.is_tentative and self._monitor:
            is_whole = self.stop is None and launch.shared.clusters != 0
            if not self._monitor.confirm(self.over_reads, is_whole):
                launch.rewind(first_cluster)
                launch.assumptions, self.stop = assumptions, None
                self._parked.clear()
                self._run_clusters()
        if isinstance(self.stop, Exception):
            raise self.stop
        self.was_short = self.instructions < _WORTH_THREADS
        if (cluster := self._spare_cluster) and cluster.size > _MOST_BYTES_IN_SPARE_CLUSTER:
            cluster = self._spare_cluster = None
        if self._monitor:
            self._watch = self._monitor.worth_keeping(cluster) if cluster and self.was_short else None
        return services.finish(self.stop)

    def _run_clusters(self, watch: object = None) -> None:
        launch, self.instructions, self._stride = self.launch, 0, _FIRST_STRIDE
        if self.over_reads:
            self.over_reads = OverReads(launch)
        if self._monitor:
            self._monitor.start_launch(launch, watch)
        if launch.threads == 1:
            self._work(0)
        else:
            self._work_together()
        if self._parked:
            self._resume_parked(leave=0)
        self._observer.look(self.instructions, ())
        self.over_reads.is_cut_short = self.stop is not None

    def _work_together(self) -> None:
        others: list[Future[None]] = []
        try:
            for thread in range(1, self.launch.threads):
                others.append(pool().submit(self._work, thread))
            self._work(0)
            for other in others:
                other.result()
        except BaseException:
            self.launch.shared.clusters = 0
            wait(others)
            raise

    def _is_given_up(self) -> bool:
        """Before anything that could not be undone. A tentative run ends there."""
        if self.launch.is_tentative:
            self.launch.shared.clusters = 0
        return self.launch.is_tentative

    def _new_cluster(self, thread: int) -> ResidentCluster:
        if thread or not (cluster := self._spare_cluster):
            cluster = ResidentCluster(self.launch, thread)
        else:
            self._spare_cluster = None
            cluster.begin_again()
        if self._monitor:
            with self._lock:
                self._monitor.attach(cluster)
        return cluster

    def _work(self, thread: int) -> None:
        launch, shared = self.launch, self.launch.shared
        try:
            if thread and shared.next_cluster >= shared.clusters:
                return  # a small launch may be over before this thread has begun
            while self._advance(cluster := self._new_cluster(thread)) is _PARK:
                while launch.earliest_claim < cluster.state.index < shared.clusters:
                    time.sleep(0)
                if self._is_abandoned(cluster):
                    break
                cluster.state.claim = 0
                self._parked.append(cluster)
                self._resume_parked(leave=self._most_parked - 1)
            if not (thread or cluster.state.live_waves or cluster.has_gone_wild):
                self._spare_cluster = cluster
        except BaseException:
            self.launch.shared.clusters = 0
            raise
        finally:
            launch.retire(thread)

    def _resume_parked(self, leave: int) -> None:
        """Only the thread whose turn it is gets here."""
        detector, rounds, latest_end = _StallDetector(self.launch, self._await_host), 0, time.monotonic()
        while len(self._parked) > leave and self.stop is None and self.launch.shared.clusters:
            for _ in range(len(self._parked)):
                cluster = self._parked.popleft()
                cluster.state.polls = 0
                if self._advance(cluster) is Exit.PARK:
                    self._parked.append(cluster)
                else:
                    latest_end = time.monotonic()
            rounds += 1
            if time.monotonic() - latest_end > _HOSTS_WAIT_SECONDS:  # a wave may count its polls, and never repeat
                self._await_host(0.0)
            if self._parked and rounds % _ROUNDS_BETWEEN_STALL_CHECKS == 0 and detector.has_seen(list(self._parked)):
                message = "the wave spins, and nothing is left that could change what it sees"
                if leave:
                    message = f"{self._most_parked:,} workgroups wait for others, and no more than that can run at once"
                self._halt(self._parked[0], stops.cut_off(self._parked[0], "deadlock", message))

    @contextmanager
    def _standing_still(self) -> Iterator[None]:
        with self._gate:
            while self._in_native_code:
                time.sleep(0)
            yield

    def _await_host(self, stalled_seconds: float) -> bool:
        if not self._host or self._is_given_up():
            return False
        with self._standing_still():
            return self._host.take_turn(stalled_seconds)

    def _is_provided_for(self, cluster: ResidentCluster, earlier_provisions: int) -> bool:
        """Whether a wild access may now succeed. Another thread may have asked for the same memory."""
        if self._host:
            with self._standing_still(), self._lock:
                self._provisions += self._host.provide(stops.wild_access(cluster)[1])
        return self._provisions != earlier_provisions

    def _run_natively(self, cluster: ResidentCluster) -> Exit:
        with self._gate:
            self._in_native_code.add(cluster)
        try:
            return _EXITS[self._scheduler(cluster.address, None)]
        finally:
            self._in_native_code.discard(cluster)

    def _is_abandoned(self, cluster: ResidentCluster) -> bool:
        return bool(cluster.state.index >= self.launch.shared.clusters)

    def _advance(self, cluster: ResidentCluster) -> Exit:
        """Until there is no more work, or the cluster parks."""
        state, translation = cluster.state, self.launch.translation
        detector, slices, index = _StallDetector(self.launch), 0, state.index
        slice_end = self._slice_end(cluster)
        while True:
            before, provisions, started = state.executed, self._provisions, time.perf_counter()
            state.slice_end = min(slice_end, before + self._stride)
            reason = self._run_natively(cluster)
            seconds = time.perf_counter() - started
            with self._lock:
                self.instructions += state.executed - before
                self.launch.assumptions |= state.assumptions
                if state.over_read_count:
                    self.over_reads.collect(cluster)
            optimise_hot_drafts()
            if reason is _DONE or reason is _PARK:
                return reason
            if self._is_abandoned(cluster):
                return Exit.DONE
            wave = cluster.current
            if reason is Exit.SLICE and state.executed > before:
                self._stride = int((state.executed - before) * _PAUSE_SECONDS / seconds) + 1
            if reason is Exit.SLICE and state.executed < slice_end:
                continue  # a pause changes nothing, so results do not depend on the clock
            if reason is Exit.TRANSLATE and translation.holds(wave.pc):
                key = wave.scalars[MODE_REGISTER] & mode.TRANSLATED_FIELDS | wave.recorded
                translation.add_block(wave.pc, key)
            elif reason is Exit.HOT:
                cluster.serve_hot_block()
            elif reason in (Exit.FLUSH, Exit.INTERVENE):
                self._observer.serve(reason, cluster)
            elif reason is Exit.HOSTCALL:
                if self._is_given_up():
                    return Exit.DONE
                self._services.serve(cluster)
                state.polls = 0
            elif reason is Exit.STARTED:
                if not self._parked:
                    self._observer.between_clusters(self.instructions, state.index)
            elif reason is Exit.WAIT_TURN:
                time.sleep(0)
            elif reason is Exit.DEADLOCK and cluster.awaits_grid:
                return Exit.PARK
            elif reason is Exit.WILD_ACCESS and self.launch.on_wild_access:
                first_lane = max((wave.wild_lanes & -wave.wild_lanes).bit_length() - 1, 0)
                self.launch.on_wild_access(self.launch.place_of(state.index), cluster.wild_addresses[first_lane])
                state.live_waves = 0
            elif reason is Exit.WILD_ACCESS and self._is_provided_for(cluster, provisions):
                if refusal := stops.prepare_retry(cluster):
                    return self._halt(cluster, refusal)
            elif reason is not Exit.SLICE:
                return self._halt(cluster, stops.explain(cluster, reason))
            elif self.instructions > self._budget:
                message = "the run reached its limit of instructions; if it is only long, raise --max-instructions"
                return self._halt(cluster, stops.cut_off(cluster, "endless", message))
            else:
                self._observer.look(self.instructions, [cluster, *self._parked])
                slice_end = self._slice_end(cluster)
                slices, index = slices + 1 if index == state.index else 0, state.index
                if slices and not state.claim:
                    return Exit.PARK  # a resumed cluster gives way, so that one that spins cannot starve the rest
                if slices and slices % _SLICES_BETWEEN_STALL_CHECKS == 0 and detector.has_seen([cluster]):
                    return Exit.PARK

    def _slice_end(self, cluster: ResidentCluster) -> int:
        length = min(self._observer.instructions_until_look(self.instructions), self._budget - self.instructions + 1)
        return int(cluster.state.executed + max(length, 0))

    def _halt(self, cluster: ResidentCluster, stop: stops.Stop) -> Exit:
        """Earlier clusters run on, so the stop that is reported is the one that a single thread would meet."""
        with self._lock:
            self.instructions -= stops.unexecuted(cluster)
            if not self._is_abandoned(cluster):
                self.launch.shared.clusters, self.stop = cluster.state.index, stop
        return Exit.DONE
