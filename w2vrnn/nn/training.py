"""The one training loop: schedule, validation, the best weights, checkpoints and progress."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from w2vrnn import progress
from w2vrnn.compute.arrays import Array, ArrayOps, Inputs
from w2vrnn.compute.ranks import ALONE, Ranks
from w2vrnn.compute.threads import one_blas_thread
from w2vrnn.config import Amount, Count
from w2vrnn.errors import W2vrnnError
from w2vrnn.nn.clock import Clock
from w2vrnn.nn.optimizer import Optimizer, OptimizerConfig
from w2vrnn.nn.parameters import Parameters
from w2vrnn.progress import StopRequest
from w2vrnn.settings import seconds
from w2vrnn.storage.checkpoints import Checkpoints
from w2vrnn.storage.model_file import Model, ModelFile

MAY_CHANGE = "time_limit", "epoch_samples"  # between a run and its resumption
WARM_UP_STEPS = 100
STEPS_BETWEEN_VALIDATIONS = 10_000  # at most; there is also one after each epoch
STEPS_BETWEEN_READINGS = 8  # reading the loss makes the host wait for a GPU


class TrainerConfig(OptimizerConfig, frozen=True):
    precision: str
    epochs: float
    max_steps: int | None
    time_limit: str | None


@dataclass(frozen=True)
class Batch:
    inputs: Mapping[str, Any]
    """One of the networks' typed dictionaries of arrays."""
    tokens: int
    """Over all ranks, as are the `words`."""
    words: np.ndarray | None = None
    """The rows of the tables that the step uses, if not all."""


class Job(ABC):
    """What the loop needs of a model and its data."""

    ops: ArrayOps
    parameters: Parameters
    ranks: Ranks = ALONE
    steps_per_epoch: int
    tokens_per_step: int
    unit = "tokens"
    """What a batch's `tokens` count."""
    hopeless_loss: float
    """A mean loss that only a diverging run reaches."""
    holds_out = True
    """Whether `validate` reads held-out data. If none could be held out, it reads training data."""
    valid_size: int
    """How many units it reads."""
    closing_size: float = 0
    """The work that follows training, as so many units of validation. A time limit leaves room for it."""
    can_continue = False
    """Whether a new run can start from its checkpoint, as `init_from`."""
    carried: dict[str, Array]
    """State that passes from one step to the next."""

    @property
    def measure(self) -> str:
        """The history's name for the loss that `validate` gives."""
        return "valid_loss" if self.holds_out else "exact_train_loss"

    @abstractmethod
    def batch(self, step: int, done: float) -> Batch:
        """Depends only on the step's number and on the share of the run that is `done`, so that resuming is exact."""

    @abstractmethod
    def backpropagate(self, inputs: Any) -> Array:
        """Adds the gradient of the summed losses to the parameters', and returns the losses."""

    @abstractmethod
    def validate(self) -> Iterator[tuple[float, int]]:
        """The summed loss and the size of each piece of this rank's share. The first few are a fair sample."""

    @abstractmethod
    def report(self, entry: dict[str, float]) -> None:
        """Tells the user of a new entry in the history."""

    def collect(self) -> None:  # noqa: B027
        """Completes `carried` with the other ranks' parts."""


class Record(msgspec.Struct):
    """How far a run has come."""

    step: Count = 0
    done: Amount = 0.0
    """The share of the schedule."""
    tokens: Count = 0
    seconds: Amount = 0.0
    """Spent in updates."""
    elapsed: Amount = 0.0
    """Spent in all."""
    validated_tokens: Count = 0
    history: list[dict[str, int | float]] = msgspec.field(default_factory=list)

    def best(self, measure: str) -> dict[str, float]:
        return min(self.history, key=lambda entry: entry[measure])


def rate_factor(step: int, total: int, done: float) -> float:
    """Warms up, stays level until half-way, then falls linearly to zero."""
    return min((step + 1) / min(WARM_UP_STEPS, total / 10), 1, max(2 - 2 * done, 0))


class Trainer:
    def __init__(self, job: Job, config: TrainerConfig, checkpoints: Checkpoints, began: float) -> None:
        """`began` is the `time.perf_counter()` from which a time limit counts."""
        self.job, self.config, self.checkpoints, self.began = job, config, checkpoints, began
        self.total = min(max(round(config.epochs * job.steps_per_epoch), 1), config.max_steps or 2**62)
        self.optimizer = Optimizer(job.ops, job.parameters, config, job.ranks)
        self.record = Record()
        self.loss_sum = job.ops.xp.zeros(1, np.float64)  # since the last validation
        self.last_reading = 0.0, 0  # of that sum, and of the tokens
        self.best = np.zeros(0, np.float32)
        self.update = job.ops.replayed(self._update)

    def _update(self, inputs: Inputs) -> None:
        self.loss_sum += self.job.ranks.total(self.job.backpropagate(inputs).sum().astype(np.float64))
        self.optimizer.update(inputs)

    def step(self, done: float) -> None:
        record = self.record
        batch = self.job.batch(record.step, done)
        rate = self.config.lr * rate_factor(record.step, self.total, done)
        self.update({**batch.inputs, **self.optimizer.prepare(rate, batch.tokens, batch.words)})
        record.step += 1
        record.tokens += batch.tokens

    def fit(
        self,
        identity: Mapping[str, Any],
        initial_weights: Callable[[], Mapping[str, np.ndarray]],
        model: Callable[[], Model],
    ) -> Record:
        """Resumes the run that `identity` describes or starts it, and leaves the best validated weights in place."""
        job = self.job
        identity = {name: value for name, value in identity.items() if name not in MAY_CHANGE}
        if checkpoint := self.checkpoints.begin(identity, model, job.can_continue):
            self._restore(checkpoint)
            del checkpoint  # a second copy of everything
        elif job.ranks.rank == 0:
            job.parameters.assign(job.ops, initial_weights())
        if job.ranks.size > 1:
            self._follow_first_rank()
        self.began -= self.record.elapsed
        self.last_reading = 0.0, self.record.validated_tokens
        with (
            one_blas_thread(),
            np.errstate(all="ignore"),
            progress.deferred_stop() as stop,
            progress.task("Training", self.total * job.tokens_per_step, job.unit, self.record.tokens) as task,
        ):
            self._run(stop, task)
        job.ops.assign(job.parameters.values, self.best)
        return self.record

    def _run(self, stop: StopRequest, task: progress.Task) -> None:
        record = self.record
        limit = seconds(self.config.time_limit) if self.config.time_limit else None
        self.clock = Clock(self.job, limit, self.began, record.done)
        while record.done < 1 or self._owes_validation():
            if self._owes_validation():
                self._validate(stop)
            else:
                started = time.perf_counter()
                self.step(min(record.done, 1 - 1 / self.total))
                by_time = self.clock.after_step(time.perf_counter() - started)
                record.done = max(record.done, record.step / self.total, *self.job.ranks.gather(by_time))
                if record.step % STEPS_BETWEEN_READINGS == 0 or self._owes_validation():
                    self._read_loss(task)
                record.seconds += time.perf_counter() - started
            if self.checkpoints.wanted(stop):
                self._read_loss(task)
                record.elapsed = time.perf_counter() - self.began
                self.checkpoints.write(msgspec.structs.asdict(record), self._snapshot(), stop)

    def _owes_validation(self) -> bool:
        record = self.record
        in_epoch = record.step % self.job.steps_per_epoch
        in_time = record.done < self.clock.last_validation
        due = record.done >= 1 or (in_time and in_epoch % STEPS_BETWEEN_VALIDATIONS == 0)
        return due and record.tokens > record.validated_tokens

    def _read_loss(self, task: progress.Task) -> None:
        """Checks and shows the mean since the last reading."""
        record, (old_sum, old_tokens) = self.record, self.last_reading
        if record.tokens > old_tokens:
            self.last_reading = float(self.loss_sum[0]), record.tokens
            loss = self._checked((self.last_reading[0] - old_sum) / (record.tokens - old_tokens))
            task.total = record.tokens / min(record.done, 1)
            task.advance(record.tokens - task.done, loss=loss)

    def _checked(self, loss: float) -> float:
        if not loss < self.job.hopeless_loss:
            raise W2vrnnError(
                f"Training diverged by step {self.record.step:,}, with a loss of {loss:.3g}. "
                f"Lower `lr`, which was {self.config.lr:g}. No earlier model or checkpoint was replaced by it."
            )
        return loss

    def _validate(self, stop: StopRequest) -> None:
        """Gives up if `stop` asks for it; a resumed run then still owes the validation."""
        job, record, sums = self.job, self.record, np.zeros(2)
        self.optimizer.catch_up()
        for piece in job.validate():
            sums += piece
            if stop or sums[1] >= self.clock.most_to_validate:
                break
        if any(job.ranks.gather(bool(stop))):
            return
        loss, count = job.ranks.total(sums).tolist()
        entry = {
            "step": record.step,
            "epoch": record.step / job.steps_per_epoch,
            "train_loss": float(self.loss_sum[0]) / (record.tokens - record.validated_tokens),
            job.measure: self._checked(loss / count),
            "seconds": time.perf_counter() - self.began,
        }
        self.loss_sum.fill(0)
        self.last_reading = 0.0, record.tokens
        record.history.append(entry)
        record.validated_tokens = record.tokens
        if record.best(job.measure) is entry:
            self.best = job.ops.to_host(job.parameters.values)
        if record.done >= 1 or job.steps_per_epoch >= 10 or record.step % 50 < job.steps_per_epoch:
            job.report(entry)  # a tiny text has hundreds of epochs

    def _state(self) -> dict[str, Array]:
        arrays = {"weights": self.job.parameters.values, "loss_sum": self.loss_sum}
        return arrays | self.optimizer.state() | self.job.carried

    def _snapshot(self) -> dict[str, np.ndarray]:
        self.job.collect()
        tensors = {name: self.job.ops.to_host(array) for name, array in self._state().items()}
        self._checked(0 if np.isfinite(tensors["weights"]).all() else math.nan)
        return tensors | {"best": self.best}

    def _restore(self, checkpoint: ModelFile) -> None:
        for name, array in self._state().items():
            self.job.ops.assign(array, checkpoint.finite(name, array.shape, array.dtype.type))
        with checkpoint.reading():
            self.record = record = msgspec.convert(checkpoint.metadata, Record)
        is_measured = all(self.job.measure in entry for entry in record.history)
        if not (is_measured and record.done > 0 and record.seconds > 0 and record.tokens >= record.validated_tokens):
            raise checkpoint.damaged("its progress makes no sense")
        self.best = checkpoint.finite("best", (len(self.job.parameters.values) if record.history else 0,)).copy()
        progress.log.info("Resuming at step %s of %s.", f"{record.step:,}", f"{self.total:,}")

    def _follow_first_rank(self) -> None:
        ranks = self.job.ranks
        self.record, size = ranks.gather((self.record, len(self.best)))[0]
        self.best = np.resize(self.best, size)
        for array in *self._state().values(), self.best:
            ranks.broadcast(array)
