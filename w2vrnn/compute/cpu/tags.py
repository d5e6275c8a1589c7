"""Passing a cell or an update rule to a kernel, which is then compiled for it. Unlike a closure, that can be cached."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from numba import types
from numba.extending import NativeValue, models, overload, register_model, unbox

from w2vrnn.compute.cpu.jit import OPTIONS


class _TagType(types.Dummy):
    """Names a class or a function at compile time, and holds nothing at run time."""


register_model(_TagType)(models.OpaqueModel)
unbox(_TagType)(lambda kind, value, unboxing: NativeValue(unboxing.context.get_dummy_value()))
_TAGGED: dict[_TagType, Any] = {}


@dataclass(frozen=True)
class Tag:
    _numba_type_: _TagType


def _tag(thing: Any) -> Tag:
    """The name includes a hash of the code, so that an edit is compiled anew."""
    functions = [thing.forward, thing.backward] if hasattr(thing, "forward") else [thing]
    codes = [(each.__code__.co_code, each.__code__.co_consts, each.__code__.co_names) for each in functions]
    kind = _TagType(f"{thing.__qualname__}.{hashlib.sha256(repr(codes).encode()).hexdigest()[:12]}")
    _TAGGED[kind] = thing
    return Tag(kind)


tag: Callable[[Any], Tag] = cache(_tag)


def compiled_for_tag(choose: Callable[[Any], Callable[..., Any]]) -> Any:
    """Makes f(tag, arguments) for kernels. `choose` is given the tagged thing, and returns the code to run."""

    def in_a_kernel(tag: Tag, arguments: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    overload(in_a_kernel, jit_options=OPTIONS | {"forceinline": True}, strict=False)(
        lambda tag, arguments: choose(_TAGGED[tag])
    )
    return in_a_kernel
