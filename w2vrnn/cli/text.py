"""Commands on text: `build-vocab` and `datasets`."""

from typing import Any

import click

from w2vrnn.cli.options import (
    bundled_unless_piped,
    corpus_argument,
    dataset_names,
    output_options,
    report_options,
    settings_options,
)
from w2vrnn.cli.output import print_json
from w2vrnn.text import purposes
from w2vrnn.text.settings import TextSettings


@click.command("build-vocab")
@corpus_argument
@output_options("models/vocab.txt")
@settings_options(TextSettings, without=["vocab"], purpose=purposes.COUNTING)
@report_options
def build_vocab(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn build-vocab my.txt --min-count 5

    Count the tokens of a corpus. CORPUS is files, folders, compressed files or - for standard input.
    The output has a `word count` line for each, most frequent first; ties go to the one seen first.
    """
    from w2vrnn.text import counting
    from w2vrnn.text.vocabulary import FIRST_WORD

    with bundled_unless_piped(options):
        report = counting.build_vocab(**options)
    size, output = len(report.vocabulary) - FIRST_WORD, options["output"]
    if as_json:
        print_json({"tokens": report.tokens, "vocabulary": size, "coverage": report.coverage, "output": output})
    else:
        click.echo(f"Wrote {size:,} words, from {report.tokens:,} tokens, to {output}")


@click.command()
@click.argument("name", required=False, shell_complete=dataset_names)
@report_options
def datasets(name: str | None, as_json: bool) -> None:
    """\b
    Example: w2vrnn datasets ptb

    List the public data sets, or download one. They are kept in the folder that W2VRNN_DATA names, if it is set.
    """
    from w2vrnn.text.datasets import catalogue, download_dataset

    if name:
        paths = {role: str(path) for role, path in download_dataset(name).items()}
        print_json(paths) if as_json else click.echo("\n".join(paths.values()))
        return
    rows = [
        {"name": d.name, "about": d.about, "credit": d.credit, "terms": d.terms, "present": all(map(d.local, d.files))}
        for d in catalogue().values()
    ]
    if as_json:
        print_json(rows)
        return
    for row in rows:
        click.echo(f"{row['name']:<16}{row['about']}{' [here]' if row['present'] else ''}")
        click.echo(f"{'':<16}{row['credit']}. Terms: {row['terms']}.")


COMMANDS = [build_vocab, datasets]
