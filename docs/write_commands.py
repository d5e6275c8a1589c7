"""Writes commands.md from each command's --help. A test fails if that page is stale."""

from pathlib import Path

import click

from w2vrnn.cli.main import main

PAGE = Path(__file__).with_name("commands.md")


def sections(command, name, parent=None):
    context = click.Context(command, parent, name, terminal_width=118, help_option_names=[])
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for inner, each in getattr(command, "commands", {}).items():
        yield from sections(each, inner, context)


def page():
    return "\n".join(
        ["# Commands\n\nEach command's `--help`, as `make docs` writes it here.\n", *sections(main, "w2vrnn")]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
