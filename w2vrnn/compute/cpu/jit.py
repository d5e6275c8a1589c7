"""The decorators that hold every compile option, and the cache of compiled kernels.

No other module uses Numba's private names.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
import xxhash
from numba import types
from numba.core import cgutils as cgutils
from numba.extending import intrinsic

from w2vrnn.compute.cpu import host
from w2vrnn.progress import log

# No fastmath: it would remove the checks for NaN. Without Numba's runtime a kernel cannot allocate, and in return
# its slices cost no atomic reference counts.
OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
PLAIN_KERNEL_SOURCES = "formulas.py", "random_bits.py"
KERNEL_IMPORTS = b"import numba", b"from w2vrnn.compute.cpu", b"from w2vrnn.compute.formulas"


def cache_root() -> Path:
    return Path(os.environ.get("W2VRNN_CACHE") or platformdirs.user_cache_dir("w2vrnn", appauthor=False))


@cache
def cache_folder() -> Path:
    """Named by all kernel sources, since Numba notices neither edits to a callee's file nor changed options.

    It is also named by the CPU: machines that share a home folder would otherwise write to the same files.
    """
    build = sys.version, numba.__version__, numba.config.BOUNDSCHECK, host.NAME, sorted(host.FEATURES)
    digest = xxhash.xxh3_64(repr(build).encode())
    for folder, _, names in sorted(os.walk(Path(__file__).parents[2])):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb") as file:
                source = file.read()
            if name in PLAIN_KERNEL_SOURCES or any(each in source for each in KERNEL_IMPORTS):
                digest.update(source)
    return cache_root() / "kernels" / digest.hexdigest()


@cache
def _cache_class() -> Any:
    """Numba's cache, changed so that it loads sooner, and so that a damaged or unwritable folder only costs time."""
    from numba.core import caching

    class Locator(caching._CacheLocator):
        def __init__(self, function: Callable[..., Any]) -> None:
            self.function = function

        def get_cache_path(self) -> str:
            return str(cache_folder() / self.function.__module__)

        def get_source_stamp(self) -> str:
            return cache_folder().name

        def get_disambiguator(self) -> str:
            return str(self.function.__code__.co_firstlineno)

        @classmethod
        def from_function(cls, function: Callable[..., Any], path: str) -> "Locator":
            return cls(function)

    class Store(caching.CompileResultCacheImpl):
        _locator_classes = (Locator,)

    class Cache(caching.FunctionCache):
        _impl_class = Store
        # `load_overload` first imports all of Numba's typing rules: half a second that loading does not need.
        load_at_once = caching.FunctionCache._load_overload

        def load_overload(self, signature: Any, context: Any) -> Any:
            try:
                compiled = self.load_at_once(signature, context)
                if compiled is not None and compiled.signature.args != tuple(signature):
                    raise ValueError("two processes saved different kernels under one name")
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

    return Cache


@cache
def _announce_compilation() -> None:
    log.info("Compiling for this CPU; later runs will not wait for it.")


def _without_constants(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(list(map(_without_constants, kind)), getattr(kind, "instance_class", None))
    return types.unliteral(kind)


def _compiled(function: Callable[..., Any], **options: bool) -> Any:
    """Numba would compile a function anew for each constant that a caller passes; here constants are plain numbers."""
    dispatcher = numba.njit(**OPTIONS, **options)(function)
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, keywords: template(tuple(map(_without_constants, kinds)), keywords)
    return dispatcher


def _with_public_cache(function: Callable[..., Any]) -> Any:
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
    try:
        return _compiled(function, cache=True)
    finally:
        numba.config.CACHE_DIR = before


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles, on first use, a function that Python calls. It must not be a closure."""
    try:
        our_cache = _cache_class()(function)
    except (ImportError, AttributeError, TypeError):  # Numba has changed its private names
        return _with_public_cache(function)
    dispatcher = _compiled(function)
    dispatcher._cache = our_cache
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compiles a function that only kernels call; LLVM decides whether to inline it."""
    return _compiled(function, no_cpython_wrapper=True)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is always inlined, so that its vectors stay in registers and its constants fold."""
    return _compiled(function, no_cpython_wrapper=True, forceinline=True)


class Signature:
    """The argument types of kernels that other kernels call by address.

    Such a kernel is compiled once, and not again inside each caller; and one compiled caller serves all of them.
    """

    def __init__(self, *examples: Any) -> None:
        self.types = kinds = tuple(map(numba.typeof, examples))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            function_type = context.call_conv.get_function_type(types.none, kinds)
            function = builder.inttoptr(values[0], function_type.as_pointer())
            arguments = cgutils.unpack_tuple(builder, values[1])
            status, _ = context.call_conv.call_function(builder, function, types.none, kinds, arguments)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)

        self.call = intrinsic(lambda typing, address, arguments: (types.none(types.intp, types.Tuple(kinds)), emit))
        """In a kernel: call(address, arguments)."""

    def address(self, function: Any, tag: Any = None) -> int:
        """Of a kernel that returns nothing. A `tag` holds nothing at run time, so callers pass None in its place."""
        kinds = self.types if tag is None else (numba.typeof(tag), *self.types[1:])
        function.compile(kinds)
        compiled = function.overloads[kinds]
        return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
