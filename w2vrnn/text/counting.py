"""A vocabulary as a product of its own."""

from dataclasses import dataclass
from typing import Any

from w2vrnn.settings import split_options
from w2vrnn.storage import outputs
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets, prepare, purposes
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class VocabularyReport:
    vocabulary: Vocabulary
    tokens: int
    coverage: float


def build_vocab(
    corpus: Source | None = None, output: FilePath | None = None, *, overwrite: bool = False, **options: Any
) -> VocabularyReport:
    """Counts the tokens of `corpus`, and writes them to `output` if it is given. Options: `TextSettings`."""
    (text,) = split_options(options, TextSettings)
    with outputs.claimed(output, sources.named_files(text, corpus, text.vocab)):
        splits = datasets.resolve(corpus, text)
        encoded = prepare.prepare(splits.train, splits.settings, purposes.COUNTING)
        if output:
            outputs.save_finished(encoded.codec.vocabulary.save, output, overwrite)
    return VocabularyReport(encoded.codec.vocabulary, encoded.words, encoded.coverage)
