"""What a service is asked and what it answers, apart from any web framework."""

import codecs
import io
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, BinaryIO, NamedTuple

import pydantic_core

JSON, CSV = "application/json", "text/csv"
MEBIBYTE = 1 << 20
MOST_REPLY_BYTES = 256 * MEBIBYTE
# A service answers batches of these sizes as it opens, so that no request waits for structures or kernels.
REHEARSED_ROWS = 1, 4, 64

Query = Sequence[tuple[str, str]]  # the names and values in a query string


class Refusal(Exception):
    """A request that has a status of its own. Any ValueError is a 422."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class MediaType(NamedTuple):
    name: str
    parameters: dict[str, str]

    @classmethod
    def of(cls, header: str) -> "MediaType":
        name, *others = header.lower().split(";")
        pairs = (parameter.partition("=") for parameter in others)
        return cls(name.strip(), {key.strip(): value.strip(' \t"') for key, _, value in pairs})

    def decoding(self, stream: BinaryIO) -> io.TextIOWrapper:
        """A stream of this type as text."""
        charset = self.parameters.get("charset") or self.parameters.get("encoding") or "utf-8"
        try:
            is_utf8 = codecs.lookup(charset).name == "utf-8"
            return io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else charset)
        except LookupError:
            raise ValueError(f"the charset {charset!r} is unknown. Use utf-8.") from None


class Call(NamedTuple):
    body: bytes
    content_type: MediaType
    accept: str = ""
    query: Query = ()

    def format(self, known: Collection[str]) -> str:
        """The body's media type, which must be one of `known`."""
        if (name := self.content_type.name) not in known:
            raise Refusal(
                HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
                f"the Content-Type header must be {' or '.join(known)}, not {name!r}.",
            )
        return name

    def text(self) -> io.TextIOWrapper:
        return self.content_type.decoding(io.BytesIO(self.body))


class Reply(NamedTuple):
    body: bytes
    media_type: str = JSON


class Single(NamedTuple):
    """A call for one row. Those with equal `options` can be answered together."""

    options: Hashable
    row: Any


class Gathering(NamedTuple):
    """A way to answer many calls at once, each as it would be answered alone. None declines a call."""

    read: Callable[[Call], Single | None]
    answer: Callable[[Any, list[Any]], Iterable[Reply | None]]  # from the options and the rows


class Action(NamedTuple):
    alone: Callable[[Call], Reply]  # called from many threads
    gathering: Gathering | None = None


class Service(NamedTuple):
    """All that is served from one version of a file, by path."""

    actions: Mapping[str, Action]  # POST
    pages: Mapping[str, Any]  # GET, as JSON


def from_json(text: bytes, what: str = "the body") -> Any:
    try:
        return pydantic_core.from_json(text.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"{what} is not JSON: {error}.") from None


def to_json(value: Any) -> bytes:
    return pydantic_core.to_json(value, inf_nan_mode="null")


def shown(value: Any) -> str:
    """A value from a request, short enough for a message."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = pydantic_core.to_json(value).decode()
    return text if len(text) <= 60 else text[:57] + "..."


def check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise Refusal(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"there are too many {what}: the limit is {most:,}. Send fewer at a time.",
        )


def joined(pieces: Iterable[bytes], separator: bytes = b"") -> bytes:
    """The pieces of a reply, which are no longer made once it is too large."""
    kept, size = [], 0
    for piece in pieces:
        kept.append(piece)
        check_count(size := size + len(piece), MOST_REPLY_BYTES, "bytes in the reply")
    return separator.join(kept)


def json_reply(name: str, blocks: Iterable[list[Any]], **others: Any) -> Reply:
    """An object with one long list. Encoding that in blocks leaves other threads their turn."""
    items = joined((to_json(block)[1:-1] for block in blocks), b",")
    rest = b"," + to_json(others)[1:] if others else b"}"
    return Reply(b'{"%s":[%s]%s' % (name.encode(), items, rest))
