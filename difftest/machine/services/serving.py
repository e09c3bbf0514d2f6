"""Serves one launch, and keeps what a run prints."""

from msgspec.structs import replace

from difftest.errors import UnsupportedError
from difftest.machine.address_space import LEAST_SPACING
from difftest.machine.host_memory import address_of
from difftest.machine.launch import ResidentCluster, ResidentLaunch, workgroup_of
from difftest.machine.mappings import Mapping
from difftest.machine.monitoring import Monitor
from difftest.machine.outcome import Finding, Printed
from difftest.machine.services import hostcalls, printf_buffer
from difftest.machine.services.memory import HEAP, HOSTCALLS, PRINTF, packet_count
from difftest.machine.threads import Services

MOST_PRINTED_BYTES = 1 << 20
_LONGEST_ASSERTION = 2000
_MOST_FAILED_WAVES = 1 << 16


class Transcript:
    def __init__(self) -> None:
        self._kept, self._omitted = bytearray(), 0

    def add(self, text: bytes) -> None:
        kept = text[: MOST_PRINTED_BYTES - len(self._kept)]
        self._kept += kept
        self._omitted += len(text) - len(kept)

    def printed(self) -> Printed | None:
        return Printed(self._kept.decode(errors="backslashreplace"), self._omitted) if self._kept else None


class LaunchServices(Services):
    def __init__(self, launch: ResidentLaunch, transcript: Transcript, monitor: Monitor | None) -> None:
        self._launch, self._transcript, self._monitor = launch, transcript, monitor
        self._memory = launch.packet.services
        self._failed: dict[object, tuple[bytes, tuple[int, ...]]] = {}  # by wave: an assertion, and its lanes

    def start(self) -> None:
        launch = self._launch
        if mapping := self._memory.get(HOSTCALLS):
            packets = packet_count(launch.dispatch)
            self._hostcalls = hostcalls.HostcallBuffer(mapping.data, mapping.address, packets, self._writer(mapping))
            launch.shared.doorbell = address_of(mapping.data) + hostcalls.READY_STACK
        if mapping := self._memory.get(PRINTF):
            self._writer(mapping)(0, printf_buffer.empty_header(len(mapping.data)))

    def _writer(self, mapping: Mapping) -> hostcalls.Writer:
        view, monitor = mapping.data.data, self._monitor

        def write(offset: int, data: bytes) -> None:
            view[offset : offset + len(data)] = data
            if monitor:
                monitor.host_wrote(mapping, slice(offset, offset + len(data)))

        return write

    def serve(self, cluster: ResidentCluster) -> None:
        wave, failures = cluster.current, []
        for message in self._hostcalls.serve():
            if message.is_assertion and len(self._failed) < _MOST_FAILED_WAVES:
                failures.append(message._replace(text=message.text[:_LONGEST_ASSERTION]))
            else:
                self._transcript.add(message.text)
        if failures:
            lanes = tuple(each.lane for each in failures if each.text == failures[0].text)
            self._failed.setdefault((workgroup_of(wave), wave.index), (failures[0].text, lanes))

    def finish(self, fault: Finding | None) -> Finding | None:
        """A wave that fails an assertion prints it and then traps. That of any other wave is shown as text."""
        if mapping := self._memory.get(PRINTF):
            for text in printf_buffer.messages(mapping.data, self._launch.dispatch.kernel.code_object.printf_formats):
                self._transcript.add(text)
        heap = self._memory.get(HEAP)
        if fault and heap and any(0 <= address - heap.address < LEAST_SPACING for address in fault.addresses):
            raise UnsupportedError(hostcalls.NO_HEAP, fault.pc)
        texts = dict.fromkeys(text for text, _ in self._failed.values())
        if fault and fault.kind == "trap" and (failure := self._failed.get((fault.workgroup, fault.wave))):
            text, lanes = failure
            fault = replace(fault, kind="assertion", message=text.decode(errors="replace").rstrip(".\n"), lanes=lanes)
            del texts[text]
        for text in texts:
            self._transcript.add(text)
        return fault
