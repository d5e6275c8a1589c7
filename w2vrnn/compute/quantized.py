"""A trained matrix that is kept as small whole numbers. It is turned into floats only a part at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class QuantizedMatrix:
    """Its value is `codes * scales`. It has as much of a read-only array's interface as the layers use."""

    codes: np.ndarray
    """In int8, of which only the lowest `bits` are needed."""
    scales: np.ndarray
    """(rows, 1) or (1, columns)"""
    bits: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def size(self) -> int:
        return self.codes.size

    @property
    def T(self) -> "QuantizedMatrix":
        return QuantizedMatrix(self.codes.T, self.scales.T, self.bits)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, places: Any) -> np.ndarray:
        return self.codes[places] * np.broadcast_to(self.scales, self.shape)[places]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.codes * self.scales
