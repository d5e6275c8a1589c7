"""Commands that train language models, and write with them."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import click

from w2vrnn.cli.options import (
    as_paths,
    bundled_unless_piped,
    corpus_argument,
    default_model,
    file_option,
    model_option,
    output_options,
    prints_results,
    report_options,
    settings_options,
    top_option,
    typed_text,
)
from w2vrnn.cli.output import print_json, print_ranking, print_streamed
from w2vrnn.lm.settings import NetworkSettings, SamplingSettings, TrainingSettings
from w2vrnn.ngram.settings import NgramSettings
from w2vrnn.nn.settings import DecodingSettings, OptimizerSettings
from w2vrnn.settings import CheckpointSettings, ClusterSettings, RunSettings, ThreadSettings, UseSettings
from w2vrnn.text import purposes
from w2vrnn.text.settings import TextSettings


@click.command("train-lm")
@corpus_argument
@output_options(default_model("lm"))
@file_option("--valid", callback=as_paths, help="Validation text.  [default: a held-out 5%]")
@file_option("--test", callback=as_paths, help="Text to score once, at the end.")
@settings_options(
    TrainingSettings,
    NetworkSettings,
    OptimizerSettings,
    CheckpointSettings,
    TextSettings,
    RunSettings,
    ClusterSettings,
    purpose=purposes.LANGUAGE_MODEL,
)
@report_options
def train_lm(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn train-lm my.txt --time-limit 5m

    Train a recurrent language model. CORPUS is files, folders, compressed files or - for standard input.
    The weights with the best validation perplexity are the ones saved.
    """
    from w2vrnn.lm import training

    with bundled_unless_piped(options):
        prints = prints_results(options)
        result = training.train_lm(**options)
    if not prints:
        return
    if as_json:
        figures = result.model.details["training"] | {
            name: each for name, each in vars(result).items() if name != "model"
        }
        print_json(figures | {"vocabulary": len(result.model.codec.vocabulary), "output": options["output"]})
        return
    if result.valid_perplexity is None:
        click.echo(f"Perplexity {result.train_perplexity:.2f} on the training text itself")
    else:
        click.echo(f"Validation perplexity {result.valid_perplexity:.2f}")
    if result.test_tokens:
        click.echo(f"Test perplexity {result.test_perplexity:.2f} over {result.test_tokens:,} tokens")
    click.echo(f"Wrote {options['output']} after {result.seconds:.1f} s, at {result.tokens_per_second:,.0f} tokens/s")


@click.command("train-ngram")
@corpus_argument
@output_options(default_model("ngram"))
@settings_options(NgramSettings, TextSettings, ThreadSettings, purpose=purposes.NGRAMS)
@report_options
def train_ngram(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn train-ngram my.txt --order 3

    Build an n-gram language model. It is smoothed by interpolated modified Kneser-Ney, as KenLM's are.
    """
    from w2vrnn.ngram import training

    with bundled_unless_piped(options):
        model = training.train_ngram(**options)
    starts = model.trie.order_starts.tolist()
    figures = model.details["training"]
    if as_json:
        ngrams = [last - first for first, last in itertools.pairwise(starts)]
        print_json(figures | {"vocabulary": starts[1], "ngrams": ngrams, "output": options["output"]})
    else:
        click.echo(f"Wrote {starts[-1]:,} n-grams to {options['output']} after {figures['seconds']:.1f} s")


@click.command()
@model_option("lm")
@settings_options(SamplingSettings, DecodingSettings)
@click.option("--interactive", is_flag=True, help="Continue each line that you type, until Ctrl-D.")
@settings_options(UseSettings)
@report_options
def sample(model: str, prompt: str, interactive: bool, as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn sample --temperature 0.8 --prompt "Once there was"

    Write text with a language model. With --json, each text is a line.
    """
    from w2vrnn.lm import loading, sampling

    options["skip"] = typed_text(options["skip"])
    for settings in SamplingSettings, DecodingSettings:
        settings.take(options)  # bad ones are reported before the model is read
    loaded = loading.load_lm(model, **{name: options.pop(name) for name in vars(UseSettings())})
    for text in _typed_lines() if interactive else [typed_text(prompt)]:
        for number, pieces in enumerate(sampling.stream_samples(loaded, prompt=text, **options)):
            if as_json:
                print_json({"text": "".join(pieces)})
                continue
            click.echo(nl=number > 0 and not options["stop_at_line_end"])
            print_streamed(pieces)


def _typed_lines() -> Iterator[str]:
    from w2vrnn.text.reading import files

    lines = files.lines(files.read_text("-"))
    while True:
        if sys.stdin.isatty():
            click.echo("> ", nl=False, err=True)
        if (line := next(lines, None)) is None:
            return
        yield line


@click.command()
@click.argument("prompt", type=typed_text, default="")
@model_option("lm")
@top_option
@settings_options(UseSettings)
@report_options
def predict(top: int, as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn predict "Once there was a"

    List the likeliest next words. <eos> is the line's end, and <unk> any word outside the vocabulary.
    """
    from w2vrnn.lm import sampling

    print_ranking(sampling.predict(**options).top(top), as_json)


COMMANDS = [train_lm, train_ngram, sample, predict]
