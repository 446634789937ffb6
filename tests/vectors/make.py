"""A second implementation, written from docs/internals/wire.md with none of our code: python -m tests.vectors.make

It writes the vectors that test_vectors.py holds the product to. They change only with the protocol's number.
"""

import hashlib
import itertools
import json
import struct
from pathlib import Path

import msgpack
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

NAMES, BITS = ["a", "b", "c"], 128
VECTORS = [[1, -2, 2**100], [10, -20, 2**127 - 1], [100, 7, 1 - 2**127]]


def h(*parts):
    return hashlib.sha256(msgpack.packb(parts)).digest()


def expand(key, context):
    size = BITS // 8
    stream = AESGCM(key).encrypt(context, bytes(4 * size), None)
    return [int.from_bytes(stream[at * size : (at + 1) * size], "little") for at in range(4)]


def add(left, right, sign=1):
    return [(one + sign * other) % 2**BITS for one, other in zip(left, right, strict=True)]


def as_bytes(vector):
    return b"".join(word.to_bytes(BITS // 8, "little") for word in vector)


def pi_sum():
    roster = {"route": "ring", "names": NAMES, "digests": [h(name) for name in NAMES]}
    spec = {"dataset": "heart", "k_min": 2, "k_max": 2}
    body = msgpack.packb({"id": "0123456789ab", "submitter": "a", "roster": roster, "spec": spec, "protocol": 2})
    context, statement, r_key = h("a round"), msgpack.packb({}), h("r")
    private = [X25519PrivateKey.from_private_bytes(h("exchange", name)) for name in NAMES]
    sites = []
    for name, key, vector in zip(NAMES, private, VECTORS, strict=True):
        public, signer = key.public_key().public_bytes_raw(), Ed25519PrivateKey.from_private_bytes(h("sign", name))
        signature = signer.sign(h("skmeans", "introduction", h(h(body), public, statement)))
        secrets = {"signing_key": h("sign", name), "exchange_key": h("exchange", name)}
        sites.append({"name": name, **secrets, "public_key": public, "signature": signature, "vector": vector})

    salt, pairs, channels = h(h(body), *(site["signature"] for site in sites)), [], {}
    masked = [add([*vector, 0], [0] * 4) for vector in VECTORS]
    for low, high in itertools.combinations(range(3), 2):
        secret = private[low].exchange(private[high].public_key())
        channel, masks = (HKDF(SHA256(), 32, salt, b"skmeans " + use).derive(secret) for use in (b"channel", b"masks"))
        mask = expand(masks, context)
        masked[low], masked[high] = add(masked[low], mask), add(masked[high], mask, -1)
        channels[low, high] = channels[high, low] = AESGCM(channel)
        pairs.append({"sites": [low, high], "channel_key": channel, "masks_key": masks, "mask": as_bytes(mask)})

    def message(sender, to, state):
        plain = msgpack.packb({"context": context, "state": as_bytes(state)})
        sealed = channels[sender, to].encrypt(struct.pack("<IQ", sender, 0), plain, None)
        return {"sender": sender, "to": to, "state": as_bytes(state), "data": sealed}

    states = list(itertools.accumulate(masked[1:], add, initial=expand(r_key, context)))
    return {
        "job_body": body,
        "statement": statement,
        "context": context,
        "word_bits": BITS,
        "r_key": r_key,
        "sites": [site | {"masked": as_bytes(own)} for site, own in zip(sites, masked, strict=True)],
        "pairs": pairs,
        "ring": [message(at, (at + 1) % 3, state) for at, state in enumerate(states)],
        "star": [message(at, 0, masked[at]) for at in (1, 2)],
        "total": [sum(column) for column in zip(*VECTORS, strict=True)],
    }


def frames():
    job, attempt = "0123456789ab", bytes(range(8))
    messages = [
        {"kind": "envelope", "job": job, "attempt": attempt, "sender": 1, "to": 2, "data": b"\x00\xff" * 150},
        {"kind": "broken", "job": job, "attempt": attempt},
        {"kind": "ended", "job": job, "outcome": {"state": "refused", "site": "b", "message": "b refused: Zürich"}},
        {"kind": "hops", "direct": ["c"]},
    ]
    payloads = map(msgpack.packb, messages)
    framed = [struct.pack(">I", len(payload)) + payload for payload in payloads]
    return {
        "ping": bytes(4),
        "frames": [{"message": message, "frame": frame} for message, frame in zip(messages, framed, strict=True)],
        "hashes": [{"parts": parts, "hash": h(*parts)} for parts in ([], ["transcript"], ["a", 300, "bc"])],
    }


def as_json(vectors):
    return json.dumps(vectors, indent=1, default=bytes.hex) + "\n"


if __name__ == "__main__":
    for make in (pi_sum, frames):
        Path(__file__).with_name(f"{make.__name__}.json").write_text(as_json(make()))
