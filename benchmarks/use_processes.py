"""Times n-gram scoring, ARPA export, bag classification and translation as whole processes, beside their peers.

Usage: python benchmarks/use_processes.py FOLDER PATH/TO/THE/RELEASES/w2vrnn [ngram|arpa|bow|translate...]
Models are trained into FOLDER, unless they are there. Needs `fasttext`, and KenLM's `query` and `build_binary`, on the
PATH; and the data sets wiki17m, nsmc and multi30k. Our side takes every core, and the peers one, as they come.
"""

import contextlib
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

from lm_use import race
from processes import OURS

import w2vrnn
from w2vrnn.text import datasets

ROUNDS = 7


def run(program, line, stdin=None):
    with open(stdin or "/dev/null") as text:
        subprocess.run(
            [program, *line.split()], stdin=text, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True
        )


def make(path, program, line):
    if not Path(path).exists():
        run(program, line)


def report(name, ours, peer, target):
    ours, peer = race(ROUNDS, ours, peer)
    print(f"{name}: {ours:.2f} s, the peer {peer:.2f} s, {peer / ours:.2f}x (target {target}x)", flush=True)


def lines(dataset, role):
    return datasets.find(dataset).fetch(role).read_text("utf-8").splitlines(keepends=True)


def five_gram(program, path):
    """Trained on half of the text. The other half is scored."""
    text = lines("wiki17m", "train")
    Path("first.txt").write_text("".join(text[: len(text) // 2]), "utf-8")
    Path("second.txt").write_text("".join(text[len(text) // 2 :]), "utf-8")
    make(path, program, f"train-ngram first.txt --order 5 --tokenizer space -o {path}")


def ngram(release):
    five_gram(OURS[0], "ngram")
    make("ngram.arpa", OURS[0], "export -m ngram -o ngram.arpa")
    make("ngram.probing", "build_binary", "probing ngram.arpa ngram.probing")
    peer = partial(run, "query", "-v sentence ngram.probing", stdin="second.txt")
    report("score, beside KenLM", partial(run, OURS[0], "score second.txt -m ngram"), peer, 2)
    model, line = w2vrnn.load("ngram"), ["the quick brown fox jumps over the lazy dog"]
    seconds = min(timeit.repeat(lambda: list(w2vrnn.score(model, line)), number=2000)) / 2000
    print(f"a line of nine words from Python: {1e6 * seconds:.0f} µs (target 30)")


def arpa(release):
    five_gram(OURS[0], "ngram")
    five_gram(release, "ngram.release")
    line = "export --format arpa --overwrite -o exported -m ngram"
    report("ARPA export, beside the release", partial(run, OURS[0], line), partial(run, release, f"{line}.release"), 3)


def bow(release):
    rows = [line.rstrip("\n").split("\t") for line in lines("nsmc", "train")[1:]]
    Path("labelled.txt").write_text("".join(f"__label__{label} {text}\n" for _, text, label in rows), "utf-8")
    Path("reviews.txt").write_text(4 * "".join(f"{text}\n" for _, text, _ in rows), "utf-8")
    make("bow", OURS[0], "train-classifier labelled.txt --arch bow -o bow")
    make("ft.bin", "fasttext", "supervised -input labelled.txt -output ft -wordNgrams 2 -minn 2 -maxn 4 -dim 16")
    peer = partial(run, "fasttext", "predict-prob ft.bin reviews.txt")
    report("classify, beside fastText", partial(run, OURS[0], "classify reviews.txt -m bow"), peer, 3)


def translate(release):
    """Both use the release's model."""
    make("seq2seq", release, "train-seq2seq --dataset multi30k --time-limit 90s -o seq2seq")
    for name, text in (
        ("test", lines("multi30k", "test_source")),
        ("training", lines("multi30k", "train_source")[:10_000]),
    ):
        Path("sources.txt").write_text("".join(text), "utf-8")
        line = "translate sources.txt -m seq2seq"
        ours, peer = partial(run, OURS[0], f"{line} --precision int8"), partial(run, release, line)
        report(f"translate {len(text):,} {name} lines, beside the release", ours, peer, 2)


def main(folder, release, *chosen):
    cases, release = {case.__name__: case for case in (ngram, arpa, bow, translate)}, Path(release).absolute()
    with contextlib.chdir(folder):
        for name in chosen or cases:
            cases[name](release)


if __name__ == "__main__":
    main(*sys.argv[1:])
