"""Parties that talk through queues, with no node around them."""

import asyncio
import os
from collections import defaultdict

from skmeans_node.crypto.identity import Identity
from skmeans_node.crypto.roster import Card, Cohort, Roster
from skmeans_node.crypto.signed import SignedJob
from skmeans_node.features.agreement import Offer
from skmeans_node.rounds.party import Party
from skmeans_node.spec.job import JobSpec


class QueuePost:
    def __init__(self, queues: dict[tuple[int, int], asyncio.Queue[bytes]], position: int) -> None:
        self._queues, self._position = queues, position

    def send(self, to: int, data: bytes) -> None:
        self._queues[self._position, to].put_nowait(data)

    async def receive(self, sender: int) -> bytes:
        return await self._queues[sender, self._position].get()


async def parties_in_memory(roster: Roster, identities: list[Identity], specs: list[JobSpec]) -> list[Party]:
    """One for each site, with their keys agreed."""
    queues: dict[tuple[int, int], asyncio.Queue[bytes]] = defaultdict(asyncio.Queue)
    jobs = [SignedJob.create(spec, roster.names[0], identities[0], roster, "0" * 12) for spec in specs]
    parties = [
        Party(name, identities[at], Cohort.of(roster), jobs[at], QueuePost(queues, at), os.urandom)
        for at, name in enumerate(roster.names)
    ]
    await asyncio.gather(*(party.meet(Offer(usable=[])) for party in parties))
    return parties


def new_roster(n_sites: int) -> tuple[Roster, list[Identity]]:
    identities = [Identity.generate(f"p{number}") for number in range(1, n_sites + 1)]
    cards = [
        Card(name=f"p{n}", address=f"p{n}:1", certificate=own.certificate_pem) for n, own in enumerate(identities, 1)
    ]
    return Roster(sites=cards), identities
