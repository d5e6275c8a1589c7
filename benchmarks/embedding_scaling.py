"""Times skip-gram's training loop on wiki17m, by thread count or on a GPU, with its accuracy.

Usage: python benchmarks/embedding_scaling.py [THREADS|cuda...]
Targets: 16 threads 10x one; a GPU 150 million words/s, within 1 point of the CPU's accuracy.
"""

import sys
import time

import w2vrnn
from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.training import runner
from w2vrnn.embeddings.word2vec.training import Word2Vec
from w2vrnn.settings import RunSettings
from w2vrnn.text import datasets, prepare, purposes
from w2vrnn.text.settings import TextSettings

CONFIG = EmbeddingConfig(dim=100, subsample=1e-3, epochs=5, lr=0.025)


def main(*choices):
    corpus = prepare.prepare(
        datasets.find("wiki17m").fetch("train"), TextSettings(tokenizer="space"), purposes.EMBEDDINGS
    )
    for choice in choices:
        run = RunSettings(device="cuda") if choice == "cuda" else RunSettings(threads=int(choice))
        w2vrnn.train_embeddings(epochs=1, device=run.device)  # compiles
        trainer = Word2Vec(runner(corpus, CONFIG, run))
        began = time.perf_counter()
        trainer.train()
        seconds, vectors = time.perf_counter() - began, trainer.weights.word_vectors()[2:]
        scores = w2vrnn.eval_embeddings(
            w2vrnn.WordVectors(corpus.codec.vocabulary.words[2:], vectors - vectors.mean(axis=0)), top_words=30_000
        )
        speed = CONFIG.epochs * corpus.words / seconds / 1e6
        print(
            f"{choice:>4}: {seconds:6.2f} s, {speed:5.1f} million words/s, analogies {scores.analogies.accuracy:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:] or ["1", "2", "4", "8", "16"])
