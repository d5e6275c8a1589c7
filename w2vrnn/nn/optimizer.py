"""Adam, RMSprop and SGD, with gradient clipping and decoupled weight decay."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from w2vrnn.compute import formulas
from w2vrnn.compute.arrays import Array, ArrayOps
from w2vrnn.compute.ranks import ALONE, Ranks
from w2vrnn.nn.parameters import Parameters
from w2vrnn.nn.settings import Descent

SMOOTHING = 0.99


class Optimizer:
    """Tables take no momentum. So a row that a step does not use only decays, and that waits for the row's next use."""

    def __init__(self, ops: ArrayOps, parameters: Parameters, descent: Descent, ranks: Ranks = ALONE) -> None:
        self.ops, self.parameters, self.descent, self.ranks = ops, parameters, descent, ranks
        self.segments = parameters.segments
        dense = max((segment.start + segment.width for segment in self.segments if not segment.table), default=0)
        self.mean = ops.zeros(dense) if descent.momentum else None
        self.square = None if descent.optimizer == "sgd" else ops.zeros(len(parameters.values))
        # The steps taken and the log of all decay so far; and the same as of each table row's last update.
        self.clock = np.zeros(2)
        self.row_clocks = np.zeros((max((segment.rows for segment in self.segments), default=0), 2))
        self.all_current = False  # the last step updated every row, and `row_clocks` does not say so yet
        self.rows: np.ndarray | None = None

    def _settle_clocks(self) -> None:
        if self.all_current:
            self.row_clocks[:], self.all_current = self.clock, False

    def state(self) -> dict[str, Array]:
        self._settle_clocks()
        arrays = {"mean": self.mean, "square": self.square, "clock": self.clock, "row_clocks": self.row_clocks}
        return {name: array for name, array in arrays.items() if array is not None}

    def catch_up(self, rows: np.ndarray | None = None) -> None:
        """Applies the decay that table rows, by default all, have missed."""
        self._settle_clocks()
        rows = np.arange(len(self.row_clocks), dtype=np.int32) if rows is None else rows
        late = rows[self.row_clocks[rows, 0] < self.clock[0]]
        steps, log_decay = (self.clock - self.row_clocks[late]).T
        self.row_clocks[late] = self.clock
        for segment in self.segments if len(late) else ():
            if segment.table and segment.decays:
                self.ops.scale_rows(segment.view(self.parameters.values), late, np.exp(log_decay))
            if segment.table and self.square is not None:
                self.ops.scale_rows(segment.view(self.square), late, np.maximum(SMOOTHING**steps, 1e-12))

    def prepare(self, rate: float, tokens: int, words: np.ndarray | None) -> dict[str, np.ndarray]:
        """Begins a step that uses the table rows `words` (None: all). Returns the inputs that `update` needs."""
        descent, lazy = self.descent, self.ops.updates_rows_lazily
        self.rows = np.unique(words) if lazy and words is not None else None
        if self.rows is not None or not self.all_current:
            self.catch_up(self.rows)
        keep = max(1 - rate * descent.weight_decay, 1e-9)
        self.clock += 1, math.log(keep)
        self.all_current = self.rows is None
        if self.rows is not None:
            self.row_clocks[self.rows] = self.clock
        step, adam = self.clock[0], descent.optimizer == "adam"
        settings = np.empty((len(self.segments), 7), np.float32)
        for row, segment in zip(settings, self.segments):
            momentum = 0 if segment.table else descent.momentum
            # Adam corrects its mean for starting at zero; the others sum gradients instead of averaging them.
            row[formulas.RATE] = min(rate / (1 - momentum ** (step if adam else 1)), 1e38)
            row[formulas.KEEP], row[formulas.MOMENTUM] = keep if segment.decays else 1, momentum
        settings[:, formulas.SMOOTHING] = 1 if self.square is None else SMOOTHING
        settings[:, formulas.CORRECTION] = 1 / (1 - SMOOTHING**step) if adam else 1
        settings[:, formulas.EPSILON] = 1 if self.square is None else 1e-9
        settings[:, formulas.GRADIENT_SCALE] = 1 / tokens
        return {"optimizer": settings}

    def _add_up_gradients(self, chosen: Sequence[np.ndarray | None]) -> None:
        """Every rank knows the rows that the whole batch uses, so only their values travel."""
        for segment, rows in zip(self.segments, chosen):
            gradient = segment.view(self.parameters.gradients)
            if rows is None:
                self.ranks.add_up(gradient)
            else:
                used = self.ops.gather(gradient, rows)
                self.ranks.add_up(used)
                gradient[rows] = used

    def update(self, inputs: Mapping[str, Array]) -> None:
        """Descends the mean of the summed gradients, clipped to a norm, and clears them."""
        ops = self.ops
        settings = inputs["optimizer"]
        gradients = self.parameters.gradients
        chosen = [self.rows if segment.table else None for segment in self.segments]
        ops.join()
        if self.ranks.size > 1:
            self._add_up_gradients(chosen)
        if self.descent.clip:
            pieces = (
                [(gradients[None], None)]
                if self.rows is None
                else zip((s.view(gradients) for s in self.segments), chosen)
            )
            norm = ops.xp.sqrt(sum(ops.sum_of_squares(*piece) for piece in pieces))
            scale = settings[:, formulas.GRADIENT_SCALE]
            ops.xp.minimum(scale, self.descent.clip / (norm + 1e-12), out=scale)
        for segment, rows, own in zip(self.segments, chosen, settings):
            buffers = self.parameters.values, gradients, None if segment.table else self.mean, self.square
            value, gradient, mean, square = map(segment.view, buffers)
            ops.descend(value, gradient, mean, square, rows, own)
