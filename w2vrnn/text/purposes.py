"""The defaults for text that differ between kinds of model. The help and the manual are written from them."""

import dataclasses
from dataclasses import dataclass

TINY_CHARACTERS, SMALL_CHARACTERS = 10_000, 1_000_000
BPE_PIECES = 8000


@dataclass(frozen=True)
class Purpose:
    min_counts: tuple[int, int, int] = (1, 1, 1)
    """The default minimum count for a tiny, a small and any larger text."""
    max_vocab: int | None = None
    unknown_limit: float = 1
    """The share of unknown words at which `auto` gives up on whole words."""
    folds_case: bool = False
    """With the word tokeniser."""
    subwords: bool | None = False
    """None leaves it to `auto`."""
    keeps_rare: bool = False
    """Whether every token is kept by default, and the limits above only serve `auto`'s choice."""
    word_rules: int | None = None
    """The version of the word tokeniser's rules, if not the latest."""

    def shown(self) -> dict[str, str]:
        """The defaults of the options that follow from this, in words."""
        counts = sorted({1} if self.keeps_rare else set(self.min_counts))
        most = f"{self.max_vocab:,}" if self.max_vocab and not self.keeps_rare else "all"
        return {
            "lowercase": "lowercase with the word tokeniser" if self.folds_case else "keep case",
            "min_count": f"{counts[0]} to {counts[-1]}, by size" if counts[1:] else str(counts[0]),
            "max_vocab": f"{most}; {BPE_PIECES:,} for bpe",
        }


COUNTING = Purpose()
EMBEDDINGS = Purpose((1, 2, 5), unknown_limit=0.2, folds_case=True, subwords=None)
LANGUAGE_MODEL = Purpose((1, 2, 3), max_vocab=50_000, unknown_limit=0.15)
NGRAMS = dataclasses.replace(LANGUAGE_MODEL, keeps_rare=True)
CLASSIFIER = dataclasses.replace(LANGUAGE_MODEL, min_counts=(1, 2, 2), folds_case=True)
SEQ2SEQ = dataclasses.replace(LANGUAGE_MODEL, min_counts=(1, 2, 2), max_vocab=30_000)

BY_COMMAND = {
    "build-vocab": COUNTING,
    "train-embeddings": EMBEDDINGS,
    "train-lm": LANGUAGE_MODEL,
    "train-ngram": NGRAMS,
    "train-classifier": CLASSIFIER,
    "train-seq2seq": SEQ2SEQ,
}
