"""The one decoder: sampling and beam settings, over any model that gives next-token logits."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn.nn.settings import DecodingSettings

State = Any
BLOCK = 128
GREEDY_BELOW = 1e-12  # a temperature


class Stepper(ABC):
    @abstractmethod
    def advance(self, state: State, ids: np.ndarray) -> np.ndarray:
        """Feeds (steps, count) ids to `state`, and returns (count, vocabulary) logits of what comes next."""

    @abstractmethod
    def select(self, state: State, rows: np.ndarray) -> State:
        """A new state, of copies of these texts."""

    def stretches(
        self, state: State, logits: np.ndarray, settings: DecodingSettings, rules: "Rules", rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Draws `rules.length` tokens for each text, as (steps, count) stretches. This plain version takes one step.

        `logits` are those of the first tokens.
        """
        if settings.temperature < GREEDY_BELOW and settings.repetition_penalty == 1:
            yield from _greedy(self, state, logits, rules)
            return
        used, everyone = np.zeros(logits.shape, bool), np.arange(len(logits))
        for step in range(rules.length):
            ids = np.array([draw(row, settings, rng) for row in _allowed(logits, used, settings, rules)], np.int32)
            used[everyone, ids] = True
            yield ids[None]
            if step + 1 < rules.length:
                logits = self.advance(state, ids[None])


@dataclass(frozen=True)
class Rules:
    length: int
    end: int
    """The token that ends a line. Repeating it costs nothing."""
    stops: bool
    """Whether that token ends the text."""
    banned: Sequence[int]
    per_token: bool = False
    """Whether a beam's results are ranked by their mean log probability, which does not favour short ones."""


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def _allowed(logits: np.ndarray, used: np.ndarray, settings: DecodingSettings, rules: Rules) -> np.ndarray:
    """The repetition penalty multiplies a used token's log probability (after Keskar et al., 2019)."""
    logits[:, rules.banned] = -np.inf
    if settings.repetition_penalty != 1:
        logits, used[:, rules.end] = log_softmax(logits), False
        logits[used] *= settings.repetition_penalty
    return logits


def _truncate(weights: np.ndarray, settings: DecodingSettings) -> np.ndarray:
    """Of the `top_k` heaviest tokens, the fewest that hold `top_p` of their weight (Holtzman et al., 2020)."""
    size = min(settings.top_k or len(weights), len(weights))
    kept = np.flatnonzero(weights >= np.partition(weights, -size)[-size])
    if len(kept) > size:  # of equal ones, the first stay
        kept = kept[np.argsort(-weights[kept], kind="stable")[:size]]
    if settings.top_p < 1:
        total = weights[kept].sum(dtype=np.float64)
        kept = kept[weights[kept] >= total * (1 - settings.top_p) / size]  # the rest cannot add up to a place
        kept = kept[np.argsort(-weights[kept], kind="stable")]
        kept = kept[: weights[kept].cumsum(dtype=np.float64).searchsorted(settings.top_p * total) + 1]
    return np.sort(kept)


def _pick(weights: np.ndarray, uniform: float) -> int:
    """`uniform` is a draw from [0, 1). A running sum is slow, so a long array is summed in blocks first."""
    if len(weights) <= 4 * BLOCK:
        bounds = weights.cumsum(dtype=np.float64)
        return int(bounds.searchsorted(uniform * bounds[-1], side="right"))
    sums = np.add.reduceat(weights, np.arange(0, len(weights), BLOCK)).astype(np.float64)
    block = _pick(sums, uniform)
    within = min(max((uniform * sums.sum() - sums[:block].sum()) / sums[block], 0), 1 - 1e-12)
    return block * BLOCK + _pick(weights[block * BLOCK : (block + 1) * BLOCK], within)


def draw(logits: np.ndarray, settings: DecodingSettings, rng: np.random.Generator) -> int:
    if settings.temperature < GREEDY_BELOW:
        return int(logits.argmax())
    weights = np.exp((logits - logits.max()) / settings.temperature)
    if settings.top_k or settings.top_p < 1:
        kept = _truncate(weights, settings)
        return int(kept[_pick(weights[kept], rng.random())])
    return _pick(weights, rng.random())


def _greedy(model: Stepper, state: State, logits: np.ndarray, rules: Rules) -> Iterator[np.ndarray]:
    """The likeliest token at every step. Texts that have ended leave the batch, a few at a time."""
    count = len(logits)
    rows, has_ended = np.arange(count), np.zeros(count, bool)
    for step in range(rules.length):
        logits[:, rules.banned] = -np.inf
        ids = np.full((1, count), rules.end, np.int32)
        ids[0, rows] = logits.argmax(axis=1)
        yield ids
        if rules.stops:
            has_ended |= ids[0] == rules.end
            going = np.flatnonzero(~has_ended[rows])
            if len(going) <= 0.8 * len(rows):
                state, rows = model.select(state, going), rows[going]
        if step + 1 < rules.length:
            logits = model.advance(state, ids[:, rows])


def sample(
    model: Stepper, state: State, logits: np.ndarray, settings: DecodingSettings, rules: Rules, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yields (steps, count) stretches of tokens, with -1 where a text has ended."""
    ended = np.zeros(len(logits), bool)
    for ids in model.stretches(state, logits, settings, rules, rng):
        if rules.stops:
            has_ended = ended | np.logical_or.accumulate(ids == rules.end)
            ids, ended = np.where(has_ended, -1, ids), has_ended[-1]
        yield ids
        if ended.all():
            return


def whole_texts(stretches: Iterable[np.ndarray], count: int) -> list[list[int]]:
    columns = np.concatenate([np.zeros((0, count), np.int32), *stretches]).T
    return [column[column >= 0].tolist() for column in columns]


def beam_search(
    model: Stepper, state: State, logits: np.ndarray, settings: DecodingSettings, rules: Rules, width: int
) -> list[list[int]]:
    """The likeliest continuations of one text, best first. One that has ended stays in the beam with its score."""
    scores = np.zeros(1)
    ended = np.zeros(1, bool)
    used = np.zeros(logits.shape, bool)
    steps: list[tuple[np.ndarray, np.ndarray]] = []
    while len(steps) < rules.length and not ended.all():
        gains = _allowed(log_softmax(logits), used, settings, rules).astype(np.float64)
        gains[ended] = -np.inf
        gains[ended, rules.end] = 0
        totals = (scores[:, None] + gains).ravel()
        best = np.flatnonzero(totals >= np.partition(totals, -min(width, len(totals)))[-min(width, len(totals))])
        best = best[np.isfinite(totals[best])]
        best = best[np.argsort(-totals[best], kind="stable")][:width]
        parents, ids = np.divmod(best, gains.shape[1])
        scores = totals[best]
        ended = (ids == rules.end) & rules.stops
        used = used[parents]
        used[np.arange(len(ids)), ids] = True
        steps.append((parents, ids))
        state = model.select(state, parents)
        logits = model.advance(state, ids[None].astype(np.int32))
    rows, backwards = np.arange(len(scores)), []
    for parents, ids in reversed(steps):
        backwards.append(ids[rows])
        rows = parents[rows]
    texts = np.array(backwards[::-1], np.int32).reshape(len(steps), len(scores)).T.tolist()
    texts = [[token for token in text if not (rules.stops and token == rules.end)] for text in texts]
    if rules.per_token:
        scores = scores / [len(text) + 1 for text in texts]
    return [texts[n] for n in np.argsort(-scores, kind="stable")]
