"""Scoring a text as several streams side by side, which makes better use of the weights than one does."""

from collections.abc import Callable, Iterator

import numpy as np

from w2vrnn.compute.arrays import Array, Inputs
from w2vrnn.text.vocabulary import EOS

TOKENS_PER_PASS = 1024

Scorer = Callable[[Array, Inputs], np.ndarray]
"""Advances a state by a batch of `ids`, `targets` and `carry`, and returns the losses."""


def carry_mask(targets: np.ndarray, independent_lines: bool) -> np.ndarray:
    """1 where the state after predicting a target passes to the next step, and 0 where that starts afresh."""
    return (targets != EOS).astype(np.float32) if independent_lines else np.ones(targets.shape, np.float32)


def cuts_between_lines(ends: np.ndarray, most_streams: int) -> np.ndarray:
    """The bounds of streams of about equal length, each of several whole lines. `ends` are those of the lines."""
    streams = min(max(len(ends) // 4, 1), most_streams)
    return np.unique([0, *ends[np.searchsorted(ends, np.arange(1, streams + 1) * ends[-1] // streams)]])


def passes(
    ids: np.ndarray, cuts: np.ndarray, independent_lines: bool, state: Array, scorer: Scorer
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs the streams between `cuts`, from a fresh `state` with a row for each. Yields places and their losses."""
    order = np.argsort(-np.diff(cuts), kind="stable")
    starts, stops = cuts[:-1][order], cuts[1:][order]
    while streams := int((starts < stops).sum()):  # the longest come first, so those that have ended drop off
        starts, stops = starts[:streams], stops[:streams]
        places = starts + np.arange(min(max(TOKENS_PER_PASS // streams, 1), stops[0] - starts[0]))[:, None]
        targets = ids[np.minimum(places, stops - 1)]
        inputs = {
            "ids": np.where(places > 0, ids[np.minimum(places, stops) - 1], EOS).astype(np.int32),
            "targets": targets,
            "carry": carry_mask(targets, independent_lines),
        }
        losses = scorer(state[:, :, :streams], inputs).reshape(places.shape)
        starts = starts + len(places)
        yield places[places < stops], losses[places < stops]
