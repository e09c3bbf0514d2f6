"""What each instruction of a history passed on, as text."""

from collections.abc import Iterator

import numpy as np

from difftest.analysis.meanings import beside, buffer_type, meanings, numbers_in, result_type
from difftest.analysis.slicing.moments import Lookout
from difftest.analysis.slicing.operands import MOST_ELEMENTS, VALUE_BITS
from difftest.analysis.slicing.sweep import BackwardSweep, Contribution
from difftest.trace.regions import HasRegions, name_address


class Results:
    def __init__(self, sweep: BackwardSweep, header: HasRegions) -> None:
        self._visits, self._header = list(sweep.visits.values()), header
        giving = (visit for visit in self._visits if visit.bits & VALUE_BITS)
        self._typed = [(dtype, words) for visit in giving for dtype, words in self._typed_words(visit) if dtype]

    def passed_on(self, visit: Contribution, lane: int) -> str:
        value = [f"{visit.register} = {self._value(visit, visit.register, lane)}"] if visit.register else []
        return " ".join([*value, *self._place(visit, lane, store=False), *self._place(visit, lane, store=True)])

    def held(self, lookout: Lookout) -> str:
        """Empty if no instruction wrote it."""
        if not self._visits:
            return ""
        if register := lookout.moment.register:
            return self._value(self._visits[0], register, lookout.moment.lane)
        if None in lookout.lds:
            return "0x" + "".join("??" if byte is None else f"{byte:02x}" for byte in reversed(lookout.lds))
        word = int.from_bytes(data := bytes(byte or 0 for byte in lookout.lds), "little")
        dtype = self._type_elsewhere(word) or buffer_type(self._visits[0].row.memory, self._header)
        return beside(f"{word:#010x}", numbers_in(data, dtype))

    def _value(self, visit: Contribution, register: str, lane: int) -> str:
        row = visit.row
        words = {name: int(write.values[0 if write.scalar else lane]) for name, write in row.writes.items()}
        dtype = result_type(row.instruction, register, row.memory, self._header)
        if not dtype and visit.bits & VALUE_BITS:
            dtype = self._type_elsewhere(words[register])
        meaning = meanings(words, dict.fromkeys(words, dtype), self._header).get(register)
        return beside(f"{words[register]:#010x}", meaning)

    def _typed_words(self, visit: Contribution) -> Iterator[tuple[str | None, set[int]]]:
        row = visit.row
        if visit.register:
            yield result_type(row.instruction, visit.register, row.memory, self._header), visit.values
        for access, need in visit.accessed:
            if access.data is not None and not access.size % 4:
                words = np.ascontiguousarray(access.data[need.any(axis=1)]).view(np.uint32)
                yield buffer_type([access], self._header), set(words.ravel().tolist())

    def _type_elsewhere(self, word: int) -> str | None:
        """A move has no type, but what made the same bits or stored them may have one."""
        types = {dtype for dtype, words in self._typed if word in words}
        return types.pop() if word and len(types) == 1 else None

    def _place(self, visit: Contribution, lane: int, store: bool) -> list[str]:
        """Of the lane's first byte that gives a value, or else that steers."""
        own = [(access, need) for access, need in visit.accessed if access.store == store]
        for bits in VALUE_BITS, VALUE_BITS << MOST_ELEMENTS, 0:
            for access, need in own:
                rows = np.flatnonzero((access.lanes == lane) | (access.lanes < 0))
                for nth, byte in np.argwhere((need[rows] & np.uint64(bits) != 0) | (not bits))[:1].tolist():
                    address = int(access.addresses[rows[nth]]) + byte
                    return [f"{'to' if store else 'from'} {name_address(self._header, access.space, address)}"]
        return []
