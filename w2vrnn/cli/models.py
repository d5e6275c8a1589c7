"""Commands on saved models of any kind: `info`, `export` and `plot`."""

from typing import Any

import click

from w2vrnn.cli.flags import as_flags
from w2vrnn.cli.options import default_model, file_option, model_option, output_options, report_options, typed_text
from w2vrnn.cli.output import print_json
from w2vrnn.embeddings.settings import EXPORT_FORMATS, MAP_WORDS, export_format

LM_FORMATS = {"arpa": "ngram", "torch": "lm", "onnx": "lm"}


def _wrote(paths: list[Any], as_json: bool) -> None:
    names = list(map(str, paths))
    print_json({"output": names[0], "files": names}) if as_json else click.echo(f"Wrote {' and '.join(names)}")


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_plain(item)}" for name, item in value.items())
    return f"{value:.6g}" if isinstance(value, float) else str(value)


@click.command()
@click.argument("file", required=False, type=click.Path())
@file_option("-m", "--model", help="The model to describe; the same as FILE.")
@report_options
def info(file: str | None, model: str | None, as_json: bool) -> None:
    """\b
    Example: w2vrnn info models/lm.safetensors

    Describe a model, or this machine. With no model: the CPU features, threads and GPU in use.
    """
    from w2vrnn import models

    if model and file and model != file:
        raise click.UsageError("Give FILE or -m, not both.")
    facts = models.info(model or file)
    if "gpu" in facts:
        facts["gpu"] = as_flags(facts["gpu"], click.get_current_context().find_root().command)
    if as_json:
        print_json(facts)
        return
    for name, value in facts.items():
        if isinstance(value, dict):
            click.echo(
                "\n  ".join(
                    [f"{name}:", *(f"{key}: {_plain(item)}" for key, item in value.items() if item is not None)]
                )
            )
        elif isinstance(value, list):
            click.echo("\n  ".join([f"{name}:", *map(_plain, value)]))
        else:
            click.echo(f"{name}: {_plain(value)}")


@click.command()
@file_option("-m", "--model", help="The model to read.  [default: that of the format's kind]")
@click.option(
    "--format",
    type=click.Choice([*EXPORT_FORMATS, *LM_FORMATS]),
    help="The format.  [default: by the output's suffix, else word2vec-bin]",
)
@output_options(None)
@report_options
def export(model: str | None, as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn export -o vectors.vec

    Write a model in another tool's format. arpa takes an n-gram model, torch a recurrent one, onnx that or a
    classifier, and the others word vectors. The projector's labels go to a second file, NAME.labels.tsv. A name that
    ends in .gz, .bz2, .xz or .zst is compressed.
    """
    from w2vrnn import models

    kind = LM_FORMATS.get(options["format"] or export_format(options["output"]), "embeddings")
    _wrote(models.export(model or default_model(kind), **options), as_json)


@click.group()
def plot() -> None:
    """\b
    Example: w2vrnn plot words king queen man woman -o map.png

    Draw a picture, as PNG, SVG or PDF. It needs matplotlib.
    """


@plot.command(short_help="Draw a two-dimensional map of words.")
@click.argument("words", type=typed_text, nargs=-1)
@click.option(
    "--top",
    type=click.IntRange(2),
    default=MAP_WORDS,
    show_default=True,
    help="Frequent words to map, if none is given.",
)
@model_option("embeddings")
@output_options("words.png")
@report_options
def words(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn plot words king queen man woman -o map.png

    Draw a two-dimensional map of words.
    """
    from w2vrnn.views import plots

    plots.plot_words(**options)
    _wrote([options["output"]], as_json)


@plot.command(short_help="Draw a model's losses by epoch.")
@model_option("lm")
@output_options("training.png")
@report_options
def training(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn plot training -o losses.png

    Draw a model's losses by epoch.
    """
    from w2vrnn.views import plots

    plots.plot_training(**options)
    _wrote([options["output"]], as_json)


@plot.command(short_help="Draw where a sequence-to-sequence model looks.")
@click.argument("text", type=typed_text)
@model_option("seq2seq")
@output_options("attention.png")
@report_options
def attention(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn plot attention "27 September 1994"

    Draw where in TEXT a sequence-to-sequence model looks as it translates.
    """
    from w2vrnn.views import plots

    plots.plot_attention(**options)
    _wrote([options["output"]], as_json)


COMMANDS = [info, export, plot]
