"""The disk cache of compiled kernels."""

import hashlib
import os
import pickle
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys

from nearkin.kernels.target import CPU, FEATURES, TRIPLE


@cache
def _cache_folder() -> Path | None:
    """A writable folder named after all that compiled code depends on, if there is one.

    Numba's own cache would miss an edit to a callee in another file.
    """
    settings = TRIPLE, CPU, FEATURES, numba.__version__, sys.version, os.getenv("NUMBA_BOUNDSCHECK")
    digest = hashlib.sha256(repr(settings).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    # Unlike Path.expanduser, this does not raise for a user with no home.
    user_cache = Path(os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    chosen = os.getenv("NUMBA_CACHE_DIR")
    for root in [Path(chosen)] if chosen else [user_cache, Path(__file__).parent / "__pycache__"]:
        folder = root / "nearkin" / digest.hexdigest()[:20]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        return folder
    return None


class _Locator(caching._CacheLocator):
    def __init__(self, function: Any, source: str) -> None:
        self._py_file, self._line = source, function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Any, source: str) -> "_Locator":
        return cls(function, source)

    def get_cache_path(self) -> str:
        return str(_cache_folder())

    def get_source_stamp(self) -> int:
        return 0  # the folder's name covers the sources

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)  # type: ignore[assignment]


class _Files(caching.IndexDataCacheFile):
    """A file named after each signature. With Numba's numbered files, two processes can pick one number."""

    def _name(self, signature: Any) -> str:
        return self._data_name(int(hashlib.sha256(str(signature).encode()).hexdigest()[:15], 16))

    def save(self, signature: Any, data: Any) -> None:
        self._save_data(self._name(signature), data)

    def load(self, signature: Any) -> Any:
        try:
            return self._load_data(self._name(signature))
        except (OSError, EOFError, pickle.UnpicklingError):
            return None


class _Cache(caching.FunctionCache):
    _impl_class = _CacheImpl

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, 0)

    def _index_key(self, signature: Any, _: Any) -> Any:
        return signature  # Numba's key pickles the closure, which differs in every process

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, which takes longer than loading every kernel.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk must not fail a search
            super().save_overload(signature, compiled)


def with_cache(compiled: Any, function: Any) -> Any:
    """Have Numba keep what it compiles for `function`. With no writable folder, it keeps nothing."""
    if _cache_folder():
        compiled._cache = _Cache(function)
    return compiled
