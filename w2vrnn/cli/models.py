"""Commands on saved models of any kind: `info`, `export`, `quantize` and `plot`."""

from collections.abc import Iterator
from typing import Any

import click

from w2vrnn.cli.flags import as_flags
from w2vrnn.cli.options import (
    as_paths,
    default_model,
    file_option,
    model_option,
    output_options,
    report_options,
    settings_options,
    typed_text,
)
from w2vrnn.cli.output import print_json
from w2vrnn.embeddings.settings import EXPORT_FORMATS, MAP_WORDS, export_format
from w2vrnn.quantization.settings import QuantizationSettings, described_size
from w2vrnn.settings import ThreadSettings
from w2vrnn.text.settings import ReadSettings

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


def _moved(figures: dict[str, float]) -> Iterator[str]:
    if "perplexity" in figures:
        before, after = figures["perplexity_before"], figures["perplexity"]
        yield f"Perplexity: {before:.2f} before, {after:.2f} after ({after / before - 1:+.2%})"
    if "accuracy" in figures:
        yield f"Accuracy: {figures['accuracy_before']:.2%} before, {figures['accuracy']:.2%} after"
    if "answers_changed" in figures:
        yield f"Answers that changed: {figures['answers_changed']:.2%}"
    if "neighbours_changed" in figures:
        yield f"Nearest words that changed: {figures['neighbours_changed']:.1%}"


@click.command()
@file_option("-m", "--model", required=True, help="The model to read.")
@output_options(None)
@settings_options(QuantizationSettings)
@file_option(
    "--valid",
    type=click.Path(allow_dash=True),
    callback=as_paths,
    help="Data to compare the two models on: text, labelled examples, lines to translate, or analogies.",
)
@settings_options(ReadSettings, ThreadSettings)
@report_options
def quantize(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn quantize -m models/lm.safetensors -o small.safetensors

    Write a smaller copy of a model. It works wherever the original does, and takes less memory too.
    """
    from w2vrnn.quantization import quantize

    result = quantize.quantize(**options)
    if as_json:
        print_json({"output": options["output"]} | {key: each for key, each in vars(result).items() if key != "model"})
        return
    sizes = f"{described_size(result.bytes)}, {result.bytes / result.bytes_before:.1%}"
    click.echo(f"Wrote {options['output']}: {sizes} of {described_size(result.bytes_before)} ({_plain(result.method)})")
    for line in _moved(result.valid):
        click.echo(line)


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


COMMANDS = [info, export, quantize, plot]
