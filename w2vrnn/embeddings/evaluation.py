"""Scores vectors on analogy and word-pair files, by gensim's rules."""

from dataclasses import dataclass

import numpy as np

from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.questions import fold, read_analogies, read_pairs
from w2vrnn.embeddings.settings import ANALOGY_METHODS, TOP_WORDS
from w2vrnn.embeddings.vectors import COSMUL_EPSILON, WordVectors, check_method, unit
from w2vrnn.errors import SettingsError
from w2vrnn.settings import documented
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.settings import ReadSettings

CANDIDATES_AT_ONCE, QUESTIONS_AT_ONCE = 32_768, 2000


@dataclass(frozen=True)
class AnalogyScore:
    """`accuracy` is the share right of those answered; a question with an unknown word is skipped."""

    accuracy: float | None
    correct: int
    answered: int
    skipped: int
    sections: dict[str, "AnalogyScore"] | None = None


@dataclass(frozen=True)
class PairScore:
    spearman: float | None
    answered: int
    skipped: int


@dataclass(frozen=True)
class Evaluation:
    analogies: AnalogyScore | None
    pairs: PairScore | None


def _first_rows(vectors: WordVectors, top_words: int) -> tuple[dict[str, int], np.ndarray]:
    """The most frequent row of each case-folded word, and that row for every row."""
    rows: dict[str, int] = {}
    return rows, np.array([rows.setdefault(fold(word), row) for row, word in enumerate(vectors.words[:top_words])])


def _answers(units: np.ndarray, first_rows: np.ndarray, questions: np.ndarray, method: str) -> np.ndarray:
    """For each a, b, c: the word nearest to b - a + c. Questions share words, so each word's cosines are found once."""
    words, places = np.unique(questions, return_inverse=True)
    best = np.full(len(questions), -np.inf)
    answers = np.full(len(questions), -1)
    for start in range(0, len(units), CANDIDATES_AT_ONCE):
        cosines = units[words] @ units[start : start + CANDIDATES_AT_ONCE].T
        candidates = first_rows[start : start + CANDIDATES_AT_ONCE]
        if method == "3cosmul":
            cosines = np.log((1 + np.maximum(cosines, -1)) / 2 + COSMUL_EPSILON)
        columns_of = [np.flatnonzero(candidates == word) for word in words]
        pair, difference, scores = None, cosines[0].copy(), cosines[0].copy()
        for n, (a, b, c) in enumerate(places.reshape(-1, 3).tolist()):
            if pair != (a, b):
                pair, difference = (a, b), cosines[b] - cosines[a]
                difference[columns_of[a]] = difference[columns_of[b]] = -np.inf
            np.add(difference, cosines[c], out=scores)[columns_of[c]] = -np.inf
            if scores[winner := scores.argmax()] > best[n]:
                best[n], answers[n] = scores[winner], candidates[winner]
    return answers


def _score(correct: int, answered: int, asked: int, sections: dict[str, AnalogyScore] | None = None) -> AnalogyScore:
    return AnalogyScore(correct / answered if answered else None, correct, answered, asked - answered, sections)


def score_analogies(
    vectors: WordVectors, sections: dict[str, list[list[str]]], top_words: int, method: str
) -> AnalogyScore:
    rows, first_rows = _first_rows(vectors, top_words)
    units = unit(vectors.matrix[:top_words])
    scores = {}
    for name, questions in sections.items():
        known = np.array([[rows[word] for word in words] for words in questions if all(word in rows for word in words)])
        parts = (known[start : start + QUESTIONS_AT_ONCE] for start in range(0, len(known), QUESTIONS_AT_ONCE))
        correct = sum(int((_answers(units, first_rows, part[:, :3], method) == part[:, 3]).sum()) for part in parts)
        scores[name] = _score(correct, len(known), len(questions))
    correct, answered = (sum(getattr(score, field) for score in scores.values()) for field in ("correct", "answered"))
    return _score(correct, answered, sum(map(len, sections.values())), scores)


def _ranks(values: list[float]) -> np.ndarray:
    """Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[places]


def score_pairs(vectors: WordVectors, pairs: list[tuple[str, str, float]]) -> PairScore:
    rows, _ = _first_rows(vectors, len(vectors.words))
    expected, found = [], []
    for *words, score in pairs:
        both = [
            vectors.matrix[rows[fold(word)]] if fold(word) in rows else vectors.get(word) for word in map(str, words)
        ]
        if all(vector is not None for vector in both):
            first, second = unit(np.array(both))
            expected.append(score)
            found.append(float(first @ second))
    varied = len(set(expected)) > 1 and len(set(found)) > 1
    spearman = float(np.corrcoef(_ranks(expected), _ranks(found))[0, 1]) if varied else None
    return PairScore(spearman, len(found), len(pairs) - len(found))


@documented(ReadSettings)
def eval_embeddings(
    model: WordVectors | FilePath,
    analogies: FilePath | None = None,
    pairs: FilePath | None = None,
    *,
    dataset: str | None = None,
    top_words: int = TOP_WORDS,
    method: str = ANALOGY_METHODS[0],
    encoding: str = ReadSettings.encoding,
) -> Evaluation:
    """Scores vectors on a file of `analogies` and one of `pairs`, or on those of a `dataset`, by default eval.

    Analogies use only the `top_words`, and combine cosines by the `method` 3cosadd or 3cosmul.
    """
    from w2vrnn.text import datasets

    check_method(method)
    encoding = ReadSettings(encoding).encoding
    if top_words < 1:
        raise SettingsError("`top_words` must be at least 1.")
    vectors = model if isinstance(model, WordVectors) else load_vectors(model)
    if dataset or not (analogies or pairs):
        entry = datasets.find(dataset or "eval")
        if "analogies" not in entry.files:
            raise SettingsError(f"The data set {entry.name} has no questions. Take eval or eval-ko.")
        analogies = analogies or entry.fetch("analogies")
        pairs = pairs or entry.fetch("pairs")
    return Evaluation(
        score_analogies(vectors, read_analogies(analogies, encoding), top_words, method) if analogies else None,
        score_pairs(vectors, read_pairs(pairs, encoding)) if pairs else None,
    )
