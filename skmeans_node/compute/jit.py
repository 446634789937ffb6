"""How kernels are compiled and cached.

A kernel releases the GIL, divides as numpy does, and never reorders floating-point arithmetic.
It is compiled at its first call, by one process; any other that needs it waits, and loads the result.
The cache is in NUMBA_CACHE_DIR, else beside the source, else in the user's own cache folder.

numba's public `cache=True` misses changes in inlined files, lets every process compile at once, and imports the
whole compiler in order to load. So this file replaces a dispatcher's cache, which is not a public interface:
pyproject.toml pins numba's minor version, and tests/compute/test_jit.py must pass before that is raised.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
from filelock import FileLock
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from skmeans_node.spec.errors import ConfigError

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_is_only_loading = ContextVar("only loading", default=False)


class NotCompiled(Exception):
    """A kernel is not in the cache, and `only_loading` forbids compiling it."""


@contextmanager
def only_loading() -> Iterator[None]:
    token = _is_only_loading.set(True)
    try:
        yield
    finally:
        _is_only_loading.reset(token)


def kernel(function: Function) -> Function:
    """A compiled function that Python calls."""
    return cast(Function, _cached(numba.njit(function, **_OPTIONS)))


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so need not count references to arrays in its loops."""
    return cast(Function, _cached(numba.njit(function, _nrt=False, **_OPTIONS)))


def inlined(function: Function) -> Function:
    """A part of a lean kernel. It is cached with its caller."""
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(function, **options))


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba notices a change in a kernel's own file only. This also covers whatever it inlines."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{self._impl.filename_base}.{_kernels_digest()}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, self._impl.locator.get_source_stamp())

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first imports all of the compiler and SciPy's BLAS, which loading does not need.
        rtsys.initialize(context)
        loaded = self._load_overload(signature, context)
        if loaded is None:
            if _is_only_loading.get():
                raise NotCompiled
            _tune_compiler()
        return loaded


@functools.cache
def _tune_compiler() -> None:
    """Most of our loops run two or three times, and LLVM would unroll them 32-fold."""
    llvmlite.binding.set_option("", "-unroll-runtime=false")


@functools.cache
def _kernels_digest() -> str:
    here = Path(__file__)
    sources = [here, here.with_name("partition.py"), *sorted(here.with_name("kernels").glob("*.py"))]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


def _cached(dispatcher: Any) -> Any:
    load_or_compile = dispatcher.compile

    def compile_once(signature: Any) -> Any:
        with global_compiler_lock:  # always before the file lock, or two threads could deadlock
            numba.config.reload_config()  # NUMBA_CACHE_DIR may have been set since the import
            try:
                dispatcher._cache = cache = _Cache(dispatcher.py_func)
            except RuntimeError as error:
                raise ConfigError(
                    "there is no writable folder for the compiled kernels; "
                    "set NUMBA_CACHE_DIR to a folder that only this user can write to"
                ) from error
            with FileLock(Path(cache.cache_path, f"{dispatcher.__name__}.lock"), is_singleton=True):
                return load_or_compile(signature)

    dispatcher.compile = compile_once
    return dispatcher
