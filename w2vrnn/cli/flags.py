"""The library names settings as Python does. The command line spells them as flags."""

import re

import click

SETTING = re.compile(r"`([a-z_]+)(?:='?([^`]*?)'?)?`")  # `name`, `name=value` or `name='value'`


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(message: str, commands: click.Command) -> str:
    """Spells each setting in backticks that is an option of one of the `commands`."""

    def spelled(match: re.Match[str]) -> str:
        name, value = match.groups()
        parameters = (each for command in getattr(commands, "commands", {}).values() for each in command.params)
        options = [each for each in parameters if each.name == name and isinstance(each, click.Option)]
        if not options:
            return match[0]
        if value == "False":
            return next((option.secondary_opts[0] for option in options if option.secondary_opts), match[0])
        shortest = min(options[0].opts, key=len)
        return shortest if value in (None, "True") else f"{shortest} {value}"

    return SETTING.sub(spelled, message)
