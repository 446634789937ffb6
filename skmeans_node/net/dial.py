"""Reaching one peer. A link counts as up only once the peer has answered our greeting."""

import asyncio
import os
import socket
import ssl
from contextlib import suppress

from pydantic import ConfigDict

from skmeans_node.crypto.identity import clock_reading
from skmeans_node.crypto.roster import Card, Outline, split_address
from skmeans_node.net.link import Link
from skmeans_node.net.proxy import INSPECTS_TLS, BeyondProxy, ProxyFault, proxy_for
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError, SkmeansError
from skmeans_node.spec.release import FIRST_RELEASE, PROTOCOL, RELEASE
from skmeans_node.spec.wire import Message, Text, decode, encode

# OpenSSL's reasons for distrusting a certificate.
NOT_YET_VALID, _EXPIRED, _SELF_SIGNED = 9, 10, 18
_OF_AN_AUTHORITY = (
    "it shows a certificate from an authority, so another server answers there, or a firewall inspects TLS"
)


class Unreachable(SkmeansError):
    pass


class Mismatch(Unreachable):
    """A node answers there, and one side does not accept the other. Waiting will not mend it."""


class Blocked(Unreachable):
    """This site's own web proxy or clock stands in the way."""


class Greeting(Message):
    """What every release can read of a `Hello`."""

    model_config = ConfigDict(extra="ignore")

    version: int
    release: Text = FIRST_RELEASE


class Hello(Message):
    version: int = PROTOCOL
    release: Text = RELEASE
    roster: Outline
    probe: bool = False  # from `skmeans check`: it must not displace the node's own link


class OtherRelease(ProtocolError):
    pass


def read_hello(data: bytes) -> Hello:
    greeting = decode(data, Greeting)
    with suppress(ProtocolError):
        if greeting.version == PROTOCOL:
            return decode(data, Hello)
    raise OtherRelease(
        f"it runs skmeans {greeting.release} (protocol {greeting.version}), and we run {RELEASE} "
        f"(protocol {PROTOCOL}); upgrade the older site"
    )


async def dial(card: Card, context: ssl.SSLContext, hello: Hello, proxy_url: str | None = None) -> tuple[Link, Hello]:
    assert card.address is not None
    link, answered, proxy, (host, port) = Link(), False, None, split_address(card.address)
    try:
        loop, proxy = asyncio.get_running_loop(), proxy_for(host, proxy_url)
        sock = await asyncio.to_thread(proxy.tunnel, host, port, limits.HANDSHAKE_SECONDS) if proxy else None
        async with asyncio.timeout(limits.HANDSHAKE_SECONDS):
            if sock is None:
                await loop.create_connection(lambda: link, host, port, ssl=context)
            else:
                await loop.create_connection(lambda: link, sock=sock, ssl=context, server_hostname=host)
            if link.peer_certificate not in (card.der, None):
                raise ProtocolError("it shows another certificate than its entry in our roster")
            link.trust()
            link.send(encode(hello))
            try:
                theirs = read_hello(await link.greeting())
            except ConnectionResetError:
                raise ProtocolError(
                    "it does not accept us: its clock may be wrong, or its roster may lack our entry or hold an older "
                    "certificate"
                ) from None
            answered = True
            return link, theirs
    except (OSError, ProtocolError) as error:
        kind, cause = _diagnosis(error, is_proxied=proxy is not None)
        raise kind(f"{card.address}: {cause}") from None
    finally:
        if not answered:
            link.close()


def _diagnosis(error: OSError | ProtocolError, *, is_proxied: bool) -> tuple[type[Unreachable], str]:
    or_proxy = ", or the web proxy inspects TLS" if is_proxied else ""
    match error:
        case ProtocolError():
            return Mismatch, str(error)
        case ProxyFault():
            return Blocked, str(error)
        case BeyondProxy():
            return Unreachable, str(error)
        case ssl.SSLCertVerificationError() if error.verify_code == NOT_YET_VALID:
            return Blocked, f"{clock_reading()}, which is before that site's certificate was made; set the clock"
        case ssl.SSLCertVerificationError() if error.verify_code == _EXPIRED:
            return Mismatch, f"its certificate has expired, unless the clock is wrong: {clock_reading()}"
        case ssl.SSLCertVerificationError() if error.verify_code != _SELF_SIGNED:  # no site's is from an authority
            return (Blocked, INSPECTS_TLS) if is_proxied else (Mismatch, _OF_AN_AUTHORITY)
        case ssl.SSLCertVerificationError():
            return Mismatch, f"its certificate differs from its entry in our roster{or_proxy}"
        case ssl.SSLError():
            return Unreachable, f"what answers there is not a skmeans node{or_proxy}"
        case TimeoutError():
            return Unreachable, "no answer; a firewall may drop the connection"
        case socket.gaierror():
            return Unreachable, "the name does not resolve"
    return Unreachable, os.strerror(error.errno).lower() if error.errno else f"the connection was closed{or_proxy}"
