"""Commands on text classifiers."""

import dataclasses
from typing import TYPE_CHECKING, Any

import click

from w2vrnn.classifier.settings import ClassifierSettings
from w2vrnn.cli.options import (
    as_paths,
    default_model,
    file_option,
    model_option,
    output_options,
    report_options,
    settings_options,
    text_argument,
)
from w2vrnn.cli.output import json_line, padded, print_json, print_lines
from w2vrnn.nn.settings import OptimizerSettings
from w2vrnn.settings import CheckpointSettings, RunSettings, UseSettings
from w2vrnn.text import purposes
from w2vrnn.text.settings import ReadSettings, TextSettings

if TYPE_CHECKING:
    from w2vrnn.classifier.reports import Report

MOST_IN_A_MATRIX, MOST_IN_A_JSON_MATRIX = 20, 100  # labels


def _show(name: str, report: "Report") -> None:
    click.echo(f"{name} accuracy {report.accuracy:.2%}")
    rows = [["label", "precision", "recall", "F1", "examples"]]
    for label, score in report.classes.items():
        rows.append([label, f"{score.precision:.3f}", f"{score.recall:.3f}", f"{score.f1:.3f}", str(score.examples)])
    if len(report.classes) <= MOST_IN_A_MATRIX:
        for row, cells in zip(rows, [[f"as {label}" for label in report.classes], *report.confusion]):
            row += map(str, cells)  # type: ignore[call-overload]
    for aligned in zip(*map(padded, zip(*rows))):
        click.echo("  ".join(aligned).rstrip())


def _as_json(report: "Report") -> dict[str, Any]:
    return dataclasses.asdict(report) | {
        "confusion_cells": [cell._asdict() for cell in report.confusion_cells],
        "confusion": report.confusion if len(report.classes) <= MOST_IN_A_JSON_MATRIX else None,
    }


@click.command("train-classifier")
@click.argument("data", nargs=-1, type=click.Path(allow_dash=True), callback=as_paths, metavar="[FILE]...")
@output_options(default_model("classifier"))
@file_option("--valid", callback=as_paths, help="Validation examples.  [default: a held-out 5%]")
@file_option("--test", callback=as_paths, help="Examples to report on, at the end.")
@settings_options(
    ClassifierSettings,
    OptimizerSettings,
    CheckpointSettings,
    TextSettings,
    RunSettings,
    without=["unit", "keep_blank_lines"],
    purpose=purposes.CLASSIFIER,
)
@report_options
def train_classifier(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn train-classifier reviews.csv

    Train a text classifier. FILE is a table (CSV, TSV, JSON Lines, Parquet or a spreadsheet), or has fastText's
    __label__ lines, or a label at the start of each line.
    """
    from w2vrnn.classifier import training

    result = training.train_classifier(**options)
    if as_json:
        reports = {"valid": result.valid, "test": result.test, "train": result.train}
        figures: dict[str, Any] = {
            f"{name}_accuracy": report.accuracy if report else None for name, report in reports.items()
        }
        figures |= {name: _as_json(report) for name, report in reports.items() if report}
        print_json(figures | {"seconds": result.seconds, "output": options["output"]})
        return
    named = ("Test", result.test), ("Validation", result.valid), ("Training", result.train)
    _show(*next((name, report) for name, report in named if report))
    click.echo(f"Wrote {options['output']} after {result.seconds:.1f} s")


@click.command()
@text_argument(required=True)
@model_option("classifier")
@settings_options(ReadSettings, UseSettings)
@report_options
def classify(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn classify new-reviews.txt

    Print each line's likeliest label, and its probability.
    """
    from w2vrnn.classifier import model

    if as_json:
        rows = (json_line(each._asdict()) for each in model.classify(**options))
    else:  # a batch at a time
        rows = ("\n".join(map("{}\t{:.4f}".format, *batch)) for batch in model.classify_batches(options))
    print_lines(rows, options["text"])


COMMANDS = [train_classifier, classify]
