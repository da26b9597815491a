"""Saying which file an error is about."""

from collections.abc import Iterator
from contextlib import contextmanager

from nearkin import storage


@contextmanager
def about(source: object) -> Iterator[None]:
    """Put the name of a file before what a model or an index says against its rows."""
    try:
        yield
    except storage.FileError:
        raise
    except (ValueError, TypeError) as error:
        raise ValueError(f"{source}: {error}") from None
