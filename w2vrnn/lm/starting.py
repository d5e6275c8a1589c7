"""The weights that training starts from: random ones, word vectors, or an earlier model."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.vectors import WordVectors
from w2vrnn.embeddings.word2vec.threads import Threads
from w2vrnn.embeddings.word2vec.training import Word2Vec
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.lm.network import LanguageConfig, LanguageNetwork
from w2vrnn.lm.presets import Plan
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.lm.settings import TrainingSettings
from w2vrnn.progress import log
from w2vrnn.settings import Settings, inherit, seconds
from w2vrnn.storage import checkpoints, model_file
from w2vrnn.text import purposes
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import Corpus
from w2vrnn.text.prepare import Base, if_agreed
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.vocabulary import FIRST_WORD, UNK, Vocabulary

WORD_TABLES = "embedding", "output", "output_bias"  # a row for each word
STD = 0.1  # of embeddings
WARM_START_TOKENS = range(100_000, 5_000_000)  # with less, the vectors are noise; with more, training soon catches up
WARM_START_TOKENS_PER_SECOND = 50_000  # of a time limit, of which a laptop then spends at most a quarter


class Start:
    """The word vectors or the language model, if either is given, that a language model or a classifier starts from."""

    def __init__(self, embeddings: str | None, init_from: str | None) -> None:
        if embeddings and init_from:
            raise SettingsError("Give `embeddings` or `init_from`, not both.")
        self.path = embeddings or init_from
        self.vectors = load_vectors(embeddings) if embeddings else None
        self.codec: Codec | None = None
        self.config: LanguageConfig | None = None
        self.weights: dict[str, np.ndarray] = {}
        if init_from:
            file = model_file.load(init_from, RecurrentModel.kind)
            self.codec, self.config = Codec.restore(file), file.config(LanguageConfig)
            weights = LanguageNetwork(self.config, len(self.codec.vocabulary)).parameters.read(file)
            self.weights = {name: np.array(array) for name, array in weights.items()}  # the file may be replaced

    def with_sizes[Filled: Settings](self, settings: Filled) -> Filled:
        """The settings, with those of a network that follow from the file."""
        sizes = self.config.as_dict() if self.config else {"dim": self.vectors.dim} if self.vectors else {}
        return inherit(settings, {name: sizes[name] for name in vars(settings) if name in sizes}, str(self.path))

    def copy_into(
        self, weights: dict[str, np.ndarray], names: Iterable[str], codec: Codec, counts: np.ndarray, std: float = STD
    ) -> None:
        """Copies the vectors, scaled to `std`, or the earlier model's weights of these `names`."""
        if self.vectors:
            _copy_vectors(self.vectors, codec, counts, weights["embedding"], std)
        if not self.codec:
            return
        rows = [codec.vocabulary.index[word] for word in self.codec.vocabulary.words]
        for name in names:
            old = self.weights[name]
            if name in WORD_TABLES:  # a new word starts as a typical rare one
                noise = 0.1 * weights[name] if old.ndim == 2 else np.zeros_like(weights[name])
                weights[name] = noise + old[len(old) // 2 :].mean(axis=0)
                weights[name][rows] = old
            else:
                weights[name] = old


class LanguageModelStart(Start):
    """A language model can also start from skip-gram vectors of its own text, or from a checkpoint of release 0.1."""

    def __init__(self, training: TrainingSettings) -> None:
        self.may_train_vectors = training.embeddings == "auto"
        self.purpose = purposes.LANGUAGE_MODEL
        self.flat_weights: np.ndarray | None = None
        file = checkpoints.without_vocabulary(training.init_from) if training.init_from else None
        if file is None or training.vector_file:
            super().__init__(training.vector_file, training.init_from)
            return
        super().__init__(None, None)
        with file.reading():
            if "bptt" not in file.metadata["identity"]:
                raise W2vrnnError(f"{file.path} is not a language model's checkpoint.")
            self.path, self.config = training.init_from, LanguageConfig.take(file.metadata["identity"])
        self.purpose = dataclasses.replace(self.purpose, word_rules=1)
        self.words = len(file.tensor("row_clocks", (None, 2), np.float64))
        self.flat_weights = file.weights("weights", (None,)).copy()

    def base(self, text: TextSettings) -> Base | None:
        """Vectors of characters, pieces or morphemes bring their tokeniser. Those of words keep `auto` to words."""
        if self.codec:
            return self.codec.tokenizer, self.codec.vocabulary.words
        if not self.vectors:
            return None
        tokenizer = self.vectors.trained_tokenizer
        return (if_agreed(tokenizer, text) if tokenizer and tokenizer.name not in ("word", "space") else None), []

    def with_earlier_unknowns(self, codec: Codec) -> Codec:
        """`<unk>` is still the class that the earlier model learned, even if the new text has no unknown word."""
        if not self.codec:
            return codec
        counts = codec.vocabulary.counts.copy()
        counts[UNK] += self.codec.vocabulary.counts[UNK]
        return dataclasses.replace(codec, vocabulary=Vocabulary(codec.vocabulary.words, counts))

    def initial_weights(self, network: LanguageNetwork, corpus: Corpus, plan: Plan, seed: int) -> dict[str, np.ndarray]:
        if self.flat_weights is not None:
            if (self.words, len(self.flat_weights)) != (len(corpus.counts), len(network.parameters.values)):
                raise checkpoints.does_not_fit(str(self.path))
            return {name: parameter.view(self.flat_weights) for name, parameter in network.parameters.named.items()}
        weights = network.initial_weights(np.random.default_rng(seed), corpus.counts)
        if self.path:
            self.copy_into(weights, self.weights, corpus.codec, corpus.counts)
        elif self.may_train_vectors and _gains_from_skip_gram(corpus, plan.trainer.time_limit):
            log.info("Training skip-gram vectors to start from.")
            config = EmbeddingConfig(dim=network.config.dim, window=2, epochs=5, lr=0.05, subsample=1e-3)
            # One thread, or the run would not repeat exactly.
            trainer = Word2Vec(Threads(corpus, config, seed, threads=1))
            trainer.train()
            weights["embedding"][FIRST_WORD:] = _standardised(trainer.weights.word_vectors()[FIRST_WORD:], STD)
        return weights


def _gains_from_skip_gram(corpus: Corpus, time_limit: str | None) -> bool:
    in_time = not time_limit or len(corpus.ids) < WARM_START_TOKENS_PER_SECOND * seconds(time_limit)
    return len(corpus.ids) in WARM_START_TOKENS and len(corpus.counts) > 3000 and in_time


def _copy_vectors(vectors: WordVectors, codec: Codec, counts: np.ndarray, table: np.ndarray, std: float) -> None:
    vectors.verify()
    words = codec.vocabulary.words
    found = {row: vector for row in range(FIRST_WORD, len(words)) if (vector := vectors.get(words[row])) is not None}
    coverage = counts[list(found)].sum() / counts[FIRST_WORD:].sum()
    if not coverage >= 0.5:
        raise W2vrnnError(
            f"The vectors cover only {coverage:.0%} of the text. They may be of another language or case, or of words "
            f"where this model has the {codec.tokenizer.name} tokeniser. Set `tokenizer`, or leave out `embeddings`."
        )
    log.info("Starting from %s given vectors, which cover %.1f%% of the text.", f"{len(found):,}", 100 * coverage)
    table[list(found)] = _standardised(np.array(list(found.values())), std)


def _standardised(vectors: np.ndarray, std: float) -> np.ndarray:
    centred = vectors - vectors.mean(axis=0)
    return centred * (std / max(centred.std(), 1e-12))
