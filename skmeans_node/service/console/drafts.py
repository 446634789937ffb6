"""What people have typed into a form, kept in memory so that Back, another tab of the form or signing in loses nothing.

A page's address names its draft. A form that arrives with no session is kept under no owner, and goes to whoever signs
in at that address.
"""

import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import Request

from skmeans_node.spec import limits

Texts = Mapping[str, Sequence[str]]  # by field; only a set of check boxes has more than one

_MOST_DRAFTS, _MOST_CHARACTERS = 50, 2**24  # of one owner; the newest is kept whatever its size
_ID_CHARACTERS = 16


@dataclass(frozen=True)
class Draft:
    texts: Texts
    faults: Mapping[str, str] = field(default_factory=dict)  # by option, or under "" for the form as a whole
    job: str | None = None  # that it was last submitted as
    is_unsent: bool = False  # it came after the session had ended

    @property
    def size(self) -> int:
        return sum(len(name) + sum(map(len, texts)) for name, texts in self.texts.items())


class Drafts:
    def __init__(self) -> None:
        self._by_owner: defaultdict[str | None, dict[str, Draft]] = defaultdict(dict)

    def keep(self, request: Request, draft_id: str, draft: Draft) -> None:
        own = self._by_owner[_owner(request)]
        own.pop(draft_id, None)
        own[draft_id] = draft
        while len(own) > _MOST_DRAFTS or (len(own) > 1 and sum(each.size for each in own.values()) > _MOST_CHARACTERS):
            del own[next(iter(own))]

    def find(self, request: Request) -> Draft | None:
        draft_id, owner = request.query_params.get("draft", ""), _owner(request)
        if owner is None:
            return None
        if unsent := self._by_owner[None].pop(draft_id, None):
            self.keep(request, draft_id, unsent)
        return self._by_owner[owner].get(draft_id)


def drafts_of(request: Request) -> Drafts:
    drafts: Drafts = request.app.state.drafts
    return drafts


def draft_id_of(request: Request) -> str:
    """The one in its address, or else a new one."""
    return request.query_params.get("draft", "")[:_ID_CHARACTERS] or secrets.token_hex(_ID_CHARACTERS // 2)


def with_draft(address: str, draft_id: str) -> str:
    """The path and the query of an address, naming that draft."""
    parts = urlsplit(address)
    return f"{parts.path}?{urlencode(dict(parse_qsl(parts.query)) | {'draft': draft_id})}"


async def posted_texts(request: Request) -> dict[str, list[str]]:
    posted = await request.form(max_files=0, max_fields=3 * limits.MAX_FEATURES, max_part_size=limits.MAX_FRAME_BYTES)
    return {name: list(map(str, posted.getlist(name))) for name in posted}


def _owner(request: Request) -> str | None:
    user = getattr(request.state, "user", None)
    return user.sha256 if user else None
