"""The look-up tables behind word2vec: subsampling, noise words and the Huffman tree."""

from typing import NamedTuple

import numpy as np

from w2vrnn.compute.cpu.jit import kernel
from w2vrnn.embeddings.word2vec.reference import noise_probabilities
from w2vrnn.text.vocabulary import FIRST_WORD


class Tables(NamedTuple):
    """What all threads share."""

    inputs: np.ndarray
    """A row for each word, then one for each character n-gram."""
    outputs: np.ndarray
    member_starts: np.ndarray
    members: np.ndarray
    """Word w's vector is the mean of the rows that start at members[member_starts[w]:member_starts[w + 1]]."""
    keep: np.ndarray
    """Each word's probability of surviving subsampling, out of 2**32."""
    alias: np.ndarray
    path_starts: np.ndarray
    paths: np.ndarray
    width: int
    window: int
    negatives: int
    """0 for either softmax."""
    reuse: int
    """A power of two: how many positions a noise word serves."""
    cbow: bool
    softmax: bool
    hot: int
    """Each thread has its own copy of this many of the most used rows, so that threads do not fight over them."""
    merge_every: int
    """A power of two: the copies in use are merged once in this many positions."""


def row_usage(model: Tables, counts: np.ndarray, noise_power: float) -> tuple[float, np.ndarray, np.ndarray]:
    """The share of tokens that survive subsampling; and for each such token, the uses of each input and output row."""
    kept = counts * (model.keep / 2**32)
    kept[:FIRST_WORD] = 0
    shares = kept / kept.sum()
    inputs = np.bincount(model.members // model.width, np.repeat(shares, np.diff(model.member_starts)))
    if model.negatives:
        outputs = shares + model.negatives * noise_probabilities(counts, noise_power)
    elif model.softmax:
        outputs = np.ones(len(counts))
    else:
        outputs = np.bincount(model.paths >> 1, np.repeat(shares, np.diff(model.path_starts)), len(counts))
    return kept.sum() / counts.sum(), inputs, outputs


def alias_table(probabilities: np.ndarray) -> np.ndarray:
    """Walker's method: slot s gives s if a coin, out of 2**24, is below table[2s], and otherwise table[2s + 1]."""
    shares = probabilities * len(probabilities)
    aliases = np.full(len(probabilities), probabilities.argmax(), np.int32)
    _pair_poor_with_rich(shares, np.flatnonzero(shares < 1), np.flatnonzero(shares >= 1), aliases)
    return np.stack([(np.clip(shares, 0, 1) * 2**24).astype(np.int32), aliases], axis=1).ravel()


@kernel
def _pair_poor_with_rich(shares: np.ndarray, poor: np.ndarray, rich: np.ndarray, aliases: np.ndarray) -> None:
    giver = 0
    for slot in poor:
        while giver < len(rich):
            aliases[slot] = rich[giver]
            shares[rich[giver]] -= 1 - shares[slot]
            if shares[rich[giver]] >= 1:
                break
            slot, giver = rich[giver], giver + 1  # the giver is now poor itself


def huffman_paths(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each word's way down from the root, as 2 * node + branch, and where each way starts.

    `counts` fall with the id. Node 0 is the root, and nodes are used less as their numbers rise.
    """
    leaves = len(counts) - FIRST_WORD
    weights = np.concatenate([counts[FIRST_WORD:][::-1], np.zeros(leaves - 1, np.int64)])
    links = np.zeros(2 * leaves - 1, np.int64)
    _join_lightest(weights, links, leaves)
    root, steps, node = 2 * leaves - 2, [], np.arange(leaves)[::-1]
    while (climbing := node != root).any():
        steps.append(np.where(climbing, 2 * (root - links[node] // 2) + links[node] % 2, -1).astype(np.int32))
        node = np.where(climbing, links[node] // 2, root)
    table = np.stack(steps[::-1], axis=1)
    return np.concatenate([np.zeros(FIRST_WORD + 1, np.int64), (table >= 0).sum(axis=1).cumsum()]), table[table >= 0]


@kernel
def _join_lightest(weights: np.ndarray, links: np.ndarray, leaves: int) -> None:
    """Leaves and new nodes both come in rising order, so the lightest is at the front of one or the other."""
    leaf, inner = 0, leaves
    for parent in range(leaves, 2 * leaves - 1):
        for branch in range(2):
            if leaf < leaves and (inner == parent or weights[leaf] <= weights[inner]):
                child, leaf = leaf, leaf + 1
            else:
                child, inner = inner, inner + 1
            weights[parent] += weights[child]
            links[child] = 2 * parent + branch
