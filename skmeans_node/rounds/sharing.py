"""Several lines of questions in the same rounds, since between organisations the number of rounds is what counts.

Each line is a coroutine. They run one at a time and in order, each until it asks. So every site joins the same
questions into a round, and no line's own messages cross those of a round.
"""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import Message, decode, encode

Line = Coroutine[Any, Any, Any]


class Together(Message):
    """The questions of a shared round, or their opened totals. A lone one goes as it is."""

    name: Literal["together"] = "together"
    parts: Annotated[list[bytes], Field(min_length=2)]


class Named(Message, extra="ignore"):
    """What every question begins with."""

    name: str | None = None  # format 1 had none
    phase: str | None = None  # and in a private job, not this either


def joined(parts: Sequence[bytes]) -> bytes:
    return parts[0] if len(parts) == 1 else encode(Together(parts=list(parts)))


def questions_in(question: bytes) -> list[bytes]:
    return decode(question, Together).parts if decode(question, Named).name == "together" else [question]


def totals_in(opened: bytes, n_questions: int) -> list[bytes]:
    if len(parts := [opened] if n_questions == 1 else decode(opened, Together).parts) != n_questions:
        raise ProtocolError("the totals cannot be true: they do not fit the questions")
    return parts


@dataclass(frozen=True)
class _Waiting:
    questions: list[Any]


@types.coroutine
def next_round(questions: list[Any]) -> Generator[Any, Any, list[Any]]:
    """In a line of `side_by_side`: wait for the other lines, and get the answers."""
    answers: list[Any] = yield _Waiting(questions)
    return answers


async def side_by_side(lines: Sequence[Line], take_round: Callable[[list[Any]], Awaitable[list[Any]]]) -> list[Any]:
    """What the lines return. `take_round` answers the questions of all that are still running."""
    results: list[Any] = [None] * len(lines)
    answers: dict[int, list[Any] | None] = dict.fromkeys(range(len(lines)))
    try:
        while True:
            for at in answers:
                results[at] = await _until_it_asks(lines[at], answers[at])
            if not (asked := {at: each.questions for at, each in enumerate(results) if isinstance(each, _Waiting)}):
                return results
            found = iter(await take_round([question for own in asked.values() for question in own]))
            answers = {at: [next(found) for _ in own] for at, own in asked.items()}
    finally:
        for line in lines:
            line.close()


@types.coroutine
def _until_it_asks(line: Line, answers: list[Any] | None) -> Generator[Any, Any, Any]:
    """Its `_Waiting`, or what it returns. Whatever else it awaits is passed on to the event loop."""
    try:
        awaited = line.send(answers)
        while not isinstance(awaited, _Waiting):
            try:
                yield awaited
            except BaseException as error:  # such as a cancellation, which the line may need to see
                awaited = line.throw(error)
            else:
                awaited = line.send(None)
    except StopIteration as end:
        return end.value
    return awaited
