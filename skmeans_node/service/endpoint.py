"""The control endpoint: TLS on a loopback port, open only to the holders of this site's credentials.

The credentials are read for every request, so replacing a file revokes the old one at once.
"""

import asyncio
import hmac
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

from skmeans_node import files
from skmeans_node.crypto.identity import Identity
from skmeans_node.net import tls
from skmeans_node.net.link import Link
from skmeans_node.net.listener import Listener, listen
from skmeans_node.node.failures import explain
from skmeans_node.node.settings.folder import ROLES, Role, SiteFolder
from skmeans_node.service.requests import REQUEST, Request
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import Message, decode, pack

_SHORTEST_TOKEN = 32
_REFUSED = "the node does not accept this credential; ask the site's steward for a current one"


class Credential(Message):
    token: bytes


class Endpoint:
    def __init__(self, folder: SiteFolder, answer: Callable[[Role, Request], Awaitable[object]]) -> None:
        self._folder = folder
        self._answer = answer
        self._links: set[Link] = set()
        self._replying: dict[Link, asyncio.Task[None]] = {}

        identity = Identity.generate("control")  # of this run alone
        key_file = folder.state / "control.key"
        files.write(key_file, identity.pem.decode())
        context = tls.server_context(key_file, ())
        key_file.unlink()
        sock = listen("127.0.0.1", 0)
        self._listener = Listener(sock, context, self._admit)
        endpoint = {"port": sock.getsockname()[1], "certificate": identity.certificate_pem}
        files.write(folder.endpoint, json.dumps(endpoint), files.PUBLIC)

    async def close(self) -> None:
        self._folder.endpoint.unlink(missing_ok=True)
        await self._listener.close()
        for link in list(self._links):
            link.close()

    def _role_of(self, token: bytes) -> Role | None:
        for role in ROLES:
            with suppress(OSError):
                known = self._folder.credential(role).read_bytes().strip()
                if len(known) >= _SHORTEST_TOKEN and hmac.compare_digest(known, token):
                    return role
        return None

    async def _admit(self, link: Link) -> None:
        token = decode(await link.greeting(), Credential).token
        if self._role_of(token) is None:
            link.send(pack({"error": _REFUSED}))
            link.close(flush=True)
            raise ProtocolError("it gave a wrong credential")

        def received(data: bytes) -> None:
            if link in self._replying:
                link.close("a request came before the last one's reply")
            else:
                self._replying[link] = asyncio.create_task(self._reply(link, token, data))

        def closed() -> None:
            self._links.discard(link)
            if task := self._replying.pop(link, None):
                task.cancel()

        self._links.add(link)
        link.trust()
        link.send(pack({"value": None}))
        link.open(received, closed, pings=False)

    async def _reply(self, link: Link, token: bytes, data: bytes) -> None:
        try:
            if (role := self._role_of(token)) is None:
                raise ProtocolError(_REFUSED)
            reply = pack({"value": await self._answer(role, decode(data, REQUEST))})
        except Exception as error:
            reply = pack({"error": str(explain(error))})
        self._replying.pop(link, None)
        link.send(reply)
