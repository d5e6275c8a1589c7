"""Commands on sequence-to-sequence models."""

from typing import TYPE_CHECKING, Any

import click

from w2vrnn.cli.options import (
    bundled_unless_piped,
    default_model,
    file_option,
    model_option,
    output_options,
    report_options,
    settings_options,
    text_argument,
)
from w2vrnn.cli.output import json_line, print_json, print_lines
from w2vrnn.nn.settings import OptimizerSettings
from w2vrnn.seq2seq.settings import PairSettings, Seq2seqSettings, TranslationSettings
from w2vrnn.settings import CheckpointSettings, RunSettings, UseSettings
from w2vrnn.text import purposes
from w2vrnn.text.settings import ReadSettings, TextSettings

if TYPE_CHECKING:
    from w2vrnn.seq2seq.model import Agreement


def _one_or_two(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> Any:
    if len(names) > 2:
        raise click.BadParameter("give one table, or a source and a target file")
    return names if len(names) == 2 else names[0] if names else None


def _described(agreement: "Agreement") -> str:
    return f"exact match {agreement.exact_match:.2%}" + (
        "" if agreement.bleu is None else f", BLEU {agreement.bleu:.1f}"
    )


@click.command("train-seq2seq")
@click.argument("data", nargs=-1, type=click.Path(allow_dash=True), callback=_one_or_two, metavar="[SOURCE [TARGET]]")
@output_options(default_model("seq2seq"))
@file_option(
    "--valid",
    callback=_one_or_two,
    help="Validation examples; give it twice for two files.",
)
@file_option("--test", callback=_one_or_two, help="Examples to translate at the end; likewise.")
@settings_options(
    Seq2seqSettings,
    PairSettings,
    OptimizerSettings,
    CheckpointSettings,
    TextSettings,
    RunSettings,
    without=["unit", "keep_blank_lines", "text_column", "vocab"],
    purpose=purposes.SEQ2SEQ,
)
@report_options
def train_seq2seq(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn train-seq2seq train.de train.en

    Train a sequence-to-sequence model. Give two files that match line by line, or one table. With neither, it learns
    the bundled task of rewriting dates.
    """
    from w2vrnn.seq2seq import training

    with bundled_unless_piped(options, "data"):
        result = training.train_seq2seq(**options)
    if as_json:
        figures: dict[str, Any] = {name: getattr(result, name) for name in ("valid_perplexity", "train_perplexity")}
        figures |= {f"test_{name}": getattr(result.test, name, None) for name in ("exact_match", "bleu")}
        print_json(figures | {"seconds": result.seconds, "output": options["output"]})
        return
    if result.valid_perplexity is None:
        figure = f"Perplexity {result.train_perplexity:.3f} on the training examples themselves"
    else:
        figure = f"Validation perplexity {result.valid_perplexity:.3f}"
    click.echo(figure + (f"; test {_described(result.test)}" if result.test else ""))
    click.echo(f"Wrote {options['output']} after {result.seconds:.1f} s")


@click.command()
@text_argument(required=True)
@model_option("seq2seq")
@settings_options(TranslationSettings)
@file_option("--reference", help="Right answers: print the exact match and BLEU instead of the translations.")
@settings_options(ReadSettings, UseSettings)
@report_options
def translate(reference: str | None, as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn translate test.de --beam 5

    Translate each line with a sequence-to-sequence model.
    """
    from w2vrnn.seq2seq import model

    if reference is None:
        lines = model.translate(**options)
        print_lines((json_line({"text": line}) if as_json else line for line in lines), options["text"])
        return
    agreement = model.translate_and_compare(options["model"], options["text"], reference, options)
    print_json(vars(agreement)) if as_json else click.echo(_described(agreement).replace("exact", "Exact"))


COMMANDS = [train_seq2seq, translate]
