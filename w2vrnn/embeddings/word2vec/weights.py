"""The weights and tables as the kernels take them: flat, with rows padded to whole vectors."""

import numpy as np

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.memory import aligned_zeros, require_memory, round_up
from w2vrnn.embeddings import subwords
from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.word2vec import kernels, reference, tables
from w2vrnn.errors import W2vrnnError
from w2vrnn.text.corpus import Corpus
from w2vrnn.text.vocabulary import FIRST_WORD

HOT_ROWS = 32_768  # copies, over all threads
UNMERGED_USES = 64  # of one hot row, over all threads: with more, their summed changes overshoot
REUSE = 4  # positions that a noise word serves
MOST_SOFTMAX_WORDS = 10_000


class Weights:
    """`inputs` and `outputs` are views of `tables`, which also has room for each of `threads` to copy hot rows."""

    def __init__(self, corpus: Corpus, config: EmbeddingConfig, seed: int, threads: int, lr_factor: float = 1) -> None:
        self.config, self.threads = config, threads
        self.words = len(corpus.counts)
        if config.loss == "softmax" and self.words > MOST_SOFTMAX_WORDS + FIRST_WORD:
            raise W2vrnnError(
                f"`loss='softmax'` takes at most {MOST_SOFTMAX_WORDS:,} words. Set `max_vocab`, or use `loss='ns'`."
            )
        self.hashes = np.zeros(0, np.uint32)
        """Of the character n-grams, whose rows follow the words' in `inputs`."""
        self.tables = self._tables(corpus, config.lr * lr_factor)
        width = self.tables.width
        self.inputs = self.tables.inputs.reshape(-1, width)[: self.words + len(self.hashes), : config.dim]
        self.outputs = self.tables.outputs.reshape(-1, width)[: self.words, : config.dim]
        rng = np.random.default_rng(seed)
        for start in range(0, len(self.inputs), 8192):
            block = self.inputs[start : start + 8192]
            block[:] = (2 * rng.random(block.shape, np.float32) - 1) / config.dim

    def _tables(self, corpus: Corpus, lr: float) -> tables.Tables:
        config, counts, words = self.config, corpus.counts, self.words
        width = round_up(config.dim, LANES)
        owners = np.arange(words)
        members = np.arange(words)
        if lengths := config.ngram_lengths:
            self.hashes, users, rows = subwords.index_ngrams(corpus.codec.vocabulary.words[FIRST_WORD:], lengths)
            owners = np.concatenate([owners, users + FIRST_WORD])
            members = np.concatenate([members, rows + words])[np.argsort(owners, kind="stable")]
        require_memory(4 * width * (4 * words + 2 * len(self.hashes)), "This model", "Lower `dim`, or set `max_vocab`.")
        hot = min(HOT_ROWS // self.threads, words) if self.threads > 1 else 0
        # Larger steps overshoot sooner; but two copies can only double a change, which still settles.
        steps = lr / 0.025 * (config.window + 1) / 6 if self.threads > 2 else 1
        unmerged = max(int(UNMERGED_USES / max(steps, 1) / self.threads), 1)
        private = self.threads * (3 + 2 * hot)
        path_starts, paths = np.zeros(1, np.int64), np.zeros(0, np.int32)
        if config.loss == "hs":
            path_starts, paths = tables.huffman_paths(counts)
        return tables.Tables(
            inputs=aligned_zeros((words + len(self.hashes) + private) * width),
            outputs=aligned_zeros((words + private) * width),
            member_starts=np.concatenate([[0], np.bincount(owners).cumsum()]),
            members=members * width,
            keep=(reference.keep_probabilities(counts, config.subsample) * 2**32).astype(np.int64),
            alias=tables.alias_table(reference.noise_probabilities(counts, config.noise_power)),
            path_starts=path_starts,
            paths=paths,
            width=width,
            window=config.window,
            negatives=config.negatives if config.loss == "ns" else 0,
            reuse=REUSE,
            cbow=config.arch == "cbow",
            softmax=config.loss == "softmax",
            hot=hot,
            merge_every=1 << (unmerged.bit_length() - 1),
        )

    @property
    def most_output_rows(self) -> int:
        """That one position uses."""
        longest_path = int(np.diff(self.tables.path_starts).max(initial=0))
        return {"ns": 1 + self.config.negatives, "hs": longest_path, "softmax": self.words}[self.config.loss]

    def word_vectors(self) -> np.ndarray:
        """Each id's vector: the mean of its own row and its n-grams'."""
        if not len(self.hashes):
            return self.inputs[: self.words].copy()
        means = np.empty((self.words, self.tables.width), np.float32)
        kernels.compose(self.tables, means)
        return means[:, : self.config.dim]
