# The public API. Type checkers read this file, and `__init__.py` imports each name from it on first use.

from .classifier.model import Classifier as Classifier
from .classifier.model import classify as classify
from .classifier.model import load_classifier as load_classifier
from .classifier.numeric import SequenceModel as SequenceModel
from .classifier.numeric import load_sequence_model as load_sequence_model
from .classifier.numeric import train_sequence_model as train_sequence_model
from .classifier.training import train_classifier as train_classifier
from .cli.output import show_progress as show_progress
from .embeddings.evaluation import eval_embeddings as eval_embeddings
from .embeddings.loading import load_vectors as load_vectors
from .embeddings.training import train_embeddings as train_embeddings
from .embeddings.vectors import WordVectors as WordVectors
from .errors import SettingsError as SettingsError
from .errors import W2vrnnError as W2vrnnError
from .lm.evaluation import perplexity as perplexity
from .lm.loading import load_lm as load_lm
from .lm.sampling import predict as predict
from .lm.sampling import sample as sample
from .lm.sampling import samples as samples
from .lm.sampling import stream_samples as stream_samples
from .lm.scoring import filter_lines as filter_lines
from .lm.scoring import rescore as rescore
from .lm.scoring import score as score
from .lm.training import train_lm as train_lm
from .models import export as export
from .models import info as info
from .models import load as load
from .ngram.training import train_ngram as train_ngram
from .nn.language_model import LanguageModel as LanguageModel
from .quantization.quantize import quantize as quantize
from .seq2seq.model import Seq2seq as Seq2seq
from .seq2seq.model import compare_translations as compare_translations
from .seq2seq.model import load_seq2seq as load_seq2seq
from .seq2seq.model import translate as translate
from .seq2seq.training import train_seq2seq as train_seq2seq
from .text.counting import build_vocab as build_vocab
from .text.datasets import download_dataset as download_dataset
from .views.plots import plot_attention as plot_attention
from .views.plots import plot_training as plot_training
from .views.plots import plot_words as plot_words

__version__: str
