"""Opens a language model of any kind."""

from typing import Any

from w2vrnn import storage
from w2vrnn.compute.backends import backend
from w2vrnn.lm import recurrent
from w2vrnn.lm.model import LanguageModel
from w2vrnn.settings import RunSettings, split_options
from w2vrnn.storage import FilePath


def load_lm(path: FilePath, **options: Any) -> LanguageModel:
    """Options: `threads` and `device`."""
    return as_model(path, *split_options(options, RunSettings))


def as_model(model: LanguageModel | FilePath, run: RunSettings) -> LanguageModel:
    if isinstance(model, LanguageModel):
        return model
    return recurrent.RecurrentModel.restore(storage.load(model, recurrent.KIND), backend(run, frozen=True))
