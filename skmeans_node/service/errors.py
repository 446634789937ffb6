"""Failures that the HTTP API tells apart by their status."""

from collections.abc import Mapping

from skmeans_node.spec.errors import SkmeansError


class RequestError(SkmeansError):
    status = 400


class Unauthenticated(RequestError):
    status = 401


class Forbidden(RequestError):
    status = 403


class NotFound(RequestError):
    status = 404


class TooLarge(RequestError):
    status = 413


class OptionError(RequestError):
    """`fields` has the cause for each of a job's options that is at fault."""

    status = 422

    def __init__(self, message: str, fields: Mapping[str, str]) -> None:
        super().__init__(message, option=next(iter(fields)))
        self.fields = dict(fields)
