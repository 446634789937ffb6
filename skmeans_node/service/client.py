"""A blocking client of a node's HTTP API, so it works the same in a shell and in a notebook's loop.

It checks the node's certificate before it sends the credential, so a stranger on the port learns nothing. It uses
the standard library's HTTP, since importing another would double the time that `skmeans status` takes.
"""

import json
import os
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast
from urllib.parse import quote

import msgpack

from skmeans_node.net.proxy import BeyondProxy, ProxyFault
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.service.credential import CREDENTIAL_VARIABLE, Endpoint, find_credential, running_endpoint
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.views import (
    OPEN_STATES,
    Catalogue,
    Closed,
    CostView,
    Holding,
    Invited,
    JobView,
    Status,
    Withdrawn,
)

if TYPE_CHECKING:
    from skmeans_node.spec.job import JobSpec

_REPLY_SECONDS = 60.0
_GREETING_SECONDS = 15.0  # it takes the node no work, so a stuck one is told sooner
_TABLE_SECONDS = 3_600.0  # for a reply that may have to read the whole table first
_CLOSING_SECONDS = 120.0  # the node asks the other holder twice
_START_SECONDS = 10.0
_POLL_SECONDS = 0.2


class NodeDown(SkmeansError):
    pass


class Client:
    """Each request has a connection of its own, and finds the node anew, so it outlasts the node's restarts."""

    def __init__(self, folder: SiteFolder, credential: Path | None = None, url: str | None = None) -> None:
        self.folder = folder
        self._credential = credential
        self._url = url

    def status(self) -> Status:
        return cast(Status, self._json("GET", "status"))

    def datasets(self) -> Catalogue:
        return cast(Catalogue, self._json("GET", "datasets"))

    def job(self, job_id: str) -> JobView:
        return cast(JobView, self._json("GET", _job(job_id)))

    def submit(self, spec: "JobSpec") -> str:
        # Options that were not given stay out, so that a node of an earlier release knows all that it is sent.
        return str(self._json("POST", "jobs", spec.as_options(only_given=True))["id"])

    def cancel(self, job_id: str) -> None:
        self._json("POST", _job(job_id, "cancel"))

    def cost(self, job_id: str) -> CostView:
        return cast(CostView, self._json("GET", _job(job_id, "cost")))

    def approve(self, job_id: str, columns: Sequence[str] = ()) -> None:
        self._json("POST", _job(job_id, "approve"), {"confirm": columns})

    def deny(self, job_id: str, reason: str | None = None) -> None:
        self._json("POST", _job(job_id, "deny"), {"reason": reason})

    def delete(self, job_id: str) -> None:
        self._json("DELETE", _job(job_id))

    def renew(self, dataset: str) -> None:
        self._json("POST", _path("datasets", dataset, "renew"))

    def invite(self, collection: str, count: int, days: float, max_rows: int | None) -> Invited:
        asked = {"count": count, "days": days, "max_rows": max_rows}
        return cast(Invited, self._json("POST", _path("collections", collection, "invitations"), asked))

    def close_collection(self, collection: str, without_lost: int = 0) -> Closed:
        asked = {"without_lost": without_lost}
        return cast(Closed, self._json("POST", _path("collections", collection, "close"), asked, _CLOSING_SECONDS))

    def withdraw(self, collection: str, token: str | None, receipt: str | None) -> Withdrawn:
        asked = {"token": token, "receipt": receipt}
        return cast(Withdrawn, self._json("POST", _path("collections", collection, "withdraw"), asked))

    def erase(self, collection: str) -> int:
        return int(self._json("DELETE", _path("collections", collection))["contributors"])

    def sign_in_path(self) -> str:
        return str(self._json("POST", "console")["path"])

    def holding(self, job_id: str) -> Holding:
        return cast(Holding, self._json("GET", _job(job_id, "result")))

    def reading(self, job_id: str) -> dict[str, Any] | None:
        return cast(dict[str, Any] | None, self._json("GET", _job(job_id, "reading")))

    def rounds(self, job_id: str) -> Iterator[tuple[bytes, bytes]]:
        with self._open("GET", _job(job_id, "rounds")) as response:
            yield from msgpack.Unpacker(response, use_list=False, max_buffer_size=2 * limits.MAX_FRAME_BYTES)

    def labels_are_stale(self, job_id: str) -> bool:
        return bool(self._json("GET", _job(job_id, "stale"), seconds=_TABLE_SECONDS))

    def labels(self, job_id: str, k: int | None = None) -> AbstractContextManager[IO[bytes]]:
        return self._open("GET", _job(job_id, "labels" if k is None else f"labels?k={k}"), seconds=_TABLE_SECONDS)

    def follow(self, job_id: str) -> Iterator[JobView]:
        """Give the job's state several times a second, up to its end. It outlasts a restart of the node."""
        view, heard = self.job(job_id), time.monotonic()
        while view["state"] in OPEN_STATES:
            try:
                for view in self._events(job_id):
                    heard = time.monotonic()
                    if view["state"] in OPEN_STATES:
                        yield view
            except NodeDown:
                left = float(str(view["options"]["wait"])) - (time.monotonic() - heard)
                if left <= 0:
                    raise
                view = view.copy()
                view["state"] = "waiting"
                view["awaited"] = [{"site": "this node", "doing": "gone", "seconds_left": left}]
                yield view
                time.sleep(_POLL_SECONDS)
        yield view

    def await_node(self) -> None:
        """A node that was started a moment ago is still loading its libraries."""
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                self.status()
                return
            except NodeDown:
                if time.monotonic() > deadline or not os.path.exists(self.folder.config):  # noqa: PTH110
                    raise
                time.sleep(_POLL_SECONDS)

    def endpoint(self) -> Endpoint:
        """Find the site's running node, unless `url` or the credential means another."""
        credential, running = find_credential(self.folder, self._credential), running_endpoint(self.folder)
        if credential is not None and credential.url is not None:
            if self._url is None and running is not None and running.certificate == credential.certificate:
                return running
            return Endpoint(self._url or credential.url, credential.certificate)
        if self._url is not None:
            pinned = (credential and credential.certificate) or (running and running.certificate)
            return Endpoint(self._url, pinned or None)
        if running is None:
            raise self._down(None)
        return running

    def _events(self, job_id: str) -> Iterator[JobView]:
        with self._open("GET", _job(job_id, "events")) as response:
            for line in response:
                if line.startswith(b"data:") and line.endswith(b"\n"):
                    yield json.loads(line.removeprefix(b"data:"))

    def _json(self, method: str, path: str, body: object = None, seconds: float = _REPLY_SECONDS) -> Any:
        with self._open(method, path, body, seconds) as response:
            return json.loads(response.read())

    @contextmanager
    def _open(
        self, method: str, path: str, body: object = None, seconds: float = _REPLY_SECONDS
    ) -> Iterator[HTTPResponse]:
        endpoint = self.endpoint()
        headers = {"Authorization": f"Bearer {self._token()}", "Content-Type": "application/json"}
        payload = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
        if payload is not None and len(payload) > limits.MAX_FRAME_BYTES:
            raise SkmeansError(f"the request is over the limit of {limits.MAX_FRAME_BYTES:,} bytes")
        try:
            with closing(endpoint.connect(_GREETING_SECONDS)) as connection:
                connection.sock.settimeout(seconds)
                connection.request(method, f"/api/v1/{path}", payload, headers)
                with connection.getresponse() as response:
                    if response.status >= 300:
                        raise _error_in(response)
                    yield response
        except TimeoutError:
            raise NodeDown(
                f"the node {self._place(endpoint)} does not answer; its process may be suspended or overloaded, "
                "so resume or restart it"
            ) from None
        except ProxyFault as error:
            raise SkmeansError(
                f"cannot reach the node at {endpoint.url}: {error}. NO_PROXY names hosts that need none"
            ) from None
        except BeyondProxy as error:
            raise NodeDown(f"cannot reach the node at {endpoint.url}: {error}") from None
        except (OSError, HTTPException) as error:
            if isinstance(error, ssl.SSLCertVerificationError) and not endpoint.is_own:
                raise SkmeansError(_distrust(endpoint, error) + endpoint.or_else()) from None
            if isinstance(error, ssl.SSLError) and "PROTOCOL_VERSION" in (getattr(error, "reason", None) or ""):
                raise SkmeansError(
                    f"the server at {endpoint.url} does not speak TLS 1.3, which its steward must allow"
                ) from None
            raise self._down(endpoint) from None

    def _token(self) -> str:
        if (credential := find_credential(self.folder, self._credential)) is None:
            raise SkmeansError(
                f"you cannot read a credential in {self.folder.path}; ask the site's steward for one from "
                f"`skmeans user add`, and name it with --credential or {CREDENTIAL_VARIABLE}"
            )
        return credential.token

    def _place(self, endpoint: Endpoint) -> str:
        return f"of {self.folder.path}" if endpoint.is_own else f"at {endpoint.url}"

    def _down(self, endpoint: Endpoint | None) -> NodeDown:
        if endpoint is not None and not endpoint.is_own:
            return NodeDown(
                f"cannot reach the node at {endpoint.url}; check that it is running, and that `control_listen` in "
                "its site.toml and any firewall let you in"
            )
        if not os.path.exists(self.folder.config):  # noqa: PTH110, which does not raise on a closed folder
            return NodeDown(
                f"there is no site that you can read in {self.folder.path}; name one with --site, or your own "
                "credential with --credential"
            )
        return NodeDown(f"the node of {self.folder.path} is not running; start it with `skmeans node`")


def _distrust(endpoint: Endpoint, error: ssl.SSLCertVerificationError) -> str:
    if endpoint.certificate is None:
        return (
            f"this machine does not trust the certificate at {endpoint.url} ({error.verify_message.rstrip('.')}), so "
            "nothing was sent; check the URL and the clock, and install your organisation's authority or name its file "
            "with SSL_CERT_FILE"
        )
    return (
        f"what answers at {endpoint.url} does not show the node's certificate, so nothing was sent; check the URL, or "
        "ask the site's steward for a credential from `skmeans user add`"
    )


def _job(job_id: str, *below: str) -> str:
    return _path("jobs", job_id, *below)


def _path(kind: str, name: str, *below: str) -> str:
    return "/".join([kind, quote(name or " ", safe="", errors="replace"), *below])


def _error_in(response: HTTPResponse) -> SkmeansError:
    try:
        answer = json.loads(response.read())
        return SkmeansError(str(answer["error"]), option=answer.get("option"))
    except (ValueError, KeyError, TypeError):
        if response.status in (502, 504):
            return NodeDown(
                f"the server in front of the node cannot reach it (status {response.status}); it may be down"
            )
        return SkmeansError(f"the node answered with the HTTP status {response.status}")
