"""Vectors under product quantisation (Jégou et al., 2011).

The axes of a rotated basis are cut into groups. In each group, a vector's direction is one of 256 centroids, whose
number is a byte.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from w2vrnn.storage.model_file import ModelFile
from w2vrnn.storage.quantized_tensors import Tensors

CENTROIDS = 256


def group_bounds(dim: int, groups: int) -> np.ndarray:
    """The first groups take what is left over."""
    return np.arange(groups + 1) * (dim // groups) + np.minimum(np.arange(groups + 1), dim % groups)


@dataclass(frozen=True, eq=False)
class ProductCodes:
    """It stands in for a read-only (rows, dim) matrix."""

    codes: np.ndarray
    """(groups, rows)"""
    centroids: np.ndarray
    """(at most 256, dim) in float16: those of all groups, side by side."""
    basis: np.ndarray
    """(dim, dim) in float16: an axis in each row."""
    log_scales: np.ndarray
    """(rows,) in float16: the base-2 logarithm of what each row's centroids are multiplied by."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[1], self.centroids.shape[1]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @cached_property
    def _bounds(self) -> np.ndarray:
        return group_bounds(self.shape[1], len(self.codes))

    @cached_property
    def _scales(self) -> np.ndarray:
        return np.exp2(self.log_scales, dtype=np.float32)

    @cached_property
    def _axes(self) -> np.ndarray:
        return self.basis.astype(np.float32)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        numbers = np.repeat(self.codes[:, rows], np.diff(self._bounds), axis=0).T  # one for each dimension
        return self.centroids[numbers, np.arange(self.shape[1])] * self._scales[rows, None] @ self._axes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        matrix = np.empty(self.shape, np.float32)
        for first in range(0, len(self), 10_000):
            matrix[first : first + 10_000] = self[first : first + 10_000]
        return matrix

    def _sums(self, terms: np.ndarray) -> np.ndarray:
        """Given a term for each number in `centroids`, each row's sum over those that it uses."""
        totals = np.zeros(len(self), np.float32)
        for table, codes in zip(np.add.reduceat(terms, self._bounds[:-1], axis=1).T, self.codes):
            totals += table.take(codes)
        return totals

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        if other.ndim == 2:
            return np.stack([self @ column for column in other.T], axis=1)
        return self._sums(self.centroids * (self._axes @ other)) * self._scales

    def lengths(self) -> np.ndarray:
        return np.sqrt(self._sums(np.square(self.centroids, dtype=np.float32))) * self._scales

    def only(self, rows: Any) -> "ProductCodes":
        return ProductCodes(self.codes[:, rows], self.centroids, self.basis, self.log_scales[rows])


def store(name: str, matrix: np.ndarray | ProductCodes) -> Tensors:
    if isinstance(matrix, np.ndarray):
        return {name: matrix}
    return {f"{name}.{part}": getattr(matrix, part) for part in ("codes", "centroids", "basis", "log_scales")}


def restore(file: ModelFile, name: str, rows: int, dim: int | None) -> ProductCodes:
    codes = file.tensor(f"{name}.codes", (None, rows), np.uint8)
    centroids = file.finite(f"{name}.centroids", (None, dim), np.float16)
    if not 0 < len(codes) <= centroids.shape[1] or codes.max(initial=0) >= len(centroids):
        raise file.damaged(f"the codes of its tensor {name!r} do not fit their centroids")
    basis = file.finite(f"{name}.basis", (centroids.shape[1], centroids.shape[1]), np.float16)
    return ProductCodes(codes, centroids, basis, file.finite(f"{name}.log_scales", (rows,), np.float16))
