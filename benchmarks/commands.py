"""Times every command and its Python function on a tiny and a large text, and prints the table of the docs.

Usage: python benchmarks/commands.py ENGLISH.txt [COMMAND...]
Needs the `references` and `dev` extras, the `fasttext` program, and the data set eval.
Target: no command waits more than 20 s for its first compilation.
"""

import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from processes import PEERS, measure, ours

import w2vrnn as w
from w2vrnn.compute.threads import available_cores
from w2vrnn.text import datasets

TINY, PART, PIECE = 10_000, 2_000_000, 50_000  # characters
QUESTIONS = datasets.find("eval").fetch("analogies")
PEER = [sys.executable, PEERS / "commands.py"]
FASTTEXT = (
    f"fasttext supervised -input labelled.txt -output peer -wordNgrams 2 -minn 1 -maxn 4 -thread {available_cores()}"
)


def embed():
    vectors = w.load_vectors("e")
    return [vectors.embed(line) for line in Path("part.txt").read_text("utf-8").splitlines()]


# The command, the same work as a call, and any peer's command.
CASES = [
    ("build-vocab text.txt -o v", lambda: w.build_vocab("text.txt", "v"), [*PEER, "build-vocab"]),
    (
        "train-embeddings text.txt --epochs 2 -o e",
        lambda: w.train_embeddings("text.txt", "e", epochs=2),
        [*PEER, "train-embeddings", available_cores()],
    ),
    ("analogy the and of -m e", lambda: w.load_vectors("e").analogy("the", "and", "of"), [*PEER, "query"]),
    ("similar the -m e", lambda: w.load_vectors("e").similar("the"), None),
    ("similarity the of -m e", lambda: w.load_vectors("e").similarity("the", "of"), None),
    ("odd-one-out the and of -m e", lambda: w.load_vectors("e").odd_one_out(["the", "and", "of"]), None),
    ("embed part.txt -m e", embed, [*PEER, "embed"]),
    (
        f"eval-embeddings --analogies {QUESTIONS} -m e",
        lambda: w.eval_embeddings("e", QUESTIONS),
        [*PEER, "eval-embeddings", QUESTIONS],
    ),
    ("export --format word2vec-text -m e -o x", lambda: w.export("e", "x", "word2vec-text"), [*PEER, "export"]),
    ("plot words -m e", lambda: w.plot_words("e", "x.png"), None),
    ("train-ngram text.txt --order 3 -o n", lambda: w.train_ngram("text.txt", "n", order=3), None),
    ("export --format arpa -m n -o ngram.arpa", lambda: w.export("n", "ngram.arpa", "arpa"), None),
    ("score text.txt -m n", lambda: list(w.score("n", "text.txt")), [*PEER, "score"]),
    ("perplexity piece.txt -m ngram.arpa", lambda: w.perplexity("ngram.arpa", "piece.txt"), None),
    (
        "train-lm part.txt --max-steps 50 -o lm",
        lambda: w.train_lm("part.txt", "lm", max_steps=50),
        None,
    ),
    ("perplexity piece.txt -m lm", lambda: w.perplexity("lm", "piece.txt"), None),
    ("score piece.txt -m lm", lambda: list(w.score("lm", "piece.txt")), None),
    ("sample -m lm", lambda: w.sample("lm"), None),
    ("predict the -m lm", lambda: w.predict("lm", "the").top(), None),
    ("export --format torch -m lm -o x", lambda: w.export("lm", "x", "torch"), None),
    ("plot training -m lm", lambda: w.plot_training("lm", "x.png"), None),
    ("info lm", lambda: w.info("lm"), None),
    (
        "train-classifier labelled.txt --arch bow -o bow",
        lambda: w.train_classifier("labelled.txt", "bow", arch="bow"),
        [*FASTTEXT.split(), "-verbose", 0],
    ),
    (
        "classify part.txt -m bow",
        lambda: list(w.classify("bow", "part.txt")),
        ["fasttext", "predict-prob", "peer.bin", "part.txt"],
    ),
    (
        "train-classifier labelled.txt --max-steps 50 -o c",
        lambda: w.train_classifier("labelled.txt", "c", max_steps=50),
        None,
    ),
    ("classify piece.txt -m c", lambda: list(w.classify("c", "piece.txt")), None),
    (
        "train-seq2seq part.txt part.txt --max-steps 20 -o s",
        lambda: w.train_seq2seq(("part.txt", "part.txt"), "s", max_steps=20),
        None,
    ),
    ("translate piece.txt -m s", lambda: list(w.translate("s", "piece.txt")), None),
    ("plot attention the -m s", lambda: w.plot_attention("s", "x.png", "the"), None),
    ("datasets tales", lambda: w.download_dataset("tales"), None),
]


def write_inputs(text):
    for name, size in ("text", len(text)), ("part", PART), ("piece", PIECE):
        Path(f"{name}.txt").write_text(text[:size].rpartition("\n")[0] + "\n", "utf-8")
    lines = Path("part.txt").read_text("utf-8").splitlines()
    labelled = (f"__label__{2 * n // len(lines)} {line}\n" for n, line in enumerate(lines) if line.strip())
    Path("labelled.txt").write_text("".join(labelled), "utf-8")


def cells(line, call):
    """Seconds with an empty cache, with a full one, and as a call; and the peak memory."""
    shutil.rmtree("cache", ignore_errors=True)
    cold, warm = (ours(*line.split(), W2VRNN_CACHE="cache") for _ in range(2))
    if Path.cwd().name == "tiny":
        call()  # imports and compiles
    began = time.perf_counter()
    call()
    figures = cold.seconds, warm.seconds, time.perf_counter() - began
    return " / ".join(
        f"{seconds:.{1 + (seconds < 1)}f}".replace("0.00", "<0.01") for seconds in figures
    ), f"{warm.peak:,.0f}"


def main(path, *chosen):
    text = Path(path).read_text("utf-8")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for size, some in ("tiny", text[len(text) // 2 :][:TINY]), ("large", text):
            os.mkdir(Path(folder, size))
            os.chdir(Path(folder, size))
            write_inputs(some)
        print("| Command | Tiny, s | MB | Large, s | MB | Peer, s |\n|---|---|---|---|---|---|")
        for line, call, peer in (case for case in CASES if case[0].split()[0] in chosen or not chosen):
            row = [f"`{line.replace(str(QUESTIONS), 'FILE').split(' -o ')[0]}`"]
            for size in "tiny", "large":
                os.chdir(Path(folder, size))
                row += cells(line, call)
            print("|", " | ".join([*row, f"{measure(*peer).seconds:.1f}" if peer else ""]), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
