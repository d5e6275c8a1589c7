"""Where a training run is saved: its checkpoint, which lies beside its output until the run has ended."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from w2vrnn.compute.ranks import ALONE, Ranks
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.progress import StopRequest, deferred_stop, log
from w2vrnn.settings import CheckpointSettings, seconds
from w2vrnn.storage import model_file, outputs
from w2vrnn.storage.atomic import WriteError
from w2vrnn.storage.model_file import ModelFile
from w2vrnn.storage.paths import FilePath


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
            raise W2vrnnError(f"There is no checkpoint at {self.path} to resume. Name the first run's output with -o.")

    def begin(self, identity: Mapping[str, Any]) -> ModelFile | None:
        """Notes the corpus and settings that define the run. If it resumes, returns a checkpoint that has the same."""
        self.identity = json.loads(json.dumps(identity))
        if changes := self._differences(
            self.ranks.gather(self.identity)[0], "{name} is {ours} here and {theirs} there"
        ):
            raise W2vrnnError(f"This rank differs from rank 0: {changes}. Give all the same files and options.")
        if not (self.resume and self.path):
            return None
        file = model_file.load(self.path, "checkpoint", mapped=False)
        with file.reading():
            changes = self._differences(file.metadata["identity"], "{name} was {theirs} and is now {ours}")
        if changes:
            raise SettingsError(f"Cannot resume: {changes}. Repeat the first command, with --resume added.")
        self.ours = True
        return file

    def _differences(self, other: Mapping[str, Any], template: str) -> str:
        return "; ".join(
            template.format(name=name.replace("_", "-"), ours=value, theirs=other.get(name))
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
        try:
            model_file.save(path, "checkpoint", {"identity": self.identity, **metadata}, tensors, self.ours)
        except WriteError as error:
            if not self.has_failed:
                log.warning("%s Training goes on without a new checkpoint.", error)
            self.has_failed = True
            earlier = f" {path} holds earlier progress, for --resume." if self.ours else ""
            return f" No checkpoint could be written now.{earlier}"
        finally:
            self.written = time.perf_counter()
        self.ours = True
        return f" Progress is in {path}: repeat the command with --resume to go on."

    def finish(self, save: Callable[[FilePath, bool], None], overwrite: bool) -> None:
        """Saves the model in place of the checkpoint. Ctrl-C waits for that."""
        if self.output and self.path:
            with deferred_stop(f"Stopped, after the model was saved as {self.output}."):
                outputs.save_finished(save, self.output, overwrite)
                if self.ours:
                    self.path.unlink(missing_ok=True)
