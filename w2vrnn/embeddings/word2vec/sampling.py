"""Every random choice for a chunk of text, and each loss's output rows, made ahead of the arithmetic."""

from typing import Any

import numpy as np

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import inline, kernel
from w2vrnn.embeddings.word2vec.tables import Tables
from w2vrnn.text.vocabulary import EOS

GROUP, SLOTS = 6, 8  # output rows that are handled together, and the room that one input's scores against them take
SIGNS = max(SLOTS, LANES)  # a wide vector holds two inputs' scores, and so a group's signs twice
# A noise word serves `reuse` positions, POOL apart: far enough to be unrelated, and near enough to find it in cache.
POOL = 64
u64 = np.uint64  # an unsigned index spares Numba's test for a negative one


@inline
def _next(state: np.uint64) -> tuple[np.uint64, int, int]:
    """A linear congruential step: the new state, 32 random bits, and 24 more."""
    state = state * u64(6364136223846793005) + u64(1442695040888963407)
    return state, np.int64(state >> u64(32)), np.int64(state >> u64(8)) & 0xFFFFFF


@inline
def _put(model: Tables, space: Any, group: int, slot: int, row: int, sign: int) -> None:
    """Row -1 is the thread's spare one."""
    offset = space.private + model.width if row < model.hot else 0  # to this thread's copy
    space.rows[u64(group * GROUP + slot)] = row * model.width + offset
    for at in range(group * SIGNS, (group + 1) * SIGNS, SLOTS):
        space.signs[u64(at + slot)] = sign


@kernel
def sample_chunk(ids: np.ndarray, model: Tables, space: Any, state: np.uint64) -> int:
    """Fills the workspace, and returns the number of positions."""
    count = 0
    for word in ids:
        state, draw, coin = _next(state)
        space.kept[u64(count)] = word
        space.radii[u64(count)] = 1 + ((coin * model.window) >> 24)
        count += 1 if draw < model.keep[u64(word)] else 0

    group = 0
    for entry in range(len(space.pool)):
        space.pool[entry] = EOS
    for at in range(count):
        centre, slot = np.int64(space.kept[at]), 0
        path, path_end = (model.path_starts[centre], model.path_starts[centre + 1]) if len(model.paths) else (0, 0)
        if centre == EOS:
            total = 0
        elif model.negatives:
            total = 1 + model.negatives
        elif model.softmax:
            total = len(model.keep)
        else:
            total = path_end - path
        for k in range(total):
            if model.negatives:  # the centre word, then noise words
                place = u64(at % POOL * total + k)
                if k and (((at + k + at // POOL) & (model.reuse - 1)) == 0 or space.pool[place] == EOS):
                    state, draw, coin = _next(state)
                    entry = (draw * len(model.keep)) >> 32
                    other = np.int64(model.alias[u64(2 * entry + 1)])
                    space.pool[place] = entry if coin < model.alias[u64(2 * entry)] else other
                row = np.int64(space.pool[place]) if k else centre
                noise_sign = 0 if row == centre else -1
                _put(model, space, group, slot, row, noise_sign if k else 1)
            elif model.softmax:
                _put(model, space, group, slot, k, 0)
            else:
                step = np.int64(model.paths[u64(path + k)])
                _put(model, space, group, slot, step >> 1, (step & 1) * 2 - 1)
            group, slot = (group + 1, 0) if slot == GROUP - 1 else (group, slot + 1)
        if slot > 0:
            for unused in range(slot, GROUP):
                _put(model, space, group, unused, -1, 0)
            group += 1
        space.group_starts[at + 1] = group
    return count
