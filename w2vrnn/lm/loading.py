"""Opens a language model of any kind."""

import os
from collections.abc import Mapping
from typing import Any

from w2vrnn.compute.backends import as_asked, backend
from w2vrnn.compute.threads import thread_count
from w2vrnn.errors import SettingsError
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.ngram import arpa
from w2vrnn.ngram.model import NgramModel
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.nn.settings import Descent
from w2vrnn.settings import RunSettings, split_options
from w2vrnn.storage import model_file
from w2vrnn.storage.paths import FilePath


def load_lm(path: FilePath, *, precision: str = "float32", **options: Any) -> LanguageModel:
    """Reads a recurrent model, an n-gram model or an ARPA file. Options: `threads` and `device`."""
    split_options(options, RunSettings)
    return as_model(path, options | {"precision": precision})


def as_model(model: LanguageModel | FilePath, options: Mapping[str, Any]) -> LanguageModel:
    return as_models(model, None, options)[0]


def as_models(
    model: LanguageModel | FilePath, mix: LanguageModel | FilePath | None, options: Mapping[str, Any]
) -> tuple[LanguageModel, LanguageModel | None]:
    """Follows any `threads`, `device` and `precision` among the `options`. An open model keeps the rest."""
    asked = {name: options[name] for name in ("threads", "device", "precision") if options.get(name) is not None}
    run = RunSettings(threads=asked.get("threads"), device=asked.get("device", "cpu"))
    precision = Descent(precision=asked.get("precision", "float32")).precision

    def opened(each: LanguageModel | FilePath) -> LanguageModel:
        if isinstance(each, RecurrentModel):
            ops = as_asked(each.ops, asked)
            return each if ops is each.ops else RecurrentModel(each.codec, each.network, ops, each.details)
        if isinstance(each, NgramModel):
            return NgramModel(each.codec, each.trie, thread_count(run.threads), each.details) if run.threads else each
        if isinstance(each, LanguageModel):
            return each
        if os.path.exists(model_file.require_path(each)) and not model_file.is_model_file(each):
            return NgramModel(*arpa.read(each), thread_count(run.threads))
        file = model_file.load(each, RecurrentModel.kind, NgramModel.kind)
        if file.kind == NgramModel.kind:
            return NgramModel.restore(file, thread_count(run.threads))
        return RecurrentModel.restore(file, backend(run, precision, frozen=True))

    models = opened(model), None if mix is None else opened(mix)
    if run.device != "cpu" and not any(isinstance(each, RecurrentModel) for each in models):
        raise SettingsError("An n-gram model runs on the CPU. Leave out --device.")
    return models
