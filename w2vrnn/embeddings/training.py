"""From text to saved word vectors."""

import dataclasses
import time
from typing import Any

import numpy as np

from w2vrnn.compute.gpu import load_cupy
from w2vrnn.compute.ranks import ALONE, Ranks, joined
from w2vrnn.embeddings import subwords
from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.phrases import join_phrases
from w2vrnn.embeddings.settings import EmbeddingSettings, ngram_lengths
from w2vrnn.embeddings.svd import count_vectors
from w2vrnn.embeddings.vectors import WordVectors
from w2vrnn.embeddings.word2vec.distributed import Distributed
from w2vrnn.embeddings.word2vec.schedule import Runner
from w2vrnn.embeddings.word2vec.threads import Threads
from w2vrnn.embeddings.word2vec.training import Word2Vec
from w2vrnn.embeddings.word2vec.weights import Weights
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.settings import (
    CheckpointSettings,
    ClusterSettings,
    OutputSettings,
    RunSettings,
    documented,
    fill,
    inherit,
)
from w2vrnn.storage import outputs
from w2vrnn.storage.checkpoints import Checkpoints, does_not_fit, without_vocabulary
from w2vrnn.storage.model_file import ModelFile
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets, prepare, purposes
from w2vrnn.text.corpus import Corpus
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import Columns, TextSettings
from w2vrnn.text.vocabulary import FIRST_WORD

WORDS_TO_READ = 170_000_000  # over all epochs


def _defaults(settings: EmbeddingSettings, corpus: Corpus) -> dict[str, Any]:
    words, size = corpus.words, np.count_nonzero(corpus.counts)
    return {
        "phrases": False,
        "center": True,
        "dim": 128 if words > 500_000 else 64,
        "subsample": 1e-4 if words > 5_000_000 else 1e-3 if size > 200 else 0,
        "epochs": min(max(round(WORDS_TO_READ / words), 3), 20 if words < 1_000_000 else 10),
        "lr": 0.025 if settings.arch == "skipgram" and settings.loss != "ns" else 0.05,
        "subwords": "3-6" if corpus.wants_subwords and settings.arch != "svd" else "none",
    }


def _inherit(settings: EmbeddingSettings, earlier: WordVectors) -> EmbeddingSettings:
    lengths = earlier.subwords and earlier.subwords.lengths
    values = {"subwords": f"{lengths[0]}-{lengths[-1]}" if lengths else "none", "center": "mean" in earlier.extras}
    settings = fill(settings, values | {"phrases": earlier.phrases})
    return inherit(settings, {"dim": earlier.dim}, str(settings.init_from))


def _earlier(settings: EmbeddingSettings) -> tuple[WordVectors | ModelFile | None, EmbeddingSettings]:
    """The vectors to start from, or a checkpoint of release 0.1; and the settings that follow."""
    if not settings.init_from:
        return None, settings
    if file := without_vocabulary(settings.init_from):
        with file.reading():
            if "window" not in file.metadata["identity"]:
                raise W2vrnnError(f"{file.path} is not a checkpoint of word vectors.")
            fixed = {name: file.metadata["identity"][name] for name in ("dim", "subwords", "phrases")}
            loss = file.metadata["identity"]["loss"]
        return file, dataclasses.replace(inherit(settings, fixed, settings.init_from), loss=loss)
    earlier = load_vectors(settings.init_from)
    earlier.verify()
    return earlier, _inherit(settings, earlier)


def _continue_from(earlier: WordVectors, weights: Weights, corpus: Corpus) -> None:
    """Sets the weights so that every earlier word starts with its earlier vector."""
    index = corpus.codec.vocabulary.index
    rows = np.array([index[word] for word in earlier.words])
    if earlier.subwords:
        present, places = subwords.look_up(earlier.subwords.hashes, weights.hashes)
        weights.inputs[weights.words :][present] = earlier.subwords.vectors[places]
    weights.inputs[rows] = 0
    members = np.diff(weights.tables.member_starts)[rows, None]
    weights.inputs[rows] = members * (earlier.vectors + earlier.extras.get("mean", 0) - weights.word_vectors()[rows])
    if "outputs" in earlier.extras and weights.config.loss != "hs":
        weights.outputs[rows] = earlier.extras["outputs"]


def runner(corpus: Corpus, config: EmbeddingConfig, run: RunSettings, ranks: Ranks = ALONE) -> Runner:
    if ranks.size > 1:
        return Distributed(corpus, config, run.seed, run.threads, ranks)
    if run.device == "cpu":
        return Threads(corpus, config, run.seed, run.threads)
    from w2vrnn.embeddings.word2vec.gpu import Gpu

    return Gpu(corpus, config, run.seed)


def _read(
    corpus: Source | None, text: TextSettings, settings: EmbeddingSettings, earlier: WordVectors | ModelFile | None
) -> Corpus:
    splits = datasets.resolve(corpus, text)
    text, base, purpose = splits.settings, None, purposes.EMBEDDINGS
    if isinstance(earlier, ModelFile):
        purpose = dataclasses.replace(purpose, word_rules=1)
    elif earlier:
        text = fill(text, {"lowercase": earlier.tokenizer.lowercase})
        base = earlier.trained_tokenizer, earlier.words
    if ngram_lengths(settings.subwords):
        purpose = dataclasses.replace(purpose, subwords=True)
    elif settings.subwords or settings.arch == "svd":
        purpose = dataclasses.replace(purpose, subwords=False, unknown_limit=1)
    encoded = prepare.prepare(splits.train, text, purpose, base)
    if np.count_nonzero(encoded.counts[FIRST_WORD:]) < 2:
        raise W2vrnnError(
            "Word vectors need at least two different words, and the vocabulary has one or none "
            f"(the highest count is {encoded.counts[FIRST_WORD:].max(initial=0)}). Lower `min_count`, or add text."
        )
    return encoded


class _Run:
    """One run of training, on a corpus that has been read."""

    def __init__(self, corpus: Corpus, settings: EmbeddingSettings, seed: int) -> None:
        self.corpus, self.seed = corpus, seed
        self.settings = vars(fill(settings, _defaults(settings, corpus)))
        self.config = EmbeddingConfig.take(self.settings)
        self.counts = corpus.counts.copy()
        self.trainer: Word2Vec | None = None

    def train(self, runner: Runner, earlier: WordVectors | ModelFile | None, checkpoints: Checkpoints) -> None:
        self.trainer = trainer = Word2Vec(runner)
        if isinstance(earlier, WordVectors) and "counts" in earlier.extras:
            index = self.corpus.codec.vocabulary.index
            self.counts[[index[word] for word in earlier.words]] += earlier.extras["counts"]
        identity = {"corpus": self.corpus.fingerprint(), "seed": self.seed} | self.settings
        if checkpoint := checkpoints.begin(identity, self.vectors, can_continue=True):
            trainer.restore(checkpoint)
            del checkpoint  # a second copy of the weights
        elif isinstance(earlier, WordVectors):
            _continue_from(earlier, trainer.weights, self.corpus)
        elif earlier:
            if earlier.metadata["identity"].get("corpus") != identity["corpus"]:
                raise does_not_fit(earlier.path)
            trainer.take_weights(earlier)
        trainer.train(checkpoints)

    def vectors(self) -> WordVectors:
        """Those trained so far, or else count-based ones, most frequent word first."""
        config, codec = self.config, self.corpus.codec
        order = FIRST_WORD + np.argsort(-self.counts[FIRST_WORD:], kind="stable")
        extras, ngrams, history = {"counts": self.counts[order]}, None, []
        if self.trainer:
            weights, history = self.trainer.weights, self.trainer.record.history
            vectors = weights.word_vectors()[order]
            if config.loss != "hs":
                extras["outputs"] = weights.outputs[order]
            if len(weights.hashes):
                ngrams = subwords.Subwords(config.ngram_lengths, weights.hashes, weights.inputs[weights.words :])
        else:
            vectors = count_vectors(self.corpus, config, self.seed)[order]
        if config.center:
            extras["mean"] = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
            vectors -= extras["mean"]
        return WordVectors(
            [codec.vocabulary.words[n] for n in order.tolist()],
            vectors,
            codec.tokenizer,
            subwords=ngrams,
            phrases=config.phrases,
            details={"settings": self.settings, "history": history},
            extras=extras,
            knows_tokenizer=True,
        )


@documented(
    EmbeddingSettings,
    CheckpointSettings,
    OutputSettings,
    TextSettings,
    RunSettings,
    ClusterSettings,
    shown=purposes.EMBEDDINGS.shown(),
)
def train_embeddings(
    corpus: Source | None = None,
    output: FilePath | None = None,
    *,
    arch: str = EmbeddingSettings.arch,
    loss: str = EmbeddingSettings.loss,
    dim: int | None = None,
    window: int = EmbeddingSettings.window,
    negatives: int = EmbeddingSettings.negatives,
    noise_power: float = EmbeddingSettings.noise_power,
    subsample: float | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    subwords: str | None = None,
    phrases: bool | None = None,
    center: bool | None = None,
    init_from: FilePath | None = None,
    checkpoint_every: str = CheckpointSettings.checkpoint_every,
    resume: bool = CheckpointSettings.resume,
    overwrite: bool = OutputSettings.overwrite,
    encoding: str = TextSettings.encoding,
    text_column: Columns | None = None,
    dataset: str | None = None,
    tokenizer: str = TextSettings.tokenizer,
    lowercase: bool | None = None,
    unit: str = TextSettings.unit,
    keep_blank_lines: bool = TextSettings.keep_blank_lines,
    min_count: int | None = None,
    max_vocab: int | None = None,
    vocab: FilePath | None = None,
    threads: int | None = None,
    seed: int = RunSettings.seed,
    device: str = RunSettings.device,
    distributed: bool = ClusterSettings.distributed,
) -> WordVectors:
    """Trains word vectors, and saves them to `output` if that is given.

    `corpus` is a path, or an iterable of `Path`s, lines or token lists.
    """
    arguments, began = locals(), time.perf_counter()
    settings, text = EmbeddingSettings.take(arguments), TextSettings.take(arguments)
    saving, run = CheckpointSettings.take(arguments), RunSettings.take(arguments)
    if arch == "svd" and (device != "cpu" or resume or distributed):
        raise SettingsError("`arch='svd'` runs on one CPU, in one go. Leave out `device`, `distributed` and `resume`.")
    start = outputs.unless_continued(settings.init_from, WordVectors.kind)
    inputs = sources.named_files(text, corpus, text.vocab, start)
    with joined(distributed) as ranks, outputs.claimed_for_model(None if ranks.rank else output, inputs):
        run = ranks.fitted(run)
        checkpoints = Checkpoints(output, saving, ranks)
        if device == "cuda":
            load_cupy()  # a missing GPU is reported before any reading
        earlier, settings = _earlier(settings)

        encoded = _read(corpus, text, settings, earlier)
        figures = {"tokens": encoded.words, "coverage": encoded.coverage, "seed": run.seed}
        encoded = join_phrases(encoded) if settings.phrases else encoded
        training = _Run(encoded, settings, run.seed)
        if arch != "svd":
            training.train(runner(encoded, training.config, run, ranks), earlier, checkpoints)
        del earlier  # its file may be the output, and Windows cannot replace a file that is mapped

        result = training.vectors()
        figures |= ranks.figures(training.config.epochs * encoded.words)
        result.details["training"] = figures | {"seconds": time.perf_counter() - began}
        checkpoints.finish(result.save, overwrite)
    return result
