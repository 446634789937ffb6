"""A loopback proxy that can swallow traffic, as a cut cable does, and drops idle links, as gateways do."""

import math
import select
import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, idle_seconds=None):
        self.target_port = None
        self.n_bytes = 0  # that it has carried
        self.cut_at_bytes = math.inf  # from there on it carries nothing, until this is raised
        self.n_dropped_idle = 0
        self._idle_seconds = idle_seconds
        self._server = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._server.getsockname()[1]}"
        self._closing = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_cut(self):
        return self.n_bytes >= self.cut_at_bytes

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()

    def _accept(self):
        with self._server:
            while not self._closing.is_set():
                if select.select([self._server], [], [], 0.1)[0]:
                    threading.Thread(target=self._carry, args=self._server.accept()[:1], daemon=True).start()

    def _carry(self, near):
        with suppress(OSError, TypeError), near, socket.create_connection(("127.0.0.1", self.target_port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._closing.is_set():
                ready = select.select([near, far], [], [], self._idle_seconds or 60)[0]
                if not ready:
                    self.n_dropped_idle += 1
                    return
                while self.is_cut and not self._closing.is_set():
                    time.sleep(0.05)
                for end in ready:
                    if not (data := end.recv(2**16)):
                        return
                    self.n_bytes += len(data)
                    (far if end is near else near).sendall(data)
