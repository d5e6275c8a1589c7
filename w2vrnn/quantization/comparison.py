"""How far quantising moves a model's answers on validation data."""

import itertools
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from w2vrnn.classifier.model import Classifier
from w2vrnn.embeddings.evaluation import score_analogies
from w2vrnn.embeddings.questions import read_analogies
from w2vrnn.embeddings.settings import ANALOGY_METHODS, TOP_WORDS
from w2vrnn.embeddings.vectors import WordVectors
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.lm.evaluation import measure
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.settings import MixingSettings
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.progress import log
from w2vrnn.seq2seq.model import Seq2seq
from w2vrnn.settings import TOP
from w2vrnn.text.corpus import encode
from w2vrnn.text.reading import files, labels, markup, sources
from w2vrnn.text.reading.columns import Chooser
from w2vrnn.text.reading.examples import read_labelled
from w2vrnn.text.sequences import ForeignLines
from w2vrnn.text.settings import ReadSettings

Comparison = Callable[[Any], dict[str, float]]
"""Takes the quantised model. The original has answered already, so that bad data is found before the long work."""

MOST_QUERIES = 300


def prepare(model: Any, valid: Any, reading: ReadSettings, label_column: str | None) -> Comparison:
    if isinstance(model, LanguageModel):
        return _of_language_model(model, valid, reading)
    if isinstance(model, Classifier):
        return _of_classifier(model, valid, reading, label_column)
    if isinstance(model, Seq2seq):
        return _of_translator(model, valid, reading)
    if isinstance(model, WordVectors):
        return _of_vectors(model, valid, reading)
    raise SettingsError("A model of numeric sequences reads no text. Leave out `valid`, and compare its `predict`.")


def _of_language_model(model: LanguageModel, valid: Any, reading: ReadSettings) -> Comparison:
    corpus = encode(valid, model.codec, reading)

    def perplexity(some: LanguageModel) -> float:
        return measure(Mixture(some, None, MixingSettings(), independent_lines=False), corpus).perplexity

    before = perplexity(model)
    return lambda small: {"perplexity_before": before, "perplexity": perplexity(small)}


def _texts(batches: Iterable[sources.Lines]) -> list[str]:
    lines = [text for batch in batches for text in batch.texts]
    if not any(line.strip() for line in lines):
        raise W2vrnnError("There is no text in `valid`.")
    return lines


def _changed(before: list[str], after: list[str]) -> dict[str, float]:
    return {"answers_changed": float(np.mean([a != b for a, b in zip(before, after)]))}


def _examples(model: Classifier, given: list[Any], reading: ReadSettings, column: str | None) -> list[tuple[str, str]]:
    if any(isinstance(each, os.PathLike) and files.is_stream(each) and not os.path.isdir(each) for each in given):
        raise W2vrnnError("Labels are read only from a file, not from a pipe.")
    chooser = Chooser(text=reading.text_columns, label=[column] if column else [])
    examples = read_labelled(given, reading, chooser, [labels.meaning(label) for label in model.labels])
    return [(example.text, example.answer) for example in examples]


def _of_classifier(model: Classifier, valid: Any, reading: ReadSettings, label_column: str | None) -> Comparison:
    """Texts that have labels also give the accuracy."""
    given: list[Any] = list(sources.items(valid))
    if given and all(isinstance(each, tuple) and len(each) == 2 for each in given):
        texts, pairs = [text for text, _ in given], given
    else:
        batches, pairs = list(sources.line_batches(given, reading, model.labels)), []
        lines = _texts(batches)
        texts = list(map(markup.without_labels, lines))
        if texts != lines or any(batch.table for batch in batches):
            try:
                pairs = _examples(model, given, reading, label_column)
            except W2vrnnError as error:
                log.warning("No accuracy is reported. %s", error)

    def answers(some: Classifier) -> list[str]:
        return some.likeliest_labels(texts, ForeignLines())

    def compare(small: Classifier) -> dict[str, float]:
        accuracies = {"accuracy_before": accuracy, "accuracy": small.evaluate(pairs).accuracy} if pairs else {}
        return accuracies | _changed(before, answers(small))

    before, accuracy = answers(model), model.evaluate(pairs).accuracy if pairs else 0
    return compare


def _of_translator(model: Seq2seq, valid: Any, reading: ReadSettings) -> Comparison:
    texts = _texts(sources.line_batches(valid, reading))
    before = model.translate(texts)
    return lambda small: _changed(before, small.translate(texts))


def _of_vectors(model: WordVectors, valid: Any, reading: ReadSettings) -> Comparison:
    """The neighbours of the text's first distinct words. A file of analogies also gives their accuracy."""
    given, sections = list(sources.items(valid)), {}
    tokens = (token for line in _texts(sources.line_batches(given, reading)) for token in model.tokenizer.tokens(line))
    known = (word for word in dict.fromkeys(tokens) if word in model)
    words = list(itertools.islice(known, MOST_QUERIES))
    if not words:
        raise W2vrnnError("The vectors know no word of `valid`.")
    if len(given) == 1 and isinstance(given[0], os.PathLike) and os.path.isfile(given[0]):
        with suppress(W2vrnnError):
            sections = read_analogies(given[0], reading.encoding)

    def neighbours(some: WordVectors) -> set[tuple[str, str]]:
        return {(word, each.word) for word in words if word in some for each in some.similar(word, top=TOP)}

    def correct(some: WordVectors) -> tuple[int, int]:
        score = score_analogies(some, sections, TOP_WORDS, ANALOGY_METHODS[0])
        return score.correct, score.answered

    def compare(small: WordVectors) -> dict[str, float]:
        """A question whose word was dropped counts as wrong."""
        figures = {"accuracy_before": right / asked, "accuracy": correct(small)[0] / asked} if asked else {}
        return figures | {"neighbours_changed": len(before - neighbours(small)) / max(len(before), 1)}

    before, (right, asked) = neighbours(model), correct(model)
    return compare
