"""Which sites are linked. Every site dials every coordinator, so coordinators know, and they tell the others.

It is sent when a link changes, and never because of a job, so it tells nothing of jobs.
"""

from skmeans_node.node.peers.messages import Hops, Overview, SiteNews
from skmeans_node.node.site import NEWS_DELAY_SECONDS, Site


class Links:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._coordinates = site.name in site.roster.coordinators
        self._direct: dict[str, list[str]] = {}  # by site, the successors that it has a link to
        self._overviews: dict[str, Overview] = {}  # by coordinator
        self._told: Overview | None = None

    def changed(self, peer: str) -> None:
        self._direct.pop(peer, None)
        self._overviews.pop(peer, None)
        if peer in self._site.roster.coordinators or peer in self._site.roster.successors(self._site.name):
            self._site.send_all(self._site.roster.coordinators, Hops(direct=self._own_hops()))
        self._tell_soon()

    def beat(self) -> None:
        """The cause of a missing link can change while it stays down, as when a site of another release dials."""
        if self._coordinates and self._told != self._overview():
            self._tell_soon()

    def hear(self, peer: str, message: Hops | Overview) -> None:
        if isinstance(message, Hops):
            self._direct[peer] = message.direct
            self._tell_soon()
        elif peer in self._site.roster.coordinators and not self._site.roster_difference(peer):
            self._overviews[peer] = message

    def news(self, coordinator: str | None = None) -> dict[str, SiteNews]:
        """Show each site as that coordinator sees it. Without its word, a site is up if any coordinator says so."""
        overviews = self._overviews | ({self._site.name: self._overview()} if self._coordinates else {})
        if coordinator in overviews:
            return {each.name: each for each in overviews[coordinator].sites}
        heard = [each for overview in overviews.values() for each in overview.sites]
        seen = [self._seen(name) for name in (*self._site.roster.coordinators, self._site.name)]
        return {each.name: each for each in sorted([*seen, *heard], key=lambda each: each.up)}

    def _own_hops(self) -> list[str]:
        return list(filter(self._site.is_up, self._site.roster.successors(self._site.name)))

    def _seen(self, name: str) -> SiteNews:
        site = self._site
        if name == site.name:
            return SiteNews(name=name, up=True, direct=self._own_hops(), problem=None)
        problem = site.roster_difference(name) or site.network.problem_with(name)
        return SiteNews(name=name, up=site.is_up(name), direct=self._direct.get(name, []), problem=problem)

    def _overview(self) -> Overview:
        return Overview(sites=[self._seen(name) for name in self._site.roster.names])

    def _tell_soon(self) -> None:
        if self._coordinates:
            self._site.later(NEWS_DELAY_SECONDS, self._tell)

    def _tell(self) -> None:
        self._told = self._overview()
        self._site.send_all(self._site.roster.names, self._told)
