"""Opens word vectors, whichever tool wrote them."""

import os

import numpy as np

from w2vrnn import storage
from w2vrnn.embeddings import formats
from w2vrnn.embeddings.subwords import Subwords
from w2vrnn.embeddings.vectors import KIND, WordVectors
from w2vrnn.errors import W2vrnnError
from w2vrnn.storage import FilePath
from w2vrnn.text.codec import Codec, restore_tokenizer
from w2vrnn.text.tokenizers import WordTokenizer
from w2vrnn.text.vocabulary import FIRST_WORD, unpack_words


def load_vectors(path: FilePath) -> WordVectors:
    """Reads our embeddings (memory-mapped) or language models, or a word2vec, GloVe or fastText `.vec` file."""
    if not os.path.exists(path):
        raise W2vrnnError(f"There are no vectors at {path}. Run `w2vrnn train-embeddings` first, or name another file.")
    if not (os.path.isfile(path) and storage.is_model_file(path)):
        words, vectors = formats.read(path)
        keys = "".join(words)
        return WordVectors(words, vectors, WordTokenizer(lowercase=keys == keys.lower()))
    file = storage.load(path, KIND, "lm")
    if file.kind != KIND:
        codec = Codec.restore(file)
        table = file.tensor("embedding", (len(codec.vocabulary), None))
        return WordVectors(codec.vocabulary.words[FIRST_WORD:], table[FIRST_WORD:], codec.tokenizer)
    with file.reading():
        words = unpack_words(file.tensor("words", (None,), np.uint8))
        vectors, subwords = file.tensor("vectors", (len(words), None)), None
        shapes = {
            "norms": vectors.shape[:1],
            "mean": vectors.shape[1:],
            "outputs": vectors.shape,
            "counts": vectors.shape[:1],
        }
        extras = {
            name: file.tensor(name, shape, np.int64 if name == "counts" else np.float32)
            for name, shape in shapes.items()
            if name in file.tensors
        }
        if lengths := file.metadata.get("ngram_lengths"):
            hashes = file.tensor("ngram_hashes", (None,), np.uint32)
            table = file.tensor("ngram_vectors", (len(hashes), vectors.shape[1]))
            subwords = Subwords(range(lengths[0], lengths[1] + 1), hashes, table)
    return WordVectors(words, vectors, restore_tokenizer(file), subwords, file.details(), extras)
