"""Commands that train and use word vectors."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from w2vrnn.cli.options import (
    bundled_unless_piped,
    corpus_argument,
    default_model,
    file_option,
    model_option,
    output_options,
    prints_results,
    report_options,
    settings_options,
    single_option,
    stacked,
    text_argument,
    top_option,
    typed_text,
)
from w2vrnn.cli.output import json_line, padded, print_json, print_lines, print_ranking
from w2vrnn.embeddings.settings import ANALOGY_METHODS, TOP_WORDS, EmbeddingSettings
from w2vrnn.errors import W2vrnnError
from w2vrnn.progress import log
from w2vrnn.settings import CheckpointSettings, ClusterSettings, RunSettings
from w2vrnn.text import purposes
from w2vrnn.text.settings import ReadSettings, TextSettings

if TYPE_CHECKING:
    from w2vrnn.embeddings.vectors import WordVectors

method_option = click.option(
    "--method",
    type=click.Choice(ANALOGY_METHODS, case_sensitive=False),
    default=ANALOGY_METHODS[0],
    show_default=True,
    help="How cosines combine.",
)
query_options = stacked(model_option("embeddings"), report_options)


def _load(path: str) -> "WordVectors":
    from w2vrnn.embeddings.loading import load_vectors

    return load_vectors(path)


@click.command("train-embeddings")
@corpus_argument
@output_options(default_model("embeddings"))
@settings_options(
    EmbeddingSettings, CheckpointSettings, TextSettings, RunSettings, ClusterSettings, purpose=purposes.EMBEDDINGS
)
@report_options
def train_embeddings(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn train-embeddings my.txt

    Train word vectors. CORPUS is files, folders, compressed files or - for standard input.
    """
    from w2vrnn.embeddings import training

    with bundled_unless_piped(options):
        prints = prints_results(options)
        vectors = training.train_embeddings(**options)
    figures, output = vectors.details["training"], options["output"]
    if prints and as_json:
        history = vectors.details["history"]
        print_json(figures | {"vocabulary": len(vectors), "dim": vectors.dim, "history": history, "output": output})
    elif prints:
        size = f"{len(vectors):,} vectors of {vectors.dim} dimensions"
        click.echo(f"Wrote {size} to {output} after {figures['seconds']:.1f} s")


@click.command()
@click.argument("a", type=typed_text)
@click.argument("b", type=typed_text)
@click.argument("c", type=typed_text)
@top_option
@method_option
@query_options
def analogy(model: str, as_json: bool, **query: Any) -> None:
    """\b
    Example: w2vrnn analogy king man woman

    List the words nearest to A - B + C.
    """
    print_ranking(_load(model).analogy(**query), as_json)


@click.command()
@click.argument("words", type=typed_text, nargs=-1, required=True)
@click.option(
    "-n", "--negative", multiple=True, type=typed_text, metavar="WORD", help="A word to subtract; may be repeated."
)
@top_option
@method_option
@query_options
def similar(words: tuple[str, ...], negative: tuple[str, ...], model: str, as_json: bool, **query: Any) -> None:
    """\b
    Example: w2vrnn similar paris italy --negative france

    List the words nearest to the sum of WORDS. With -, each line of standard input is a query, in which -word
    subtracts; each gets its own list (one line, with --json), which is empty if a word is unknown.
    """
    from w2vrnn.text.reading import files

    vectors = _load(model)
    if words != ("-",):
        print_ranking(vectors.similar(words, negative, **query), as_json)
        return
    for line in files.lines(files.read_text("-")):
        terms = line.split()
        minus = [term for term in terms if term[0] == "-" and vectors.row(term) is None]
        try:
            plus = [term for term in terms if term not in minus]
            found = vectors.similar(plus, [*negative, *(term[1:] for term in minus)], **query) if terms else []
        except W2vrnnError as error:
            log.warning("%s", error)
            found = []
        print_ranking(found, as_json)
        click.echo(nl=not as_json)


@click.command()
@click.argument("a", type=typed_text)
@click.argument("b", type=typed_text)
@query_options
def similarity(a: str, b: str, model: str, as_json: bool) -> None:
    """\b
    Example: w2vrnn similarity king queen

    Print the cosine between two words.
    """
    cosine = _load(model).similarity(a, b)
    print_json({"similarity": cosine}) if as_json else click.echo(f"{cosine:.4f}")


@click.command("odd-one-out")
@click.argument("words", type=typed_text, nargs=-1, required=True)
@query_options
def odd_one_out(words: tuple[str, ...], model: str, as_json: bool) -> None:
    """\b
    Example: w2vrnn odd-one-out king queen prince cheese

    Print the word that fits the others least.
    """
    word = _load(model).odd_one_out(words)
    print_json({"word": word}) if as_json else click.echo(word)


@click.command()
@text_argument(required=True)
@settings_options(ReadSettings)
@query_options
def embed(text: Any, model: str, as_json: bool, **reading: Any) -> None:
    """\b
    Example: w2vrnn embed sentences.txt > vectors.txt

    Print a vector for each line of text. It is the mean of the line's unit word vectors, or zeros if none is known.
    """
    from w2vrnn.text.reading import sources

    vectors = _load(model)
    template = " ".join(["%.6g"] * vectors.dim)

    def rows() -> Iterator[str]:
        empty = 0
        for line in (line for lines in sources.line_batches(text, ReadSettings(**reading)) for line in lines.texts):
            values = vectors.embed(line).tolist()
            if line.strip() and not any(values):
                empty += 1
            yield json_line({"vector": values}) if as_json else template % tuple(values)
        if empty:
            log.warning("%d lines had no known word, and got zeros.", empty)

    print_lines(rows(), text)


@click.command("eval-embeddings")
@file_option("--analogies", help="Questions: lines of four words, under `: section` lines.")
@file_option("--pairs", help="Lines of two words and a similarity score.")
@single_option(
    "--dataset", type=click.Choice(["eval", "eval-ko"]), help="Take both from it.  [default: eval, if no file is given]"
)
@click.option(
    "--top-words", type=click.IntRange(1), default=TOP_WORDS, show_default=True, help="Analogies use only these."
)
@method_option
@settings_options(ReadSettings, only=["encoding"])
@query_options
def eval_embeddings(as_json: bool, **options: Any) -> None:
    """\b
    Example: w2vrnn eval-embeddings --top-words 30000

    Score word vectors on analogies and word similarity. Case is ignored; a question with an unknown word is skipped.
    """
    from w2vrnn.embeddings import evaluation

    result = evaluation.eval_embeddings(**options)
    if as_json:
        print_json({name: score for name, score in dataclasses.asdict(result).items() if score})
        return
    if result.analogies:
        scores = [*(result.analogies.sections or {}).items(), ("All analogies", result.analogies)]
        for name, (_, score) in zip(padded([name for name, _ in scores]), scores):
            accuracy = "-" if score.accuracy is None else f"{score.accuracy:.1%}"
            click.echo(f"{name}  {accuracy:>6}  {score.answered:>6,} answered  {score.skipped:>6,} skipped")
    if pairs := result.pairs:
        spearman = "-" if pairs.spearman is None else f"{pairs.spearman:.3f}"
        click.echo(f"Pairs: Spearman {spearman}, {pairs.answered:,} answered, {pairs.skipped:,} skipped")


COMMANDS = [train_embeddings, analogy, similar, similarity, odd_one_out, embed, eval_embeddings]
