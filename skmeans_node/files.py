"""Files that are whole or absent, and settings files read into checked models."""

import os
import stat
import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import BaseModel, ValidationError

from skmeans_node.spec.errors import ConfigError, SkmeansError

Settings = TypeVar("Settings", bound=BaseModel)

PRIVATE = 0o600
PUBLIC = 0o644
PARTIAL_SUFFIX = ".partial"


def flush_to_disk(file: IO[bytes]) -> None:
    """On macOS, plain fsync stops at the drive's cache. Some of its file systems, such as SMB, can do no more."""
    file.flush()
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
            return
    os.fsync(file.fileno())


def target_of(path: Path) -> Path:
    """The file that writing to `path` makes or replaces. A rename would destroy a link, a pipe or a device."""
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(path.stat().st_mode):
            raise SkmeansError(f"{path} is not a regular file, so it is left alone; name another path")
    return path.resolve()


@contextmanager
def replacing(path: Path, mode: int = PRIVATE) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on the disk. Links are followed."""
    path = target_of(path)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=PARTIAL_SUFFIX)
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            flush_to_disk(file)
        partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: str, mode: int = PRIVATE) -> None:
    with replacing(path, mode) as file:
        file.write(content.encode())


def create(path: Path, content: bytes, mode: int = PRIVATE) -> None:
    """Write a new file. It never overwrites, and is never readable by more than `mode` allows."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
        flush_to_disk(file)


def require_writable(folder: Path) -> None:
    """Find out before a job is spent. It leaves nothing behind."""
    try:
        existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise SkmeansError(f"cannot write to {folder}: {error.strerror}; name another folder with --out") from None


def explain(error: ValidationError, spell: Callable[[str], str] = str) -> str:
    """Which settings are wrong and why, without the values that pydantic would quote."""
    problems = []
    for problem in error.errors(include_input=False)[:5]:
        place = ".".join(str(part) if at else spell(str(part)) for at, part in enumerate(problem["loc"]))
        cause = "there is no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
        cause = cause.removeprefix("Value error, ")
        problems.append(f"{place}: {cause}" if place else cause)
    return "; ".join(dict.fromkeys(problems))


@contextmanager
def explained() -> Iterator[None]:
    """Settings that do not fit their model give a user's error."""
    try:
        yield
    except ValidationError as error:
        raise SkmeansError(explain(error)) from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def read_settings(path: Path, kind: type[Settings]) -> Settings:
    try:
        return kind.model_validate(read_toml(path))
    except ValidationError as error:
        raise ConfigError(f"{path}: {explain(error)}") from None
