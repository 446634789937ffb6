"""How many threads a node may use without taking them from its neighbours."""

import os

from skmeans_node.crypto.roster import Card, Roster, is_loopback, split_address


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads(name: str, roster: Roster) -> int:
    """The cores, shared among the sites whose address is this site's host or a loopback one."""
    own = _host(roster.card(name))
    hosts = [_host(card) for card in roster.sites if card.name != name]
    n_neighbours = sum(host is not None and (host == own or is_loopback(host)) for host in hosts)
    return max(1, usable_cores() // (1 + n_neighbours))


def _host(card: Card) -> str | None:
    return split_address(card.address)[0] if card.address else None
