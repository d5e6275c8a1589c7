"""Opens word vectors, whichever tool wrote them."""

import os
from typing import Any

import numpy as np

from w2vrnn.embeddings import formats, product_codes
from w2vrnn.embeddings.settings import ngram_lengths
from w2vrnn.embeddings.subwords import Subwords
from w2vrnn.embeddings.vectors import WordVectors
from w2vrnn.storage import model_file, tensor_file
from w2vrnn.storage.model_file import QUANTIZED, ModelFile
from w2vrnn.storage.paths import FilePath
from w2vrnn.storage.quantized_tensors import restore_weights
from w2vrnn.text.codec import Codec, restore_tokenizer, restore_words
from w2vrnn.text.tokenizers import WordTokenizer
from w2vrnn.text.vocabulary import FIRST_WORD

VERIFIED_AT_ONCE = 1 << 24  # bytes of a tensor, which take a millisecond


def load_vectors(path: FilePath) -> WordVectors:
    """Reads our embeddings (memory-mapped) or language models, or a word2vec, GloVe or fastText `.vec` file."""
    if not os.path.exists(model_file.require_path(path)):
        raise model_file.missing(path, "file of vectors")
    if not tensor_file.is_tensor_file(path):
        words, vectors = formats.read(path)
        keys = "".join(words)
        return WordVectors(words, vectors, WordTokenizer(lowercase=keys == keys.lower()))
    file = model_file.load(path, WordVectors.kind, "lm")
    if file.kind != WordVectors.kind:
        codec = Codec.restore(file)
        table = restore_weights(file, "embedding", (len(codec.vocabulary), None))
        words, vectors = codec.vocabulary.words[FIRST_WORD:], table[FIRST_WORD:].copy()
        return WordVectors(words, vectors, codec.tokenizer, knows_tokenizer=True)
    return _restore(file)


def _restore(file: ModelFile) -> WordVectors:
    """The large tensors stay unread, so that looking up one of a million words takes no time. Queries notice NaN."""
    unverified = {}

    def lazily(name: str, shape: tuple[int, int | None]) -> Any:
        if f"{name}.codes" in file.entries:
            return product_codes.restore(file, name, *shape)
        entry = file.entry(name, shape)
        if entry.unverified.nbytes <= VERIFIED_AT_ONCE:
            return entry.verified()
        unverified[name] = entry
        return entry.unverified

    words = restore_words(file)
    vectors = lazily("vectors", (len(words), None))
    size, dim = vectors.shape
    readers = {
        "norms": lambda: file.finite("norms", (size,)),
        "mean": lambda: file.finite("mean", (dim,)),
        "outputs": lambda: lazily("outputs", (size, dim)),
        "counts": lambda: file.tensor("counts", (size,), np.int64),
    }
    extras = {name: read() for name, read in readers.items() if name in file.entries}
    if not vectors.size or np.min(extras.get("norms", 1)) <= 0:
        raise file.damaged("its vectors are empty")
    subwords = None
    with file.reading():
        phrases = file.metadata["config"].get("phrases") is True
        if "ngram_lengths" in file.metadata:
            shortest, longest = file.metadata["ngram_lengths"]
            hashes = file.tensor("ngram_hashes", (None,), np.uint32)
            lengths = ngram_lengths(f"{shortest}-{longest}")
            subwords = Subwords(lengths, hashes, lazily("ngram_vectors", (len(hashes), dim)))
    tokenizer, details = restore_tokenizer(file), file.details()
    return WordVectors(
        words,
        vectors,
        tokenizer,
        subwords=subwords,
        phrases=phrases,
        details=details,
        extras=extras,
        knows_tokenizer=bool(details.keys() - {QUANTIZED}) or tokenizer.name != "word",  # or else another tool's
        unverified=unverified,
    )
