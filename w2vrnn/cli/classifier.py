"""Commands on text classifiers."""

import dataclasses
from typing import TYPE_CHECKING, Any

import click

from w2vrnn.classifier.settings import ClassifierSettings
from w2vrnn.cli.options import (
    default_model,
    file_option,
    model_option,
    output_options,
    report_options,
    settings_options,
    text_argument,
)
from w2vrnn.cli.output import json_line, padded, print_json, print_lines
from w2vrnn.nn.settings import Descent
from w2vrnn.settings import CheckpointSettings, RunSettings
from w2vrnn.text.settings import ReadSettings, TextSettings

if TYPE_CHECKING:
    from w2vrnn.classifier.model import Report

MOST_IN_A_MATRIX = 20


def _show(name: str, report: "Report") -> None:
    click.echo(f"{name} accuracy {report.accuracy:.2%}")
    shown = len(report.classes) <= MOST_IN_A_MATRIX
    rows = [["label", "precision", "recall", "F1", "examples", *(f"as {label}" for label in report.classes if shown)]]
    for (label, score), counts in zip(report.classes.items(), report.confusion):
        rows.append(
            [
                label,
                f"{score.precision:.3f}",
                f"{score.recall:.3f}",
                f"{score.f1:.3f}",
                *map(str, [score.examples, *counts * shown]),
            ]
        )
    for row in zip(*map(padded, zip(*rows))):
        click.echo("  ".join(row).rstrip())


@click.command("train-classifier")
@click.argument("data", required=False, type=click.Path(allow_dash=True), metavar="[FILE]")
@output_options(default_model("classifier"))
@file_option("--valid", help="Validation examples.  [default: a held-out 5%]")
@file_option("--test", help="Examples to report on, at the end.")
@settings_options(
    ClassifierSettings, Descent, CheckpointSettings, TextSettings, RunSettings, without=["unit", "keep_blank_lines"]
)
@report_options
def train_classifier(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn train-classifier reviews.csv --text-column review --label-column stars

    Train a text classifier. FILE is CSV, TSV, JSON Lines, or fastText's __label__ lines.
    """
    from w2vrnn.classifier import training

    result = training.train_classifier(**options)
    if as_json:
        reports = {"valid": result.valid, "test": result.test}
        figures: dict[str, Any] = {
            f"{name}_accuracy": report.accuracy if report else None for name, report in reports.items()
        }
        figures |= {name: dataclasses.asdict(report) for name, report in reports.items() if report}
        print_json(figures | {"seconds": result.seconds, "output": options["output"]})
        return
    _show("Test" if result.test else "Validation", result.test or result.valid)
    click.echo(f"Wrote {options['output']} after {result.seconds:.1f} s")


@click.command()
@text_argument(required=True)
@model_option("classifier")
@settings_options(ReadSettings, RunSettings, without=["seed"])
@report_options
def classify(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn classify new-reviews.txt

    Print each line's likeliest label, and its probability.
    """
    from w2vrnn.classifier import model

    answers = model.classify(**options)
    rows = (json_line(each._asdict()) if as_json else f"{each.label}\t{each.probability:.4f}" for each in answers)
    print_lines(rows, options["text"])


COMMANDS = [train_classifier, classify]
