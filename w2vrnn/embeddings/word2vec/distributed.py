"""word2vec on several ranks. Each trains its share of a round's chunks on its own weights, and then rows are merged."""

from collections.abc import Callable

import numpy as np

from w2vrnn.compute.cpu.jit import kernel
from w2vrnn.compute.ranks import Ranks
from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.word2vec.schedule import Plan, Runner, Totals
from w2vrnn.embeddings.word2vec.tables import row_usage
from w2vrnn.embeddings.word2vec.threads import Threads
from w2vrnn.text.corpus import Corpus

ROUNDS = 320  # in a run, unless a thread would then have too many chunks in one, or none
MOST_CHUNKS_PER_THREAD = 128  # Ctrl-C waits for the round's end
USES_PER_MERGE = 512  # pairs that one row is in, over all ranks
LONGEST_PERIOD = 5  # the rarest rows are merged once in 2**5 rounds
# The share of its way that a row goes for one pair and unit of the rate. All rows of a matrix have much the same
# component, and along it the rows that they are scored against settle far sooner than across it.
PULL_ALONG, PULL_ACROSS = 0.6, 0.025
COMMON_ROWS = 2000
# Merging slows frequent rows, which a rate of ranks**0.4 times makes up for, until its noise would do more harm.
RATE_POWER, HIGHEST_RAISED_RATE = 0.4, 0.0575


@kernel
def _mark_changed(weights: np.ndarray, agreed: np.ndarray, rows: np.ndarray, changed: np.ndarray) -> None:
    for n, row in enumerate(rows):
        for d in range(agreed.shape[1]):
            if weights[row, d] != agreed[row, d]:
                changed[n] = 1
                break


@kernel
def _find_changes(weights: np.ndarray, agreed: np.ndarray, rows: np.ndarray, changes: np.ndarray) -> None:
    for n, row in enumerate(rows):
        new, old, change = weights[row], agreed[row], changes[n]
        for d in range(len(change)):
            change[d] = new[d] - old[d]


@kernel
def _apply(
    weights: np.ndarray, agreed: np.ndarray, rows: np.ndarray, changes: np.ndarray, scales: np.ndarray, axis: np.ndarray
) -> None:
    """Adds scales[0] times each change, and scales[1] times `axis`."""
    for n, row in enumerate(rows):
        new, old, change = weights[row], agreed[row], changes[n]
        scale, extra = scales[0, n], scales[1, n]
        for d in range(len(change)):
            old[d] += scale * change[d] + extra * axis[d]
        for d in range(len(change)):
            new[d] = old[d]


def damping(ranks: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """What to scale a row's summed changes by.

    Each of `ranks` took the row 1 - exp(-pull) of the way to where it belongs, and one after another they would have
    taken it 1 - exp(-ranks * pull). So a rare row gets the changes' sum, and a frequent one their mean.
    """
    return np.expm1(-ranks * pull) / (ranks * np.expm1(-pull))


class SharedRows:
    """A matrix that every rank has a copy of. The more `uses` a row has in a round, the more often it is merged."""

    def __init__(self, weights: np.ndarray, dim: int, uses: np.ndarray, ranks: Ranks) -> None:
        ranks.broadcast(weights)
        self.weights, self.ranks = weights, ranks
        self.agreed = weights[:, :dim].copy()
        levels = np.log2(USES_PER_MERGE / np.maximum(uses, 1e-9)).clip(0, LONGEST_PERIOD).astype(int)
        self.uses = np.maximum(uses * 2**levels / ranks.size, 1)  # on one rank, between merges
        self.common = np.argsort(-uses, kind="stable")[:COMMON_ROWS]
        self.due = [np.flatnonzero(levels <= level) for level in range(LONGEST_PERIOD + 1)]

    def common_axis(self) -> np.ndarray:
        mean = self.agreed[self.common].mean(axis=0)
        return mean / max(np.linalg.norm(mean), np.float32(1e-20))

    def merge(self, level: int, rate: float, axis: np.ndarray) -> None:
        """Merges the changed rows among those due every 2**`level` rounds. `axis` is the other matrix's."""
        rows = self.due[min(level, LONGEST_PERIOD)]
        changers = np.zeros(len(rows), np.int16)
        _mark_changed(self.weights, self.agreed, rows, changers)
        self.ranks.add_up(changers)
        rows, changers = rows[changers > 0], changers[changers > 0]
        changes = np.empty((len(rows), self.agreed.shape[1]), np.float32)
        _find_changes(self.weights, self.agreed, rows, changes)
        self.ranks.add_up(changes)
        along, across = (damping(changers, pull * rate * self.uses[rows]) for pull in (PULL_ALONG, PULL_ACROSS))
        scales = np.array([across, (along - across) * np.einsum("nd,d->n", changes, axis)], np.float32)
        _apply(self.weights, self.agreed, rows, changes, scales, axis)


class Distributed(Runner):
    """Between calls of `run`, all ranks have the same weights."""

    def __init__(self, corpus: Corpus, config: EmbeddingConfig, seed: int, threads: int | None, ranks: Ranks) -> None:
        lr_factor = min(ranks.size**RATE_POWER, max(HIGHEST_RAISED_RATE / config.lr, 1))
        self.threads, self.ranks = Threads(corpus, config, seed, threads, lr_factor), ranks
        self.weights, self.schedule = self.threads.weights, self.threads.schedule
        self.shared: list[SharedRows] = []
        all_threads = ranks.size * min(ranks.gather(self.threads.count))
        chunks_per_thread = self.schedule.chunks * config.epochs // (ROUNDS * all_threads)
        self.round = all_threads * min(max(chunks_per_thread, 1), MOST_CHUNKS_PER_THREAD)

    def start(self) -> None:
        """Takes up the first rank's weights."""
        tables, config = self.weights.tables, self.weights.config
        surviving, inputs, outputs = row_usage(tables, self.schedule.corpus.counts, config.noise_power)
        pairs = self.round * self.schedule.chunk * surviving * (1 if tables.cbow else config.window + 1)
        uses = pairs * inputs * outputs.sum(), pairs * outputs  # an input meets all of a position's outputs
        self.shared = [
            SharedRows(flat.reshape(-1, tables.width)[: len(each)], config.dim, each, self.ranks)
            for flat, each in zip((tables.inputs, tables.outputs), uses)
        ]

    @np.errstate(all="ignore")  # the trainer reports divergence
    def run(self, plan: Plan, turns: range, pause: Callable[[], bool], report: Callable[[int], None]) -> Totals:
        ranks, sums = self.ranks, np.zeros(2)
        for number, start in enumerate(turns[:: self.round], 1):
            stop = min(start + self.round, turns.stop)
            totals = self.threads.run(plan, range(start + ranks.rank, stop, ranks.size), lambda: False, report)
            sums += totals.loss, totals.predictions
            is_last = any(ranks.gather(pause())) or stop == turns.stop
            level = LONGEST_PERIOD if is_last else (number & -number).bit_length() - 1  # how often 2 divides it
            for rows, other in zip(self.shared, reversed(self.shared)):
                rows.merge(level, plan.rates[start], other.common_axis())
            if is_last:
                break
        loss, predictions = ranks.total(sums).tolist()
        return Totals(loss, int(predictions), stop - turns.start)
