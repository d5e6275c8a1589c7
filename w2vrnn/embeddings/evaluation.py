"""Scores vectors on analogy and word-pair files, by gensim's rules."""

import csv
import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from w2vrnn.drafts import FilePath
from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.settings import TOP_WORDS
from w2vrnn.embeddings.vectors import COSMUL_EPSILON, WordVectors, check_method, unit
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.progress import log
from w2vrnn.text.reading import files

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


def _fold(word: str) -> str:
    return unicodedata.normalize("NFC", word).upper()


def _numbered_lines(path: FilePath, encoding: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(files.lines(files.read_text(path, encoding)), 1)
    return ((number, line.strip()) for number, line in lines if line.strip(" \t,;"))


def read_analogies(path: FilePath, encoding: str) -> dict[str, list[list[str]]]:
    sections: dict[str, list[list[str]]] = {}
    name = "all"
    for number, line in _numbered_lines(path, encoding):
        if line[0] in ":#":
            name = line[1:].strip(" \t,")
        elif len(words := line.split() if len(line.split()) == 4 else line.replace(",", " ").split()) == 4:
            sections.setdefault(name, []).append([_fold(word) for word in words])
        else:
            raise W2vrnnError(f"{path}, line {number}: expected four words or a `: section`, but found {line[:60]!r}.")
    if not sections:
        raise W2vrnnError(f"{path} holds no questions.")
    return sections


def _not_a_pair(path: FilePath, number: int, line: str) -> W2vrnnError:
    return W2vrnnError(f"{path}, line {number}: expected two words and a score, but found {line[:60]!r}.")


def _score_in(cell: str) -> float | None:
    try:
        score = float(cell.replace(",", "."))
    except ValueError:
        return None
    return score if math.isfinite(score) else None


def _layout(cells: list[str]) -> tuple[int, int, int] | None:
    """The places of a row's two words and of its score."""
    first = 1 if len(cells) > 3 and cells[0].isdecimal() else 0
    score = next((place for place in range(first + 2, len(cells)) if _score_in(cells[place]) is not None), None)
    return None if score is None else (first, first + 1, score)


def _spaced_layout(cells: list[str]) -> tuple[int, int, int] | None:
    """A title has spaces and numbers too, so here nothing but numbers may follow the two words."""
    places = _layout(cells)
    return places if places and all(_score_in(cell) is not None for cell in cells[places[1] + 1 :]) else None


def read_pairs(path: FilePath, encoding: str) -> list[tuple[str, str, float]]:
    """A header, and any title above it, are passed over."""
    pairs: list[tuple[str, str, float]] = []
    delimiters: set[str] = set()
    layout = None
    above: list[tuple[int, str, str]] = []  # lines of several cells before the first pair, with their delimiters
    for number, line in _numbered_lines(path, encoding):
        if line.lstrip('"').startswith("#"):
            continue
        delimiter = next((each for each in "\t;," if line.count(each) >= 2), " ")
        cells = [
            cell.strip()
            for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if cell.strip()
        ]
        # The layout of the first pair holds for all: perhaps a row number, two words, and the first number after them.
        places = layout or (_layout(cells) if delimiter != " " or len(cells) == 3 else _spaced_layout(cells))
        if places and len(cells) > places[2] and (score := _score_in(cells[places[2]])) is not None:
            if not layout and len(cells) > 3:
                log.info(
                    "%s: taking columns %d and %d as the words, and %d as the score.", path, *(n + 1 for n in places)
                )
            layout = places
            pairs.append((cells[places[0]], cells[places[1]], score))
            delimiters.add(delimiter)
        elif pairs or number > 10:
            raise _not_a_pair(path, number, line)
        elif len(cells) > 1:
            above.append((number, line, delimiter))
    if not pairs:
        raise W2vrnnError(f"{path} holds no lines of two words and a score.")
    headers = [(number, line) for number, line, own in above if own in delimiters]
    if headers[1:]:
        raise _not_a_pair(path, *headers[1])
    for number, line in headers:
        log.info("%s: taking line %d, %r, as the header.", path, number, line[:60])
    return pairs


def _first_rows(vectors: WordVectors, top_words: int) -> tuple[dict[str, int], np.ndarray]:
    """The most frequent row of each case-folded word, and that row for every row."""
    rows: dict[str, int] = {}
    return rows, np.array([rows.setdefault(_fold(word), row) for row, word in enumerate(vectors.words[:top_words])])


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
        own = [np.flatnonzero(candidates == word) for word in words]
        pair, difference, scores = None, cosines[0].copy(), cosines[0].copy()
        for n, (a, b, c) in enumerate(places.reshape(-1, 3).tolist()):
            if pair != (a, b):
                pair, difference = (a, b), cosines[b] - cosines[a]
                difference[own[a]] = difference[own[b]] = -np.inf
            np.add(difference, cosines[c], out=scores)[own[c]] = -np.inf
            if scores[winner := scores.argmax()] > best[n]:
                best[n], answers[n] = scores[winner], candidates[winner]
    return answers


def _score(correct: int, answered: int, asked: int, sections: dict[str, AnalogyScore] | None = None) -> AnalogyScore:
    return AnalogyScore(correct / answered if answered else None, correct, answered, asked - answered, sections)


def score_analogies(
    vectors: WordVectors, sections: dict[str, list[list[str]]], top_words: int, method: str
) -> AnalogyScore:
    rows, first_rows = _first_rows(vectors, top_words)
    units = unit(vectors.vectors[:top_words])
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
            vectors.vectors[rows[_fold(word)]] if _fold(word) in rows else vectors.get(word) for word in map(str, words)
        ]
        if all(vector is not None for vector in both):
            first, second = unit(np.array(both))
            expected.append(score)
            found.append(float(first @ second))
    varied = len(set(expected)) > 1 and len(set(found)) > 1
    spearman = float(np.corrcoef(_ranks(expected), _ranks(found))[0, 1]) if varied else None
    return PairScore(spearman, len(found), len(pairs) - len(found))


def eval_embeddings(
    model: WordVectors | FilePath,
    analogies: FilePath | None = None,
    pairs: FilePath | None = None,
    *,
    dataset: str | None = None,
    top_words: int = TOP_WORDS,
    method: str = "3cosadd",
    encoding: str = "utf-8",
) -> Evaluation:
    """Scores the given files, or those of `dataset`, by default `eval`. Analogies use only the `top_words`."""
    from w2vrnn.text import datasets
    from w2vrnn.text.settings import ReadSettings

    check_method(method)
    encoding = ReadSettings(encoding).encoding
    if top_words < 1:
        raise SettingsError("--top-words must be at least 1.")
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
