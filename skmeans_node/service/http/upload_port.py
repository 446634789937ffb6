"""The port for contributors. It takes and withdraws uploads, and listens only while a collection is open.

No connection to it is ever trusted, so the listener bounds their number and ends each after ten seconds.
"""

import asyncio
import re
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from skmeans_node.contributions.invitation import Ticket
from skmeans_node.contributions.terms import RECEIPT_BYTES, TAG_BYTES
from skmeans_node.crypto.roster import split_address
from skmeans_node.log import log
from skmeans_node.net.listener import listen
from skmeans_node.node.collections.intake import Intake, UploadRefused
from skmeans_node.node.collections.records import current_record, require_unused
from skmeans_node.node.peers.messages import explain
from skmeans_node.node.settings.config import SiteConfig, read_config
from skmeans_node.service.http.address import EVERY_INTERFACE
from skmeans_node.service.http.certificate import tls_context
from skmeans_node.service.http.server import serving, serving_api
from skmeans_node.service.node_service import NodeService
from skmeans_node.spec import limits
from skmeans_node.spec.errors import Refusal, SkmeansError
from skmeans_node.spec.urls import join_url

_SETTINGS_SECONDS = 1.0
_ROUTE = re.compile(
    rf"/uploads/(?P<rows>[0-9]{{1,9}})/(?P<tag>[0-9a-f]{{{2 * TAG_BYTES}}})"
    rf"(/(?P<replaces>[0-9a-f]{{{2 * RECEIPT_BYTES}}}))?"
)


class UploadPort:
    def __init__(self, service: NodeService) -> None:
        self._service = service
        self._intake = Intake(service.jobs.collections.site)
        self._stack = AsyncExitStack()
        self._address: str | None = None  # at which it listens
        self._url: str | None = None
        self._lock = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        n_bytes = int(
            request.headers.get("content-length", 2**63 if request.method == "PUT" else 0)
        )  # h11 has seen to it that it is a number
        response: Response
        try:
            response = JSONResponse(await self._answer(request, n_bytes))
        except ClientDisconnect:
            return
        except UploadRefused as error:
            earlier = {"earlier": error.earlier.hex()} if error.earlier else {}
            response = JSONResponse({"error": error.public, **earlier}, error.status)
        except Exception as error:
            response = JSONResponse({"error": explain(error).public}, 503)
        # A smaller body is let in and dropped, or its sender would miss the answer.
        if n_bytes > limits.MAX_UPLOAD_BYTES:
            response.headers["connection"] = "close"
        await response(scope, receive, send)

    async def _answer(self, request: Request, n_bytes: int) -> dict[str, object]:
        token, path = request.headers.get("authorization", "").removeprefix("Bearer "), request.scope["path"]
        answer: dict[str, object]
        if (request.method, path) == ("DELETE", "/uploads"):
            answer = {"withdrawn": self._intake.withdraw(token)}
        elif request.method not in ("PUT", "POST", "DELETE") or not (route := _ROUTE.fullmatch(path)):
            raise UploadRefused(404, "this port only takes uploads from `skmeans contribute`")
        elif request.method != "PUT":
            self._intake.settle(
                token, bytes.fromhex(route["tag"]), int(route["rows"]), was_taken=request.method == "POST"
            )
            return {}
        elif "transfer-encoding" in request.headers:
            raise UploadRefused(411, "an upload states its length")
        else:
            replaces = bytes.fromhex(route["replaces"]) if route["replaces"] else None
            admitted = self._intake.admit(token, bytes.fromhex(route["tag"]), int(route["rows"]), n_bytes, replaces)
            await self._intake.keep(admitted, await request.body())
            answer = {
                "receipt": admitted.receipt.hex(),
                "tries": [each.hex() for each in self._intake.tries_of(admitted)],
            }
        self._service.jobs.collections.compare_soon(Ticket.in_token(token).collection)
        return answer

    async def sync(self) -> str | None:
        """Open or close the port to fit the settings and the collections. It gives the URL while the port is open."""
        async with self._lock:
            collections, problems = self._service.jobs.collections, []
            collections.sync_port = self.sync
            if collections.site is not self._intake.site:  # a new roster, and perhaps a new key
                await self.close()
                self._intake = Intake(collections.site)
            try:
                config = read_config(self._service.folder)
                problems = self._find_open(config)
                await self._listen(config)
            except SkmeansError as error:
                problems.append(str(error))
            for problem in set(problems) - set(collections.port_notices):
                log("cannot take uploads", level="error", cause=problem)
            collections.port_notices = problems
            return self._url

    def _find_open(self, config: SiteConfig) -> list[str]:
        site, open_terms, problems = self._intake.site, {}, []
        for name, settings in config.collections.items():
            try:
                if (record := current_record(site, name, settings)).state == "open":
                    require_unused(site, name)
                    open_terms[name] = record.terms
            except Refusal as error:
                problems.append(str(error))
        self._intake.open_terms = open_terms
        if open_terms and config.upload_listen is None:
            problems.append("a collection is open, and nobody can contribute until site.toml sets `upload_listen`")
        return problems

    async def _listen(self, config: SiteConfig) -> None:
        wanted = config.upload_listen if self._intake.open_terms else None
        if wanted != self._address:
            await self.close()
        if wanted is None:
            return
        host, port = split_address(wanted)
        if self._address is None:
            context = tls_context(self._service.folder.key, self._service.folder.key)
            context.num_tickets = 0  # nobody comes back
            await self._stack.enter_async_context(serving(self, listen(host, port, "upload_listen"), context))
            self._address = wanted
            log("upload port opened", listen=wanted)
        if host in EVERY_INTERFACE:
            known_as = self._intake.site.roster.card(config.name).address
            host = split_address(known_as)[0] if known_as else socket.gethostname()
        self._url = config.upload_url or join_url(host, port)

    async def close(self) -> None:
        if self._address is not None:
            self._address = self._url = None
            await self._stack.aclose()
            log("upload port closed")


@asynccontextmanager
async def serving_api_and_uploads(service: NodeService) -> AsyncIterator[None]:
    port = UploadPort(service)

    async def follow_settings() -> None:
        while True:
            await asyncio.sleep(_SETTINGS_SECONDS)
            await port.sync()

    await port.sync()
    following = asyncio.create_task(follow_settings())
    try:
        async with serving_api(service):
            yield
    finally:
        following.cancel()
        with suppress(asyncio.CancelledError):
            await following
        await port.close()
