"""Holding out numeric sequences, which are often overlapping windows of a longer series.

Held-out windows are neighbours in the series, and the windows around them are left out of training. In their own order,
windows show their stride. Shuffled ones are neighbours if they share a run of steps that is too long to be chance.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from w2vrnn.text import holdout
from w2vrnn.text.pieces import RunHashes

PAIRS_TO_JUDGE, MOST_MISFITS = 50, 10  # a new series may start at any window
HOPS_IN_A_BLOCK, GAPS_IN_A_BLOCK = 8, 4


def _stride(arrays: Sequence[np.ndarray]) -> int | None:
    """The steps by which nearly every array is a shift of the one before it, forwards or backwards; or None."""
    firsts = np.linspace(0, len(arrays) - 2, PAIRS_TO_JUDGE).astype(int)
    forwards = [(arrays[first], arrays[first + 1]) for first in firsts]
    backwards = [(later, earlier) for earlier, later in forwards]
    for shift, pairs in itertools.product(range(1, min(len(array) for array, _ in forwards)), (forwards, backwards)):
        misfits = (pair for pair in pairs if not np.array_equal(pair[0][shift:], pair[1][: len(pair[0]) - shift]))
        if len(list(itertools.islice(misfits, MOST_MISFITS + 1))) <= MOST_MISFITS:
            return shift
    return None


class Overlaps:
    """Which of some (time, features) arrays are equal, or share a run at different places."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        lengths = np.array(list(map(len, arrays)))
        firsts, usual_length = np.cumsum(lengths) - lengths, int(np.median(lengths))
        steps = _step_numbers(np.concatenate(arrays))
        hashes = RunHashes(steps)
        p_equal = float(np.square(np.bincount(steps) / len(steps)).sum())  # that two steps are equal
        beyond_chance = math.ceil(math.log(100 * len(steps)) / max(-math.log(p_equal), 1e-9))
        run_length = max(beyond_chance, usual_length // 2)
        self.hops = math.ceil(usual_length / (usual_length - run_length)) if run_length < usual_length else 1
        """That it takes to reach every window that shares a step."""

        run_counts = np.maximum(lengths - run_length + 1, 0)
        owners = np.repeat(np.arange(len(arrays)), run_counts)
        offsets = np.arange(len(owners)) - (np.cumsum(run_counts) - run_counts)[owners]
        starts = firsts[owners] + offsets
        changes = np.cumsum(np.diff(steps, prepend=-1) != 0)
        _, examples, runs = np.unique(hashes(starts, starts + run_length), return_index=True, return_inverse=True)
        moves = np.bincount(runs, offsets != offsets[examples][runs]) > 0  # unlike a start that many have in common
        telling = moves[runs] & (changes[starts + run_length - 1] > changes[starts])  # unlike padding
        wholes = len(examples) + np.unique(hashes(firsts, firsts + lengths), return_inverse=True)[1]
        self.owners = np.concatenate([owners[telling], np.arange(len(arrays))])
        self.runs = np.concatenate([runs[telling], wholes])

    def around(self, chosen: np.ndarray) -> np.ndarray:
        """A mask of the `chosen` arrays and of all that overlap one."""
        their_runs = np.zeros(self.runs.max() + 1, bool)
        their_runs[self.runs[chosen[self.owners]]] = True
        result = np.zeros(len(chosen), bool)
        result[self.owners[their_runs[self.runs]]] = True
        return result


def _step_numbers(values: np.ndarray) -> np.ndarray:
    """One number for each different row."""
    bits = np.ascontiguousarray(values + 0.0).view(np.uint64)
    weights = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    return np.unique((bits ^ (bits >> np.uint64(32))) @ weights, return_inverse=True)[1]


def _blocks_in_order(count: int, gap: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the held-out rows, and of those with the `gap` on each side."""
    wanted = holdout.example_count(count)
    size = min(GAPS_IN_A_BLOCK * gap, wanted)
    held, near = np.zeros((2, count), bool)
    for first in size * rng.choice(count // size, wanted // size, replace=False):
        held[first : first + size] = True
        near[max(first - gap, 0) : first + size + gap] = True
    return held, near


def _blocks_by_overlap(arrays: Sequence[np.ndarray], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the held-out rows, and of those with all that share steps with them."""
    overlaps, wanted, order = Overlaps(arrays), holdout.example_count(len(arrays)), rng.permutation(len(arrays))
    neighbours = np.mean([overlaps.around(np.arange(len(arrays)) == row).sum() - 1 for row in order[:10]])
    held = np.zeros(len(arrays), bool)
    while (missing := wanted - held.sum()) > 0:
        grown = overlaps.around(held)
        if grown.sum() == held.sum():  # start new blocks
            starts = max(int(missing / (1 + HOPS_IN_A_BLOCK * neighbours)), 1)
            grown[order[~held[order]][:starts]] = True
        held = grown
    near = held
    for _ in range(overlaps.hops):
        near = overlaps.around(near)
    return held, near


def split(arrays: Sequence[np.ndarray], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows for training, and rows for validation, of which there may be none."""
    rows, rng = np.arange(len(arrays)), np.random.default_rng(seed)
    if len(arrays) < holdout.LEAST_EXAMPLES:
        return rows, rows[:0]
    if stride := _stride(arrays):
        held, near = _blocks_in_order(len(arrays), math.ceil(max(map(len, arrays)) / stride), rng)
    else:
        held, near = _blocks_by_overlap(arrays, rng)
    return (rows[~near], rows[held]) if near.mean() <= 0.5 else (rows, rows[:0])


def overlap(train: Sequence[np.ndarray], other: Sequence[np.ndarray]) -> float:
    """The share of the `other` arrays that overlap one of `train`."""
    in_training = np.arange(len(train) + len(other)) < len(train)
    return float(Overlaps([*train, *other]).around(in_training)[len(train) :].mean())
