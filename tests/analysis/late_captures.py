"""Captures of a run under the unkind schedules, in which no instruction computes wrongly."""

import json
from collections import defaultdict
from functools import partial

import msgspec

from difftest.isa.instruction import EXEC, Kind
from difftest.isa.registers import register_name
from difftest.machine.execution import execute
from difftest.machine.launch import workgroup_of
from difftest.machine.settings import Settings
from difftest.state.records import FIRST_AGPR, MODE_REGISTER, SCC_REGISTER, VECTOR_FILE, WaveRecord
from difftest.trace.wave import Waves
from tests.analysis.subjects import record
from tests.hazards.schedules import Postponer, Schedule, calling


class Announcer(Postponer):
    def surrounded(self, placed):
        return calling("begin", placed.pc) + super().surrounded(placed)


class Observer(Schedule):
    """Follows each wave while it takes the emulator's path, and reads the registers that the emulator's row wrote."""

    instrument = Announcer

    def __init__(self, waves, last_wave_first, as_they_land):
        super().__init__(last_wave_first)
        self.rows = {
            waves.key(number)[1:]: list(waves[number].rows(0, waves[number].length))
            for number in range(len(waves.keys))
        }
        self.as_they_land, self.steps, self.open, self.lines = as_they_land, defaultdict(int), {}, []

    def attach(self, cluster):
        super().attach(cluster)
        target = self.launch.dispatch.kernel.code_object.target
        self.scalars = {register_name(Kind.SGPR, number, target): number for number in range(128)}
        self.scalars |= {"scc": SCC_REGISTER, "mode": MODE_REGISTER}

    def values(self, wave, row):
        words, lanes, found = self.words(wave), self.launch.lanes, {}
        for name, write in row.writes.items():
            if write.scalar:
                found[name] = int(words[self.scalars[name]])
            else:
                held = words[VECTOR_FILE // 4 + (int(name[1:]) + FIRST_AGPR * (name[0] == "a")) * lanes :][:lanes]
                found[name] = [each if write.lanes >> lane & 1 else None for lane, each in enumerate(held.tolist())]
        return found

    def begin(self, wave, _, pc):
        if previous := self.open.pop(wave, None):
            row, line, is_late = previous
            line["writes"] |= {} if is_late else self.values(wave, row)
        key = workgroup_of(WaveRecord.at(wave)), WaveRecord.at(wave).index
        rows = self.rows[key][self.steps[key] :][:1]
        self.steps[key] += 1 if rows and rows[0].pc == pc else len(self.rows[key])
        if rows and rows[0].pc == pc:
            mask = int.from_bytes(self.words(wave)[EXEC:][: self.launch.lanes // 32], "little")
            line = {"workgroup": key[0], "wave": key[1], "pc": pc, "exec": mask, "writes": {}, "end": rows[0].end}
            if state := rows[0].state:
                line["state"] = {name: each.values.squeeze().tolist() for name, each in state.items()}
            self.lines.append((rows[0], line))
            self.open[wave] = [rows[0], line, False]

    def wait(self, wave, record, limits):
        """Each instruction that is put off comes here next."""
        for queue in self.pending[wave].values() if wave in self.open else ():
            if queue and not isinstance(queue[-1][1], partial):
                self.open[wave][2] = True
                queue[-1] = queue[-1][0], partial(self.land, wave, *self.open[wave][:2], queue[-1][1])
        super().wait(wave, record, limits)

    def land(self, wave, row, line, complete):
        complete()
        holder = self.open[wave][1] if self.as_they_land and wave in self.open else line
        holder["writes"] |= self.values(wave, row)


def memory_of(row, line):
    """The emulator's, with the data of a load of dwords taken from the captured registers."""
    accesses = []
    for each in row.memory:
        addresses, data = [None] * row.wave_size, [None] * row.wave_size
        for lane, address, moved in zip(each.lanes.tolist(), each.addresses.tolist(), each.data, strict=True):
            loaded = [line["writes"].get(name) for name in row.writes]
            is_plain = not each.store and "_tr" not in row.instruction and 4 * len(loaded) == each.size
            if is_plain and all(isinstance(one, list) for one in loaded):
                moved = b"".join(one[lane].to_bytes(4, "little") for one in loaded)
            addresses[lane], data[lane] = address, bytes(moved).hex()
        if each.lanes[0] < 0:
            addresses, data = addresses[-1], data[-1]
        accesses.append(
            {"space": each.space, "store": each.store, "size": each.size, "addresses": addresses, "data": data}
        )
    return accesses


def late_capture(workload, path, *, last_wave_first=False, as_they_land=False, memory=False, waves=()):
    """Of the first workgroup, with rows in the order of issue."""
    trace, outcome = record(workload)
    observer = Observer(Waves(trace), last_wave_first, as_they_land)
    execute(workload.copy(), Settings(max_instructions=3 * outcome.instructions, checks=[observer]))
    assert not observer.errors, observer.errors[0]
    header = msgspec.to_builtins(trace.header)
    lines = [
        {
            "header": {
                "regions": header["regions"],
                "sequential": memory,
                "filter": {"workgroups": [[0, 0, 0]], "waves": waves},
            }
        }
    ]
    for row, line in observer.lines:
        if row.key.workgroup == (0, 0, 0) and row.key.wave in (waves or [row.key.wave]):
            lines.append(line | ({"memory": memory_of(row, line)} if memory else {}))
    path.write_text("\n".join(map(json.dumps, lines)))
    return path
