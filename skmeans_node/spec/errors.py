"""Failures that a user can act on, and warnings. Anything else that is raised is a fault of ours.

No message quotes a cell or an id: messages reach logs, and logs leave sites. Code never reads a message; it goes by
the fields. A message names a job's option by its flag, which `option.reworded` turns into a front end's own term.
"""

from typing import Literal, NamedTuple

Kind = Literal["request", "table", "codes", "config", "refusal", "protocol", "job"]

# What an analyst would change to meet each rule of a policy, unless the refusal names another option.
_OPTION_OF_RULE = {
    "allow_init": "init",
    "bounds": "columns",
    "columns": "columns",
    "dask": "privacy",
    "datasets": "dataset",
    "dealer": "mode",
    "epsilon_budget": "epsilon",
    "filters": "where",
    "max_jobs": "dataset",
    "max_k": "k",
    "max_rounds": "max_iter",
    "max_traffic_gb": "mode",
    "min_sites": "cohort",
    "modes": "mode",
    "privacy": "privacy",
    "role_holders": "roles",
    "splits": "split",
    "submitters": "dataset",
}


class SkmeansError(Exception):
    """The cause, then the likely fix.

    `public` is all that other sites are told. `rule` is the setting of a policy that stood in the way, and `option`
    is the job's option that is at fault. The `kind` "codes" is a table's undeclared codes for missing values.
    """

    kind: Kind = "request"
    _public: str | None = None

    def __init__(
        self,
        message: str,
        *,
        public: str | None = None,
        rule: str | None = None,
        option: str | None = None,
        kind: Kind | None = None,
    ) -> None:
        super().__init__(message if rule is None else f"{message} (rule: {rule})")
        self.public = public or self._public or str(self)
        self.kind = kind or self.kind
        self.rule = rule
        self.option = option or _OPTION_OF_RULE.get(rule or "")

    @property
    def hides_its_cause(self) -> bool:
        """Other sites then may not hear its rule or option either, since those would give the cause away."""
        return self.public == self._public


class TableError(SkmeansError):
    """A site's own table cannot be used. The file and the line stay at the site."""

    kind = "table"
    _public = "its table cannot be read"


class ConfigError(SkmeansError):
    """A site's own files are wrong. Their paths and contents stay at the site."""

    kind = "config"
    _public = "its configuration cannot be used"


class Refusal(SkmeansError):
    """A site's policy or steward says no."""

    kind = "refusal"


class ProtocolError(SkmeansError):
    """A peer broke the protocol, or a message was changed on its way."""

    kind = "protocol"


class JobError(SkmeansError):
    """The job cannot be done as asked, and every site can see why. The message names any site at fault."""

    kind = "job"


class SiteWarning(NamedTuple):
    """It never leaves its site. A doubt about "units" may stand on a page, and a count of detection "limits" not."""

    text: str
    kind: Literal["units", "limits", "other"] = "other"


class OptionConflict(ValueError):
    """A check of a job's options raises it. It is a ValueError so that pydantic collects it."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option
