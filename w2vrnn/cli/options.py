"""Options that commands share, and options derived from settings classes."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import click

from w2vrnn.cli import standard_input
from w2vrnn.cli.flags import as_flags, flag
from w2vrnn.cli.output import messages_shown
from w2vrnn.settings import TOP, OutputSettings, Settings, help_text, value_type
from w2vrnn.text.purposes import Purpose

type Command = Any  # a function, or what Click has made of it
type Decorator = Callable[[Command], Command]


def _at_most_once(context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        raise click.BadParameter(f"it takes one value, and was given {' and '.join(map(repr, values))}")
    return values[0] if values else None


def single_option(*flags: str, default: Any = None, **details: Any) -> Decorator:
    """An option that names a file, a column or some text. Of two values, Click would drop the first in silence."""
    details.setdefault("callback", _at_most_once)
    if default is not None:
        details["default"] = [default]
    return click.option(*flags, multiple=True, **details)


file_option = functools.partial(single_option, type=click.Path(), metavar="FILE")  # the type lets a shell complete it


def typed_text(argument: str) -> str:
    """In an ASCII locale, Python hands over other bytes of an argument as surrogates. They are taken as UTF-8."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def stacked(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def settings_options(
    *classes: type[Settings], only: Collection[str] = (), without: Collection[str] = (), purpose: Purpose | None = None
) -> Decorator:
    """An option for each field, which reaches the command as a keyword argument of the field's name."""
    fields = [field for cls in classes for field in dataclasses.fields(cls)]
    fields = [field for field in fields if field.name in (only or [field.name]) and field.name not in without]
    shown = purpose.shown() if purpose else {}
    return stacked(*(_option(field, shown) for field in fields))


def dataset_names(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from w2vrnn.text.datasets import catalogue

    return [name for name in catalogue() if name.startswith(start)]


def _option(field: dataclasses.Field[Any], shown: dict[str, str]) -> Decorator:
    details, kind = field.metadata, value_type(field)
    form: dict[str, Any] = {"is_flag": True}
    if kind is not bool:
        form = {"type": click.Choice(details["choices"]) if "choices" in details else kind}
    if "FILE" in details.get("metavar", ""):
        form["type"] = click.Path()
    if field.name == "dataset":
        form["shell_complete"] = dataset_names
    if "bare" in details:
        form |= {"is_flag": False, "flag_value": details["bare"]}
    option: Callable[..., Decorator] = click.option
    if details.get("several"):
        option, form["callback"] = single_option, lambda context, parameter, values: values or None
    elif kind is str and "choices" not in details:
        option = single_option
    return option(
        *details.get("flags", flag(field.name)).split(),
        field.name,
        default=field.default,
        help=help_text(field, shown),
        show_default=field.default not in (None, ""),
        metavar=details.get("metavar"),
        **form,
    )


def as_paths(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> list[Path] | None:
    return [Path(name) for name in names] or None


corpus_argument = click.argument("corpus", nargs=-1, type=click.Path(allow_dash=True), callback=as_paths)


top_option = click.option("--top", type=click.IntRange(1), default=TOP, show_default=True, help="Words to list.")


def prints_results(options: dict[str, Any]) -> bool:
    """Of a trainer's ranks, only the first does."""
    if not options["distributed"]:
        return True
    from w2vrnn.compute.ranks import MpiRanks

    if Path("-") in [path for name in ("corpus", "valid", "test") for path in options.get(name) or ()]:
        raise click.UsageError("With --distributed every rank reads the text, so it cannot be standard input.")
    return MpiRanks().rank == 0


def bundled_unless_piped(options: dict[str, Any], argument: str = "corpus") -> AbstractContextManager[None]:
    """The block in which a trainer runs."""
    given = (value if isinstance(value, list | tuple) else [value] for value in options.values())
    is_read = any(str(each) == "-" for values in given for each in values)
    return standard_input.unused(not (options[argument] or options["dataset"] or is_read))


def text_argument(required: bool) -> Decorator:
    metavar = "FILE..." if required else "[FILE]..."
    return click.argument(
        "text", nargs=-1, required=required, metavar=metavar, type=click.Path(allow_dash=True), callback=as_paths
    )


def default_model(kind: str) -> str:
    return f"models/{kind}.safetensors"


def model_option(kind: str) -> Decorator:
    return file_option("-m", "--model", default=default_model(kind), show_default=True, help="The model to read.")


def _file_name(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> str:
    name: str = _at_most_once(context, parameter, names)
    if name in ("", "-"):
        raise click.BadParameter("it must name a file")
    return name


def output_options(default: str | None) -> Decorator:
    """-o, which is required if there is no default, and --overwrite."""
    value: dict[str, Any] = {"required": True} if default is None else {"default": default, "show_default": True}
    return stacked(
        file_option("-o", "--output", callback=_file_name, help="The file to write.", **value),
        settings_options(OutputSettings),
    )


def _set_up_messages(context: click.Context, parameter: click.Parameter, quiet: bool) -> None:
    context.with_resource(messages_shown(quiet, lambda message: as_flags(message, context.find_root().command)))


report_options = stacked(
    click.option(
        "-q", "--quiet", is_flag=True, expose_value=False, callback=_set_up_messages, help="No progress or notes."
    ),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
)
