"""What every request passes before a route sees it, and before its body is read.

A path is closed unless it is listed as open. A page of another site can make a browser send requests here, or rename
this host to its own, so a foreign `Origin` or `Host` is refused whatever credential comes with it.
"""

import json
import secrets
import time
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skmeans_node.node.peers.messages import explain
from skmeans_node.service.errors import Forbidden, OptionError, RequestError, TooLarge, Unauthenticated
from skmeans_node.service.http.address import LOOPBACK_NAMES
from skmeans_node.service.node_service import NodeService
from skmeans_node.service.users import User, holder_of, token_hash
from skmeans_node.spec import limits
from skmeans_node.spec.errors import Refusal, SkmeansError
from skmeans_node.spec.urls import join_url, split_url

TICKET_SECONDS = 600
SESSION_SECONDS = 12 * 3600
_MOST_KEPT = 1_000
_MOST_OPEN_BYTES = 2**16  # anyone may send them
_OPEN_PATHS = ("/healthz", "/sign-in", "/sign-out", "/static/console.css", "/static/console.js", "/static/icon.svg")
_FOR_PROGRAMS = ("/api/", "/healthz", "/metrics", "/openapi.json")
_READING = ("GET", "HEAD")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Accel-Buffering": "no",  # or nginx would hold back events, and keep labels in files of its own
    "X-Content-Type-Options": "nosniff",
}


class Passes:
    """Signs browsers in. A one-time ticket is traded for a session, so no credential is ever in a URL or a cookie.

    Each stands for the hash of a person's token, and so ends when that is revoked. None outlasts the node's process.
    """

    def __init__(self, life_seconds: float) -> None:
        self._life_seconds = life_seconds
        self._issued: OrderedDict[str, tuple[str, float]] = OrderedDict()

    def issue(self, sha256: str) -> str:
        secret = secrets.token_urlsafe(32)
        self._issued[token_hash(secret)] = sha256, time.time() + self._life_seconds
        if len(self._issued) > _MOST_KEPT:
            self._issued.popitem(last=False)
        return secret

    def look_up(self, secret: str) -> str | None:
        sha256, expiry = self._issued.get(token_hash(secret), (None, 0.0))
        return sha256 if time.time() < expiry else None

    def redeem(self, secret: str) -> str | None:
        sha256 = self.look_up(secret)
        self._issued.pop(token_hash(secret), None)
        return sha256


def cookie_name(request: Request) -> str:
    """A browser shares a host's cookies among its ports, and two consoles may be open on loopback."""
    return f"skmeans-{request.url.port or 443}"


@dataclass
class Gate:
    app: ASGIApp
    service: NodeService
    hosts: Collection[str]
    public_url: str | None  # as people reach it, perhaps through a server that gives its own `Host`
    sessions: Passes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, has_begun = Request(scope, receive), False

        async def send_guarded(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun, headers = True, MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            self._require_own_site(request)
            if scope["path"] not in _OPEN_PATHS:
                request.state.user = self._authenticate(request)
                request.state.trust()
            most_bytes = _MOST_OPEN_BYTES if scope["path"] in _OPEN_PATHS else limits.MAX_FRAME_BYTES
            await self.app(scope, _bounded(request, most_bytes), send_guarded)
        except ClientDisconnect:
            return
        except Exception as error:
            response = await error_response(request, error)
            if not has_begun:  # else the body stays unfinished, which tells the client that it is not whole
                await response(scope, receive, send_guarded)

    def _require_own_site(self, request: Request) -> None:
        host = request.headers.get("host", "").lower()
        try:
            parts = urlsplit(f"//{host}")
            name = parts.hostname if parts.netloc == host and "@" not in host and parts.port != 0 else None
        except ValueError:
            name = None
        if name not in (*self.hosts, request.scope["server"][0].removeprefix("::ffff:")):
            raise RequestError("this node does not answer to that host name; its steward can set it as `control_url`")
        own_origins: list[str | None] = [f"https://{host}"]
        if self.public_url is not None:
            own_origins.append(join_url(*split_url(self.public_url)).removesuffix(":443"))
        if name in LOOPBACK_NAMES:
            own_origins.append(f"http://{host}")
        if request.method in _READING or _is_for_programs(request):  # a browser gives the origin of every form
            own_origins.append(None)
        is_embedded = request.headers.get("sec-fetch-dest", "document") != "document"
        if request.headers.get("origin") not in own_origins or (
            is_embedded and request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        ):
            raise Forbidden("this node takes no request from another site's page")

    def _authenticate(self, request: Request) -> User:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        sha256 = token_hash(token.strip()) if scheme.lower() == "bearer" else self._session(request)
        if sha256 is None and not _wants_page(request):
            raise Unauthenticated("send a credential's token in the header `Authorization: Bearer TOKEN`")
        if sha256 is None:
            raise Unauthenticated("")
        if (user := holder_of(self.service.folder, sha256)) is None:
            raise Unauthenticated("the node does not accept this credential; ask the site's steward for a current one")
        if user.role == "monitor" and request.scope["path"] != "/metrics":
            raise Forbidden("a monitor's credential opens only /metrics")
        return user

    def _session(self, request: Request) -> str | None:
        """A browser's cookie opens the console, and of the API only what changes nothing."""
        if request.method not in _READING and _is_for_programs(request):
            return None
        return self.sessions.look_up(request.cookies.get(cookie_name(request), ""))


def _bounded(request: Request, most_bytes: int) -> Receive:
    """Its body's messages. Starlette's own limit answers in plain text."""
    cause, n_bytes = f"the body is over the limit of {most_bytes:,} bytes", 0
    if int(request.headers.get("content-length", 0)) > most_bytes:  # h11 has seen to it that it is a number
        raise TooLarge(cause)

    async def receive() -> Message:
        nonlocal n_bytes
        message = await request.receive()
        if (n_bytes := n_bytes + len(message.get("body", b""))) > most_bytes:
            raise HTTPException(TooLarge.status, cause)  # FastAPI would take any other error for a malformed body
        return message

    return receive


def _is_for_programs(request: Request) -> bool:
    return bool(request.scope["path"].startswith(_FOR_PROGRAMS))


def _wants_page(request: Request) -> bool:
    """A person may follow a link into the API, such as to a report."""
    return not _is_for_programs(request) or request.headers.get("sec-fetch-mode") == "navigate"


async def error_response(request: Request, error: Exception) -> Response:
    known = explain(error)
    status = _status(error)
    # What is wrong with the site's own files is not for a caller who has shown no credential yet.
    message = str(known) if hasattr(request.state, "user") else known.public
    if _wants_page(request):
        page: Response = await request.app.state.error_page(request, status, message)
        return page
    content: dict[str, object] = {"error": message}
    if isinstance(known, OptionError):
        content["fields"] = known.fields
    if known.option is not None:
        content["option"] = known.option
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    # As ASCII, since the message may quote a name that UTF-8 cannot encode.
    return Response(json.dumps(content), status, challenge, "application/json")


def _status(error: Exception) -> int:
    if isinstance(error, RequestError):
        return error.status
    return 409 if type(error) in (SkmeansError, Refusal) else 500  # its other kinds are faults in the site's own files


# The dependencies are coroutines, since FastAPI would run plain functions on a thread, away from the node's loop.
async def _service(request: Request) -> NodeService:
    service: NodeService = request.app.state.service
    return service


async def _user(request: Request) -> User:
    user: User = request.state.user
    return user


async def _steward(user: Annotated[User, Depends(_user)]) -> User:
    if user.role != "steward":
        raise Forbidden("only a steward may do that; use a steward's credential, such as the site's steward.token")
    return user


async def _label_holder(user: Annotated[User, Depends(_user)]) -> User:
    require_labels(user)
    return user


def require_labels(user: User) -> None:
    if not user.labels:
        raise Forbidden(
            "the labels and the transcript tell of single rows, and this credential lacks that right; "
            "a steward gives it with `skmeans user add --labels`"
        )


Service = Annotated[NodeService, Depends(_service)]
Anyone = Annotated[User, Depends(_user)]
Steward = Annotated[User, Depends(_steward)]
LabelHolder = Annotated[User, Depends(_label_holder)]
