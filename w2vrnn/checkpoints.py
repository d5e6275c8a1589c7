"""A training run's checkpoint, which lies beside its output until the run has ended."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from w2vrnn import storage
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.progress import StopRequest
from w2vrnn.settings import CheckpointSettings, seconds
from w2vrnn.storage import FilePath, ModelFile


class Checkpoints:
    """With no `output`, nothing is written. Creating one checks, before any long work, that the run can be saved."""

    def __init__(self, output: FilePath | None, settings: CheckpointSettings) -> None:
        self.path = Path(f"{os.fspath(output)}.checkpoint") if output else None
        self.interval, self.resume = seconds(settings.checkpoint_every), settings.resume
        self.ours = False  # another run's checkpoint is never replaced without a backup, or removed
        self.identity: dict[str, Any] = {}
        self.written = time.monotonic()
        if output:
            storage.check_writable(output)
        if self.resume and not (self.path and self.path.exists()):
            raise W2vrnnError(f"There is no checkpoint at {self.path} to resume. Name the first run's output with -o.")

    def begin(self, identity: Mapping[str, Any]) -> ModelFile | None:
        """Notes the corpus and settings that define the run. If it resumes, returns a checkpoint that has the same."""
        self.identity = json.loads(json.dumps(identity))
        if not (self.resume and self.path):
            return None
        file = storage.load(self.path, "checkpoint")
        with file.reading():
            saved = file.metadata["identity"]
            changes = [
                f"{name.replace('_', '-')} was {saved.get(name)} and is now {value}"
                for name, value in self.identity.items()
                if saved.get(name) != value
            ]
        if changes:
            raise SettingsError(f"Cannot resume: {'; '.join(changes)}. Repeat the first command, with --resume added.")
        self.ours = True
        return file

    @property
    def due(self) -> bool:
        return self.path is not None and time.monotonic() - self.written >= self.interval

    def write(self, metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray], stop: StopRequest) -> None:
        """Also ends the run, if `stop` asks for it."""
        if self.path:
            storage.save(self.path, "checkpoint", {"identity": self.identity, **metadata}, tensors, self.ours)
            self.ours, self.written = True, time.monotonic()
        if stop:
            advice = f" Progress is in {self.path}: repeat the command with --resume to go on." if self.path else ""
            raise stop.error("Stopped." + advice)

    def remove(self) -> None:
        if self.path and self.ours:
            self.path.unlink(missing_ok=True)
