"""Failures that a user can act on. Anything else that is raised is a fault of ours.

No message quotes a cell or an id: messages reach logs, and logs leave sites.
"""


class SkmeansError(Exception):
    """The cause, then the likely fix. `public` is all that other sites are told."""

    def __init__(self, message: str, *, public: str | None = None) -> None:
        super().__init__(message)
        self.public = message if public is None else public


class TableError(SkmeansError):
    """A site's own table cannot be used. The file and the line stay at the site."""

    def __init__(self, message: str, *, public: str = "its table cannot be read") -> None:
        super().__init__(message, public=public)


class ConfigError(SkmeansError):
    """A site's own files are wrong. Their paths and contents stay at the site."""

    def __init__(self, message: str, *, public: str = "its configuration cannot be used") -> None:
        super().__init__(message, public=public)


class Refusal(SkmeansError):
    """A site's policy or steward says no."""


class ProtocolError(SkmeansError):
    """A peer broke the protocol, or a message was changed on its way."""


class JobError(SkmeansError):
    """The job cannot be done as asked, and every site can see why. The message names any site at fault."""
