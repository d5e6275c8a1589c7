"""Where a training run is saved: its checkpoint, which lies beside its output until the run has ended.

A checkpoint holds the trainer's state, and the model as it then was, so that it opens as a model too.
"""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from w2vrnn.compute.ranks import ALONE, Ranks
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.progress import StopRequest, deferred_stop, log
from w2vrnn.settings import CheckpointSettings, seconds
from w2vrnn.storage import model_file, outputs, tensor_file
from w2vrnn.storage.atomic import WriteError
from w2vrnn.storage.model_file import Model, ModelFile
from w2vrnn.storage.paths import FilePath


def without_vocabulary(path: FilePath) -> ModelFile | None:
    """The file, if it is a checkpoint of release 0.1. Its vocabulary must be made again, by that release's rules."""
    if not tensor_file.is_tensor_file(path):
        return None
    file = model_file.open_file(path)
    if file.kind != model_file.CHECKPOINT or "model" in file.metadata:
        return None
    return model_file.open_file(path, mapped=False)  # the new run may replace it


def does_not_fit(path: FilePath) -> W2vrnnError:
    return W2vrnnError(
        f"{path} is a checkpoint of release 0.1, which holds no vocabulary, and the one made now does not fit it. "
        "Give that run's text, `tokenizer`, `min_count` and `max_vocab`; or finish the run with that release."
    )


class Checkpoints:
    """With no `output`, nothing is written. Of several `ranks`, only the first reads and writes."""

    def __init__(self, output: FilePath | None, settings: CheckpointSettings, ranks: Ranks = ALONE) -> None:
        self.ranks = ranks
        self.output = None if ranks.rank else output
        self.path = outputs.checkpoint_path(self.output) if self.output else None
        self.interval = seconds(settings.checkpoint_every)
        self.resume = settings.resume and not ranks.rank
        self.ours = False  # another run's checkpoint is never replaced without a backup, or removed
        self.identity: dict[str, Any] = {}
        self.written = time.perf_counter()
        self.has_failed = False
        if self.resume and not (self.path and self.path.exists()):
            raise W2vrnnError(
                f"There is no checkpoint at {self.path} to resume. Name the first run's output with `output`."
            )

    def begin(self, identity: Mapping[str, Any], model: Callable[[], Model], can_continue: bool) -> ModelFile | None:
        """Notes the corpus and settings that define the run. If it resumes, returns a checkpoint that has the same.

        `model` gives the model so far. `can_continue` says whether the trainer takes its own models as `init_from`.
        """
        self.model = model
        self.identity = json.loads(json.dumps(identity))
        if changes := self._differences(
            self.ranks.gather(self.identity)[0], "{name} is {ours} here and {theirs} there"
        ):
            raise W2vrnnError(f"This rank differs from rank 0: {changes}. Give all the same files and options.")
        if not (self.resume and self.path):
            return None
        file = model_file.open_file(self.path, mapped=False)
        with file.reading():
            changes = self._differences(file.metadata["identity"], "{name} was {theirs} and is now {ours}")
        if changes:
            remedy = "Repeat the first run's files and settings."
            if "model" not in file.metadata:
                remedy += (
                    " If they are the same, release 0.1 read or held out the data otherwise, and can finish the run."
                )
            if can_continue:
                remedy += f" Or leave out `resume`, and start from its weights with `init_from={str(self.path)!r}`."
            raise SettingsError(f"Cannot resume: {changes}. The checkpoint is kept. {remedy}")
        self.ours = True
        return file

    def _differences(self, other: Mapping[str, Any], template: str) -> str:
        return "; ".join(
            template.format(name=name.replace("_", " "), ours=value, theirs=other.get(name))
            for name, value in self.identity.items()
            if other.get(name) != value
        )

    @property
    def due(self) -> bool:
        return self.path is not None and time.perf_counter() - self.written >= self.interval

    def wanted(self, stop: StopRequest) -> bool:
        """Whether to `write` now. A signal that reached one rank is passed to all."""
        signals, due = zip(*self.ranks.gather((stop.signal_number, self.due)))
        if any(signals):
            stop.signal_number = max(signals)
        return any(signals) or any(due)

    def write(self, metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray], stop: StopRequest) -> None:
        """Also ends the run, if `stop` asks for it."""
        advice = self._saved(self.path, metadata, tensors) if self.path else ""
        if any(self.ranks.gather(bool(stop))):
            raise stop.error("Stopped." + advice)

    def _saved(self, path: FilePath, metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> str:
        """Returns what to tell a user who stops now. A failure does not end the run: the model may yet fit."""
        model = self.model()
        description, weights = model.stored()
        state = {"identity": self.identity, **metadata}, dict(tensors)
        stored = model_file.nested("model", ({"kind": model.kind} | description, weights), state)
        try:
            model_file.save(path, model_file.CHECKPOINT, *stored, self.ours)
        except WriteError as error:
            if not self.has_failed:
                log.warning("%s Training goes on without a new checkpoint.", error)
            self.has_failed = True
            earlier = f" {path} holds earlier progress, for `resume`." if self.ours else ""
            return f" No checkpoint could be written now.{earlier}"
        finally:
            self.written = time.perf_counter()
        self.ours = True
        return f" Progress is in {path}: run it again with `resume=True` to go on."

    def finish(self, save: Callable[[FilePath, bool], None], overwrite: bool) -> None:
        """Saves the model in place of the checkpoint. Ctrl-C waits for that."""
        if self.output and self.path:
            with deferred_stop(f"Stopped, after the model was saved as {self.output}."):
                outputs.save_finished(save, self.output, overwrite)
                if self.ours:
                    self.path.unlink(missing_ok=True)
