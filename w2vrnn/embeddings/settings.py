"""Settings of word vector training. A default of None is filled in from the corpus's size."""

import re

from w2vrnn.errors import SettingsError
from w2vrnn.settings import Settings, setting
from w2vrnn.storage.paths import FilePath, uncompressed_name

EXPORT_FORMATS = ("word2vec-bin", "word2vec-text", "glove", "projector")
EXPORT_SUFFIXES = {
    ".vec": "word2vec-text",
    ".txt": "word2vec-text",
    ".tsv": "projector",
    ".arpa": "arpa",
    ".safetensors": "torch",
    ".onnx": "onnx",
}
ANALOGY_METHODS = ("3cosadd", "3cosmul")
TOP_WORDS, MAP_WORDS = 300_000, 100
JOINER = "_"  # between the words of a phrase


def export_format(path: FilePath) -> str:
    return EXPORT_SUFFIXES.get(uncompressed_name(path).suffix.lower(), "word2vec-bin")


def ngram_lengths(subwords: str | None) -> range:
    if subwords is None or subwords == "none":
        return range(0)
    match = re.fullmatch(r"(\d+)-(\d+)", subwords)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= 20:
        raise SettingsError(f"`subwords` takes lengths from 1 to 20, such as 3-6, or none; not {subwords!r}.")
    return range(int(match[1]), int(match[2]) + 1)


class EmbeddingSettings(Settings):
    arch: str = setting("skipgram", "The model; svd is the count-based baseline.", choices=("skipgram", "cbow", "svd"))
    loss: str = setting(
        "ns",
        "Negative sampling, hierarchical softmax, or full softmax for small vocabularies.",
        choices=("ns", "hs", "softmax"),
    )
    dim: int | None = setting(
        None, "Width of a vector.", at_least=1, at_most=10_000, shown="128, or 64 for a small text"
    )
    window: int = setting(5, "Largest distance to a context word.", at_least=1, at_most=1000)
    negatives: int = setting(5, "Noise words for each position.", at_least=1, at_most=1000)
    noise_power: float = setting(0.75, "Noise words are drawn by count to this power.", at_least=-2, at_most=2)
    subsample: float | None = setting(
        None,
        "Words more frequent than this are thinned; 0 keeps all.",
        at_least=0,
        below=1,
        shown="1e-4, or 1e-3 for a small text",
    )
    epochs: int | None = setting(None, "Passes over the text.", at_least=1, shown="3 to 20, by size")
    lr: float | None = setting(
        None, "Learning rate, which falls linearly to zero.", above=0, shown="0.05; 0.025 for skip-gram with hs"
    )
    subwords: str | None = setting(
        None,
        "Also learn character n-grams of these lengths (jamo, for Hangul), which give vectors to unseen words.",
        metavar="MIN-MAX|none",
        shown="3-6 if many words would be unknown",
    )
    phrases: bool | None = setting(
        None, "Join collocations, such as new_york.", flags="--phrases/--no-phrases", shown="no, or as in `init_from`"
    )
    center: bool | None = setting(
        None, "Subtract the mean vector at the end.", flags="--center/--no-center", shown="yes, or as in `init_from`"
    )
    init_from: str | None = setting(
        None, "Continue from our model or any vector file; new words are added.", metavar="FILE"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        lengths = ngram_lengths(self.subwords)
        if self.arch == "svd" and (lengths or self.init_from):
            raise SettingsError("`arch='svd'` takes neither `subwords` nor `init_from`.")
