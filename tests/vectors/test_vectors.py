"""The product gives the committed bytes, which another implementation can be checked against too."""

import asyncio
import datetime
import json
from collections import defaultdict
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skmeans_node.crypto import words
from skmeans_node.crypto.identity import Identity
from skmeans_node.crypto.roster import Card, Cohort
from skmeans_node.crypto.signed import SignedJob
from skmeans_node.net.link import FrameReader, framed
from skmeans_node.node.peers.messages import NODE_MESSAGE
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.pi_sum import masked, pi_sum
from skmeans_node.spec.wire import Message, decode, digest, encode
from tests.parties import QueuePost
from tests.vectors import make


def committed(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


def identity_of(site):
    key, name, now = (
        Ed25519PrivateKey.from_private_bytes(bytes.fromhex(site["signing_key"])),
        x509.Name([]),
        datetime.datetime.now(),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now)
    return Identity(key, builder.add_extension(x509.BasicConstraints(False, None), True).sign(key, None))


@pytest.mark.parametrize("route", ["ring", "star"])
async def test_keys_masks_and_pi_sum(route, monkeypatch):
    given, queues, parties, sent = committed("pi_sum"), defaultdict(asyncio.Queue), [], []
    sites, context = given["sites"], bytes.fromhex(given["context"])
    identities = list(map(identity_of, sites))
    cards = [
        Card(name=site["name"], certificate=own.certificate_pem) for site, own in zip(sites, identities, strict=True)
    ]
    job = SignedJob(body=bytes.fromhex(given["job_body"]), signature=b"")
    for at, site in enumerate(sites):
        draws = map(bytes.fromhex, (site["exchange_key"], given["r_key"]))
        post = QueuePost(queues, at)
        parties.append(
            Party(site["name"], identities[at], Cohort(cards, route), job, post, lambda _, draws=draws: next(draws))
        )
    await asyncio.gather(*(party.meet(Message()) for party in parties))

    for pair in given["pairs"]:
        low, high = pair["sites"]
        assert parties[high].masks_with(low).expand(context, len(pair["mask"]) // 2).hex() == pair["mask"]
    vectors = [words.from_integers(site["vector"], given["word_bits"]) for site in sites]
    hidden = [masked(party, vector, context) for party, vector in zip(parties, vectors, strict=True)]
    assert [vector.tobytes().hex() for vector in hidden] == [site["masked"] for site in sites]

    send = QueuePost.send
    monkeypatch.setattr(QueuePost, "send", lambda post, to, data: (sent.append((to, data.hex())), send(post, to, data)))
    sums = (pi_sum(party, [own], context) for party, own in zip(parties, hidden, strict=True))
    (total,), *_ = await asyncio.gather(*sums)
    assert sent == [(message["to"], message["data"]) for message in given[route]]
    assert words.to_integers(total) == given["total"]


def test_frames_and_hashes():
    given = committed("frames")
    stream = bytes.fromhex(given["ping"].join(each["frame"] for each in given["frames"]))
    for payload, each in zip(FrameReader(1_000).feed(stream), given["frames"], strict=True):
        message = decode(payload, NODE_MESSAGE)
        assert json.loads(make.as_json(message.model_dump())) == each["message"]
        assert framed(encode(message)).hex() == each["frame"]
    assert [digest(*each["parts"]).hex() for each in given["hashes"]] == [each["hash"] for each in given["hashes"]]


def test_the_second_implementation_gives_them_too():
    assert [json.loads(make.as_json(each())) for each in (make.pi_sum, make.frames)] == [
        committed("pi_sum"),
        committed("frames"),
    ]
