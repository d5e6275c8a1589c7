"""Joins words that occur together far more often than chance, by normalised pointwise mutual information."""

import dataclasses

import numpy as np

from w2vrnn.compute.cpu.jit import kernel
from w2vrnn.embeddings.settings import JOINER
from w2vrnn.progress import log
from w2vrnn.text.corpus import SLICE, Corpus, renumber
from w2vrnn.text.vocabulary import FIRST_WORD, UNK, Vocabulary, most_frequent

THRESHOLD, LEAST_COUNT = 0.5, 5


def _pair_keys(ids: np.ndarray, size: int) -> np.ndarray:
    return ids[:-1].astype(np.int64) * size + ids[1:]


def _count_pairs(corpus: Corpus, eligible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys of neighbouring words, and their counts. Tallies are merged as they double, to stay linear."""
    tallies: list[tuple[np.ndarray, np.ndarray]] = []
    for start in range(0, len(corpus.ids), SLICE):
        ids = corpus.ids[start : start + SLICE + 1]
        tallies.append(
            np.unique(_pair_keys(ids, len(eligible))[eligible[ids[:-1]] & eligible[ids[1:]]], return_counts=True)
        )
        if sum(len(keys) for keys, _ in tallies) >= 2 * len(tallies[0][0]) or start + SLICE >= len(corpus.ids):
            keys, places = np.unique(np.concatenate([keys for keys, _ in tallies]), return_inverse=True)
            tallies = [(keys, np.bincount(places, np.concatenate([counts for _, counts in tallies]), len(keys)))]
    return tallies[0]


@kernel
def _join(
    ids: np.ndarray, size: int, keys: np.ndarray, firsts: np.ndarray, joined: np.ndarray, counts: np.ndarray
) -> int:
    """Replaces pairs from left to right, in place, and counts the result. Returns the new length."""
    at = written = 0
    while at < len(ids):
        word = ids[at]
        at += 1
        if at < len(ids):
            for pair in range(firsts[word], firsts[word + 1]):
                if keys[pair] == np.int64(word) * size + ids[at]:
                    word, at = joined[pair], at + 1
                    break
        ids[written] = word
        written += 1
        counts[word] += 1
    return written


def join_phrases(corpus: Corpus) -> Corpus:
    """Changes the ids in place. Words of the corpus that now occur only inside phrases leave the vocabulary."""
    counts = corpus.counts
    words = list(corpus.codec.vocabulary.words)
    index = corpus.codec.vocabulary.index
    size = len(words)
    eligible = (counts >= LEAST_COUNT) & np.array(
        [n >= FIRST_WORD and any(map(str.isalnum, word)) for n, word in enumerate(words)]
    )
    keys, together = _count_pairs(corpus, eligible)
    keys = keys[together >= LEAST_COUNT]
    p_together = together[together >= LEAST_COUNT] / corpus.words
    p_apart = (counts[keys // size] / corpus.words) * (counts[keys % size] / corpus.words)
    keys = keys[np.log(p_together / p_apart) / -np.log(p_together) > THRESHOLD]

    names = [words[key // size] + JOINER + words[key % size] for key in keys.tolist()]
    new = {name: size + n for n, name in enumerate(dict.fromkeys(name for name in names if name not in index))}
    words += new
    joined = np.array([new.get(name) or index[name] for name in names], np.int32)
    new_counts = np.zeros(len(words), np.int64)
    length = _join(corpus.ids, size, keys, np.searchsorted(keys, np.arange(size + 1) * size), joined, new_counts)

    kept = most_frequent(new_counts, 0, None)
    inherited = np.pad(counts == 0, (0, len(new)))
    kept = kept[(new_counts[kept] > 0) | inherited[kept] | (kept <= UNK)]
    renumber(corpus.ids[:length], kept, len(words))
    log.info(
        "Joined %s kinds of phrase, such as %s.",
        f"{len(keys):,}",
        ", ".join([words[n] for n in kept if n >= size][:3]) or "none",
    )
    codec = dataclasses.replace(corpus.codec, vocabulary=Vocabulary([words[n] for n in kept], new_counts[kept]))
    return dataclasses.replace(corpus, ids=corpus.ids[:length], codec=codec, counts=new_counts[kept])
