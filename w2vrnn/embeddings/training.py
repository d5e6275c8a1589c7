"""From text to saved word vectors."""

import dataclasses
import time
from typing import Any

import numpy as np

from w2vrnn.checkpoints import Checkpoints
from w2vrnn.embeddings import subwords
from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.settings import EmbeddingSettings
from w2vrnn.embeddings.vectors import WordVectors
from w2vrnn.embeddings.word2vec import Word2Vec
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.settings import CheckpointSettings, RunSettings, fill, inherit, split_options
from w2vrnn.storage import FilePath
from w2vrnn.text import datasets, prepare
from w2vrnn.text.corpus import Corpus
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.sources import Source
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


def _train(
    corpus: Corpus, settings: EmbeddingSettings, earlier: WordVectors | None, checkpoints: Checkpoints, run: RunSettings
) -> Word2Vec:
    trainer = trainer_class(run)(corpus, settings, run)
    identity = {"corpus": corpus.fingerprint(), "seed": run.seed} | dataclasses.asdict(settings)
    if checkpoint := checkpoints.begin(identity):
        trainer.restore(checkpoint)
        del checkpoint  # Windows cannot replace a file that is mapped
    elif earlier:
        _continue_from(earlier, trainer)
    trainer.train(checkpoints)
    return trainer


def trainer_class(run: RunSettings) -> type[Word2Vec]:
    if run.device == "cpu":
        return Word2Vec
    from w2vrnn.compute.gpu import load_cupy

    load_cupy()
    from w2vrnn.embeddings.gpu import GpuWord2Vec

    return GpuWord2Vec


def train_embeddings(
    corpus: Source | None = None, output: FilePath | None = None, *, overwrite: bool = False, **options: Any
) -> WordVectors:
    """Trains word vectors, and saves them to `output` if that is given.

    Options: `EmbeddingSettings`, `TextSettings`, `CheckpointSettings` and `RunSettings`.
    """
    began = time.monotonic()
    settings, text, saving, run = split_options(
        options, EmbeddingSettings, TextSettings, CheckpointSettings, RunSettings
    )
    checkpoints, earlier, base = Checkpoints(output, saving), None, None
    if settings.arch == "svd" and (run.device != "cpu" or saving.resume):
        raise SettingsError("--arch svd runs only on the CPU, and in one go. Leave out --device and --resume.")
    trainer_class(run)  # a missing GPU is reported before any reading
    splits = datasets.resolve(corpus, text)
    text = splits.settings
    if settings.init_from:
        earlier = load_vectors(settings.init_from)
        settings, base = _inherit(settings, earlier), (earlier.tokenizer if earlier.details else None, earlier.words)
        text = fill(text, {"lowercase": earlier.tokenizer.lowercase})
    chosen = None if settings.subwords is None and settings.arch != "svd" else bool(settings.ngram_lengths())
    limit = 1 if chosen is False else prepare.EMBEDDINGS.unknown_limit
    encoded = prepare.prepare(
        splits.train, text, dataclasses.replace(prepare.EMBEDDINGS, subwords=chosen, unknown_limit=limit), base
    )
    if np.count_nonzero(encoded.counts[FIRST_WORD:]) < 2:
        raise W2vrnnError(
            "Word vectors need at least two different words, and the vocabulary has one or none "
            f"(the highest count is {encoded.counts[FIRST_WORD:].max(initial=0)}). Lower --min-count, or add text."
        )
    words_read = encoded.words
    if settings.phrases:
        from w2vrnn.embeddings.phrases import join_phrases

        encoded = join_phrases(encoded)
    settings = fill(settings, _defaults(settings, encoded))

    counts, history, ngrams, extras = encoded.counts.copy(), [], None, {}
    if earlier and "counts" in earlier.extras:
        counts[[encoded.codec.vocabulary.index[word] for word in earlier.words]] += earlier.extras["counts"]
    order = FIRST_WORD + np.argsort(-counts[FIRST_WORD:], kind="stable")
    if settings.arch == "svd":
        from w2vrnn.embeddings.svd import count_vectors

        vectors = count_vectors(encoded, settings, run.seed)[order]
    else:
        trainer = _train(encoded, settings, earlier, checkpoints, run)
        vectors, history = trainer.word_vectors()[order], trainer.history
        if settings.loss != "hs":
            extras["outputs"] = trainer.outputs[order]
        if len(trainer.hashes):
            ngrams = subwords.Subwords(settings.ngram_lengths(), trainer.hashes, trainer.inputs[trainer.words :])
    if settings.center:
        extras["mean"] = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        vectors -= extras["mean"]

    training = {
        "tokens": words_read,
        "coverage": encoded.coverage,
        "seed": run.seed,
        "seconds": time.monotonic() - began,
    }
    details = {"settings": dataclasses.asdict(settings), "training": training, "history": history}
    words, earlier = encoded.codec.vocabulary.words, None  # lets go of the earlier file, which may be the output
    result = WordVectors(
        [words[n] for n in order.tolist()],
        vectors,
        encoded.codec.tokenizer,
        ngrams,
        details,
        extras | {"counts": counts[order]},
    )
    if output:
        result.save(output, overwrite)
        checkpoints.remove()
    return result
