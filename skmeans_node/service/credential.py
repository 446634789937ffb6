"""Where a node is, how to know it, and the token to show it.

A person's credential file holds all three. A site's own token files hold only the token, and control.json the rest.
"""

import json
import os
import socket
import ssl
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path

from skmeans_node.net.proxy import WebProxy, proxy_for
from skmeans_node.node.settings.folder import ROLES, SiteFolder
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.urls import split_url

CREDENTIAL_VARIABLE = "SKMEANS_CREDENTIAL"
_MOST_BYTES = 2**16


@dataclass(frozen=True)
class Endpoint:
    url: str
    certificate: str | None  # None: the system's authorities vouch for the URL's host
    is_own: bool = False  # it is the node of the site's folder, on this machine

    @property
    def address(self) -> tuple[str, int]:
        try:
            return split_url(self.url)
        except ValueError as error:
            raise SkmeansError(str(error)) from None

    @property
    def proxy(self) -> WebProxy | None:
        return None if self.is_own else proxy_for(self.address[0])

    def open_socket(self, seconds: float) -> socket.socket:
        """It blocks."""
        if proxy := self.proxy:
            return proxy.tunnel(*self.address, seconds)
        sock = socket.create_connection(self.address, seconds)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def connect(self, seconds: float) -> HTTPSConnection:
        """Raises `ssl.SSLCertVerificationError` if something else answers there."""
        context = self.tls_context()
        connection = HTTPSConnection(*self.address, timeout=seconds, context=context)
        connection.auto_open = False  # a connection that it opened by itself would not be checked
        with self.open_socket(seconds) as plain:
            connection.sock = context.wrap_socket(plain, server_hostname=self.address[0])
        if not self.is_shown_by(connection.sock):
            connection.close()
            raise ssl.SSLCertVerificationError
        return connection

    def or_else(self) -> str:
        """To follow the advice for a certificate that is not the expected one."""
        return (
            ". A web proxy that inspects TLS does this too; if yours does, ask that the address be exempted"
            if self.proxy
            else ""
        )

    def tls_context(self) -> ssl.SSLContext:
        if self.certificate is None:
            context = ssl.create_default_context()
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # `is_shown_by` is stricter
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        return context

    def is_shown_by(self, peer: ssl.SSLSocket | ssl.SSLObject) -> bool:
        """Ask before anything is sent. A pin is a key, so a renewed certificate passes, and none that it signed."""
        if self.certificate is None:
            return True
        shown, pinned = peer.getpeercert(True), ssl.PEM_cert_to_DER_cert(self.certificate)
        return shown is not None and (shown == pinned or _have_one_key(shown, pinned))


def _have_one_key(one: bytes, other: bytes) -> bool:
    from cryptography import exceptions, x509  # slow to import, and seldom needed

    try:
        return x509.load_der_x509_certificate(one).public_key() == x509.load_der_x509_certificate(other).public_key()
    except (ValueError, exceptions.UnsupportedAlgorithm):
        return False


@dataclass(frozen=True)
class Credential:
    token: str
    url: str | None = None
    certificate: str | None = None

    def to_json(self) -> str:
        return json.dumps({"url": self.url, "certificate": self.certificate, "token": self.token}, indent=1) + "\n"


def find_credential(folder: SiteFolder, named: Path | None) -> Credential | None:
    """Take the one that is named, else the environment's, else the best of the site's own that can be read."""
    own = (path for path in map(folder.credential, ROLES) if os.access(path, os.R_OK))
    path = named or os.environ.get(CREDENTIAL_VARIABLE) or next(own, None)
    if path is None:
        return None
    try:
        with Path(path).open("rb") as file:
            return parse_credential(file.read(_MOST_BYTES), str(path))
    except OSError as error:
        raise SkmeansError(f"cannot read the credential {path}: {error.strerror}") from None


def parse_credential(content: bytes, name: str) -> Credential:
    text = content.decode("utf-16" if content[:2] == b"\xff\xfe" else "utf-8-sig", "replace").strip()
    try:
        fields = json.loads(text) if text.startswith("{") else {"token": text}
        credential = Credential(fields["token"], fields.get("url"), fields.get("certificate"))
        if credential.certificate is not None:
            ssl.PEM_cert_to_DER_cert(credential.certificate)
        # Some other file, such as a key, is never sent anywhere.
        if credential.token.isascii() and credential.token.isprintable() and isinstance(credential.url, str | None):
            return credential
    except (ValueError, KeyError, AttributeError, TypeError):
        pass
    raise SkmeansError(f"the node does not accept {name}, which is not a credential; ask the site's steward for one")


def running_endpoint(folder: SiteFolder) -> Endpoint | None:
    """Read what the node wrote when it started."""
    try:
        written = json.loads(folder.endpoint.read_bytes())
        ssl.PEM_cert_to_DER_cert(written["certificate"])
        return Endpoint(written["url"], written["certificate"], is_own=True)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
