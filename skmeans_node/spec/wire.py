"""Typed messages to bytes and back.

Decoding is strict and its memory is bounded. Its errors never quote what was received.
"""

import hashlib
import re
from collections.abc import Sized
from typing import Annotated, Self, TypeVar

import msgpack
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from skmeans_node.spec.errors import ProtocolError

_MAX_ITEMS = 1_000_000  # an empty map is one byte on the wire and seventy in memory
_MAX_LIST = 16_384
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")

T = TypeVar("T")
Container = TypeVar("Container", bound=Sized)


def printable(text: str) -> str:
    """Other people's text, made unable to steer a terminal or forge a line of a log."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(
            "use up to 63 of the letters A to Z, digits, '-', '_' and '.', with no space and a letter or digit "
            "first, such as st-mary"
        )
    return name


Text = Annotated[str, Field(max_length=4_000), AfterValidator(printable)]
Name = Annotated[str, AfterValidator(checked_name)]
Digest = Annotated[bytes, Field(min_length=32, max_length=32)]


class Message(BaseModel):
    # Validators are built on first use, which keeps a command's start short.
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def kinds(cls) -> list[type[Self]]:
        """This one, and all that derive from it in the modules imported so far."""
        return [cls, *(kind for subclass in cls.__subclasses__() for kind in subclass.kinds())]


def pack(plain: object) -> bytes:
    packed: bytes = msgpack.packb(plain)
    return packed


def encode(message: Message) -> bytes:
    return pack(message.model_dump())


def decode(data: bytes, kind: type[T] | TypeAdapter[T]) -> T:
    n_items = 0

    def count(container: Container) -> Container:
        nonlocal n_items
        n_items += 1 + len(container)
        if n_items > _MAX_ITEMS:
            raise ValueError("too many items")
        return container

    try:
        plain = msgpack.unpackb(
            data,
            max_array_len=_MAX_LIST,
            max_map_len=64,
            max_ext_len=0,
            list_hook=count,
            object_hook=count,
        )
        if isinstance(kind, TypeAdapter):
            return kind.validate_python(plain)
        return kind.model_validate(plain)  # type: ignore[attr-defined, no-any-return]
    except (ValueError, msgpack.UnpackException):
        raise ProtocolError("a message could not be decoded") from None


def digest(*parts: bytes | str | int) -> bytes:
    """SHA-256 of a sequence. Each part is framed, so no two sequences share their bytes."""
    return hashlib.sha256(pack(parts)).digest()
