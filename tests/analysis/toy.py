"""Makes traces of a toy instruction set, so that a test can be any producer: with garbage, gaps or other addresses.

Waves have 32 lanes, instructions are 4 bytes and pointers are one dword. A wave starts with its work-item id in v0,
the address of the arguments in s0 and its workgroup in s1. The arguments are pointers to `in` and `out`.
"""

import operator
from collections import defaultdict

import numpy as np
import pyarrow as pa

from difftest.trace.header import DispatchInfo, Filter, Header, Region
from difftest.trace.reader import Trace
from difftest.trace.schema import SCHEMA
from difftest.trace.writer import TraceWriter

ENTRY = 0x1000
ALL = 2**32 - 1
OPERATIONS = {
    "mov": lambda value: value,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "rcp": lambda value: value ^ 0x3FFFFFFF,  # never a NaN
}

# Each work-item passes a value through LDS to one in the wave at the other end of the workgroup.
EXCHANGE = """
    s_load_dword s2, s0, 0
    s_load_dword s3, s0, 4
    s_mul_u32 s4, s1, 512
    v_mul_u32 v1, v0, 4
    v_add_u32 v2, v1, s4
    v_add_u32 v3, v2, s2
    global_load_dword v4, v3
    s_waitcnt vmcnt(0)
    s_mov_b32 s5, 0
loop:
    v_add_u32 v4, v4, s5
    s_add_u32 s5, s5, 1
    s_cmp_lt_u32 s5, 3
    s_cbranch_scc1 loop
    ds_write_b32 v1, v4
    s_barrier
    v_xor_b32 v5, v1, 384
    ds_read_b32 v6, v5
    v_cmp_lt_u32 s6, v0, 112
    s_mov_b32 exec_lo, s6
    v_rcp_f32 v7, v6
    v_add_u32 v8, v2, s3
    global_store_dword v8, v7
    s_endpgm
"""


def assemble(source):
    lines, labels = [], {}
    for line in filter(None, map(str.strip, source.splitlines())):
        if line.endswith(":"):
            labels[line[:-1]] = len(lines)
        else:
            lines.append(line)
    targets = [labels.get(line.split()[-1]) for line in lines]
    return [
        line if target is None else f"{line.split()[0]} {target - place - 1}"
        for place, (line, target) in enumerate(zip(lines, targets, strict=True))
    ]


def pc_of(text, source=EXCHANGE):
    return ENTRY + 4 * next(place for place, line in enumerate(assemble(source)) if line.startswith(text))


def edit(old, new, source=EXCHANGE):
    assert source.count(old) == 1
    return source.replace(old, new)


class Toy:
    """`corrupt` is (workgroup, wave, pc, lane): the first result there has bit 2 of that lane flipped."""

    def __init__(self, source=EXCHANGE, *, workgroups=2, waves=4, base=0x100000, garbage=None, corrupt=None, **options):
        self.code, self.garbage, self.corrupt = assemble(source), garbage, corrupt
        self.filter = options.get("filter", Filter())
        self.misread = options.get("misread", False)  # a corrupted load also records the corrupted data
        places = {"arguments": (0, 8), "in": (0x1000, 0x1000), "out": (0x3000, 0x1000)}
        self.regions = tuple(Region(name, base + offset, size, "u32") for name, (offset, size) in places.items())
        self.memory = defaultdict(int, {base: base + 0x1000, base + 4: base + 0x3000})
        self.memory.update({base + 0x1000 + 4 * nth: 7 * nth + options.get("seed", 1) for nth in range(1024)})
        dispatch = DispatchInfo("toy", "gfx1250", 32, (workgroups, 1, 1), (32 * waves, 1, 1), ENTRY)
        self.header = Header(
            producer="toy",
            dispatches=(dispatch,),
            regions=self.regions,
            filter=self.filter,
            arithmetic=options.get("arithmetic", "toy"),
            zeroed=garbage is None,
            sequential=True,
        )
        self.rows = []
        self._schedule(workgroups, waves, options.get("reverse", False), options.get("limit", 3000))

    def _schedule(self, workgroups, waves, reverse, limit):
        groups = []
        for workgroup in range(workgroups):
            lds = defaultdict(lambda: self.garbage or 0)
            groups.append({self._wave(workgroup, wave, lds): None for wave in range(waves)})
        while any(groups):
            for group in groups[::-1] if reverse else groups:
                while group:
                    for wave in [wave for wave, state in group.items() if state != "s_barrier"][
                        :: -1 if reverse else 1
                    ]:
                        for state in wave:
                            limit -= 1
                            if state == "faulted" or not limit:
                                return
                            if state in ("s_barrier", "s_sleep"):
                                group[wave] = state
                                break
                        else:
                            del group[wave]
                    if "s_sleep" in group.values():
                        break
                    group.update(dict.fromkeys(group))

    def _wave(self, workgroup, wave, lds):
        launch = {"s0": self.regions[0].address, "s1": workgroup, "exec_lo": ALL}
        registers = {name: np.array([value], np.uint32) for name, value in launch.items()}
        registers["v0"] = np.arange(32, dtype=np.uint32) + 32 * wave
        place, epoch, recorded = 0, 0, False
        for step in range(2**32):
            text, pc = self.code[place], ENTRY + 4 * place
            row = {"dispatch": 0, "workgroup_x": workgroup, "workgroup_y": 0, "workgroup_z": 0, "wave": wave}
            row |= {"step": step, "pc": pc, "instruction": text, "exec": int(registers["exec_lo"][0]), "epoch": epoch}
            row |= {"reads": [], "writes": [], "memory": []}
            if not recorded:
                row["state"] = [_entry(name, ALL, values) for name, values in registers.items()]
            place += 1 + self._execute(row, registers, lds)
            recorded = self._selects(workgroup, wave, pc)
            self.rows += [row] * recorded
            epoch += text == "s_barrier"
            yield row.get("end") or text.split()[0]
            if "end" in row:
                return

    def _selects(self, workgroup, wave, pc):
        chosen = self.filter
        in_range = any(low <= pc <= high for low, high in chosen.pcs or [(pc, pc)])
        here = (workgroup, 0, 0)
        return in_range and wave in (chosen.waves or [wave]) and here in (chosen.workgroups or [here])

    def _execute(self, row, registers, lds):
        name, *operands = row["instruction"].replace(",", "").split()
        unit, verb = name.split("_")[:2]
        lanes = [lane for lane in range(32) if row["exec"] >> lane & 1]

        def held(register):
            return registers.get(register, np.full(32 if register[0] == "v" else 1, self.garbage or 0, np.uint32))

        def read(operand):
            if operand[0].isdigit():
                return np.array([int(operand, 0)], np.uint32)
            row["reads"].append(operand)
            return held(operand)

        def spoiled(values):
            values = np.array(values, np.uint32)
            if self.corrupt and self.corrupt[:3] == (row["workgroup_x"], row["wave"], row["pc"]):
                values[self.corrupt[3] % len(values)] ^= 4
                self.corrupt = None
            return values

        def write(register, values):
            values = spoiled(np.broadcast_to(values, len(held(register))))
            if register[0] == "v":
                values = np.where(np.isin(np.arange(32), lanes), values, held(register))
            registers[register] = values
            row["writes"].append(_entry(register, row["exec"], values))

        def access(addresses, stored=None):
            memory, active = (lds if unit == "ds" else self.memory), ([0] if unit == "s" else lanes)
            places = [int(address) * (lane in active) for lane, address in enumerate(addresses)]
            mapped = [any(0 <= places[lane] - each.address < each.size for each in self.regions) for lane in active]
            data = np.zeros(len(places), np.uint32)
            if unit != "ds" and not all(mapped):
                row["end"] = "faulted"
            elif stored is None:
                data[active] = [memory[places[lane]] for lane in active]
                data = spoiled(data) if self.misread else data
            else:
                data[active] = spoiled(np.broadcast_to(stored, 32))[active]
                memory.update({places[lane]: int(data[lane]) for lane in active})
            entry = {"space": "lds" if unit == "ds" else "global", "store": stored is not None, "size": 4}
            entry |= {"lanes": 0 if unit == "s" else row["exec"], "addresses": places, "data": data.tobytes()}
            row["memory"].append(entry)
            return data

        if verb in OPERATIONS:
            write(operands[0], OPERATIONS[verb](*map(read, operands[1:])))
        elif verb == "cmp" and unit == "s":
            write("scc", read(operands[0]) < read(operands[1]))
        elif verb == "cmp":
            below = read(operands[1]) < read(operands[2])
            write(operands[0], sum(int(below[lane]) << lane for lane in lanes))
        elif verb in ("load", "read"):
            data = access(sum(map(read, operands[1:])))
            if "end" not in row:
                write(operands[0], data)
        elif verb in ("store", "write"):
            access(read(operands[0]), read(operands[1]))
        elif verb == "memtime":
            write(operands[0], len(self.rows))
        elif verb == "branch" or (verb == "cbranch" and bool(read("scc")[0]) == name.endswith("1")):
            return int(operands[0])
        elif verb == "endpgm":
            row["end"] = "finished"
        return 0

    def trace(self, batch_rows=50):
        return as_trace(self.header, self.rows, batch_rows)

    def save(self, path):
        with TraceWriter(path, self.header) as writer:
            for batch in self.trace().batches():
                writer.write(batch)
        return path


def as_trace(header, rows, batch_rows=50):
    return Trace.from_batches(header, pa.Table.from_pylist(rows, SCHEMA).to_batches(batch_rows))


def _entry(register, lanes, values):
    return {"register": register, "lanes": lanes if len(values) > 1 else 0, "values": values.tolist()}
