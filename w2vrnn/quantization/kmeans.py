"""Lloyd's k-means, for many points of a few dimensions."""

import numpy as np

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import kernel
from w2vrnn.compute.cpu.simd import load, maximum, splat, store, where_at_least
from w2vrnn.compute.memory import round_up

ROUNDS, MOST_POINTS = 40, 60_000
FAR = 1e30


@kernel
def _find_nearest(points: np.ndarray, centroids: np.ndarray, found: np.ndarray) -> None:
    """Both are (dimensions, count). Each lane follows one point through all centroids."""
    dimensions, count = points.shape
    for first in range(0, count, LANES):
        best, nearest = splat(-FAR), splat(0)
        for number in range(centroids.shape[1]):
            closeness = splat(0)
            for d in range(dimensions):
                difference = load(points, d * count + first) - splat(centroids[d, number])
                closeness -= difference * difference
            nearest = maximum(nearest, where_at_least(closeness, best, splat(number)))  # the numbers only rise
            best = maximum(best, closeness)
        store(found, first, nearest)


def nearest(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """The number of each point's nearest centroid. Both are rows."""
    padded = np.zeros((points.shape[1], round_up(len(points), LANES)), np.float32)
    padded[:, : len(points)] = points.T
    found = np.empty(padded.shape[1], np.float32)
    _find_nearest(padded, np.array(centroids.T, np.float32, order="C"), found)
    return found[: len(points)].astype(np.intp)


def fit(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` centroids. There must be at least as many points."""
    points = points[rng.choice(len(points), min(len(points), MOST_POINTS), replace=False)]
    centroids = points[:count].astype(np.float64)
    for _ in range(ROUNDS):
        owners = nearest(points, centroids)
        sizes = np.bincount(owners, minlength=count)[:, None]
        sums = np.stack([np.bincount(owners, column, count) for column in points.T], axis=1)
        centroids = np.where(sizes > 0, sums / np.maximum(sizes, 1), centroids)
    return centroids.astype(np.float32)
