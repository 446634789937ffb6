"""TLS 1.3 contexts that trust exactly the certificates they are given, and no authority."""

import ssl
from collections.abc import Iterable
from pathlib import Path


def server_context(key_file: Path, client_certificates: Iterable[str]) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER, key_file)
    context.num_tickets = 0  # a resumed session would skip the check against today's roster
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata="".join(client_certificates))
    return context


def client_context(key_file: Path | None, server_certificate: str) -> ssl.SSLContext:
    """One for each peer: with the whole roster trusted, any site could answer for any other."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT, key_file)
    context.check_hostname = False
    context.load_verify_locations(cadata=server_certificate)
    return context


def _context(side: ssl._SSLMethod, key_file: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    if key_file is not None:
        context.load_cert_chain(key_file)
    return context
