"""A lock that survives `fork`."""

import os
import threading


class ProcessLock:
    """Each process gets a lock of its own, since a fork can copy one that a thread left behind still holds.

    Use it as `with lock.here:`.
    """

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    @property
    def here(self) -> threading.Lock:
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), threading.Lock())
