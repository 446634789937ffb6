"""Reaching one peer. A link counts as up only once the peer has answered our greeting."""

import asyncio
import os
import socket
import ssl

from skmeans_node.crypto.roster import Card, Outline, split_address
from skmeans_node.net.link import Link
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError, SkmeansError
from skmeans_node.spec.wire import Message, decode, encode

PROTOCOL_VERSION = 1


class Unreachable(SkmeansError):
    pass


class Mismatch(Unreachable):
    """A node answers there, and one side does not accept the other. Waiting will not mend it."""


class Hello(Message):
    version: int = PROTOCOL_VERSION
    roster: Outline
    probe: bool = False  # from `skmeans check`: it must not displace the node's own link


def read_hello(data: bytes) -> Hello:
    hello = decode(data, Hello)
    if hello.version != PROTOCOL_VERSION:
        raise ProtocolError(f"it speaks protocol {hello.version}, and we speak {PROTOCOL_VERSION}; upgrade")
    return hello


async def dial(card: Card, context: ssl.SSLContext, hello: Hello) -> tuple[Link, Hello]:
    assert card.address is not None
    link, answered = Link(), False
    try:
        async with asyncio.timeout(limits.HANDSHAKE_SECONDS):
            loop = asyncio.get_running_loop()
            await loop.create_connection(lambda: link, *split_address(card.address), ssl=context)
            if link.peer_certificate not in (card.der, None):
                raise ProtocolError("it shows another certificate than its entry in our roster")
            link.trust()
            link.send(encode(hello))
            try:
                theirs = read_hello(await link.greeting())
            except ConnectionResetError:
                raise ProtocolError(
                    "it does not accept us: its roster may lack our entry or hold an older certificate"
                ) from None
            answered = True
            return link, theirs
    except (OSError, ProtocolError) as error:
        kind = Mismatch if isinstance(error, ProtocolError | ssl.SSLCertVerificationError) else Unreachable
        raise kind(f"{card.address}: {_cause(error)}") from None
    finally:
        if not answered:
            link.close()


def _cause(error: OSError | ProtocolError) -> str:
    if isinstance(error, ProtocolError):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate differs from its entry in our roster, or has expired ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return "what answers there is not a skmeans node"
    if isinstance(error, TimeoutError):
        return "no answer; a firewall may drop the connection"
    if isinstance(error, socket.gaierror):
        return "the name does not resolve"
    return os.strerror(error.errno).lower() if error.errno else "the connection was closed"
