"""Settings of classifiers. A default of None is filled in by the preset."""

from w2vrnn.nn.settings import EncoderSettings
from w2vrnn.settings import setting


class ClassifierSettings(EncoderSettings):
    arch: str = setting(
        "rnn", "A recurrent encoder, or the much faster bag of words and n-grams.", choices=("rnn", "bow")
    )
    embeddings: str | None = setting(
        None, "Word vectors to start from. Their words join the vocabulary.", metavar="FILE"
    )
    init_from: str | None = setting(
        None, "A language model to start from, with its tokeniser and sizes.", metavar="FILE"
    )
    label_column: str | None = setting(
        None, "Column of the labels, by name or number.", metavar="NAME", shown="the one column of labels"
    )
