"""From text to a saved n-gram model."""

import time

from w2vrnn.compute.memory import require_memory
from w2vrnn.compute.threads import thread_count
from w2vrnn.errors import W2vrnnError
from w2vrnn.ngram.kneser_ney import estimate
from w2vrnn.ngram.model import NgramModel
from w2vrnn.ngram.settings import NgramSettings
from w2vrnn.ngram.trie import MAX_NGRAMS
from w2vrnn.settings import OutputSettings, ThreadSettings, documented
from w2vrnn.storage import outputs
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets, prepare, purposes
from w2vrnn.text.corpus import Corpus
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import Columns, TextSettings

BYTES_PER_TOKEN_AND_ORDER = 12  # with few repeated n-grams, it takes twice that


def _require_room(corpus: Corpus, order: int) -> None:
    if len(corpus.ids) > MAX_NGRAMS:
        raise W2vrnnError(f"An n-gram model is built from at most {MAX_NGRAMS:,} tokens. Use a part of the text.")
    size = BYTES_PER_TOKEN_AND_ORDER * len(corpus.ids) * order
    require_memory(size, "This model", "Lower `order`, or use a part of the text.")


@documented(NgramSettings, OutputSettings, TextSettings, ThreadSettings, shown=purposes.NGRAMS.shown())
def train_ngram(
    corpus: Source | None = None,
    output: FilePath | None = None,
    *,
    order: int = NgramSettings.order,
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
    vocab: FilePath | None = None,
    threads: int | None = None,
) -> NgramModel:
    """Builds an n-gram model with modified Kneser-Ney smoothing, and saves it to `output` if that is given.

    `corpus` is a path, or an iterable of `Path`s, lines or token lists.
    """
    arguments, began = locals(), time.perf_counter()
    settings, text = NgramSettings.take(arguments), TextSettings.take(arguments)
    threads = thread_count(ThreadSettings.take(arguments).threads)
    with outputs.claimed_for_model(output, sources.named_files(text, corpus, text.vocab)):
        splits = datasets.resolve(corpus, text)
        encoded = prepare.prepare(splits.train, splits.settings, purposes.NGRAMS)
        _require_room(encoded, settings.order)
        trie = estimate(encoded.ids, len(encoded.counts), settings.order, min(threads, 4))
        figures = {"tokens": encoded.words, "seconds": time.perf_counter() - began}
        model = NgramModel(encoded.codec, trie, threads, {"training": figures})
        if output:
            outputs.save_finished(model.save, output, overwrite)
    return model
