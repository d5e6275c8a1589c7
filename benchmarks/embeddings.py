"""Times word vector training and use beside gensim and fastText, on the same work and threads, in alternating runs.

Usage: python benchmarks/embeddings.py [CASE...] [--rounds N] [--threads N]
Needs the `references` extra, the `fasttext` program, and the data sets wiki17m, nsmc, wikitext-2, eval and eval-ko.
Training is timed as whole processes, from text to saved vectors.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from processes import OURS, PEERS, measure

import w2vrnn
from w2vrnn.compute.threads import available_cores
from w2vrnn.text import datasets
from w2vrnn.text.reading import sources
from w2vrnn.text.settings import ReadSettings

BASE = {
    "dim": 100,
    "window": 5,
    "negatives": 5,
    "subsample": 1e-3,
    "min-count": 5,
    "epochs": 5,
    "lr": 0.025,
    "tokenizer": "space",
}
# Corpus, peer, target ratio, and what differs from BASE. None stands for our defaults, against BASE for the peer.
TRAINING = {
    "skipgram": ("wiki17m", "gensim", 16, {}),
    "cbow": ("wiki17m", "gensim", 7, {"arch": "cbow", "lr": 0.05}),
    "defaults": ("wiki17m", "gensim", 8, None),
    "wide": ("wiki17m", "gensim", 16, {"dim": 300, "window": 10, "negatives": 15, "epochs": 1}),
    "hs": ("wiki17m", "gensim", 3, {"loss": "hs", "epochs": 1}),
    "subwords": (
        "wiki17m",
        "fasttext",
        5,
        {"subwords": "3-6", "noise-power": 0.5, "subsample": 1e-4, "lr": 0.05, "epochs": 1},
    ),
    "short-lines": ("nsmc", "gensim", 16, {}),
    "raw": ("raw", "gensim", 16, {"tokenizer": "word"}),
    "korean": ("nsmc", "fasttext", 1, None),
}


def corpus_file(name, folder):
    if name == "wiki17m":
        return datasets.find(name).fetch("train")
    if name == "nsmc":
        text = "".join(sources.read(datasets.find(name).fetch("train"), ReadSettings(text_column="document")))
    else:  # WikiText-2 with its capitals, and its punctuation put back against the words
        text = re.sub(
            r" @(.)@ | ([.,;:!?)]|'s)", r"\1\2", datasets.find("wikitext-2").fetch("train").read_text("utf-8")
        )
    (folder / name).write_text(text, "utf-8")
    return folder / name


def peer_command(peer, corpus, settings, threads, folder):
    """The command, and the file that it writes."""
    if peer == "fasttext":  # its defaults are this case's settings
        options = "-epoch", settings["epochs"], "-thread", threads, "-verbose", 0
        return ["fasttext", "skipgram", "-input", corpus, "-output", folder / "peer", *options], folder / "peer.vec"
    hs = settings.get("loss") == "hs"
    options = {"sg": int(settings.get("arch") != "cbow"), "hs": int(hs), "negative": 0 if hs else settings["negatives"]}
    options |= {"vector_size": settings["dim"], "window": settings["window"], "epochs": settings["epochs"]}
    options |= {"alpha": settings["lr"], "sample": settings["subsample"], "workers": threads}
    pairs = (f"{key}={value}" for key, value in options.items())
    return [sys.executable, PEERS / "gensim_train.py", corpus, folder / "peer.bin", *pairs], folder / "peer.bin"


def quality(path, korean):
    scores = w2vrnn.eval_embeddings(path, dataset="eval-ko" if korean else "eval", top_words=30_000)
    accuracy, pairs = scores.analogies.accuracy or 0, scores.pairs
    return f"analogies {accuracy:.1%}, Spearman {pairs.spearman:.3f} on {pairs.answered} pairs"


def fasttext_pair_vectors(folder):
    """fastText's vectors for the Korean pairs' words, unseen ones included."""
    from w2vrnn.embeddings.questions import read_pairs

    words = {
        word
        for pair in read_pairs(datasets.find("eval-ko").fetch("pairs"), "utf-8")
        for word in pair[:2]
        if " " not in word
    }
    with open(folder / "pairs.vec", "wb") as file:
        subprocess.run(
            ["fasttext", "print-word-vectors", folder / "peer.bin"],
            input="\n".join(words).encode(),
            stdout=file,
            check=True,
        )
    return folder / "pairs.vec"


def report(case, ours, peer, target, notes=("", "")):
    ours, peer = statistics.median(ours), statistics.median(peer)
    print(
        f"{case}: {peer / ours:.1f}x (target {target}x)\n  ours {ours:7.2f} s  "
        f"{notes[0]}\n  peer {peer:7.2f} s  {notes[1]}",
        flush=True,
    )


def train(case, options, folder):
    name, peer, target, changes = TRAINING[case]
    corpus, settings, model = corpus_file(name, folder), BASE | (changes or {}), folder / "ours.safetensors"
    flags = [] if changes is None else [f"--{key}={value}" for key, value in settings.items()]
    theirs, written = peer_command(peer, corpus, settings, options.threads, folder)
    ours = [*OURS, "train-embeddings", corpus, "-o", model, "--overwrite", "-q", "--threads", options.threads, *flags]
    times = [[measure(*command).seconds for command in (ours, theirs)] for _ in range(options.rounds)]
    written = fasttext_pair_vectors(folder) if case == "korean" else written
    report(case, *zip(*times), target, [quality(path, name == "nsmc") for path in (model, written)])


def use(options, folder):
    """Our `build-vocab` is timed as a whole process; the rest, on both sides, as calls."""
    corpus, questions = corpus_file("wiki17m", folder), datasets.find("eval").fetch("analogies")
    vectors = w2vrnn.train_embeddings(corpus, dim=100, epochs=1, subsample=1e-4, tokenizer="space")
    for kind in "text", "bin":
        w2vrnn.export(vectors, folder / kind, f"word2vec-{kind}")
    tasks = {
        "vocab": (
            4,
            [corpus],
            lambda: (
                measure(*OURS, "build-vocab", corpus, "--min-count=5", "-o", folder / "vocab", "--overwrite", "-q")
                and ""
            ),
        ),
        "load": (5, [folder / "text"], lambda: w2vrnn.load_vectors(folder / "text")),
        "analogies": (
            3,
            [folder / "bin", questions],
            lambda: w2vrnn.eval_embeddings(vectors, questions, top_words=30_000).analogies,
        ),
    }
    for task, (target, arguments, call) in tasks.items():
        ours, theirs = [], []
        for _ in range(options.rounds):
            began, result = time.perf_counter(), call()
            ours.append(time.perf_counter() - began)
            peer = measure(sys.executable, PEERS / "gensim_tasks.py", task, *arguments).json
            theirs.append(peer.pop("seconds"))
        report(task, ours, theirs, target, ({key: getattr(result, key) for key in peer} or "", peer or ""))


def start_up(options, folder):
    rng = np.random.default_rng(0)
    for words, dim in (73_000, 100), (1_000_000, 300):
        vectors = w2vrnn.WordVectors([f"w{n}" for n in range(words)], rng.random((words, dim), np.float32))
        vectors.save(folder / str(words))
    commands = {
        "--help": (0.15, ["--help"]),
        "analogy, 73,000 x 100": (0.4, ["analogy", "w1", "w2", "w3", "-m", folder / "73000"]),
        "analogy, 1,000,000 x 300": (1, ["analogy", "w1", "w500000", "w999999", "-m", folder / "1000000"]),
    }
    for name, (target, arguments) in commands.items():
        seconds = statistics.median(measure(*OURS, *arguments).seconds for _ in range(7))
        print(f"{name}: {seconds:.2f} s (target {target} s)")


def main():
    others = {"use": use, "start-up": start_up}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*TRAINING, *others], help=", ".join([*TRAINING, *others]))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--threads", type=int, default=available_cores())
    options = parser.parse_args()
    for loss in "ns", "hs":  # so that no timed run compiles
        w2vrnn.train_embeddings(epochs=1, loss=loss, subwords="3-4")
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            others[case](options, Path(folder)) if case in others else train(case, options, Path(folder))


if __name__ == "__main__":
    main()
