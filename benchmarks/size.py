"""Runs the trainers on wiki17m, on ten copies of it, and on a text of ten million different tokens.

Usage: python benchmarks/size.py [long|wide...]
Targets: ten times the text takes at most 1.2x the time for each word, and no more heap; the wide text works.
"""

import os
import sys
import tempfile
from pathlib import Path

from processes import ours

from w2vrnn.text import datasets

LONG = [
    "build-vocab",
    "train-embeddings --vocab vocab --dim 100 --subsample 1e-3 --epochs 1",
    "train-lm --vocab vocab --valid valid --softmax sampled --max-steps 60",
]
WIDE = [
    "build-vocab",
    "train-embeddings --min-count 1 --dim 32 --epochs 1",
    "train-ngram --order 3",
    "train-lm --valid valid --max-steps 10",
]


def run(line, text):
    found = ours(*line.split(), text, "--tokenizer", "space", "-o", line.split()[0], "--overwrite", "--json")
    figures = found.json
    speed = figures.get("tokens_per_second") or figures["tokens"] / found.seconds
    print(
        f"{text}, {line}: {figures['tokens']:,} tokens, {figures['vocabulary']:,} words, {found.seconds:.1f} s, "
        f"{speed:,.0f} tokens/s, heap {found.heap:,.0f} MB",
        flush=True,
    )


def main(*cases):
    data = datasets.find("wiki17m").fetch("train").read_bytes().rstrip(b"\n") + b"\n"
    Path("once").write_bytes(data)
    Path("valid").write_bytes(data[:10_000].rpartition(b" ")[0])
    if "long" in cases:
        with open("ten-times", "wb") as file:
            file.writelines([data] * 10)
        ours("build-vocab", "once", "--min-count", 5, "--tokenizer", "space", "-o", "vocab")
        for line in LONG:
            run(line, "once")
            run(line, "ten-times")
    if "wide" in cases:
        with open("wide", "wb") as file:
            file.write(data)
            for start in range(0, 10**7, 20):
                file.write(b" the ".join(b"id%08d" % n for n in range(start, start + 20)) + b"\n")
        for line in WIDE:
            run(line, "wide")
        print(f"similar: {ours('similar', 'id09999999', '-m', 'train-embeddings').seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as folder:
        os.chdir(folder)
        main(*sys.argv[1:] or ["long", "wide"])
        os.chdir("..")
