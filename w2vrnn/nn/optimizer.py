"""The optimiser's state, gradient clipping, and lazy updates of tables. Its rules are in `update_rules.py`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, Trainable
from w2vrnn.compute.formulas import Hyperparameters
from w2vrnn.compute.ranks import ALONE, Ranks
from w2vrnn.config import Config
from w2vrnn.nn.parameters import Parameters
from w2vrnn.nn.update_rules import RULES

B2, EPSILON = 0.99, 1e-9


class OptimizerConfig(Config, frozen=True):
    optimizer: str
    lr: float
    momentum: float
    weight_decay: float
    clip: float


class Optimizer:
    """Tables take no momentum. So a row that a step does not use only decays, and that waits for the row's next use."""

    def __init__(self, ops: ArrayOps, parameters: Parameters, config: OptimizerConfig, ranks: Ranks = ALONE) -> None:
        self.ops, self.parameters, self.config, self.ranks = ops, parameters, config, ranks
        self.segments = parameters.segments
        dense = max((segment.start + segment.width for segment in self.segments if not segment.table), default=0)
        self.m = ops.zeros(dense) if config.momentum else None
        self.v = None if config.optimizer == "sgd" else ops.zeros(len(parameters.values))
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
        arrays = {"mean": self.m, "square": self.v, "clock": self.clock, "row_clocks": self.row_clocks}
        return {name: array for name, array in arrays.items() if array is not None}

    def catch_up(self, rows: np.ndarray | None = None) -> None:
        """Applies the decay that table rows, by default all, have missed."""
        self._settle_clocks()
        rows = np.arange(len(self.row_clocks), dtype=np.int32) if rows is None else rows
        late = rows[self.row_clocks[rows, 0] < self.clock[0]]
        steps, log_decay = (self.clock - self.row_clocks[late]).T
        self.row_clocks[late] = self.clock
        if not len(late):
            return
        for segment in self.segments:
            if segment.table and segment.decays:
                self.ops.scale_rows(segment.view(self.parameters.values), late, np.exp(log_decay))
            if segment.table and self.v is not None:
                self.ops.scale_rows(segment.view(self.v), late, np.maximum(B2**steps, 1e-12))

    def prepare(self, rate: float, tokens: int, words: np.ndarray | None) -> dict[str, np.ndarray]:
        """Begins a step that uses the table rows `words` (None: all). Returns the inputs that `update` needs."""
        config, lazy = self.config, self.ops.updates_rows_lazily
        self.rows = np.unique(words) if lazy and words is not None else None
        if self.rows is not None or not self.all_current:
            self.catch_up(self.rows)
        decay = max(1 - rate * config.weight_decay, 1e-9)
        self.clock += 1, math.log(decay)
        self.all_current = self.rows is None
        if self.rows is not None:
            self.row_clocks[self.rows] = self.clock
        step, by_segment = self.clock[0], []
        for segment in self.segments:
            b1 = 0 if segment.table else config.momentum
            by_segment.append(
                Hyperparameters(
                    lr=min(rate, 1e38),
                    decay=decay if segment.decays else 1,
                    b1=b1,
                    b2=B2,
                    m_correction=1 / (1 - b1**step),
                    v_correction=1 / (1 - B2**step),
                    epsilon=EPSILON,
                    gradient_scale=1 / tokens,
                )
            )
        return {"hyperparameters": np.array(by_segment, np.float32)}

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
        """Takes a step down the mean gradient, clipped to a norm, and clears the gradients."""
        ops, hyperparameters, gradients = self.ops, inputs["hyperparameters"], self.parameters.gradients
        chosen = [self.rows if segment.table else None for segment in self.segments]
        if self.ranks.size > 1:
            self._add_up_gradients(chosen)
        if self.config.clip:
            if self.rows is None:
                squares = ops.sum_of_squares(gradients[None], None)
            else:
                squares = sum(
                    ops.sum_of_squares(each.view(gradients), rows) for each, rows in zip(self.segments, chosen)
                )
            scale = Hyperparameters(*hyperparameters.T).gradient_scale
            ops.xp.minimum(scale, self.config.clip / (ops.xp.sqrt(squares) + 1e-12), out=scale)
        for segment, rows, numbers in zip(self.segments, chosen, hyperparameters):
            buffers = self.parameters.values, gradients, None if segment.table else self.m, self.v
            ops.update(RULES[self.config.optimizer], Trainable(*map(segment.view, buffers)), rows, numbers)
