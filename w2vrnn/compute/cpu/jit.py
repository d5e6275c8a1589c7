"""The decorators that hold every compile option, and the cache of compiled kernels."""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba import types
from numba.core import caching

from w2vrnn.compute.cpu import host
from w2vrnn.progress import log

# No fastmath: it would remove the checks for NaN. Without Numba's runtime a kernel cannot allocate, and in return
# its slices cost no atomic reference counts.
OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
KERNEL_SOURCE = re.compile(rb"^(from|import) (numba|w2vrnn\.compute.*(jit|simd|formulas))", re.MULTILINE)


def cache_root() -> Path:
    return Path(os.environ.get("W2VRNN_CACHE") or platformdirs.user_cache_dir("w2vrnn", appauthor=False))


@cache
def cache_folder() -> Path:
    """Named by all kernel sources, since Numba notices neither edits to a callee's file nor changed options.

    It is also named by the CPU: machines that share a home folder would otherwise write to the same files.
    """
    build = sys.version, numba.__version__, numba.config.BOUNDSCHECK, host.NAME, sorted(host.FEATURES)
    digest = hashlib.sha256(repr(build).encode())
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        if KERNEL_SOURCE.search(source := path.read_bytes()) or path.name == "formulas.py":
            digest.update(source)
    return cache_root() / "kernels" / digest.hexdigest()[:16]


class _Locator(caching._CacheLocator):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def get_cache_path(self) -> str:
        return str(cache_folder() / self.function.__module__)

    def get_source_stamp(self) -> str:
        return cache_folder().name

    def get_disambiguator(self) -> str:
        return str(self.function.__code__.co_firstlineno)

    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> "_Locator":
        return cls(function)


class _Store(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):
    """A cache that is damaged or cannot be written only costs time."""

    _impl_class = _Store

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Not `super()`, which first imports all of Numba's typing rules: half a second that loading does not need.
            compiled = self._load_overload(signature, context)
        except Exception:
            compiled = None
            with suppress(OSError):
                self.flush()
        if compiled is None:
            _announce_compilation()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


@cache
def _announce_compilation() -> None:
    log.info("Compiling for this CPU; later runs will not wait for it.")


def _plain(kind: Any) -> Any:
    return (
        types.BaseTuple.from_types([_plain(item) for item in kind])
        if type(kind) in (types.Tuple, types.UniTuple)
        else types.unliteral(kind)
    )


def _compiled(function: Callable[..., Any], **options: bool) -> Any:
    """Numba would compile a function anew for each constant that a caller passes; here constants are plain numbers."""
    dispatcher = numba.njit(**OPTIONS, **options)(function)
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, keywords: template(tuple(map(_plain, arguments)), keywords)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles, on first use, a function that Python calls. It must not be a closure."""
    dispatcher = _compiled(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compiles a function that only kernels call; LLVM decides whether to inline it."""
    return _compiled(function, no_cpython_wrapper=True)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is always inlined, so that its vectors stay in registers and its constants fold."""
    return _compiled(function, no_cpython_wrapper=True, forceinline=True)
