"""Who gets a link, over real TLS on loopback."""

import asyncio
import datetime
import ssl
from contextlib import suppress

import pytest
from cryptography import x509
from pydantic import ValidationError

from skmeans_node.crypto.identity import Identity
from skmeans_node.crypto.roster import Card, Roster
from skmeans_node.net import link, listener
from skmeans_node.net.dial import Hello, Mismatch, dial, read_hello
from skmeans_node.net.link import client_context, framed
from skmeans_node.net.listener import listen
from skmeans_node.net.mesh import Mesh
from skmeans_node.spec import limits
from skmeans_node.spec.release import RELEASE
from skmeans_node.spec.wire import encode, pack


class Inbox:
    def __init__(self):
        self.events = asyncio.Queue()

    def link_up(self, peer):
        self.events.put_nowait(("up", peer))

    def link_down(self, peer):
        self.events.put_nowait(("down", peer))

    def received(self, peer, data):
        self.events.put_nowait((data, peer))

    async def answer_probe(self, peer):
        return []

    async def next(self):
        return await asyncio.wait_for(self.events.get(), 60)


class Lab:
    """The sites a, b and c, of which a is running, and a stranger that calls itself b."""

    def __init__(self, folder):
        self.identities = {name: Identity.generate(name) for name in "abc"} | {"stranger": Identity.generate("b")}
        self.keys = {name: folder / f"{name}.key" for name in self.identities}
        for name, path in self.keys.items():
            path.write_bytes(self.identities[name].pem)
        sock = listen("127.0.0.1", 0)
        self.port = sock.getsockname()[1]
        addresses = {"a": f"127.0.0.1:{self.port}", "b": None, "c": None}
        cards = [
            Card(name=n, address=at, certificate=self.identities[n].certificate_pem) for n, at in addresses.items()
        ]
        self.roster, self.inbox, self.mesh = Roster(sites=cards), Inbox(), Mesh("a", sock)
        self.hello = Hello(roster=self.roster.outline)
        self.mesh.start(self.inbox, self.roster, self.keys["a"])

    def context(self, name, expecting="a"):
        return client_context(self.keys.get(name), self.identities[expecting].certificate_pem)

    async def dial_as(self, name):
        return (await dial(self.roster.card("a"), self.context(name), self.hello))[0]

    async def all_heard_by(self, context):
        with suppress(OSError):
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port, ssl=context)
            writer.write(framed(encode(self.hello)) + framed(b"a request"))
            try:
                return await reader.read(10_000)
            finally:
                writer.transport.abort()
        return b""


@pytest.fixture
async def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    await made.mesh.close()


async def test_a_member_gets_a_link_under_the_name_of_its_certificate(lab):
    own = await lab.dial_as("c")
    own.send(b"I am b")
    assert [await lab.inbox.next(), await lab.inbox.next()] == [("up", "c"), (b"I am b", "c")]
    own.close()
    assert await lab.inbox.next() == ("down", "c")
    assert await lab.all_heard_by(lab.context("b")) != b""


@pytest.mark.parametrize("who", [None, "stranger", "a"], ids=["no certificate", "not in the roster", "the site's own"])
async def test_anyone_else_gets_nothing(lab, who):
    assert await lab.all_heard_by(lab.context(who)) == b""
    assert lab.inbox.events.empty()


async def test_plain_tcp_and_old_tls_get_nothing(lab):
    old = lab.context("b")
    old.minimum_version = old.maximum_version = ssl.TLSVersion.TLSv1_2
    assert await lab.all_heard_by(old) == b""
    assert b"roster" not in await lab.all_heard_by(None)
    assert lab.inbox.events.empty()


async def test_a_member_cannot_answer_for_another(lab):
    """b means to reach c, and finds a at that address."""
    card = Card(name="c", address=lab.roster.card("a").address, certificate=lab.identities["c"].certificate_pem)
    with pytest.raises(Mismatch, match="its certificate differs from its entry in our roster"):
        await dial(card, lab.context("b", expecting="c"), lab.hello)
    assert lab.inbox.events.empty()


@pytest.mark.parametrize(
    ("who", "expecting", "cause"), [("stranger", "a", "refuses a caller"), ("b", "stranger", "hangs up on seeing")]
)
async def test_a_stale_certificate_on_either_side_is_given_as_the_cause(lab, monkeypatch, who, expecting, cause):
    _, port_check = await asyncio.open_connection("127.0.0.1", lab.port)
    port_check.close()
    own = await lab.dial_as("c")
    assert lab.mesh.problem_with("b") is None
    with pytest.raises(Mismatch):
        await dial(lab.roster.card("a"), lab.context(who, expecting), lab.hello)
    await asyncio.gather(*lab.mesh._listener._pending)
    assert cause in lab.mesh.problem_with("b")
    assert lab.mesh.problem_with("c") is None
    monkeypatch.setattr(listener, "_RECENT_SECONDS", 0)
    assert lab.mesh.problem_with("b") is None
    own.close()


def issued(by, key, subject, *, authority):
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(by.certificate.subject, subject, key.public_key(), 1, now, now.replace(year=2099))
    return Identity(key, builder.add_extension(x509.BasicConstraints(authority, None), True).sign(by.key, None))


async def test_a_member_cannot_issue_itself_anothers_name(lab):
    b, c = lab.identities["b"], lab.identities["c"]
    lab.keys["stranger"].write_bytes(issued(c, c.key, b.certificate.subject, authority=False).pem)
    assert await lab.all_heard_by(lab.context("stranger")) == b""
    assert lab.inbox.events.empty()


def test_a_roster_refuses_an_authority_and_a_shared_key():
    a = Identity.generate("a")
    with pytest.raises(ValidationError, match="CA:TRUE"):
        Card(name="a", certificate=issued(a, a.key, a.certificate.subject, authority=True).certificate_pem)
    twin = Card(name="b", certificate=issued(a, a.key, a.certificate.subject, authority=False).certificate_pem)
    with pytest.raises(ValidationError, match="a and b have the same key"):
        Roster(sites=[Card(name="a", address="a:1", certificate=a.certificate_pem), twin])


def test_an_expiring_certificate_is_announced_weeks_ahead():
    soon, later = (Card(name="a", certificate=Identity.generate("a", days).certificate_pem) for days in (50, 60))
    assert "the certificate of a expires on" in soon.expiry_notice()
    assert later.expiry_notice() is None


async def test_a_probe_does_not_displace_the_nodes_link(lab):
    own = await lab.dial_as("b")
    probe, _ = await dial(lab.roster.card("a"), lab.context("b"), Hello(roster=lab.roster.outline, probe=True))
    await probe.closed.wait()
    own.send(b"still here")
    assert [await lab.inbox.next(), await lab.inbox.next()] == [("up", "b"), (b"still here", "b")]
    own.close()


async def test_an_oversized_frame_or_silence_closes_the_link(lab, monkeypatch):
    own = await lab.dial_as("b")
    own._transport.write((limits.MAX_FRAME_BYTES + 1).to_bytes(4, "big"))
    assert [await lab.inbox.next(), await lab.inbox.next()] == [("up", "b"), ("down", "b")]
    assert "over the limit" in lab.mesh.problem_with("b")

    monkeypatch.setattr(link, "PING_SECONDS", 0.01)
    mute = await lab.dial_as("c")  # never opened, so it sends no pings
    assert [await lab.inbox.next(), await lab.inbox.next()] == [("up", "c"), ("down", "c")]
    assert "silent" in lab.mesh.problem_with("c")
    mute.close()


async def test_unauthenticated_connections_are_bounded_and_leave_room(lab, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNAUTHENTICATED", 20)
    monkeypatch.setattr(limits, "HANDSHAKE_SECONDS", 600)
    crowd = [await asyncio.open_connection("127.0.0.1", lab.port) for _ in range(50)]
    own = await lab.dial_as("b")
    assert [await asyncio.wait_for(reader.read(), 60) for reader, _ in crowd[:31]] == [b""] * 31
    assert not any(reader.at_eof() for reader, _ in crowd[31:])
    own.close()
    for _, writer in crowd:
        writer.close()


async def test_closing_leaves_no_task_running(tmp_path):
    before, made = asyncio.all_tasks(), Lab(tmp_path)
    other, inbox = Mesh("b", None), Inbox()
    other.start(inbox, made.roster, made.keys["b"])
    assert await inbox.next() == ("up", "a")
    await made.mesh.close()
    assert await inbox.next() == ("down", "a")
    await other.close()
    assert asyncio.all_tasks() == before


@pytest.mark.parametrize(
    ("hello", "named"),
    [({"version": 1, "roster": {}}, "0.1.0 (protocol 1)"), ({"version": 7, "release": "3.1", "new": 1}, "3.1")],
)
async def test_another_release_gets_no_link_and_both_are_named(lab, hello, named):
    reader, writer = await asyncio.open_connection("127.0.0.1", lab.port, ssl=lab.context("b"))
    writer.write(framed(pack(hello)))
    assert read_hello((await reader.read(10_000))[4:]).release == RELEASE
    writer.transport.abort()
    assert f"it runs skmeans {named}" in lab.mesh.problem_with("b") and f"we run {RELEASE}" in lab.mesh.problem_with(
        "b"
    )
    assert lab.inbox.events.empty()


async def test_two_sites_that_dial_each_other_on_demand_end_with_one_link(tmp_path):
    sockets = {name: listen("127.0.0.1", 0) for name in "abcd"}
    cards = []
    for name, sock in sockets.items():
        identity = Identity.generate(name)
        (tmp_path / name).write_bytes(identity.pem)
        cards.append(
            Card(name=name, address=f"127.0.0.1:{sock.getsockname()[1]}", certificate=identity.certificate_pem)
        )
    meshes, inboxes = {name: Mesh(name, sock) for name, sock in sockets.items()}, {name: Inbox() for name in sockets}
    for name, mesh in meshes.items():
        mesh.start(inboxes[name], Roster(sites=cards), tmp_path / name)
    meshes["b"].also_dial(["d"])
    meshes["d"].also_dial(["b"])
    for _ in range(600):
        meshes["b"].send("d", b"hello")
        await asyncio.sleep(0.05)
        if list(inboxes["d"].events._queue)[-5:] == [(b"hello", "b")] * 5:
            break
    else:
        pytest.fail("the link never stayed up")
    for mesh in meshes.values():
        await mesh.close()
