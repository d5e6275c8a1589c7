"""Writes commands.md from each command's --help, and text.md's table of defaults. A test fails if either is stale."""

import re
from pathlib import Path

import click

from w2vrnn.cli.main import main
from w2vrnn.text import purposes

PAGE, TEXT_PAGE = Path(__file__).with_name("commands.md"), Path(__file__).with_name("text.md")
TABLE = re.compile(r"(?<=writes this table\. -->\n)(\|.*\n)*")


def sections(command, name, parent=None):
    context = click.Context(command, parent, name, terminal_width=118, help_option_names=[])
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for inner, each in getattr(command, "commands", {}).items():
        yield from sections(each, inner, context)


def page():
    return "\n".join(
        ["# Commands\n\nEach command's `--help`, as `make docs` writes it here.\n", *sections(main, "w2vrnn")]
    )


def text_page():
    sizes = f"{purposes.TINY_CHARACTERS:,} characters, to {purposes.SMALL_CHARACTERS:,}, and more"
    rows = [f"| Defaults of | Case | `--min-count` for up to {sizes} | `--max-vocab` |", "|---|---|---|---|"]
    for command, purpose in purposes.BY_COMMAND.items():
        shown, counts = purpose.shown(), ", ".join(map(str, (1, 1, 1) if purpose.keeps_rare else purpose.min_counts))
        rows.append(f"| `{command}` | {shown['lowercase']} | {counts} | {shown['max_vocab']} |")
    return TABLE.sub("\n".join([*rows, ""]), TEXT_PAGE.read_text("utf-8"))


if __name__ == "__main__":
    TEXT_PAGE.write_text(text_page(), "utf-8", newline="\n")
    PAGE.write_text(page(), "utf-8", newline="\n")
