"""word2vec's epochs: progress, checkpoints, and the checks that training went well."""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from w2vrnn import progress
from w2vrnn.config import Amount, Count
from w2vrnn.embeddings.word2vec.schedule import Runner
from w2vrnn.errors import W2vrnnError
from w2vrnn.settings import CheckpointSettings
from w2vrnn.storage.checkpoints import Checkpoints
from w2vrnn.storage.model_file import ModelFile
from w2vrnn.text.vocabulary import FIRST_WORD

HOPELESS_NORM = 1e4


class Record(msgspec.Struct):
    """How far a run has come. The loss and the predictions are sums over the current epoch."""

    chunks: Count  # in an epoch
    done: Count = 0  # chunks, in all epochs
    loss: Amount = 0.0
    predictions: Count = 0
    history: list[dict[str, int | float]] = msgspec.field(default_factory=list)


class Word2Vec:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.weights, self.schedule = runner, runner.weights, runner.schedule
        self.record = Record(self.schedule.chunks)

    def train_some(self, pause: Callable[[], bool], report: Callable[[int], None]) -> None:
        """Goes on until the epoch ends or `pause` says so."""
        record = self.record
        epoch, first = divmod(record.done, record.chunks)
        totals = self.runner.run(self.schedule.plan(epoch), range(first, record.chunks), pause, report)
        record.loss += totals.loss
        record.predictions += totals.predictions
        record.done += totals.chunks

    def train(self, checkpoints: Checkpoints | None = None) -> None:
        saver = checkpoints or Checkpoints(None, CheckpointSettings())
        self.record = record = saver.ranks.gather(self.record)[0]  # only the first rank has read any checkpoint
        history, epochs, words = record.history, self.schedule.epochs, self.schedule.corpus.words
        words_in_chunk = words / record.chunks
        self.runner.start()
        with (
            progress.deferred_stop() as stop,
            progress.task("Training vectors", epochs * words, "words", record.done * words_in_chunk) as task,
        ):

            def report(turn: int) -> None:
                figures = {"loss": history[-1]["train_loss"]} if history else {}
                task.advance((len(history) * record.chunks + turn) * words_in_chunk - task.done, **figures)

            while record.done < epochs * record.chunks:
                self.train_some(lambda: bool(stop) or saver.due or self._diverged(), report)
                if self._diverged() or not math.isfinite(record.loss):
                    raise self._divergence()
                if record.done % record.chunks == 0:
                    loss = record.loss / max(record.predictions, 1)
                    history.append({"epoch": len(history) + 1, "train_loss": loss})
                    record.loss, record.predictions = 0.0, 0
                    if checkpoints:
                        progress.log.info("Epoch %d of %d: loss %.4f", len(history), epochs, loss)
                if saver.wanted(stop):
                    self._collect_checked()
                    saver.write(msgspec.structs.asdict(record), self._state(), stop)
        self._collect_checked()
        if not any(entry["train_loss"] for entry in history):
            raise W2vrnnError(
                "No two words ever shared a window, so nothing was learned. Windows stop at line ends; "
                "if lines hold several words, the text is too short for subsampling: pass `subsample=0`."
            )

    def _diverged(self) -> bool:
        return not abs(self.weights.inputs[FIRST_WORD, 0]) < HOPELESS_NORM

    def _collect_checked(self) -> None:
        self.runner.collect()
        for flat in self.weights.tables.inputs, self.weights.tables.outputs:
            if not (flat.min() > -HOPELESS_NORM and flat.max() < HOPELESS_NORM):
                raise self._divergence()

    def _divergence(self) -> W2vrnnError:
        return W2vrnnError(
            f"Training diverged. Lower `lr`, which was {self.weights.config.lr:g}. No file was replaced."
        )

    def _state(self) -> dict[str, np.ndarray]:
        return {"inputs": self.weights.inputs, "outputs": self.weights.outputs}

    def take_weights(self, checkpoint: ModelFile) -> None:
        for name, array in self._state().items():
            array[:] = checkpoint.finite(name, array.shape)

    def restore(self, checkpoint: ModelFile) -> None:
        self.take_weights(checkpoint)
        with checkpoint.reading():
            self.record = record = msgspec.convert(checkpoint.metadata, Record)
            record.done = record.done * self.schedule.chunks // record.chunks  # a GPU's chunks are shorter
        record.chunks = self.schedule.chunks
        has_losses = all("train_loss" in entry for entry in record.history)
        if not has_losses or record.done // record.chunks != len(record.history):
            raise checkpoint.damaged("its progress makes no sense")
        progress.log.info("Resuming in epoch %d.", len(record.history) + 1)
