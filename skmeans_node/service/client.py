"""A blocking connection to a site's own node, so it works the same in a shell and in a notebook's loop.

The node's certificate is pinned before the credential is sent: a stranger on the port learns nothing.
"""

import json
import os
import socket
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack

from skmeans_node.net import tls
from skmeans_node.net.frames import FrameReader, framed
from skmeans_node.node.settings.folder import ROLES, SiteFolder
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.views import OPEN_STATES, JobView, Status

CREDENTIAL_VARIABLE = "SKMEANS_CREDENTIAL"

_REPLY_SECONDS = 60.0
_GREETING_SECONDS = 15.0  # it takes the node no work, so a stuck one is told sooner
_START_SECONDS = 10.0
_POLL_SECONDS = 0.2


class NodeDown(SkmeansError):
    pass


class Client:
    def __init__(self, folder: SiteFolder, credential: Path | None = None) -> None:
        self.folder = folder
        self._credential = credential
        self._socket: socket.socket | None = None

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def call(self, kind: str, **arguments: object) -> Any:
        try:
            if self._socket is None:
                self._connect()
            return self._exchange({"kind": kind, **arguments})
        except TimeoutError:
            self.close()
            raise NodeDown(
                f"the node of {self.folder.path} does not answer; its process may be suspended or overloaded, "
                "so resume or restart it"
            ) from None
        except OSError:
            self.close()
            raise self._down() from None
        except BaseException:
            self.close()  # a reply may still be on its way
            raise

    def await_node(self) -> None:
        """A node that was started a moment ago is still loading its libraries."""
        deadline = time.monotonic() + _START_SECONDS
        while self._socket is None:
            try:
                self.status()
            except NodeDown:
                if time.monotonic() > deadline or not self.folder.config.exists():
                    raise
                time.sleep(_POLL_SECONDS)

    def status(self) -> Status:
        status: Status = self.call("status")
        return status

    def job(self, job_id: str, wait_seconds: float = 0.0) -> JobView:
        """It returns early if the job ends."""
        view: JobView = self.call("job", job=job_id, wait_seconds=wait_seconds)
        return view

    def follow(self, job_id: str) -> Iterator[JobView]:
        """The job's state several times a second, the last one its end. It outlasts a restart of the node."""
        view = self.job(job_id)
        heard = time.monotonic()
        while view["state"] in OPEN_STATES:
            yield view
            try:
                view, heard = self.job(job_id, _POLL_SECONDS), time.monotonic()
            except NodeDown:
                left = float(str(view["options"]["wait"])) - (time.monotonic() - heard)
                if left <= 0:
                    raise
                view = view.copy()
                view["state"], view["awaited"] = (
                    "waiting",
                    [{"site": "this node", "doing": "gone", "seconds_left": left}],
                )
                time.sleep(_POLL_SECONDS)
        yield view

    def _connect(self) -> None:
        try:
            endpoint = json.loads(self.folder.endpoint.read_bytes())
            context, port = tls.client_context(None, endpoint["certificate"]), int(endpoint["port"])
        except (ValueError, KeyError, TypeError):
            raise self._down() from None
        token = self._token()
        plain = socket.create_connection(("127.0.0.1", port), _GREETING_SECONDS)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = context.wrap_socket(plain)
        self._reader = FrameReader(2 * limits.MAX_FRAME_BYTES)
        self._replies: deque[bytes] = deque()
        self._exchange({"token": token})
        self._socket.settimeout(_REPLY_SECONDS)

    def _token(self) -> bytes:
        named = self._credential or os.environ.get(CREDENTIAL_VARIABLE)
        own = [path for path in map(self.folder.credential, ROLES) if os.access(path, os.R_OK)]
        if not named and not own:
            raise SkmeansError(
                f"you cannot read a credential in {self.folder.path}; ask the steward for a copy of "
                f"analyst.token, and name it with --credential or {CREDENTIAL_VARIABLE}"
            )
        path = Path(named) if named else own[0]
        try:
            with path.open("rb") as file:
                return file.read(1024).strip()
        except OSError as error:
            raise SkmeansError(f"cannot read the credential {path}: {error.strerror}") from None

    def _exchange(self, request: dict[str, object]) -> Any:
        assert self._socket is not None
        payload = msgpack.packb(request, unicode_errors="replace")
        if len(payload) > limits.MAX_FRAME_BYTES:
            raise SkmeansError(f"the request is over the limit of {limits.MAX_FRAME_BYTES:,} bytes")
        self._socket.sendall(framed(payload))
        while not self._replies:
            if not (data := self._socket.recv(2**16)):
                raise ConnectionResetError
            self._replies.extend(self._reader.feed(data))
        reply = msgpack.unpackb(self._replies.popleft())
        if "error" in reply:
            raise SkmeansError(reply["error"])
        return reply["value"]

    def _down(self) -> NodeDown:
        if not os.path.exists(self.folder.config):  # noqa: PTH110, which does not raise on a closed folder
            return NodeDown(f"there is no site that you can read in {self.folder.path}; name one with --site")
        return NodeDown(f"the node of {self.folder.path} is not running; start it with `skmeans node`")
