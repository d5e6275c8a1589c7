"""Commands that score text with a language model."""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from w2vrnn.cli.options import (
    as_paths,
    file_option,
    model_option,
    report_options,
    settings_options,
    stacked,
    text_argument,
)
from w2vrnn.cli.output import json_line, print_json, print_lines
from w2vrnn.lm.settings import MixingSettings, PerplexitySettings, RescoringSettings, ScoringSettings
from w2vrnn.settings import UseSettings
from w2vrnn.text.settings import ReadSettings

if TYPE_CHECKING:
    from w2vrnn.lm.scoring import LineScore

scoring_options = stacked(
    model_option("lm"),
    file_option("--mix", metavar="MODEL", help="Another language model to mix in, such as an n-gram one."),
    file_option("--valid", callback=as_paths, help="Other text, to fit the mixture's weights on."),
    settings_options(ReadSettings, UseSettings),
    report_options,
)


@click.command()
@text_argument(required=False)
@settings_options(PerplexitySettings, MixingSettings)
@scoring_options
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
    if result.unknown:
        click.echo(f"Without the unknown words: {result.perplexity_without_unknown:.2f}")
    if result.weights:
        click.echo("Weights: " + ", ".join(f"{name} {value:.3g}" for name, value in result.weights.items()))


def _formatted(line: "LineScore", as_json: bool, **more: Any) -> str:
    if not (as_json or line.surprisals):
        return f"{line.log10_prob:.4f}"
    if not as_json:
        return f"{line.log10_prob:.4f}" + "".join(f"\t{token!r} {bits:.2f}" for token, bits in line.surprisals or ())
    if line.surprisals:
        more["surprisals"] = [{"token": token, "bits": bits} for token, bits in line.surprisals]
    return json_line(
        {"log10_prob": line.log10_prob, "tokens": line.tokens, "unknown": line.unknown, "perplexity": line.perplexity}
        | more
    )


@click.command()
@text_argument(required=True)
@settings_options(ScoringSettings)
@click.option(
    "--max-perplexity",
    type=click.FloatRange(1),
    help="Print the lines or table rows themselves, if they are at most this perplexing.",
)
@click.option("--nbest", is_flag=True, help="The lines are n-best lists, as rnnlm, Kaldi or Moses writes them.")
@click.option("--best", is_flag=True, help="With --nbest, print only each list's identifier and winner.")
@settings_options(RescoringSettings)
@scoring_options
def score(max_perplexity: float | None, nbest: bool, best: bool, as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn score sentences.txt

    Print the log10 probability of each line. The first word and the line end count, and no line sees another.
    """
    from w2vrnn.lm import scoring

    rescoring = {name: options.pop(name) for name in vars(RescoringSettings())}
    if not nbest and (best or rescoring != vars(RescoringSettings())):
        raise click.UsageError("--best, --first-pass, --lm-weight and --word-penalty need --nbest.")
    if max_perplexity is not None and math.isnan(max_perplexity):
        raise click.UsageError("--max-perplexity must be a number.")
    if nbest and max_perplexity:
        raise click.UsageError("Give --nbest or --max-perplexity, not both.")
    rows: Iterator[str]
    if nbest:
        lists = scoring.rescore(**options, **rescoring)
        chosen = (each for group in lists for each in ([max(group, key=lambda each: each.total)] if best else group))
        rows = (
            f"{each.identifier} {each.score.text}"
            if best and not as_json
            else _formatted(each.score, as_json, id=each.identifier, text=each.score.text, total=each.total)
            for each in chosen
        )
    elif max_perplexity and as_json:
        kept = (line for line in scoring.score(**options) if line.perplexity <= max_perplexity)
        rows = (_formatted(line, True, text=line.text) for line in kept)
    elif max_perplexity:
        del options["per_token"]
        rows = scoring.filter_lines(max_perplexity=max_perplexity, **options)
    elif as_json or options["per_token"]:
        rows = (_formatted(line, as_json) for line in scoring.score(**options))
    else:  # a batch at a time
        batches = scoring.Scorer(options).all_scores(options["text"])
        rows = ("\n".join(map("{:.4f}".format, batch.log10_probs)) for batch in batches)
    print_lines(rows, options["text"])


COMMANDS = [perplexity, score]
