"""Commands on language models."""

import dataclasses
from typing import Any

import click

from w2vrnn.cli.options import (
    as_paths,
    corpus_argument,
    default_model,
    model_option,
    output_options,
    report_options,
    settings_options,
    text_argument,
)
from w2vrnn.cli.output import print_json
from w2vrnn.lm.settings import Architecture, Decoding, Recipe
from w2vrnn.nn.settings import Descent
from w2vrnn.settings import CheckpointSettings, RunSettings
from w2vrnn.text.settings import ReadSettings, TextSettings


@click.command("train-lm")
@corpus_argument
@output_options(default_model("lm"))
@click.option(
    "--valid", multiple=True, callback=as_paths, metavar="FILE", help="Validation text.  [default: a held-out 5%]"
)
@click.option("--test", multiple=True, callback=as_paths, metavar="FILE", help="Text to score once, at the end.")
@settings_options(Recipe, Architecture, Descent, CheckpointSettings, TextSettings, RunSettings)
@report_options
def train_lm(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn train-lm my.txt --time-limit 5m

    Train a recurrent language model. CORPUS is files, folders, compressed files or - for standard input.
    The weights with the best validation perplexity are the ones saved.
    """
    from w2vrnn.lm import training

    result = training.train_lm(**options)
    if as_json:
        figures = {name: value for name, value in vars(result).items() if name != "model"}
        print_json(figures | {"vocabulary": len(result.model.codec.vocabulary), "output": options["output"]})
        return
    click.echo(f"Validation perplexity {result.valid_perplexity:.2f}")
    if result.test_tokens:
        click.echo(f"Test perplexity {result.test_perplexity:.2f} over {result.test_tokens:,} tokens")
    click.echo(f"Wrote {options['output']} after {result.seconds:.1f} s, at {result.tokens_per_second:,.0f} tokens/s")


@click.command()
@text_argument(required=False)
@model_option("lm")
@click.option("--dataset", metavar="NAME", help="Score this data set's test split.")
@click.option("--independent-lines", is_flag=True, help="Start each line from a fresh state.")
@settings_options(ReadSettings, RunSettings, without=["seed"])
@report_options
def perplexity(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn perplexity held-out.txt

    Measure how well a language model predicts a text. Every token and line end is scored once, exactly.
    """
    from w2vrnn.lm import evaluation

    result = evaluation.perplexity(**options)
    if as_json:
        print_json(dataclasses.asdict(result))
        return
    bits = "" if result.bits_per_character is None else f", {result.bits_per_character:.3f} bits per character"
    click.echo(
        f"Perplexity {result.perplexity:.2f}{bits} over {result.tokens:,} tokens "
        f"({result.unknown:,} unknown; vocabulary of {result.vocabulary:,})"
    )


@click.command()
@model_option("lm")
@settings_options(Decoding, RunSettings, without=["seed"])
@click.option("--seed", type=int, help="Repeat a sample.  [default: a new one each time]")
@report_options
def sample(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn sample --temperature 0.8 --prompt "Once there was"

    Write text with a language model.
    """
    from w2vrnn.lm import sampling

    pieces, last = sampling.stream_sample(**options), ""
    if as_json:
        print_json({"text": "".join(pieces)})
        return
    for piece in pieces:
        click.echo(piece, nl=False)
        last = piece or last
    click.echo(nl=not last.endswith("\n"))


COMMANDS = [train_lm, perplexity, sample]
