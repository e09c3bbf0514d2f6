"""What passes from one cluster to another, and through which caches.

Time counts the launch's releases. A cluster's *horizon* is the time of the latest release that it has acquired, and a
cache is as fresh as the horizon was when it was last invalidated.
"""

from difftest.hazards.caches import Cache
from difftest.hazards.checkers.races.state import KEPT_RELEASES, ClusterRaces, LaunchRaces, NearCache, WaveRaces
from difftest.hazards.native import clocks
from difftest.hazards.native.clocks import ROW_BYTES, Token
from difftest.hazards.native.shadow import QUEUES, Marker, Shadow
from difftest.hazards.native.tentative import is_tentative
from difftest.jit.control import Variable, count, loop, when
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, select
from difftest.semantics.facts import Queue
from difftest.state.records import Cluster, WaveRecord

_COMPLETE, _WRITTEN_BACK = range(2)


class _Release(Layout):
    """A clock follows: of what the cluster then knew to be complete, or to be written back."""

    time = Field(U32)
    latest = Field(U32)  # in a cluster's first: the number of its latest release
    has_write_backs = Field(U32)  # likewise


def plane_bytes(clusters: int, waves: int) -> int:
    return clusters * (1 + waves) * ROW_BYTES


def _kept(shadow: Shadow, cluster: U32, number: U32 | int, which: int = _COMPLETE) -> _Release:
    """Each has a plane of its own, as most kernels never get past the first."""
    run, plane = LaunchRaces(shadow.launch_state), (U32.of(number) % KEPT_RELEASES * 2 + which).to(U64)
    place = cluster.to(U64) * ((1 + shadow.launch.waves) * ROW_BYTES).to(U64)
    return _Release(run.releases + plane * run.release_plane + place)


def _clock(release: _Release) -> Pointer:
    return release.pointer + ROW_BYTES


def cluster_of(shadow: Shadow) -> U32:
    return Cluster(WaveRecord(shadow.real).cluster).index.to(U32)


def group_of(shadow: Shadow) -> ClusterRaces:
    return ClusterRaces(WaveRaces(shadow.state).group)


def near_cache(shadow: Shadow) -> NearCache:
    return NearCache(WaveRaces(shadow.state).near_cache)


def start_wave(shadow: Shadow) -> None:
    group, near = group_of(shadow), near_cache(shadow)
    group.horizon, group.far_fresh, group.scalar_fresh, near.fresh = 0, 0, 0, 0
    WaveRaces(shadow.state).write_back, WaveRaces(shadow.state).cleared = 0, 0


def _merge_landed(shadow: Shadow, into: Pointer) -> None:
    """The accesses that nothing the wave does next can overtake."""
    clocks.merge_rows(into, shadow.clock, shadow.launch.waves)
    for wave in count(shadow.launch.waves * LaunchRaces(shadow.launch_state).releases_issued):
        with when(wave != shadow.index):
            clocks.merge_rows(into + wave * ROW_BYTES, clocks.known_issued(shadow) + wave * ROW_BYTES, U32.of(1))


def release(shadow: Shadow, is_certain: Bool | bool = True) -> None:
    """Time stands still in a tentative run, as no data may pass between its clusters."""
    with when(~is_tentative(shadow)):
        _release(shadow, is_certain)


def _release(shadow: Shadow, is_certain: Bool | bool) -> None:
    """A store that may be no signal at all only adds to the latest release."""
    run, cluster, size = LaunchRaces(shadow.launch_state), cluster_of(shadow), shadow.launch.waves * ROW_BYTES
    first = _kept(shadow, cluster, 0)
    run.time += 1
    shadow.launch.has_wrapped |= (run.time == 0).to(U32)
    with when(Bool.of(is_certain)):
        previous, following = (_kept(shadow, cluster, first.latest + later) for later in range(2))
        _clock(following).copy_from(_clock(previous), size)
        following.time = run.time
        first.latest += 1
    _merge_landed(shadow, _clock(_kept(shadow, cluster, first.latest)))
    with when(first.has_write_backs != 0):
        _clock(_kept(shadow, cluster, first.latest, _WRITTEN_BACK)).copy_from(group_of(shadow).written_back, size)


def _is_released(shadow: Shadow, cluster: U32, token: Token, horizon: U32, which: int) -> Bool:
    """The oldest release that is kept stands for those before it."""
    latest = _kept(shadow, cluster, 0).latest
    number = Variable(latest)
    with loop() as search:
        is_oldest = (number.value == 0) | (latest - number.value == KEPT_RELEASES - 1)
        search.leave_if(is_oldest | (_kept(shadow, cluster, number.value).time <= horizon))
        number.value -= 1
    return token.is_within(_clock(_kept(shadow, cluster, number.value, which)))


def is_complete(shadow: Shadow, cluster: U32, token: Token, horizon: U32) -> Bool:
    return _is_released(shadow, cluster, token, horizon, _COMPLETE)


def is_written_back(shadow: Shadow, cluster: U32, token: Token, horizon: U32) -> Bool:
    return _is_released(shadow, cluster, token, horizon, _WRITTEN_BACK)


def freshness(shadow: Shadow) -> dict[Cache, U32]:
    group = group_of(shadow)
    return {Cache.SCALAR: group.scalar_fresh, Cache.NEAR: near_cache(shadow).fresh, Cache.FAR: group.far_fresh}


def invalidate(shadow: Shadow, mark: Marker) -> None:
    group, near = group_of(shadow), near_cache(shadow)
    WaveRaces(shadow.state).cleared |= mark.invalidates
    group.scalar_fresh = select(mark.invalidates & Cache.SCALAR != 0, group.horizon, group.scalar_fresh)
    group.far_fresh = select(mark.invalidates & Cache.FAR != 0, group.horizon, group.far_fresh)
    with when(mark.invalidates & Cache.NEAR != 0):
        near.fresh = group.horizon
        clocks.merge_rows(near.seen, shadow.clock, shadow.launch.waves)


def start_write_back(shadow: Shadow, mark: Marker) -> None:
    """It stays behind the wave's own stores, but not behind its copies."""
    wave, landed = WaveRaces(shadow.state), group_of(shadow).spare
    landed.clear(shadow.launch.waves * ROW_BYTES)
    _merge_landed(shadow, landed)
    wave.write_back = Token.latest(shadow, mark.queue).bits
    clocks.include(landed, Token(wave.write_back))
    queues = select(mark.writes_back == Cache.SCALAR, U64.of(1 << Queue.SCALAR), ~U64.of(1 << Queue.SCALAR))
    for offset in count(shadow.launch.waves * ROW_BYTES, ROW_BYTES):
        row = select(Bool.from_mask(queues, QUEUES), (landed + offset).load(U32, QUEUES), 0)
        (wave.writing_back + offset).store(row.max((wave.writing_back + offset).load(U32, QUEUES)))


def finish_write_back(shadow: Shadow) -> None:
    wave = WaveRaces(shadow.state)
    with when(wave.write_back != 0, likely=False), when(Token(wave.write_back).is_within(shadow.clock)):
        clocks.merge_rows(group_of(shadow).written_back, wave.writing_back, shadow.launch.waves)
        _kept(shadow, cluster_of(shadow), 0).has_write_backs, wave.write_back = 1, 0


def arrive_at_grid(shadow: Shadow) -> None:
    release(shadow)
    run = LaunchRaces(shadow.launch_state)
    run.meetings.set_item(WaveRecord(shadow.real).grid_epoch & 1, run.time)


def leave_grid(shadow: Shadow) -> None:
    """Others may have reached the next meeting by now, and that orders nothing yet."""
    met = LaunchRaces(shadow.launch_state).meetings.item(U32, WaveRecord(shadow.real).grid_epoch - 1 & 1)
    group_of(shadow).horizon = group_of(shadow).horizon.max(met)
