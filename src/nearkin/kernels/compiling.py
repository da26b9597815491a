"""The decorators through which every kernel is compiled, and their disk cache."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.ccallback import CFunc
from numba.extending import overload

from nearkin.kernels.target import CPU, FEATURES, TRIPLE

# Kernels allocate nothing, so they can do without reference counts, which are atomic and slow.
# There is no fast-math: what a kernel says is what it computes, on every machine.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_UNCALLABLE_FROM_PYTHON = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


@cache
def _cache_folder() -> Path | None:
    """A writable folder named after all that compiled code depends on, if there is one.

    Numba's own cache would miss an edit to a callee in another file.
    """
    settings = TRIPLE, CPU, FEATURES, numba.__version__, sys.version, os.getenv("NUMBA_BOUNDSCHECK")
    digest = hashlib.sha256(repr(settings).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    user_cache = Path(os.getenv("XDG_CACHE_HOME") or "~/.cache").expanduser()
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


class _Cache(caching.FunctionCache):
    _impl_class = _CacheImpl


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, is cached, and may not allocate arrays."""
    compiled: Any = numba.njit(**_OPTIONS, no_cfunc_wrapper=True)(function)
    if _cache_folder():
        compiled._cache = _Cache(function)
    return compiled


def step(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and fold it into them."""
    return numba.njit(**_OPTIONS, **_UNCALLABLE_FROM_PYTHON, forceinline=True)(function)


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and that is too large to copy into each caller."""
    return numba.njit(**_OPTIONS, **_UNCALLABLE_FROM_PYTHON)(function)


@cache
def callback(function: Callable[..., Any], *argument_types: Any) -> Any:
    """Compile a function that kernels call by its `address`, so that one kernel serves all its versions."""
    compiled: Any = CFunc(function, (argument_types, numba.void), {}, _OPTIONS)
    if _cache_folder():
        compiled._cache = _Cache(function)
    compiled.compile()
    return compiled


def by_first_argument(versions: dict[type, Callable[..., Any]]) -> Any:
    """A step that is one of several, chosen at compile time by the named tuple that comes first."""

    def chosen(*_: Any) -> Any:
        raise TypeError("only kernels can call this")

    def version(first: Any, *_: Any) -> Any:
        return versions[first.instance_class]

    overload(chosen, jit_options={**_OPTIONS, "forceinline": True}, strict=False)(version)
    return chosen
