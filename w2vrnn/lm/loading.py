"""Opens a language model of any kind."""

import os

from w2vrnn.compute.threads import thread_count
from w2vrnn.errors import SettingsError
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.settings import UseSettings, documented
from w2vrnn.storage import model_file, tensor_file
from w2vrnn.storage.paths import FilePath


@documented(UseSettings)
def load_lm(
    path: FilePath, *, threads: int | None = None, device: str | None = None, precision: str | None = None
) -> LanguageModel:
    """Reads a recurrent model, an n-gram model or an ARPA file."""
    return as_models(path, None, UseSettings.take(locals()))[0]


def as_models(
    model: LanguageModel | FilePath, mix: LanguageModel | FilePath | None, use: UseSettings
) -> tuple[LanguageModel, LanguageModel | None]:
    models = _opened(model, use), None if mix is None else _opened(mix, use)
    if use.device == "cuda" and not any(isinstance(each, RecurrentModel) for each in models):
        raise SettingsError("An n-gram model runs on the CPU. Leave out `device`.")
    return models


def _opened(model: LanguageModel | FilePath, use: UseSettings) -> LanguageModel:
    """Each kind is imported on demand, which a short command notices."""
    if isinstance(model, LanguageModel):
        return model.used_with(use)
    if os.path.exists(model_file.require_path(model)) and not tensor_file.is_tensor_file(model):
        from w2vrnn.ngram import arpa
        from w2vrnn.ngram.model import NgramModel

        return NgramModel(*arpa.read(model), thread_count(use.threads))
    file = model_file.load(model, RecurrentModel.kind, "ngram")
    if file.kind == RecurrentModel.kind:
        return RecurrentModel.restore(file, use)
    from w2vrnn.ngram.model import NgramModel

    return NgramModel.restore(file, thread_count(use.threads))
