"""A racing load is *idle* if its wave stores nothing afterwards, so that no value it might get can matter.

Triton makes many: where a block is smaller than its workgroup, every wave loads it and only the first ones store.
"""

from difftest.hazards.checkers.races.state import MOST_IDLE_LOADS, LaunchRaces, WaveRaces
from difftest.hazards.native.clocks import ROW_BYTES, Token
from difftest.hazards.native.shadow import Shadow
from difftest.jit.control import block, count, when
from difftest.jit.values import U8, U32


def start_wave(shadow: Shadow) -> None:
    state = WaveRaces(shadow.state)
    state.idle_count = 0
    state.issued_before_store.clear(ROW_BYTES)


def note_race(shadow: Shadow, load: Token) -> None:
    """Within a workgroup. A race between workgroups always counts."""
    with block() as noted:
        state = WaveRaces(shadow.of_wave(load.wave).state)
        with when(state.issued_before_store.item(U32, load.queue) < load.place):
            for index in count(state.idle_count):
                noted.leave_if(state.idle_sites.item(U32, index) == load.site)
            with when(state.idle_count < MOST_IDLE_LOADS):
                state.idle_sites.set_item(state.idle_count, load.site)
                state.idle_count += 1
                noted.leave()
        _heed(shadow, load.site)


def note_store(shadow: Shadow) -> None:
    state = WaveRaces(shadow.state)
    state.issued_before_store.copy_from(shadow.issued, ROW_BYTES)
    with when(state.idle_count != 0, likely=False):
        for index in count(state.idle_count):
            _heed(shadow, state.idle_sites.item(U32, index))
        state.idle_count = 0


def _heed(shadow: Shadow, site: U32) -> None:
    LaunchRaces(shadow.launch_state).heeded_loads.set_item(site, U8.of(1))
