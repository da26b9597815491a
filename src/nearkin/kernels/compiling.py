"""The decorators through which every kernel is compiled."""

import gc
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
from numba import types
from numba.core import codegen, compiler
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from nearkin.kernels.caching import with_cache

# Kernels allocate nothing, so they can do without reference counts, which are atomic and slow.
# There is no fast-math: what a kernel says is what it computes, on every machine.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_KERNEL_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cfunc_wrapper": True}
_OFTEN = 32  # calls, by which Numba's dispatch has cost about as much as binding to one signature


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


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes so many objects that looking among them for garbage takes a fifth of its time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, is cached, and may not allocate arrays."""
    compiled = with_cache(numba.njit(**_KERNEL_OPTIONS)(_named_after_closure(function)), function)
    compiled.compile = _collector_paused()(compiled.compile)
    return compiled


def bound(compiled: Any, *arguments: Any) -> Callable[[], Any]:
    """A kernel with its arguments. Once it is called often, it skips Numba's look at their types."""
    calls, target = 0, compiled

    def call() -> Any:
        nonlocal calls, target
        if (calls := calls + 1) == _OFTEN:
            target = compiled.compile(tuple(map(numba.typeof, arguments)))
        return target(*arguments)

    return call


def callback(function: Callable[..., Any], *argument_types: Any) -> Any:
    """Compile a function that kernels call by its `address`, so that they share it and ignore its version."""
    compiled = CFunc(_named_after_closure(function), (argument_types, numba.void), {}, _OPTIONS)
    with _collector_paused():
        with_cache(compiled, function).compile()
    return compiled


class _ForLinking(codegen.JITCodeLibrary):
    """Code that only ever runs inside a kernel. Optimising it alone too would double the time to compile."""

    def _optimize_functions(self, _: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _callee(function: Any, inline: bool) -> Any:
    _named_after_closure(function)

    @cache
    def compiled(argument_types: tuple[Any, ...]) -> Any:
        options = {**_KERNEL_OPTIONS, "nopython": True, "no_cpython_wrapper": True, "forceinline": inline}
        flags: Any = cpu_target.options.parse_as_flags(compiler.Flags(), options)
        flags.no_compile = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        library = _ForLinking(contexts[1].codegen(), function.__qualname__)
        return compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, library)

    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, argument_types: tuple[Any, ...], _: Any) -> Any:
            return compiled(tuple(map(types.unliteral, argument_types))).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = compiled(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    return function


def step(function: Callable[..., Any]) -> Any:
    """Mark a function that only kernels call, with positional arguments, and that is folded into them."""
    return _callee(function, inline=True)


def routine(function: Callable[..., Any]) -> Any:
    """Like `step`, for a function too large to copy into each caller."""
    return _callee(function, inline=False)
