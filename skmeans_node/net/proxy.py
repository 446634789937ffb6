"""Dialling through a web proxy, with HTTP CONNECT. TLS then runs through the tunnel from end to end.

No message names the proxy's address or its password, since the cause of a missing link reaches other sites.
"""

import base64
import ipaddress
import socket
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from urllib.parse import unquote_to_bytes, urlsplit

from skmeans_node.spec.urls import join_url

INSPECTS_TLS = "the web proxy inspects TLS, so it shows a certificate of its own; ask that this address be exempted"
_FORM = "write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with %23 for #, %2F for / and %3F for ?"


class ProxyFault(OSError):
    """The proxy, or how it is named, stands in the way. Waiting will not mend it."""


class BeyondProxy(OSError):
    """The proxy was willing, and got no further."""


@dataclass(frozen=True)
class WebProxy:
    host: str
    port: int
    login: bytes | None = field(repr=False)

    @classmethod
    def named(cls, url: str) -> "WebProxy":
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if (
                parts.scheme == "http"
                and parts.hostname
                and not (parts.path.strip("/") or parts.query or parts.fragment)
            ):
                parts.hostname.encode("idna")  # what the resolver will need
                login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}") if parts.username else None
                return cls(parts.hostname, parts.port or 80, login)
        except ValueError:  # its text can quote the password
            pass
        raise ValueError(_FORM)

    def tunnel(self, host: str, port: int, seconds: float) -> socket.socket:
        """It blocks."""
        try:
            sock = socket.create_connection((self.host, self.port), seconds)
        except OSError as error:
            raise ProxyFault(f"the web proxy cannot be reached: {(error.strerror or 'no answer').lower()}") from None
        try:
            self._require_success(self._ask(sock, host, port), port)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except BaseException:
            sock.close()
            raise
        return sock

    def _ask(self, sock: socket.socket, host: str, port: int) -> int:
        target = join_url(host.encode("idna").decode(), port).removeprefix("https://")
        login = f"Proxy-Authorization: Basic {base64.b64encode(self.login).decode()}\r\n" if self.login else ""
        try:
            sock.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
            with HTTPResponse(sock, method="CONNECT") as response:
                response.begin()
                return response.status
        except TimeoutError:
            raise BeyondProxy("no answer through the web proxy; that site may be down, or behind a firewall") from None
        except (OSError, HTTPException):
            raise ProxyFault("what answers at the web proxy's address is not an HTTP proxy") from None

    def _require_success(self, status: int, port: int) -> None:
        if status in (HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, HTTPStatus.UNAUTHORIZED):
            if self.login is None:
                raise ProxyFault("the web proxy wants a password; name it as http://USER:PASSWORD@HOST:PORT")
            raise ProxyFault("the web proxy does not accept the user name and password, sent by Basic authentication")
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise BeyondProxy(f"the web proxy cannot reach it (status {status}), so that site is probably down")
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            raise ProxyFault(
                f"the web proxy refuses (status {status}); ask that it allow CONNECT there, on port {port}"
            )


def proxy_for(host: str, configured: str | None = None) -> WebProxy | None:
    """The one of site.toml serves every host. Else the environment decides, and never for loopback."""
    if configured is not None:
        return WebProxy.named(configured)
    if _is_loopback(host):
        return None
    from urllib import request  # slow to import, and most commands stay on loopback

    named = request.getproxies_environment()
    if "https" not in named or request.proxy_bypass_environment(host, named):  # type: ignore[attr-defined]
        return None
    try:
        return WebProxy.named(named["https"])
    except ValueError as error:
        raise ProxyFault(f"HTTPS_PROXY names no web proxy that can be used; {error}") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
