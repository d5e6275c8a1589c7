"""Opens a language model of any kind."""

import os
from typing import Any

from w2vrnn import storage
from w2vrnn.compute.backends import backend
from w2vrnn.compute.threads import available_cores
from w2vrnn.drafts import FilePath
from w2vrnn.lm import arpa, ngram, recurrent
from w2vrnn.lm.model import LanguageModel
from w2vrnn.nn.settings import Descent
from w2vrnn.settings import RunSettings, split_options


def load_lm(path: FilePath, *, precision: str = "float32", **options: Any) -> LanguageModel:
    """Reads a recurrent model, an n-gram model or an ARPA file. Options: `threads` and `device`."""
    (run,) = split_options(options, RunSettings)
    return as_model(path, run, precision)


def as_model(model: LanguageModel | FilePath, run: RunSettings, precision: str = "float32") -> LanguageModel:
    """A model that is already open keeps its own threads, device and precision."""
    if isinstance(model, LanguageModel):
        return model
    threads = run.threads or available_cores()
    if os.path.exists(storage.require_path(model)) and not storage.is_model_file(model):
        return ngram.NgramModel(*arpa.read(model), threads)
    file = storage.load(model, recurrent.KIND, ngram.KIND)
    if file.kind == ngram.KIND:
        return ngram.NgramModel.restore(file, threads)
    return recurrent.RecurrentModel.restore(file, backend(run, Descent(precision=precision).precision, frozen=True))
