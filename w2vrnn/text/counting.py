"""A vocabulary as a product of its own."""

from dataclasses import dataclass

from w2vrnn.settings import OutputSettings, documented
from w2vrnn.storage import outputs
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets, prepare, purposes
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import Columns, TextSettings
from w2vrnn.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class VocabularyReport:
    vocabulary: Vocabulary
    tokens: int
    coverage: float


@documented(OutputSettings, TextSettings, shown=purposes.COUNTING.shown())
def build_vocab(
    corpus: Source | None = None,
    output: FilePath | None = None,
    *,
    overwrite: bool = OutputSettings.overwrite,
    encoding: str = TextSettings.encoding,
    text_column: Columns | None = None,
    dataset: str | None = None,
    tokenizer: str = TextSettings.tokenizer,
    lowercase: bool | None = None,
    unit: str = TextSettings.unit,
    keep_blank_lines: bool = TextSettings.keep_blank_lines,
    min_count: int | None = None,
    max_vocab: int | None = None,
) -> VocabularyReport:
    """Counts the tokens of `corpus`, and writes them to `output` if that is given.

    `corpus` is a path, or an iterable of `Path`s, lines or token lists.
    """
    text = TextSettings.take(locals())
    with outputs.claimed(output, sources.named_files(text, corpus)):
        splits = datasets.resolve(corpus, text)
        encoded = prepare.prepare(splits.train, splits.settings, purposes.COUNTING)
        if output:
            outputs.save_finished(encoded.codec.vocabulary.save, output, overwrite)
    return VocabularyReport(encoded.codec.vocabulary, encoded.words, encoded.coverage)
