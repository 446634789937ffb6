"""docs/internals/wire.md is enough to write a peer from, and leaves out no message, question or key."""

import re
from typing import get_args

import numpy as np
import pytest

from skmeans_node.crypto.roster import Outline
from skmeans_node.crypto.signed import JobBody
from skmeans_node.features.agreement import Offer
from skmeans_node.methods.dp.declared import Declaration
from skmeans_node.methods.offers import DatasetOffer
from skmeans_node.methods.sealed.opening import Statement
from skmeans_node.net.dial import Hello
from skmeans_node.node.peers.messages import NodeMessage
from skmeans_node.report.transcript import query_kinds
from tests.support import ROOT, Sites, blobs, dealt
from tests.vectors.peer import Peer

LINES = (ROOT / "docs/internals/wire.md").read_text().splitlines()
OWN_QUESTIONS = {name: kind for name, kind in query_kinds().items() if kind.__module__.startswith("skmeans_node.")}


def quoted(text):
    return re.findall(r"`([\w ]+)`", text)


@pytest.mark.slow
def test_a_peer_written_from_the_page_clusters_its_rows_with_real_nodes(tmp_path):
    rows = blobs(300)
    tables = dict(zip("abc", dealt(rows, 3), strict=True))
    with Sites(tmp_path, tables, settings={"privacy": ["exact"]}, addresses={"c": None}) as sites:
        sites.start("a", "b").await_links(but="c")
        conclusion, latest = Peer(tmp_path / "c", ["c1", "c2"], tables["c"]).cluster(3)
    assert conclusion["ended"]
    for ended in conclusion["ended"]:
        centers, sizes = latest[ended["key"]]
        labels = np.square((rows[:, None] - centers) / rows.std(axis=0)).sum(axis=2).argmin(axis=1)
        assert sizes.tolist() == np.bincount(labels).tolist()
        assert centers == pytest.approx(np.array([rows[labels == at].mean(axis=0) for at in range(3)]), abs=0.1)


def listed_keys(name):
    rows = (line.split("|") for line in LINES if line.startswith("| `"))
    return [quoted(keys) for _, names, keys, *rest in rows if name in quoted(names) and len(rest) > 1]


@pytest.mark.parametrize("message", get_args(NodeMessage))
def test_every_message_is_listed_with_its_keys_in_order(message):
    kind, *keys = message.model_fields
    assert keys in listed_keys(message.model_fields[kind].default)


@pytest.mark.parametrize(("name", "question"), OWN_QUESTIONS.items())
def test_every_question_is_listed_with_its_keys_in_order(name, question):
    assert list(question.model_fields)[1:] in listed_keys(name)


def test_every_other_key_is_named():
    maps = (Hello, Outline, JobBody, DatasetOffer, Offer, Declaration, Statement)
    assert {key for each in maps for key in each.model_fields} - set(quoted("\n".join(LINES))) == set()
