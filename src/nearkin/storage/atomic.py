"""Locking a file, and replacing it whole or not at all."""

import errno
import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_held: set[tuple[int, int, Path]] = set()


def _beside(target: Path, role: str) -> Path:
    return target.with_name(f".{target.name}.{role}")


if sys.platform == "win32":
    from filelock import FileLock as _exclusive
else:
    import fcntl

    @contextmanager
    def _exclusive(lock: Path) -> Iterator[None]:
        """Hold a lock that the system drops if the process dies, and leave no file behind."""
        while True:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if os.fstat(descriptor).st_nlink:  # otherwise its last holder removed it while we waited
                    try:
                        yield
                    finally:
                        lock.unlink(missing_ok=True)
                        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
                    return
            finally:
                os.close(descriptor)


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Keep other threads and processes from saving to `path`, and yield the file that it stands for.

    The holder may lock again. Readers need no lock.
    """
    target = Path(path).expanduser().resolve()
    holder = (os.getpid(), threading.get_ident(), target)
    if holder in _held:
        yield target
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(Path(path).parent))
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "No permission to write", os.fspath(path))
    with _exclusive(_beside(target, "lock")):
        _held.add(holder)
        try:
            yield target
        finally:
            _held.discard(holder)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` once it is whole and on the disk."""
    with locked(path) as target:
        # One name for every save, so that what a killed save left, rows and all, goes with the next.
        draft = _beside(target, "saving")
        draft.unlink(missing_ok=True)
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode or 0o666)) as file:
                if mode is not None:
                    draft.chmod(mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
                error.filename = os.fspath(path)
            raise
        finally:
            draft.unlink(missing_ok=True)
        _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make the rename durable, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
