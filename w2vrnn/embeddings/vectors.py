"""Word vectors and the queries on them. Nothing here needs Numba, so that a query starts quickly."""

import difflib
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.embeddings import product_codes
from w2vrnn.embeddings.product_codes import ProductCodes
from w2vrnn.embeddings.settings import ANALOGY_METHODS, JOINER
from w2vrnn.embeddings.subwords import Subwords
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.settings import TOP
from w2vrnn.storage.model_file import Model, Stored, Tensor
from w2vrnn.text.codec import store_tokenizer
from w2vrnn.text.reading.blocks import whole_words
from w2vrnn.text.tokenizers import Tokenizer, WordTokenizer
from w2vrnn.text.vocabulary import EOS_WORD, pack_words

SCANS_BEFORE_INDEXING = 8  # a few scans of a million words take less time than building their index
SPELLING_CANDIDATES = 100_000
COSMUL_EPSILON = 1e-6
CHARACTERS_AT_ONCE, VECTORS_AT_ONCE = 20_000, 2000


class Neighbour(NamedTuple):
    word: str
    similarity: float


def checked(numbers: np.ndarray) -> np.ndarray:
    if not np.isfinite(numbers).all():
        raise W2vrnnError("The vectors are damaged: some of their numbers are huge or not finite. Restore a copy.")
    return numbers


def row_norms(matrix: np.ndarray | ProductCodes) -> np.ndarray:
    """Lengths, with 1 for a zero vector, whose cosines are then 0."""
    norms = matrix.lengths() if isinstance(matrix, ProductCodes) else np.sqrt(np.einsum("nd,nd->n", matrix, matrix))
    return np.where(checked(norms) > 0, norms, 1).astype(np.float32)


def unit(matrix: np.ndarray) -> np.ndarray:
    return matrix / row_norms(matrix)[:, None]


def _listed(words: Any) -> list[str]:
    """One word, or several."""
    return list(words) if isinstance(words, Iterable) and not isinstance(words, str) else [words]


def check_method(method: str) -> None:
    if method not in ANALOGY_METHODS:
        raise SettingsError(f"`method` must be one of {', '.join(ANALOGY_METHODS)}, not {method!r}.")


class WordVectors(Model):
    """Row i of `vectors` belongs to `words[i]`; the most frequent words come first."""

    kind = "embeddings"

    def __init__(
        self,
        words: list[str],
        vectors: np.ndarray | ProductCodes,
        tokenizer: Tokenizer | None = None,
        *,
        subwords: Subwords | None = None,
        phrases: bool = False,
        details: dict[str, Any] | None = None,
        extras: dict[str, np.ndarray] | None = None,
        knows_tokenizer: bool = False,
        unverified: dict[str, Tensor] | None = None,
    ) -> None:
        self.words, self.subwords = words, subwords
        self._rows = vectors if isinstance(vectors, ProductCodes) else np.asarray(vectors, np.float32)
        self.tokenizer = tokenizer or WordTokenizer()
        self.phrases = phrases
        """Whether training joined words into phrases."""
        self.details = details or {}
        """The settings and history of their training."""
        self.extras = extras or {}
        """Where known: `counts`, `norms`, the `mean` that was subtracted, and the `outputs` for further training."""
        self.knows_tokenizer = knows_tokenizer
        """Whether training used `tokenizer`. For another tool's vectors it is a guess."""
        self._unverified = unverified or {}
        self._scans = 0

    def verify(self, *names: str) -> None:
        """Checks the large tensors of a file, by default all, before they are first read whole."""
        for name in names or list(self._unverified):
            if tensor := self._unverified.get(name):
                tensor.verified()
                self._unverified.pop(name, None)

    @property
    def matrix(self) -> np.ndarray | ProductCodes:
        """`vectors`, as they are stored."""
        self.verify("vectors")
        return self._rows

    @cached_property
    def vectors(self) -> np.ndarray:
        """A quantised model decodes them all for this, which no query needs."""
        return np.asarray(self.matrix)

    def __repr__(self) -> str:
        return f"<WordVectors: {len(self.words):,} words x {self.dim}>"

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    @property
    def dim(self) -> int:
        return int(self._rows.shape[1])

    @property
    def trained_tokenizer(self) -> Tokenizer | None:
        return self.tokenizer if self.knows_tokenizer else None

    @cached_property
    def norms(self) -> np.ndarray:
        return self.extras["norms"] if "norms" in self.extras else row_norms(self.matrix)

    @cached_property
    def index(self) -> dict[str, int]:
        return dict(zip(self.words, range(len(self.words))))

    def row(self, word: str) -> int | None:
        """Tries the exact key, then its normalised forms. A whole number stands for its digits."""
        word = str(word)
        if self._scans > SCANS_BEFORE_INDEXING and word in self.index:
            return self.index[word]
        for key in word, self.tokenizer.normalize(word), unicodedata.normalize("NFD", word):
            self._scans += 1
            if self._scans > SCANS_BEFORE_INDEXING:
                if key in self.index:
                    return self.index[key]
            elif key in self.words:
                return self.words.index(key)
        return None

    def get(self, word: str) -> np.ndarray | None:
        """The word's vector; for an unseen word, one built from its subwords if the model has them."""
        if (row := self.row(word)) is not None:
            return self._rows[row]
        composed = self.subwords.compose(self.tokenizer.normalize(str(word))) if self.subwords else None
        return None if composed is None else composed - self.extras.get("mean", 0)

    def __contains__(self, word: str) -> bool:
        return self.get(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        if (vector := self.get(word)) is not None:
            return vector.copy()
        spellings = {
            unicodedata.normalize("NFD", known).lower(): known for known in self.words[:SPELLING_CANDIDATES][::-1]
        }
        close = difflib.get_close_matches(unicodedata.normalize("NFD", str(word)).lower(), spellings, 5)
        hint = (
            f"Nearest spellings: {', '.join(spellings[key] for key in close)}."
            if close
            else "Nor is any word spelled like it."
        )
        raise W2vrnnError(f"{word!r} is not in the vocabulary of {len(self.words):,} words. {hint}")

    def _units(self, words: Iterable[str]) -> np.ndarray:
        return unit(np.array([self[word] for word in words], np.float32))

    def similar(
        self,
        positive: str | Sequence[str],
        negative: str | Sequence[str] = (),
        top: int = TOP,
        method: str = ANALOGY_METHODS[0],
    ) -> list[Neighbour]:
        """The words nearest to `positive` and furthest from `negative`, those themselves left out."""
        check_method(method)
        positive, negative = _listed(positive), _listed(negative)
        if not (positive or negative) or top < 1:
            raise SettingsError("Give at least one word, and ask for at least one.")
        units, count = self._units(positive + negative), len(positive)
        if method == "3cosadd":
            query = units[:count].sum(axis=0) - units[count:].sum(axis=0)
            scores = self.matrix @ unit(query[None])[0] / self.norms
        else:  # Levy and Goldberg (2014)
            shifted = (1 + (self.matrix @ units.T).T / self.norms) / 2
            scores = shifted[:count].prod(axis=0) / (shifted[count:].prod(axis=0) + COSMUL_EPSILON)
        asked = {row for word in positive + negative if (row := self.row(word)) is not None}
        best = np.argpartition(-checked(scores), min(top + len(asked), len(scores)) - 1)[: top + len(asked)]
        ranked = sorted(set(best.tolist()) - asked, key=lambda row: (-scores[row], row))
        return [Neighbour(self.words[row], float(scores[row])) for row in ranked[:top]]

    def analogy(self, a: str, b: str, c: str, top: int = TOP, method: str = ANALOGY_METHODS[0]) -> list[Neighbour]:
        """The words nearest to a - b + c, as in king - man + woman."""
        return self.similar([a, c], [b], top, method)

    def similarity(self, a: str, b: str) -> float:
        first, second = self._units([a, b])
        return float(first @ second)

    def odd_one_out(self, words: Sequence[str]) -> str:
        """The word furthest from the mean of all."""
        if isinstance(words, str) or len(words) < 3:
            raise SettingsError("Give at least three words.")
        units = self._units(words)
        return words[int((units @ units.mean(axis=0)).argmin())]

    def embed(self, text: str | Sequence[str | int]) -> np.ndarray:
        """The mean of the unit vectors of the text's words and phrases; zeros if it has none that is known."""
        self.verify("vectors", "ngram_vectors")
        text = text if isinstance(text, str) else " ".join(map(str, text))
        pieces = whole_words([text], CHARACTERS_AT_ONCE) if len(text) > CHARACTERS_AT_ONCE else [text]
        tokens: Iterable[str] = (
            token for piece in pieces for token in self.tokenizer.tokens(piece) if token != EOS_WORD
        )
        if self.phrases:
            tokens = self._with_phrases(tokens)
        vectors = (vector for vector in map(self.get, tokens) if vector is not None)
        total, count = np.zeros(self.dim), 0
        while some := list(itertools.islice(vectors, VECTORS_AT_ONCE)):
            total += unit(np.array(some)).sum(axis=0)
            count += len(some)
        return (total / max(count, 1)).astype(np.float32)

    def _with_phrases(self, tokens: Iterable[str]) -> Iterator[str]:
        phrase = None
        for token in tokens:
            if phrase is not None and phrase + JOINER + token in self.index:
                phrase = phrase + JOINER + token
                continue
            if phrase is not None:
                yield phrase
            phrase = token
        if phrase is not None:
            yield phrase

    def stored(self) -> Stored:
        self.verify()
        metadata, tensors = store_tokenizer(self.tokenizer)
        metadata |= self.details | {"config": {"phrases": self.phrases}, "vocabulary": len(self.words)}
        tensors |= self.extras | {"words": pack_words(self.words)} | product_codes.store("vectors", self.matrix)
        if isinstance(self.matrix, np.ndarray):
            tensors["norms"] = self.norms
        if self.subwords:
            metadata["ngram_lengths"] = self.subwords.lengths[0], self.subwords.lengths[-1]
            tensors |= {"ngram_hashes": self.subwords.hashes}
            tensors |= product_codes.store("ngram_vectors", self.subwords.vectors)
        return metadata, tensors
