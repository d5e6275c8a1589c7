"""word2vec (Mikolov et al., 2013) in plain NumPy. This is the version to read, and the kernels are tested against it.

Each word has two vectors. Its row of `inputs` is used where it is context, and is the vector that training delivers.
Its row of `outputs` is used where it is the word to predict.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.text.vocabulary import EOS, FIRST_WORD, UNK


class Model(NamedTuple):
    inputs: np.ndarray  # (words + character n-grams, dim)
    outputs: np.ndarray  # (words, dim)
    members: Sequence[np.ndarray]  # each word's rows of `inputs`: its own, and with subwords those of its n-grams
    paths: Sequence[np.ndarray]  # for hierarchical softmax: each word's way down a Huffman tree, as 2 * node + branch


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def keep_probabilities(counts: np.ndarray, threshold: float) -> np.ndarray:
    """Subsampling: min(1, sqrt(t/f) + t/f) for a word of frequency f. Line ends all stay, and unknown words all go."""
    ratio = threshold * counts[FIRST_WORD:].sum() / np.maximum(counts, 1)
    probabilities = np.minimum(np.sqrt(ratio) + ratio, 1) if threshold else np.ones(len(counts))
    probabilities[[EOS, UNK]] = 1, 0
    return probabilities


def noise_probabilities(counts: np.ndarray, power: float) -> np.ndarray:
    """Noise words are drawn by their counts to a power, usually 0.75."""
    weights = np.where(counts > 0, np.maximum(counts, 1) ** float(power), 0)
    weights[:FIRST_WORD] = 0
    return weights / weights.sum()


def train_epoch(
    model: Model, config: EmbeddingConfig, lines: Iterable[np.ndarray], counts: np.ndarray, rng: np.random.Generator
) -> float:
    """One pass over lines of word ids, with every random choice. Returns the summed loss."""
    keep = keep_probabilities(counts, config.subsample)
    noise_distribution = noise_probabilities(counts, config.noise_power)
    loss = 0.0
    for line in lines:
        line = line[rng.random(len(line)) < keep[line]]
        for position in range(len(line)):
            radius = int(rng.integers(1, config.window + 1))  # so that near words count more than far ones
            noise = rng.choice(len(counts), config.negatives, p=noise_distribution)
            loss += update(model, config, window(line, position, radius), line[position], noise)
    return loss


def window(line: np.ndarray, position: int, radius: int) -> list[int]:
    """The context: the words on both sides of a position, within the line."""
    return [*line[max(position - radius, 0) : position], *line[position + 1 : position + 1 + radius]]


def update(model: Model, config: EmbeddingConfig, context: list[int], centre: int, noise: np.ndarray) -> float:
    """One step of gradient descent on predicting the `centre` word from its `context`. Returns the loss."""
    if not context:
        return 0.0

    # Skip-gram makes a prediction from each context word, and CBOW one from their mean.
    groups = [context] if config.arch == "cbow" else [[word] for word in context]
    vectors = {word: model.inputs[model.members[word]].mean(axis=0) for word in context}
    x = np.array([np.mean([vectors[word] for word in group], axis=0) for group in groups])  # (predictions, dim)

    if config.loss == "ns":  # negative sampling: tell the centre word (label 1) from noise words (label 0)
        rows = np.array([centre, *noise[noise != centre]])
        labels = np.where(rows == centre, 1, 0)
    elif config.loss == "hs":  # hierarchical softmax: at each node on the centre word's path, predict the branch
        rows, labels = np.divmod(model.paths[centre], 2)
    else:  # full softmax: pick the centre word out of all words
        rows = np.arange(len(model.outputs))
        labels = np.where(rows == centre, 1, 0)

    w = model.outputs[rows]  # (rows, dim)
    logits = x @ w.T  # (predictions, rows)
    if config.loss == "softmax":
        p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        loss = -np.log(p[:, centre]).sum()
    else:
        p = sigmoid(logits)
        loss = -np.log(np.where(labels == 1, p, 1 - p)).sum()

    g = config.lr * (labels - p)  # the gradient of the loss for the logits is p - labels
    np.add.at(model.outputs, rows, g.T @ x)
    for group, change in zip(groups, g @ w):
        for word in group:  # as in the original tool, each part of a mean gets the whole change
            np.add.at(model.inputs, model.members[word], change)
    return float(loss)
