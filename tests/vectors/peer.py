"""A site written from docs/internals/wire.md with none of our code. It submits an exact job and takes part in it.

It is the last of three sites on the ring, has numeric columns with no gaps, and reaches the others through P1.
"""

import math
import socket
import ssl
import struct
import tomllib
from contextlib import closing

import msgpack
import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.vectors.make import h

JOB, OWN = "0123456789ab", 2


class Peer:
    def __init__(self, folder, columns, rows):
        self.columns, self.rows = columns, rows
        self.key = load_pem_private_key((folder / "site.key").read_bytes(), None)
        sites = tomllib.loads((folder / "roster.toml").read_text())["sites"]
        names = [site["name"] for site in sites]
        digests = [
            h(each["name"], each.get("address", ""), ssl.PEM_cert_to_DER_cert(each["certificate"])) for each in sites
        ]
        self.outline = {"route": "ring", "names": names, "digests": digests, "cohorts": {}, "exposed": []}
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.load_cert_chain(folder / "site.key")
        context.load_verify_locations(cadata=sites[0]["certificate"])
        host, port = sites[0]["address"].split(":")
        self.link = context.wrap_socket(socket.create_connection((host, int(port)), timeout=120))
        self.incoming, self.mail = self.link.makefile("rb"), {0: [], 1: []}
        self.n_sent, self.n_received = [0, 0], [0, 0]

    def cluster(self, k):
        """P1's last word on the models, and each model's last centres with the pooled sizes of their clusters."""
        with closing(self.link), closing(self.incoming):
            self.send({"version": 3, "release": "other", "roster": self.outline, "probe": False})
            assert self.receive()["roster"] == self.outline
            spec = {"dataset": "data", "k_min": k, "k_max": k, "privacy": "exact"}
            job = {"id": JOB, "submitter": self.outline["names"][OWN], "roster": self.outline, "spec": spec}
            body = msgpack.packb(job | {"protocol": 3, "release": "other"})
            self.send({"kind": "report", "job": {"body": body, "signature": self.sign("job", body)}, "failure": None})
            while (message := self.receive())["kind"] != "begin":
                pass
            self.attempt = message["attempt"]
            self.agree_keys(h(body))
            latest = self.rounds()
            return msgpack.unpackb(self.hear(0)), latest

    def sign(self, purpose, content):
        return self.key.sign(h("skmeans", purpose, content))

    def send(self, message):
        payload = msgpack.packb(message)
        self.link.sendall(struct.pack(">I", len(payload)) + payload)

    def receive(self):
        while not (payload := self.incoming.read(*struct.unpack(">I", self.incoming.read(4)))):
            self.link.sendall(bytes(4))
        message = msgpack.unpackb(payload)
        assert message.get("kind") != "ended", message
        if message.get("kind") in ("invite", "news"):
            self.send({"kind": "activity", "job": JOB, "doing": "ready"})
        return message

    def post(self, to, data):
        self.send({"kind": "envelope", "job": JOB, "attempt": self.attempt, "sender": OWN, "to": to, "data": data})

    def collect(self, sender):
        while not self.mail[sender]:
            if (message := self.receive())["kind"] == "envelope":
                self.mail[message["sender"]].append(message["data"])
        return self.mail[sender].pop(0)

    def tell(self, to, message):
        self.post(to, self.channels[to].encrypt(struct.pack("<IQ", OWN, self.n_sent[to]), msgpack.packb(message), None))
        self.n_sent[to] += 1

    def hear(self, sender):
        nonce = struct.pack("<IQ", sender, self.n_received[sender])
        self.n_received[sender] += 1
        return self.channels[sender].decrypt(nonce, self.collect(sender), None)

    def agree_keys(self, job_hash):
        private, statement = X25519PrivateKey.generate(), msgpack.packb({"usable": [{"name": c} for c in self.columns]})
        public = private.public_key().public_bytes_raw()
        signature = self.sign("introduction", h(job_hash, public, statement))
        self.post(0, msgpack.packb({"public_key": public, "statement": statement, "signature": signature}))
        of_all = msgpack.unpackb(self.collect(0))["of_all"]
        salt = h(job_hash, *(each["signature"] for each in of_all))
        secrets = [private.exchange(X25519PublicKey.from_public_bytes(each["public_key"])) for each in of_all[:OWN]]
        self.channels, self.masks = (
            [AESGCM(HKDF(SHA256(), 32, salt, info).derive(secret)) for secret in secrets]
            for info in (b"skmeans channel", b"skmeans masks")
        )

    def rounds(self):
        running, index, latest = h("transcript"), 0, {}
        while (asked := msgpack.unpackb(self.hear(0))["question"]) is not None:
            context, question = h(running, index, asked), msgpack.unpackb(asked)
            self.add(context, self.vector(question), 200 if question["name"] == "moments" else 16)
            opened = self.hear(0)
            totals = np.frombuffer(opened, "<f8")
            if question["name"] == "moments":
                self.settle_grid(totals[0], *totals[1:].reshape(3, -1)[1:])
            if question["name"] == "lloyd":
                for model in question["asked"]:
                    k, d = (centers := self.centers_of(model)).shape
                    latest[model["key"]], totals = (centers, totals[:k] / 2**32), totals[k + 2 * k * d + 2 * d :]
            running, index = h(context, opened), index + 1
        return latest

    def add(self, context, vector, size):
        def words(data):
            return np.array(
                [int.from_bytes(data[at * size :][:size], "little") for at in range(len(vector) + 1)], object
            )

        partial = msgpack.unpackb(self.hear(1))
        assert partial["context"] == context
        masks = (words(key.encrypt(context, bytes(size * (len(vector) + 1)), None)) for key in self.masks)
        state = words(partial["state"]) + np.array([*vector, 0], object) - sum(masks)
        packed = b"".join((word % 2 ** (8 * size)).to_bytes(size, "little") for word in state)
        self.tell(0, {"context": context, "state": packed})

    def settle_grid(self, n_rows, means, variances):
        self.scale = np.sqrt(variances)
        self.step = np.array([2.0 ** (math.frexp(each * math.sqrt(n_rows))[1] - 52) for each in self.scale])
        self.origin = np.rint(means / self.step) * self.step

    def centers_of(self, model):
        return np.frombuffer(model["centers"], "<f8").reshape(-1, len(self.columns))

    def on_grid(self, values):
        return np.rint((values - self.origin) / self.step).astype(np.int64).astype(object)

    def vector(self, question):
        n, d = self.rows.shape
        if question["name"] == "filled":
            return [2**32] * d
        if question["name"] == "moments":
            u = np.array([[int(value * 2.0**384) for value in row] for row in self.rows], object)
            return [total * 2**32 for total in (n, *[n] * d, *u.sum(axis=0), *(u * u).sum(axis=0))]
        if question["name"] == "other values":
            pairs = np.frombuffer(question["pairs"], "<f8").reshape(len(question["features"]), -1, 2)
            asked = zip(self.rows.T[question["features"]], pairs, strict=True)
            return [min(30, int((~np.isin(values, pair)).sum())) * 2**32 for values, own in asked for pair in own]
        vector = []
        for centers in map(self.centers_of, question["asked"]):
            labels = np.square((self.rows[:, None] - centers) / self.scale).sum(axis=2).argmin(axis=1)
            offsets = [
                self.on_grid(self.rows[labels == at]) - anchor for at, anchor in enumerate(self.on_grid(centers))
            ]
            vector += [len(each) * 2**32 for each in offsets]
            vector += [total for power in (1, 2) for each in offsets for total in (each**power).sum(axis=0)]
            vector += [0] * (2 * d)
        return vector
