"""Serving the latest sound version of a file."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nearkin.server.calls import Service
from nearkin.storage import reading

POLL_SECONDS = 0.1

Report = Callable[[str], None]


class Watched:
    """`service` is replaced whole, so a request that holds the old one finishes on it."""

    def __init__(self, path: Path, open_service: Callable[[Path], Service], report: Report) -> None:
        self._path, self._open_service, self._report = path, open_service, report
        self._version = self._current_version()
        self._problem: str | None = None
        self.service = self._opened()

    @property
    def is_stale(self) -> bool:
        """Whether the file has become one that cannot be served."""
        return self._problem is not None

    @contextmanager
    def watching(self) -> Iterator[None]:
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(POLL_SECONDS):
                self.refresh()

        watcher = threading.Thread(target=watch, name="nearkin-watcher")
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()

    def refresh(self) -> None:
        if (version := self._current_version()) == self._version:
            return
        try:
            self.service = self._opened()
        except Exception as error:  # whatever a file breaks, the last one goes on serving
            problem = f"{error}. The previous version is still being served."
            if problem != self._problem:
                self._report(problem)
            self._problem = problem
            if isinstance(error, OSError):
                self._version = ()  # no file has this version, so the next poll tries again
                return
        else:
            self._problem = None
            self._report(f"Switched to the new {self._path}")
        self._version = version

    def _current_version(self) -> tuple[int, ...] | None:
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def _opened(self) -> Service:
        """A large file is mapped, and `cp` over it would change the rows under us, so a copy is mapped."""
        size = self._path.stat().st_size
        if size <= reading.SMALL_FILE_BYTES:
            return self._open_service(self._path)
        if 2 * size > shutil.disk_usage(tempfile.gettempdir()).free:
            self._report(f"No room for a private copy of {self._path}: replace it only by renaming.")
            return self._open_service(self._path)
        # The mapping outlives the copy's name.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            copy = shutil.copyfile(self._path, Path(folder, self._path.name))
            try:
                return self._open_service(copy)
            except ValueError as error:
                raise ValueError(str(error).replace(str(copy), str(self._path))) from None
