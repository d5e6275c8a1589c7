"""Holding out numeric sequences, which are often overlapping windows of a longer series.

Two sequences overlap if they share a run of steps that is too long to be chance. Held-out sequences are neighbours in
that sense, whatever their order, and the sequences around them are left out of training.
"""

import math
from collections.abc import Sequence

import numpy as np

from w2vrnn.text import holdout
from w2vrnn.text.holdout import RunHashes

HOPS_IN_A_BLOCK = 8


class Overlaps:
    """Which of some (time, features) arrays share runs."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.count = len(arrays)
        lengths = np.array(list(map(len, arrays)))
        steps = _step_numbers(np.concatenate(arrays))
        chance = float(np.square(np.bincount(steps) / len(steps)).sum())  # that two steps are equal
        beyond_chance = math.log(100 * len(steps) ** 2) / max(-math.log(chance), 1e-9)
        run_lengths = np.minimum(lengths, max(math.ceil(beyond_chance), int(np.median(lengths)) // 2))

        run_counts = lengths - run_lengths + 1
        owners = np.repeat(np.arange(len(arrays)), run_counts)
        skipped = np.cumsum(run_lengths - 1) - (run_lengths - 1)
        starts = np.arange(len(owners)) + skipped[owners]
        stops = starts + run_lengths[owners]
        changes = np.cumsum(np.diff(steps, prepend=-1) != 0)
        telling = (changes[stops - 1] > changes[starts]) | (run_counts[owners] == 1)  # unlike padding
        hashes = RunHashes(steps)(starts[telling], stops[telling])
        _, runs, uses = np.unique(hashes, return_inverse=True, return_counts=True)
        shared = uses[runs] > 1
        self.owners, self.runs, self.run_count = owners[telling][shared], runs[shared], len(uses)

    def around(self, chosen: np.ndarray) -> np.ndarray:
        """A mask of the `chosen` arrays and of all that overlap one."""
        their_runs = np.zeros(self.run_count, bool)
        their_runs[self.runs[chosen[self.owners]]] = True
        result = chosen.copy()
        result[self.owners[their_runs[self.runs]]] = True
        return result


def _step_numbers(values: np.ndarray) -> np.ndarray:
    """One number for each different row."""
    bits = np.ascontiguousarray(values + 0.0).view(np.uint64)
    weights = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    return np.unique((bits ^ (bits >> np.uint64(32))) @ weights, return_inverse=True)[1]


def split(arrays: Sequence[np.ndarray], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows for training, and rows for validation, of which there may be none."""
    rows = np.arange(len(arrays))
    if len(arrays) < holdout.LEAST_EXAMPLES:
        return rows, rows[:0]
    overlaps, wanted = Overlaps(arrays), holdout.example_count(len(arrays))
    order = np.random.default_rng(seed).permutation(len(arrays))
    neighbours = np.mean([overlaps.around(rows == row).sum() - 1 for row in order[:10]])
    held = np.zeros(len(arrays), bool)
    while (missing := wanted - held.sum()) > 0:
        grown = overlaps.around(held)
        if grown.sum() == held.sum():  # start new blocks
            starts = max(int(missing / (1 + HOPS_IN_A_BLOCK * neighbours)), 1)
            grown[order[~held[order]][:starts]] = True
        held = grown
    # A shared run is half a window long, so it takes two hops to reach every window that shares a step.
    train = rows[~overlaps.around(overlaps.around(held))]
    return (train, rows[held]) if len(train) >= len(arrays) / 2 else (rows, rows[:0])


def overlap(train: Sequence[np.ndarray], other: Sequence[np.ndarray]) -> float:
    """The share of the `other` arrays that overlap one of `train`."""
    in_training = np.arange(len(train) + len(other)) < len(train)
    return float(Overlaps([*train, *other]).around(in_training)[len(train) :].mean())
