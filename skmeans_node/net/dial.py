"""Reaching one peer. A link counts as up only once the peer has answered our greeting."""

import asyncio
import os
import socket
import ssl
from contextlib import suppress

from pydantic import ConfigDict

from skmeans_node.crypto.roster import Card, Outline, split_address
from skmeans_node.net.link import Link
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError, SkmeansError
from skmeans_node.spec.release import FIRST_RELEASE, PROTOCOL, RELEASE
from skmeans_node.spec.wire import Message, Text, decode, encode


class Unreachable(SkmeansError):
    pass


class Mismatch(Unreachable):
    """A node answers there, and one side does not accept the other. Waiting will not mend it."""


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
                cause = "it does not accept us: its roster may lack our entry or hold an older certificate"
                raise ProtocolError(cause) from None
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
