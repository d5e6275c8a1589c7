"""Word embeddings and language models for your own text. Names load on first use, so importing is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from w2vrnn.classifier.model import classify as classify
    from w2vrnn.classifier.model import load_classifier as load_classifier
    from w2vrnn.classifier.numeric import load_sequence_model as load_sequence_model
    from w2vrnn.classifier.numeric import train_sequence_model as train_sequence_model
    from w2vrnn.classifier.training import train_classifier as train_classifier
    from w2vrnn.cli.output import show_progress as show_progress
    from w2vrnn.embeddings.evaluation import eval_embeddings as eval_embeddings
    from w2vrnn.embeddings.loading import load_vectors as load_vectors
    from w2vrnn.embeddings.training import train_embeddings as train_embeddings
    from w2vrnn.embeddings.vectors import WordVectors as WordVectors
    from w2vrnn.errors import SettingsError as SettingsError
    from w2vrnn.errors import W2vrnnError as W2vrnnError
    from w2vrnn.lm.evaluation import perplexity as perplexity
    from w2vrnn.lm.loading import load_lm as load_lm
    from w2vrnn.lm.sampling import predict as predict
    from w2vrnn.lm.sampling import sample as sample
    from w2vrnn.lm.sampling import samples as samples
    from w2vrnn.lm.sampling import stream_samples as stream_samples
    from w2vrnn.lm.scoring import filter_lines as filter_lines
    from w2vrnn.lm.scoring import rescore as rescore
    from w2vrnn.lm.scoring import score as score
    from w2vrnn.lm.training import train_lm as train_lm
    from w2vrnn.models import export as export
    from w2vrnn.models import info as info
    from w2vrnn.ngram.training import train_ngram as train_ngram
    from w2vrnn.seq2seq.model import compare_translations as compare_translations
    from w2vrnn.seq2seq.model import load_seq2seq as load_seq2seq
    from w2vrnn.seq2seq.model import translate as translate
    from w2vrnn.seq2seq.training import train_seq2seq as train_seq2seq
    from w2vrnn.text.counting import build_vocab as build_vocab
    from w2vrnn.text.datasets import download_dataset as download_dataset
    from w2vrnn.views.plots import plot_attention as plot_attention
    from w2vrnn.views.plots import plot_training as plot_training
    from w2vrnn.views.plots import plot_words as plot_words

__version__ = "0.1.0"

_MODULES = {
    "show_progress": "cli.output",
    "eval_embeddings": "embeddings.evaluation",
    "load_vectors": "embeddings.loading",
    "train_embeddings": "embeddings.training",
    "WordVectors": "embeddings.vectors",
    "SettingsError": "errors",
    "W2vrnnError": "errors",
    "perplexity": "lm.evaluation",
    "load_lm": "lm.loading",
    "sample": "lm.sampling",
    "stream_samples": "lm.sampling",
    "train_ngram": "ngram.training",
    "predict": "lm.sampling",
    "samples": "lm.sampling",
    "filter_lines": "lm.scoring",
    "rescore": "lm.scoring",
    "score": "lm.scoring",
    "train_lm": "lm.training",
    "export": "models",
    "info": "models",
    "plot_training": "views.plots",
    "plot_words": "views.plots",
    "classify": "classifier.model",
    "load_classifier": "classifier.model",
    "load_sequence_model": "classifier.numeric",
    "train_sequence_model": "classifier.numeric",
    "train_classifier": "classifier.training",
    "plot_attention": "views.plots",
    "compare_translations": "seq2seq.model",
    "load_seq2seq": "seq2seq.model",
    "translate": "seq2seq.model",
    "train_seq2seq": "seq2seq.training",
    "download_dataset": "text.datasets",
    "build_vocab": "text.counting",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'w2vrnn' has no attribute {name!r}")
    return getattr(importlib.import_module(f"w2vrnn.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
