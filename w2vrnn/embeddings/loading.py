"""Opens word vectors, whichever tool wrote them."""

import os

import numpy as np

from w2vrnn.embeddings import formats
from w2vrnn.embeddings.settings import EmbeddingSettings
from w2vrnn.embeddings.subwords import Subwords
from w2vrnn.embeddings.vectors import KIND, WordVectors
from w2vrnn.storage import model_file
from w2vrnn.storage.model_file import ModelFile
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.codec import Codec, restore_tokenizer, restore_words
from w2vrnn.text.tokenizers import WordTokenizer
from w2vrnn.text.vocabulary import FIRST_WORD


def load_vectors(path: FilePath) -> WordVectors:
    """Reads our embeddings (memory-mapped) or language models, or a word2vec, GloVe or fastText `.vec` file."""
    if not os.path.exists(model_file.require_path(path)):
        raise model_file.missing(path, "file of vectors")
    if not model_file.is_model_file(path):
        words, vectors = formats.read(path)
        keys = "".join(words)
        return WordVectors(words, vectors, WordTokenizer(lowercase=keys == keys.lower()))
    file = model_file.load(path, KIND, "lm")
    if file.kind != KIND:
        codec = Codec.restore(file)
        table = file.finite("embedding", (len(codec.vocabulary), None))
        words, vectors = codec.vocabulary.words[FIRST_WORD:], table[FIRST_WORD:].copy()
        return WordVectors(words, vectors, codec.tokenizer, knows_tokenizer=True)
    return _restore(file)


def _restore(file: ModelFile) -> WordVectors:
    """The large tensors stay unread, so that a query on a million words starts at once. Queries notice NaN."""
    words = restore_words(file)
    vectors = file.tensor("vectors", (len(words), None))
    size, dim = vectors.shape
    readers = {
        "norms": lambda: file.finite("norms", (size,)),
        "mean": lambda: file.finite("mean", (dim,)),
        "outputs": lambda: file.tensor("outputs", (size, dim)),
        "counts": lambda: file.tensor("counts", (size,), np.int64),
    }
    extras = {name: read() for name, read in readers.items() if name in file.tensors}
    if not vectors.size or np.min(extras.get("norms", 1)) <= 0:
        raise file.damaged("its vectors are empty")
    tokenizer, details = restore_tokenizer(file), file.details()
    knows_tokenizer = bool(details) or tokenizer.name != "word"  # another tool's vectors may have been saved as ours
    return WordVectors(words, vectors, tokenizer, _subwords(file, dim), details, extras, knows_tokenizer)


def _subwords(file: ModelFile, dim: int) -> Subwords | None:
    if "ngram_lengths" not in file.metadata:
        return None
    with file.reading():
        shortest, longest = file.metadata["ngram_lengths"]
        lengths = EmbeddingSettings(subwords=f"{shortest}-{longest}").ngram_lengths()
    hashes = file.tensor("ngram_hashes", (None,), np.uint32)
    return Subwords(lengths, hashes, file.tensor("ngram_vectors", (len(hashes), dim)))
