"""Kills training with SIGKILL at random moments, checks what remains, and resumes it to the end.

Usage: python benchmarks/kills.py [KILLS]
Target: a good model or checkpoint always remains, and the weights are the unbroken run's.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from processes import OURS

from w2vrnn.storage import model_file
from w2vrnn.text import tales

CASES = [
    "train-lm --hidden 64 --dim 32 --max-steps 120 --dropout 0.2",
    "train-embeddings --dim 300 --epochs 4 --threads 1",
    "train-classifier labelled.txt --hidden 16 --max-steps 150",
    "train-seq2seq labelled.txt labelled.txt --hidden 16 --dim 16 --max-steps 100",
]
MODEL, CHECKPOINT = Path("model"), Path("model.checkpoint")


def weights(path):
    return {name: array.tobytes() for name, array in model_file.load(path).tensors().items()}


def start(line):
    """Returns once the run has begun to train, or has ended."""
    resume = ["--resume"] * CHECKPOINT.exists()
    earlier = set(Path().glob(".model.checkpoint*"))
    process = subprocess.Popen(
        [*OURS, *line.split(), "-o", MODEL, "--checkpoint-every", "0.01s", "--overwrite", "--quiet", *resume],
        stdout=subprocess.DEVNULL,
    )
    while process.poll() is None and set(Path().glob(".model.checkpoint*")) == earlier:
        time.sleep(0.0005)
    return process


def main(kills="50"):
    rng, tally = random.Random(0), Counter()
    lines = tales.split("tales-en.toml", "train")[:2000]
    Path("labelled.txt").write_text("".join(f"__label__{line.count(',')} {line}\n" for line in lines), "utf-8")
    for number, line in enumerate(CASES, 1):
        process, began = start(line), time.perf_counter()
        assert process.wait() == 0
        duration, expected = time.perf_counter() - began, weights(MODEL)
        while tally["kills"] < int(kills) * number / len(CASES) or CHECKPOINT.exists():
            drafts, process = len(list(Path().glob(".model*.w2vrnn-draft-*"))), start(line)
            if tally["kills"] < int(kills) * number / len(CASES):
                if rng.random() < 0.25:  # the model's own save is short, so some kills wait for it
                    earlier = set(Path().glob(".model.w2vrnn-draft-*"))
                    while process.poll() is None and set(Path().glob(".model.w2vrnn-draft-*")) == earlier:
                        pass
                    time.sleep(rng.uniform(0, 0.003))
                else:
                    time.sleep(rng.uniform(0, duration / 2))
                process.kill()
            assert process.wait() in (0, -9)
            tally["kills" if process.returncode else "finished runs"] += 1
            tally["kills while writing"] += len(list(Path().glob(".model*.w2vrnn-draft-*"))) > drafts
            assert weights(MODEL) == expected
            assert not CHECKPOINT.exists() or weights(CHECKPOINT)
        print(f"{line.split()[0]}: every model was whole and equal. So far: {dict(tally)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(*sys.argv[1:])
