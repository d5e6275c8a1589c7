"""The one training loop: schedule, validation, the best weights, checkpoints and progress."""

import dataclasses
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from w2vrnn import progress
from w2vrnn.checkpoints import Checkpoints
from w2vrnn.compute.arrays import Array, ArrayOps, Inputs
from w2vrnn.errors import W2vrnnError
from w2vrnn.nn.optimizer import Optimizer
from w2vrnn.nn.parameters import Parameters
from w2vrnn.nn.settings import Descent
from w2vrnn.settings import seconds
from w2vrnn.storage import ModelFile

MAY_CHANGE = "time_limit", "epoch_samples"  # between a run and its resumption
WARM_UP_STEPS = 100
STEPS_BETWEEN_VALIDATIONS = 10_000  # at most; there is also one after each epoch
STEPS_BETWEEN_READINGS = 8  # reading the loss makes the host wait for a GPU


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, np.ndarray]
    tokens: int
    words: np.ndarray | None = None
    """The rows of the tables that the step uses, if not all."""


class Job(ABC):
    """What the loop needs of a model and its data."""

    ops: ArrayOps
    parameters: Parameters
    steps_per_epoch: int
    tokens_per_step: int
    unit = "tokens"
    """What a batch's `tokens` count."""
    hopeless_loss: float
    """A mean loss that only a diverging run reaches."""
    closing_steps: float = 0
    """The work that follows the last update, in steps: a time limit leaves room for it."""
    carried: dict[str, Array]
    """State that passes from one step to the next."""

    @abstractmethod
    def batch(self, step: int, done: float) -> Batch:
        """Depends only on the step's number and on the share of the run that is `done`, so that resuming is exact."""

    @abstractmethod
    def backpropagate(self, inputs: Inputs) -> Array:
        """Adds the gradient of the summed losses to the parameters', and returns the losses."""

    @abstractmethod
    def validate(self) -> float:
        """The mean loss on held-out data."""

    @abstractmethod
    def report(self, entry: dict[str, float]) -> None:
        """Tells the user of a new entry in the history."""


@dataclass
class Record:
    """How far a run has come."""

    step: int = 0
    done: float = 0
    """The share of the schedule."""
    tokens: int = 0
    seconds: float = 0
    """Spent in updates."""
    elapsed: float = 0
    """Spent in all."""
    validated_tokens: int = 0
    history: list[dict[str, float]] = field(default_factory=list)

    @property
    def best(self) -> dict[str, float]:
        return min(self.history, key=lambda entry: entry["valid_loss"])


def rate_factor(step: int, total: int, done: float) -> float:
    """Warms up, stays level until half-way, then falls linearly to zero."""
    return min((step + 1) / min(WARM_UP_STEPS, total / 10), 1, max(2 - 2 * done, 0))


class Trainer:
    def __init__(self, job: Job, descent: Descent, checkpoints: Checkpoints, began: float) -> None:
        """`began` is the `time.monotonic()` from which a time limit counts."""
        self.job, self.descent, self.checkpoints, self.began = job, descent, checkpoints, began
        self.total = min(max(round(descent.epochs * job.steps_per_epoch), 1), descent.max_steps or 2**62)
        self.optimizer, self.record = Optimizer(job.ops, job.parameters, descent), Record()
        self.loss_sum = job.ops.xp.zeros(1, np.float64)  # since the last validation
        self.best = np.zeros(0, np.float32)
        self.update = job.ops.replayed(self._update)

    def _update(self, inputs: Inputs) -> None:
        self.loss_sum += self.job.backpropagate(inputs).sum().astype(np.float64)
        self.optimizer.update(inputs)

    def step(self, done: float) -> None:
        record = self.record
        batch = self.job.batch(record.step, done)
        rate = self.descent.lr * rate_factor(record.step, self.total, done)
        self.update(batch.inputs | self.optimizer.prepare(rate, batch.tokens, batch.words))
        record.step, record.tokens = record.step + 1, record.tokens + batch.tokens

    def fit(self, identity: Mapping[str, Any], initial_weights: Callable[[], Mapping[str, np.ndarray]]) -> Record:
        """Resumes the run that `identity` describes or starts it, and trains to the end."""
        if checkpoint := self.checkpoints.begin({k: v for k, v in identity.items() if k not in MAY_CHANGE}):
            self._restore(checkpoint)
            del checkpoint  # Windows cannot replace a file that is mapped
        else:
            self.job.parameters.assign(self.job.ops, initial_weights())
        with threadpool_limits(1):  # NumPy's small products, as in attention, must not fight our threads
            return self._run()

    def _run(self) -> Record:
        """Trains, and leaves the best validated weights in the model."""
        job, record = self.job, self.record
        planned, clock = self.total * job.tokens_per_step, _Clock(self)
        with (
            progress.deferred_stop() as stop,
            progress.task("Training", planned, job.unit, record.tokens) as task,
            np.errstate(all="ignore"),
        ):
            done, seen = clock.done(), (0.0, record.validated_tokens)
            while done < 1 or not record.history:
                started = time.monotonic()
                self.step(min(done, 1 - 1 / self.total))
                done = clock.done()
                in_epoch = record.step % job.steps_per_epoch
                validating = done >= 1 or in_epoch % STEPS_BETWEEN_VALIDATIONS == 0
                if validating or record.step % STEPS_BETWEEN_READINGS == 0:
                    before, seen = seen, (float(self.loss_sum[0]), record.tokens)
                    loss = self._checked((seen[0] - before[0]) / (seen[1] - before[1]))
                    task.total = record.tokens / min(done, 1)
                    task.advance(record.tokens - task.done, loss=loss)
                record.seconds += time.monotonic() - started
                if validating:
                    self._validate()
                    seen = 0.0, record.tokens
                if stop or (self.checkpoints.due and done < 1):
                    record.elapsed = time.monotonic() - self.began
                    self.checkpoints.write(dataclasses.asdict(record), self._snapshot(), stop)
        job.ops.assign(job.parameters.values, self.best)
        return record

    def _checked(self, loss: float) -> float:
        if not loss < self.job.hopeless_loss:
            raise W2vrnnError(
                f"Training diverged by step {self.record.step:,}, with a loss of {loss:.3g}. "
                f"Lower --lr, which was {self.descent.lr:g}. No earlier model or checkpoint was replaced by it."
            )
        return loss

    def _validate(self) -> None:
        job, record = self.job, self.record
        self.optimizer.catch_up()
        entry = {
            "step": record.step,
            "epoch": record.step / job.steps_per_epoch,
            "train_loss": float(self.loss_sum[0]) / (record.tokens - record.validated_tokens),
            "valid_loss": self._checked(job.validate()),
            "seconds": time.monotonic() - self.began,
        }
        self.loss_sum.fill(0)
        record.history.append(entry)
        record.validated_tokens = record.tokens
        if record.best is entry:
            self.best = job.ops.to_host(job.parameters.values)
        job.report(entry)

    def _state(self) -> dict[str, Array]:
        own = {"weights": self.job.parameters.values, "loss_sum": self.loss_sum}
        return own | self.optimizer.state() | self.job.carried

    def _snapshot(self) -> dict[str, np.ndarray]:
        tensors = {name: self.job.ops.to_host(array) for name, array in self._state().items()}
        self._checked(0 if np.isfinite(tensors["weights"]).all() else math.nan)
        return tensors | {"best": self.best}

    def _restore(self, checkpoint: ModelFile) -> None:
        for name, array in self._state().items():
            self.job.ops.assign(array, checkpoint.tensor(name, array.shape, array.dtype.type))
        with checkpoint.reading():
            self.record = Record(**{each.name: checkpoint.metadata[each.name] for each in dataclasses.fields(Record)})
        self.best = checkpoint.tensor("best", (len(self.job.parameters.values) if self.record.history else 0,)).copy()
        self.began -= self.record.elapsed
        progress.log.info("Resuming at step %s of %s.", f"{self.record.step:,}", f"{self.total:,}")


class _Clock:
    """The share of the run that is done: of its steps, or of its time limit if that runs out sooner."""

    SETTLING_STEPS = 3  # the first steps compile, and say little about speed

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.limit = trainer, seconds(trainer.descent.time_limit) if trainer.descent.time_limit else None
        self.first_step, self.start, self.share = trainer.record.step, 0.0, trainer.record.done

    def done(self) -> float:
        trainer, record, now = self.trainer, self.trainer.record, time.monotonic()
        record.done = max(record.done, record.step / trainer.total)
        steps = record.step - self.first_step - self.SETTLING_STEPS
        if steps <= 0:
            self.start = now
        elif self.limit:
            closing = min((now - self.start) / steps * trainer.job.closing_steps, self.limit / 2)
            available = max(trainer.began + 0.98 * self.limit - closing - self.start, 1e-9)
            record.done = max(record.done, self.share + (1 - self.share) * (now - self.start) / available)
        return record.done
