"""What a user asks for. Each setting's default, bounds and help stand once, for Python and for the command line.

A default of None leaves the choice to a preset. What is then resolved is a `config.Config`, which holds no None.
"""

import dataclasses
import inspect
import math
import numbers
import operator
import os
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from w2vrnn.errors import SettingsError

BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le, "below": operator.lt}
ACCEPTED: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, str: str, bool: bool}
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
DURATION_PART = r"(\d+(?:\.\d*)?)\s*([smhd]|$)"
TOP = 10  # words in a list of the nearest or the likeliest
PRECISIONS, DEVICES = ("auto", "float32", "bfloat16"), ("cpu", "cuda")


def setting(default: Any, help: str, **details: Any) -> Any:
    """Declares a field of a `Settings` class, of type bool, int, float or str, or one of those or None.

    `details` may hold `choices`, the bounds `at_least`, `above`, `at_most` and `below`, and `several` for a field
    that becomes a tuple. For the command line there are `flags` (such as "--lowercase/--keep-case"), `metavar`,
    `shown` (words for a default of None), and `bare` (the value of the flag by itself).
    """
    return dataclasses.field(default=default, metadata={"help": help, **details})


def value_type(field: dataclasses.Field[Any]) -> type:
    """The field's type, less None."""
    return typing.cast(type, (typing.get_args(field.type) or (field.type,))[0])


@typing.dataclass_transform(eq_default=False, frozen_default=True)
class Settings:
    """Every subclass is a dataclass. Only `__init__` is generated for it, since each method delays every command."""

    __dataclass_fields__: typing.ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or that would be generated too
        dataclass(cls, eq=False, repr=False)

    @classmethod
    def take(cls, arguments: Mapping[str, Any]) -> typing.Self:
        """From those of a function's `arguments` that are named as fields."""
        return cls(**{name: arguments[name] for name in cls.__dataclass_fields__ if name in arguments})

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata.get("several") and value is not None:
                values = value if isinstance(value, list | tuple) else [value]
                checked = tuple(_checked(field, each) for each in values)
                object.__setattr__(self, field.name, checked or None)
            elif value is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(field, value))


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    def refuse(wanted: str) -> typing.NoReturn:
        raise SettingsError(f"`{field.name}` must be {wanted}, not {value!r}.")

    kind = value_type(field)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "dtype") and getattr(value, "shape", None) == ():  # a NumPy scalar
        value = value.item()
    if kind is str and type(value) is int and field.metadata.get("metavar") == "NAME":  # a column's number
        value = str(value)
    if not isinstance(value, ACCEPTED[kind]):
        refuse(f"of type {kind.__name__}")
    value = kind(value)
    if kind is float and not math.isfinite(value):
        refuse("a finite number")
    if value not in field.metadata.get("choices", [value]):
        refuse("one of " + ", ".join(field.metadata["choices"]))
    for bound, holds in BOUNDS.items():
        if bound in field.metadata and not holds(value, field.metadata[bound]):
            refuse(f"{bound.replace('_', ' ')} {field.metadata[bound]:,}")
    return value


def help_text(field: dataclasses.Field[Any], shown: Mapping[str, str]) -> str:
    """With the default in words, where it is not a plain value. `shown` has those that depend on the kind of model."""
    default = shown.get(field.name) or field.metadata.get("shown")
    return str(field.metadata["help"]) + (f"  [default: {default}]" if default else "")


def documented[Function: Callable[..., Any]](
    *classes: type[Settings], shown: Mapping[str, str] | None = None
) -> Callable[[Function], Function]:
    """Adds the help of each parameter that is a setting to a function's docstring."""
    fields = {field.name: field for cls in classes for field in dataclasses.fields(cls)}

    def document(function: Function) -> Function:
        lines = [inspect.getdoc(function) or "", ""]
        for name in inspect.signature(function).parameters:
            if name in fields:
                choices = fields[name].metadata.get("choices")
                heading = f"{name} ({' | '.join(choices)})" if choices else name
                lines.append(f"{heading}: {help_text(fields[name], shown or {})}")
        function.__doc__ = "\n".join(lines)
        return function

    return document


def fill[Filled: Settings](settings: Filled, values: dict[str, Any]) -> Filled:
    """The settings, with `values` in place of each None."""
    names = [field.name for field in dataclasses.fields(settings)]
    return dataclasses.replace(
        settings, **{n: values[n] for n in names if n in values and getattr(settings, n) is None}
    )


def inherit[Filled: Settings](settings: Filled, values: dict[str, Any], origin: str) -> Filled:
    """Takes `values` from a file that training starts from, and refuses settings that disagree with it."""
    settings = fill(settings, values)
    for name, value in values.items():
        if getattr(settings, name) != value:
            raise SettingsError(f"{origin} has `{name}={value!r}`. Leave that setting out, or make it agree.")
    return settings


def seconds(duration: str) -> float:
    """The length of "90", "90s", "5m" or "1h30m"."""
    total = sum(float(number) * SECONDS[unit or "s"] for number, unit in re.findall(DURATION_PART, duration))
    if not total or not re.fullmatch(f"(?:{DURATION_PART})+", duration):
        raise SettingsError(f"{duration!r} is not a duration. Write, for example, 90s, 5m or 1h30m.")
    return total


class ThreadSettings(Settings):
    threads: int | None = setting(None, "CPU threads.", at_least=1, at_most=1024, shown="the physical cores available")


class RunSettings(ThreadSettings):
    """For training a model."""

    seed: int = setting(1, "Seed of every random choice.", at_least=0, below=2**32)
    device: str = setting("cpu", "Where the arithmetic runs.", choices=DEVICES)


class UseSettings(ThreadSettings):
    """For using a model. Where one is None, a model that is open already stays as it is."""

    device: str | None = setting(None, "Where the arithmetic runs.", choices=DEVICES, shown="cpu")
    precision: str | None = setting(
        None,
        "Of a neural model's products. int8 is fastest and least exact. "
        "auto is float32, but int8 for sampling and for a quantised model.",
        choices=(*PRECISIONS, "int8"),
        shown="auto",
    )


class OutputSettings(Settings):
    overwrite: bool = setting(False, "Replace a file already there, instead of keeping a backup.")


class ClusterSettings(Settings):
    distributed: bool = setting(False, "Share the work among the ranks that mpiexec starts. Needs mpi4py.")


class CheckpointSettings(Settings):
    checkpoint_every: str = setting("5m", "Time between checkpoints.", metavar="TIME")
    resume: bool = setting(False, "Continue from the checkpoint beside the output file.")

    def __post_init__(self) -> None:
        super().__post_init__()
        seconds(self.checkpoint_every)
