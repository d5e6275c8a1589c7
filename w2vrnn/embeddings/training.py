"""From text to saved word vectors."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from w2vrnn.compute.gpu import load_cupy
from w2vrnn.compute.ranks import ALONE, Ranks, joined
from w2vrnn.embeddings import subwords
from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.phrases import join_phrases
from w2vrnn.embeddings.settings import EmbeddingSettings
from w2vrnn.embeddings.svd import count_vectors
from w2vrnn.embeddings.vectors import KIND, WordVectors
from w2vrnn.embeddings.word2vec.distributed import DistributedWord2Vec
from w2vrnn.embeddings.word2vec.training import Word2Vec
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.settings import CheckpointSettings, ClusterSettings, RunSettings, fill, inherit, split_options
from w2vrnn.storage import outputs
from w2vrnn.storage.checkpoints import Checkpoints
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets, prepare, purposes
from w2vrnn.text.corpus import Corpus
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.vocabulary import FIRST_WORD

WORDS_TO_READ = 170_000_000  # over all epochs

Trainer = Callable[[Corpus, EmbeddingSettings, RunSettings], Word2Vec]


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
    settings = fill(settings, values | {"phrases": earlier.details.get("settings", {}).get("phrases", False)})
    return inherit(settings, {"dim": earlier.dim}, str(settings.init_from))


def _continue_from(earlier: WordVectors, trainer: Word2Vec) -> None:
    """Sets the trainer's weights so that every earlier word starts with its earlier vector."""
    index = trainer.corpus.codec.vocabulary.index
    rows = np.array([index[word] for word in earlier.words])
    if earlier.subwords:
        present, places = subwords.look_up(earlier.subwords.hashes, trainer.hashes)
        trainer.inputs[trainer.words :][present] = earlier.subwords.vectors[places]
    trainer.inputs[rows] = 0
    members = np.diff(trainer.model.member_starts)[rows, None]
    trainer.inputs[rows] = members * (earlier.vectors + earlier.extras.get("mean", 0) - trainer.word_vectors()[rows])
    if "outputs" in earlier.extras and trainer.settings.loss != "hs":
        trainer.outputs[rows] = earlier.extras["outputs"]


def trainer_class(run: RunSettings, ranks: Ranks = ALONE) -> Trainer:
    if ranks.size > 1:
        return functools.partial(DistributedWord2Vec, ranks=ranks)
    if run.device == "cpu":
        return Word2Vec
    load_cupy()
    from w2vrnn.embeddings.word2vec.gpu import GpuWord2Vec

    return GpuWord2Vec


def _read(
    corpus: Source | None, text: TextSettings, settings: EmbeddingSettings, earlier: WordVectors | None
) -> Corpus:
    splits = datasets.resolve(corpus, text)
    text, base = splits.settings, None
    if earlier:
        text = fill(text, {"lowercase": earlier.tokenizer.lowercase})
        base = earlier.trained_tokenizer, earlier.words
    purpose = purposes.EMBEDDINGS
    if settings.ngram_lengths():
        purpose = dataclasses.replace(purpose, subwords=True)
    elif settings.subwords or settings.arch == "svd":
        purpose = dataclasses.replace(purpose, subwords=False, unknown_limit=1)
    encoded = prepare.prepare(splits.train, text, purpose, base)
    if np.count_nonzero(encoded.counts[FIRST_WORD:]) < 2:
        raise W2vrnnError(
            "Word vectors need at least two different words, and the vocabulary has one or none "
            f"(the highest count is {encoded.counts[FIRST_WORD:].max(initial=0)}). Lower --min-count, or add text."
        )
    return encoded


def _train(trainer: Word2Vec, earlier: WordVectors | None, checkpoints: Checkpoints) -> None:
    identity = {"corpus": trainer.corpus.fingerprint(), "seed": trainer.run.seed} | vars(trainer.settings)
    if checkpoint := checkpoints.begin(identity):
        trainer.restore(checkpoint)
        del checkpoint  # a second copy of the weights
    elif earlier:
        _continue_from(earlier, trainer)
    trainer.train(checkpoints)


def _vectors(
    corpus: Corpus,
    settings: EmbeddingSettings,
    run: RunSettings,
    trainer: Word2Vec | None,
    earlier: WordVectors | None,
) -> WordVectors:
    """The vectors of a `trainer` that has finished, or else count-based ones, most frequent word first."""
    vocabulary, counts = corpus.codec.vocabulary, corpus.counts.copy()
    if earlier and "counts" in earlier.extras:
        counts[[vocabulary.index[word] for word in earlier.words]] += earlier.extras["counts"]
    order = FIRST_WORD + np.argsort(-counts[FIRST_WORD:], kind="stable")
    vectors = (trainer.word_vectors() if trainer else count_vectors(corpus, settings, run.seed))[order]
    details = {"settings": dataclasses.asdict(settings), "history": trainer.history if trainer else []}
    result = WordVectors([vocabulary.words[n] for n in order.tolist()], vectors, corpus.codec.tokenizer, None, details)
    result.knows_tokenizer = True
    result.extras["counts"] = counts[order]
    if trainer and settings.loss != "hs":
        result.extras["outputs"] = trainer.outputs[order]
    if trainer and len(trainer.hashes):
        result.subwords = subwords.Subwords(settings.ngram_lengths(), trainer.hashes, trainer.inputs[trainer.words :])
    if settings.center:
        result.extras["mean"] = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        vectors -= result.extras["mean"]
    return result


def train_embeddings(
    corpus: Source | None = None, output: FilePath | None = None, *, overwrite: bool = False, **options: Any
) -> WordVectors:
    """Trains word vectors, and saves them to `output` if that is given.

    Options: `EmbeddingSettings`, `TextSettings`, `CheckpointSettings`, `ClusterSettings` and `RunSettings`.
    """
    began = time.perf_counter()
    settings, text, saving, cluster, run = split_options(
        options, EmbeddingSettings, TextSettings, CheckpointSettings, ClusterSettings, RunSettings
    )
    if settings.arch == "svd" and (run.device != "cpu" or saving.resume or cluster.distributed):
        raise SettingsError("--arch svd runs on one CPU, in one go. Leave out --device, --distributed and --resume.")
    inputs = sources.named_files(text, corpus, text.vocab, outputs.unless_continued(settings.init_from, KIND))
    with joined(cluster.distributed) as ranks, outputs.claimed_for_model(None if ranks.rank else output, inputs):
        run = ranks.fitted(run)
        checkpoints = Checkpoints(output, saving, ranks)
        new_trainer = trainer_class(run, ranks)  # a missing GPU is reported before any reading
        earlier = load_vectors(settings.init_from) if settings.init_from else None
        settings = _inherit(settings, earlier) if earlier else settings

        encoded = _read(corpus, text, settings, earlier)
        figures = {"tokens": encoded.words, "coverage": encoded.coverage, "seed": run.seed}
        encoded = join_phrases(encoded) if settings.phrases else encoded
        settings = fill(settings, _defaults(settings, encoded))
        if trainer := None if settings.arch == "svd" else new_trainer(encoded, settings, run):
            _train(trainer, earlier, checkpoints)
        result = _vectors(encoded, settings, run, trainer, earlier)
        del earlier  # its file may be the output, and Windows cannot replace a file that is mapped

        figures |= ranks.figures(settings.epochs * encoded.words)
        result.details["training"] = figures | {"seconds": time.perf_counter() - began}
        checkpoints.finish(result.save, overwrite)
    return result
