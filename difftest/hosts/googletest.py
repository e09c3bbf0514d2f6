"""Learns which test a googletest program is running, without touching its output."""

import os
import selectors
import socket
import threading
from contextlib import suppress
from pathlib import Path

VARIABLE = "GTEST_STREAM_RESULT_TO"


class TestWatcher:
    """googletest can stream its events, but only over TCP. Whoever connects is heard only if it is this user."""

    __test__ = False

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = "{}:{}".format(*self._listener.getsockname())
        self._selector, self._lock = selectors.DefaultSelector(), threading.Lock()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._suite = self._test = ""
        self._is_open = True
        self._reader = threading.Thread(target=self._keep_up, daemon=True)
        self._reader.start()

    @property
    def running(self) -> str:
        self._read()
        return self._test and f"{self._suite}.{self._test}"

    def close(self) -> None:
        self._is_open = False
        self._listener.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()  # type: ignore[union-attr]
        self._selector.close()

    def _keep_up(self) -> None:
        """The program would block once the socket is full."""
        while self._is_open:
            self._selector.select()
            self._read()

    def _read(self) -> None:
        with self._lock:
            while self._is_open and (ready := self._selector.select(0)):
                for key, _ in ready:
                    with suppress(OSError):
                        self._hear(key) if key.data is not None else self._admit()

    def _admit(self) -> None:
        connection, (_, port) = self._listener.accept()
        rows = map(str.split, Path("/proc/net/tcp").read_text(encoding="ascii").splitlines()[1:])
        ends = [f"0100007F:{each:04X}" for each in (port, self._listener.getsockname()[1])]
        if any(row[1:3] == ends and int(row[7]) == os.geteuid() for row in rows):
            self._selector.register(connection, selectors.EVENT_READ, bytearray())
        else:
            connection.close()

    def _hear(self, key: selectors.SelectorKey) -> None:
        connection = key.fileobj
        assert isinstance(connection, socket.socket)
        data = b""
        with suppress(ConnectionError):
            data = connection.recv(1 << 16)
        if not data:
            self._selector.unregister(connection)
            connection.close()
        *lines, key.data[:] = (key.data + data).split(b"\n")
        for line in lines:
            event, _, name = line.decode(errors="replace").partition("&name=")
            if event == "event=TestCaseStart":
                self._suite = name
            elif event.startswith(("event=TestStart", "event=TestEnd")):
                self._test = name
