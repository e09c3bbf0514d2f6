"""Says why a wave stopped, as a finding or as a refusal."""

import ctypes
from typing import Any

from difftest.errors import UnsupportedError
from difftest.isa.instruction import EXEC, TTMP0
from difftest.machine.blocks import BlockSite
from difftest.machine.launch import ResidentCluster, workgroup_of
from difftest.machine.outcome import Finding
from difftest.semantics.catalog import facts_of
from difftest.semantics.tensor.descriptor import describe_registers, registers_of
from difftest.state.records import MODE_REGISTER, Exit
from difftest.trace.regions import name_address, region_near
from difftest.wording import ranges

Stop = Finding | UnsupportedError


def _next_site(cluster: ResidentCluster, wave: Any) -> BlockSite:
    """A wave between blocks has only its pc to go by."""
    return cluster.launch.translation.site_of(wave.resume) or BlockSite(wave.pc, wave.scalars[MODE_REGISTER], 0)


def _last_site(cluster: ResidentCluster, wave: Any) -> BlockSite:
    return cluster.launch.translation.site_of(wave.stopped_at) or _next_site(cluster, wave)


def unexecuted(cluster: ResidentCluster) -> int:
    """Instructions that were counted when their block was entered, and then never reached."""
    sites = (
        cluster.launch.translation.site_of(wave.stopped_at)
        for wave in cluster.live_waves
        if _is_in_block(cluster, wave)
    )
    return sum(site.remaining - 1 for site in sites if site)


def _is_in_block(cluster: ResidentCluster, wave: Any) -> bool:
    return cluster.launch.translation.site_of(wave.resume) is not None


def _finding(cluster: ResidentCluster, wave: Any, site: BlockSite, kind: str, message: str, **details: Any) -> Finding:
    return Finding(
        kind=kind,
        message=message,
        dispatch=cluster.launch.number,
        workgroup=workgroup_of(wave),
        wave=wave.index,
        step=wave.steps - site.remaining,
        pc=site.pc,
        instruction=cluster.launch.translation.text_at(site.pc, site.mode),
        **details,
    )


def _refusal(cluster: ResidentCluster, site: BlockSite, reason: str) -> UnsupportedError:
    text = cluster.launch.translation.text_at(site.pc, site.mode)
    return UnsupportedError(f"pc {site.pc:#x}, `{text}`: {reason}", site.pc)


def explain(cluster: ResidentCluster, reason: Exit) -> Stop:
    if reason is Exit.DEADLOCK:
        return _deadlock(cluster)
    wave = cluster.current
    site = _last_site(cluster, wave)
    if reason is Exit.TRANSLATE:
        return _finding(cluster, wave, site, "out-of-bounds", f"the wave goes on at {wave.pc:#x}, outside the code")
    if reason is Exit.PLANNED_STOP:
        error = cluster.launch.translation.planned_stops[site.pc, site.mode]
        if isinstance(error, UnsupportedError):
            return _refusal(cluster, site, str(error))
        return _finding(cluster, wave, site, "out-of-bounds", str(error))
    message = ctypes.string_at(wave.message).decode()
    if reason is Exit.REFUSE:
        return _refusal(cluster, site, message)
    kind, _, text = message.partition(":")
    lanes, addresses = wild_access(cluster) if reason is Exit.WILD_ACCESS else ((), ())
    if text.endswith("scratch") and cluster.launch.dispatch.kernel.descriptor.uses_dynamic_stack:
        text += f" of {wave.scratch_size:,} bytes, so its stack may be too small"
    if addresses and text.endswith("buffer"):  # and not scratch
        text += ", at " + name_address(cluster.launch.space, "global", addresses[0]).removesuffix(" (outside)")
        if region := region_near(cluster.launch.space, addresses[0]):
            text += f", of {region.size:#x} bytes"
    details = {"lanes": lanes, "addresses": addresses, "descriptor": _descriptor(cluster, wave, site)}
    return _finding(cluster, wave, site, kind, text, **details)


def wild_access(cluster: ResidentCluster) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Its lanes, unless the wave made it as a whole, and its addresses."""
    lanes = tuple(lane for lane in range(cluster.launch.lanes) if cluster.current.wild_lanes >> lane & 1)
    return lanes, tuple(cluster.wild_addresses[lane] for lane in lanes or [0])


def prepare_retry(cluster: ResidentCluster) -> UnsupportedError | None:
    """Of a wild access. The lanes that were not wild have made theirs, and will again."""
    wave, site = cluster.current, _last_site(cluster, cluster.current)
    cluster.wild_addresses[:] = [0] * cluster.launch.lanes
    active = (wave.scalars[EXEC] | wave.scalars[EXEC + 1] << 32) % (1 << cluster.launch.lanes)
    if facts_of(cluster.launch.translation.text_at(site.pc, site.mode)).is_atomic and 0 < wave.wild_lanes < active:
        return _refusal(cluster, site, "one atomic that reaches both registered and other memory is not supported")
    return None


def _descriptor(cluster: ResidentCluster, wave: Any, site: BlockSite) -> tuple[tuple[str, int], ...]:
    groups = registers_of(cluster.launch.translation.text_at(site.pc, site.mode))
    values = {f"s{n}" if n < TTMP0 else f"ttmp{n - TTMP0}": word for n, word in enumerate(wave.scalars)}
    return tuple(describe_registers(groups, values).items()) if groups else ()


def _deadlock(cluster: ResidentCluster) -> Finding:
    waiting: dict[tuple[tuple[int, ...], int], list[int]] = {}
    for wave in cluster.live_waves:
        waiting.setdefault((workgroup_of(wave), _last_site(cluster, wave).pc), []).append(wave.index)
    where = "; ".join(
        f"wave {ranges(waves)} of workgroup {list(workgroup)} at pc {pc:#x}"
        for (workgroup, pc), waves in waiting.items()
    )
    wave = cluster.live_waves[0]
    return _finding(cluster, wave, _last_site(cluster, wave), "deadlock", f"every wave waits at a barrier: {where}")


def cut_off(cluster: ResidentCluster, kind: str, message: str) -> Finding:
    """Blames the busiest wave, which is the likeliest to be looping."""
    wave = max(cluster.live_waves, key=lambda wave: int(wave.steps))
    site = _last_site(cluster, wave) if _is_in_block(cluster, wave) else _next_site(cluster, wave)
    return _finding(cluster, wave, site, kind, message)
