"""The node's log: one JSON object a line. Pass it names and causes, never a value from the rows."""

import datetime
import json
import logging
import traceback
from pathlib import Path
from typing import Literal

_logger = logging.getLogger("skmeans")
_logger.addHandler(logging.NullHandler())


def log(event: str, *, level: Literal["info", "warning", "error"] = "info", **fields: object) -> None:
    _logger.log(logging.getLevelNamesMapping()[level.upper()], event, extra={"fields": fields})


def log_fault(error: BaseException, **fields: object) -> None:
    """Where a fault of ours happened, without its message: a library's message may quote the data."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
    log("internal error", level="error", kind=type(error).__name__, where=places, **fields)


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", None)
        # Only the template of another library's record is kept, since its arguments may hold data.
        content = {"event": str(record.msg).partition("\n")[0], **(fields or {})}
        if fields is None:
            content["logger"] = record.name
        return json.dumps({"time": timestamp(), "level": record.levelname.lower(), **content}, default=str)


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
