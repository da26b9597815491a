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

from nearkin.kernels.target import CPU, FEATURES, TRIPLE

# Kernels allocate nothing, so they can do without reference counts, which are atomic and slow.
# There is no fast-math: what a kernel says is what it computes, on every machine.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_UNCALLABLE_FROM_PYTHON: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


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

    def _index_key(self, signature: Any, _: Any) -> Any:
        return signature  # Numba's key pickles the closure, which differs in every process


def _label(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_label, value))
    return getattr(value, "__qualname__", None) or getattr(value, "_name", None) or repr(value)


def _named_after_closure(function: Any) -> Any:
    """Give each version of a function that a factory makes its own name, for the cache and the linker."""
    if function.__closure__:
        version = _label(tuple(cell.cell_contents for cell in function.__closure__))
        function.__qualname__ = f"{function.__name__}_{hashlib.sha256(version.encode()).hexdigest()[:12]}"
    return function


def _cached(compiled: Any, function: Any) -> Any:
    if _cache_folder():
        compiled._cache = _Cache(function)
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, is cached, and may not allocate arrays."""
    return _cached(
        numba.njit(**_OPTIONS | {"no_cfunc_wrapper": True})(_named_after_closure(function)), function
    )


def step(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and fold it into them."""
    return numba.njit(**_OPTIONS, **_UNCALLABLE_FROM_PYTHON, forceinline=True)(_named_after_closure(function))


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and that is too large to copy into each caller."""
    return numba.njit(**_OPTIONS, **_UNCALLABLE_FROM_PYTHON)(_named_after_closure(function))


def callback(function: Callable[..., Any], *argument_types: Any) -> Any:
    """Compile a function that kernels call by its `address`, so that one kernel serves all its versions."""
    compiled = CFunc(_named_after_closure(function), (argument_types, numba.void), {}, _OPTIONS)
    _cached(compiled, function).compile()
    return compiled
