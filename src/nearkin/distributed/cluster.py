"""How work is handed to Dask."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import uuid4

from distributed import Client, Future, get_client
from joblib import parallel_config


def current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "there is no Dask client. Make one first: distributed.Client() for this machine, "
            "or distributed.Client(ADDRESS) for a cluster"
        ) from None


def fresh_name(purpose: str) -> str:
    return f"nearkin-{purpose}-{uuid4().hex}"


def on_one_thread(work: Callable[..., Any], *arguments: Any) -> Any:
    """A worker runs a task on each of its threads, so a task that used more would overrun its share."""
    with parallel_config(n_jobs=1):
        return work(*arguments)


def submit(
    client: Client, purpose: str, work: Callable[..., Any], *arguments: Any, near: str | None = None
) -> Future:
    """Start a task, on the worker `near` for as long as that lives."""
    # Dask sends the tasks of a large group to any idle worker, wherever their input lies. Each of these is
    # a group of its own.
    place: dict[str, Any] = {"workers": [near], "allow_other_workers": True} if near else {}
    return client.submit(partial(on_one_thread, work), *arguments, key=(fresh_name(purpose), 0), **place)


@contextmanager
def sending_data() -> Iterator[None]:
    """Data travels inside tasks on purpose: unlike scattered data, it then outlives the loss of a worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
