"""The weights that training starts from: random ones, word vectors, or an earlier model."""

import dataclasses

import numpy as np

from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.settings import EmbeddingSettings
from w2vrnn.embeddings.vectors import WordVectors
from w2vrnn.embeddings.word2vec.training import Word2Vec
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.lm import recurrent
from w2vrnn.lm.network import Network
from w2vrnn.lm.presets import Plan
from w2vrnn.lm.settings import Architecture, Recipe
from w2vrnn.progress import log
from w2vrnn.settings import RunSettings, inherit, seconds
from w2vrnn.storage import model_file
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import Corpus
from w2vrnn.text.prepare import Base, if_agreed
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.vocabulary import FIRST_WORD, UNK, Vocabulary

DEVIATION = 0.1
WARM_START_TOKENS = range(100_000, 5_000_000)  # with less, the vectors are noise; with more, training soon catches up
WARM_START_TOKENS_PER_SECOND = 50_000  # of a time limit, of which a laptop then spends at most a quarter


class Start:
    """Opens the files that the recipe names, and fixes the part of the architecture that follows from them."""

    def __init__(self, architecture: Architecture, recipe: Recipe) -> None:
        self.architecture = architecture
        self.vectors = load_vectors(recipe.vector_file) if recipe.vector_file else None
        self.codec: Codec | None = None
        self.weights: dict[str, np.ndarray] = {}
        self.independent_lines = False
        if self.vectors and recipe.init_from:
            raise SettingsError("Give --embeddings FILE or --init-from, not both.")
        if self.vectors:
            self.architecture = inherit(self.architecture, {"dim": self.vectors.dim}, recipe.embeddings)
        if recipe.init_from:
            file = model_file.load(recipe.init_from, recurrent.RecurrentModel.kind)
            self.architecture = inherit(self.architecture, vars(file.settings(Architecture)), recipe.init_from)
            self.codec = Codec.restore(file)
            self.weights = recurrent.read_weights(file, self.codec)
            self.independent_lines = recurrent.has_independent_lines(file.details())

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

    def initial_weights(self, network: Network, corpus: Corpus, plan: Plan, run: RunSettings) -> dict[str, np.ndarray]:
        weights = network.initial_weights(np.random.default_rng(run.seed), corpus.counts)
        vocabulary = corpus.codec.vocabulary
        if self.codec:
            rows = [vocabulary.index[word] for word in self.codec.vocabulary.words]
            for name, old in self.weights.items():
                if network.parameters.named[name].table:
                    # A new word starts as a typical rare one.
                    weights[name] = weights[name] * (0.1 if old.ndim == 2 else 0) + old[len(old) // 2 :].mean(axis=0)
                    weights[name][rows] = old
                else:
                    weights[name] = old
        elif self.vectors:
            copy_vectors(self.vectors, corpus.codec, corpus.counts, weights["embedding"])
        elif _gains_from_skip_gram(corpus, plan):
            log.info("Training skip-gram vectors to start from.")
            settings = EmbeddingSettings(dim=network.architecture.dim, window=2, epochs=5, lr=0.05, subsample=1e-3)
            # One thread, or the run would not repeat exactly.
            trainer = Word2Vec(corpus, settings, RunSettings(threads=1, seed=run.seed))
            trainer.train()
            weights["embedding"][FIRST_WORD:] = _standardised(trainer.word_vectors()[FIRST_WORD:])
        return weights


def _gains_from_skip_gram(corpus: Corpus, plan: Plan) -> bool:
    limit = plan.descent.time_limit
    in_time = not limit or len(corpus.ids) < WARM_START_TOKENS_PER_SECOND * seconds(limit)
    suits = len(corpus.ids) in WARM_START_TOKENS and len(corpus.counts) > 3000
    return plan.recipe.embeddings == "auto" and suits and in_time


def copy_vectors(
    vectors: WordVectors, codec: Codec, counts: np.ndarray, table: np.ndarray, deviation: float = DEVIATION
) -> None:
    words = codec.vocabulary.words
    found = {row: vector for row in range(FIRST_WORD, len(words)) if (vector := vectors.get(words[row])) is not None}
    coverage = counts[list(found)].sum() / counts[FIRST_WORD:].sum()
    if not coverage >= 0.5:
        raise W2vrnnError(
            f"The vectors cover only {coverage:.0%} of the text. They may be of "
            "another language or case, or of words "
            f"where this model has the {codec.tokenizer.name} tokeniser. Set "
            "--tokenizer, or leave out --embeddings."
        )
    log.info("Starting from %s given vectors, which cover %.1f%% of the text.", f"{len(found):,}", 100 * coverage)
    table[list(found)] = _standardised(np.array(list(found.values())), deviation)


def _standardised(vectors: np.ndarray, deviation: float = DEVIATION) -> np.ndarray:
    centred = vectors - vectors.mean(axis=0)
    return centred * (deviation / max(centred.std(), 1e-12))
