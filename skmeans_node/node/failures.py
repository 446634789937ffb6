"""The one place where an exception becomes what other sites hear. Only texts of our own get through."""

import errno
import os

from skmeans_node.log import log_fault
from skmeans_node.node.messages import Failure
from skmeans_node.spec.errors import JobError, Refusal, SkmeansError

_MAX_MESSAGE = 3_000


def explain(error: Exception) -> SkmeansError:
    if isinstance(error, SkmeansError):
        return error
    if isinstance(error, MemoryError):
        return SkmeansError("it ran out of memory")
    if isinstance(error, OSError) and error.errno is not None:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return SkmeansError("its disk is full")
        cause = f"it cannot use its disk: {os.strerror(error.errno)}"
        return SkmeansError(f"{cause} ({error.filename})" if error.filename else cause, public=cause)
    log_fault(error)
    return SkmeansError(f"an internal error ({type(error).__name__}); its log says where")


def failure_from(error: Exception, site: str) -> tuple[Failure, str | None]:
    """What all sites hear, and the fuller cause, if there is one, that stays here."""
    known = explain(error)
    if isinstance(known, JobError):
        opening = ""
    else:
        opening = f"{site} refused the job: " if isinstance(known, Refusal) else f"{site}: "
    failure = Failure(
        state="refused" if isinstance(known, Refusal) else "failed",
        site=site,
        message=(opening + known.public)[:_MAX_MESSAGE],
        rule=known.rule,
        option=known.option,
    )
    return failure, None if str(known) == known.public else str(known)
