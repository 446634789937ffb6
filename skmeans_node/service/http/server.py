"""Serving HTTP on the node's loop.

uvicorn speaks the protocol. Connections come through the node's own listener, so those that show no credential are
bounded in number and in time, as on the port for other sites.
"""

import asyncio
import json
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from skmeans_node import files
from skmeans_node.net.listener import Listener
from skmeans_node.node.settings.config import read_config
from skmeans_node.service.http import address
from skmeans_node.service.http.app import make_app
from skmeans_node.service.node_service import NodeService
from skmeans_node.service.users import read_users
from skmeans_node.spec.errors import ConfigError, SkmeansError
from skmeans_node.spec.urls import join_url

_USERS_SECONDS = 1.0


class _AdmittedHttp(H11Protocol):
    """A request's state has `trust`, for the application to call once it has seen a credential."""

    def __init__(self, config: Config, shared: ServerState) -> None:
        self.settled = asyncio.Event()
        super().__init__(config, shared, {"trust": self.settled.set})

    def connection_lost(self, exc: Exception | None) -> None:
        self.settled.set()
        super().connection_lost(exc)

    def close(self) -> None:
        if self.transport is not None:
            self.transport.abort()


@asynccontextmanager
async def serving(app: ASGIApp, sock: socket.socket, context: ssl.SSLContext) -> AsyncIterator[None]:
    config = Config(app, ws="none", lifespan="off", log_config=None, access_log=False, proxy_headers=False)
    config.load()
    shared = ServerState()

    async def admit(connection: _AdmittedHttp) -> None:
        await connection.settled.wait()

    listener = Listener(sock, context, admit, lambda: _AdmittedHttp(config, shared))
    try:
        yield
    finally:
        await listener.close()
        for connection in list(shared.connections):
            connection.transport.abort()
        for task in shared.tasks:
            task.cancel()


@asynccontextmanager
async def serving_api(service: NodeService) -> AsyncIterator[None]:
    folder, config = service.folder, read_config(service.folder)
    with address.listening_socket(folder, config) as sock:
        certificate_file, key_file = address.certificate_files(folder, config)
        certificate = address.read_certificate(certificate_file)
        app = make_app(service, address.host_names(folder, config))
        async with serving(app, sock, tls_context(certificate_file, key_file)):
            host, port = sock.getsockname()[:2]
            url = join_url(address.EVERY_INTERFACE.get(host, host), port)
            files.write(
                folder.endpoint, json.dumps({"url": url, "port": port, "certificate": certificate}), files.PUBLIC
            )
            noting = asyncio.create_task(_note_users(service))
            try:
                yield
            finally:
                noting.cancel()
                folder.endpoint.unlink(missing_ok=True)


async def _note_users(service: NodeService) -> None:
    """`skmeans user` changes a file, also while the node is stopped. The audit log learns of it here."""
    noted = None
    while True:
        with suppress(SkmeansError):  # a request that needs the file says what is wrong with it
            if (users := read_users(service.folder)) != noted:
                audit, listed = service.jobs.site.audit, [user.model_dump(exclude={"sha256"}) for user in users]
                if audit.last("users").get("users", []) != listed:
                    audit.append("users", users=listed)
                noted = users
        await asyncio.sleep(_USERS_SECONDS)


def tls_context(certificate_file: Path, key_file: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(certificate_file, key_file, password="")  # a daemon must not ask at the terminal
    except OSError:
        raise ConfigError(
            f"cannot use {key_file} for the HTTP API; it must be the key of {certificate_file}, in PEM form, "
            "readable by the node and with no passphrase"
        ) from None
    return context
