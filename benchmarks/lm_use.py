"""Times sampling, perplexity and scoring beside PyTorch, and n-gram scoring beside KenLM, in alternating runs.

Usage: python benchmarks/lm_use.py [small|medium|char|ngram|ngram-large|process|memory...] [--rounds N]
Needs the `references` extra and the data sets ptb, tinyshakespeare and wiki17m. Weights are barely trained: speed
does not depend on them. Our side includes tokenising; PyTorch's starts from ids.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import processes
from lm_step import SHAPES

import w2vrnn
from w2vrnn.compute.cpu import host
from w2vrnn.text import datasets

TARGETS = {"sample": (5, 5, 5), "perplexity": (2, 1.5, 1), "score": (2, 1.5, 1), "score bfloat16": (1, 1, 1)}
SAMPLE_LENGTH, SCORED_TOKENS = 300, 10_000


def race(rounds, *programs):
    """Each program's median seconds, after a warm-up."""
    times = [[] for _ in programs]
    for _ in range(rounds + 1):
        for program, own in zip(programs, times):
            began = time.perf_counter()
            program()
            own.append(time.perf_counter() - began)
    return [statistics.median(own[1:]) for own in times]


def report(name, amount, ours, peer, target):
    print(
        f"{name:<24}ours {amount / ours:11,.0f} tokens/s   peer {amount / peer:11,.0f}   "
        f"{peer / ours:.2f}x (target {target}x)",
        flush=True,
    )


def trained(shape, output):
    _, width, layers, _, _ = SHAPES[shape]
    dataset = datasets.find("tinyshakespeare" if shape == "char" else "ptb")
    lines = dataset.fetch("train").read_text("utf-8").splitlines()
    w2vrnn.train_lm(
        lines,
        output,
        valid=lines[:9],
        hidden=width,
        dim=width,
        layers=layers,
        max_steps=1,
        embeddings="none",
        **dataset.settings,
    )
    return lines


def recurrent(shape, rounds, folder):
    from peers import torch_lm

    lines, model = trained(shape, folder / "lm"), w2vrnn.load_lm(folder / "lm")
    lines, codec = lines[100 : 100 + SCORED_TOKENS // (28 if shape == "char" else 21)], model.codec
    ids = [[codec.vocabulary.index[token] for token in codec.tokenizer.tokens(line + "\n")] for line in lines]
    peer, tokens = torch_lm.Model("lstm", len(codec.vocabulary), *SHAPES[shape][1:3]).eval(), sum(map(len, ids))
    modes = ["float32", "bfloat16"][: 1 + host.HAS_BFLOAT16]
    tasks = {
        "sample": (
            partial(w2vrnn.sample, model, length=SAMPLE_LENGTH),
            *(partial(torch_lm.sample, peer, SAMPLE_LENGTH, mode) for mode in modes),
        ),
        "perplexity": (partial(w2vrnn.perplexity, model, lines), partial(torch_lm.running_loss, peer, ids)),
        "score": (lambda: list(w2vrnn.score(model, lines)), partial(torch_lm.line_losses, peer, ids, "float32")),
    }
    bfloat16 = w2vrnn.load_lm(folder / "lm", precision="bfloat16")
    tasks["sample bfloat16"] = partial(w2vrnn.sample, bfloat16, length=SAMPLE_LENGTH), *tasks["sample"][1:]
    if host.HAS_BFLOAT16:
        tasks["score bfloat16"] = (
            lambda: list(w2vrnn.score(bfloat16, lines)),
            partial(torch_lm.line_losses, peer, ids, "bfloat16"),
        )
    for task, programs in tasks.items():
        ours, *peers = race(rounds, *programs)
        target = TARGETS.get(task, TARGETS["sample"])[list(SHAPES).index(shape)]
        report(f"{shape} {task}", SAMPLE_LENGTH if "sample" in task else tokens, ours, min(peers), target)


def ngram(rounds, folder):
    import kenlm

    train, valid, test = (
        datasets.find("ptb").fetch(role).read_text("utf-8").replace("<unk>", "UNK").splitlines()
        for role in ("train", "valid", "test")
    )
    for order, expected in (2, 185.70), (3, 148.28), (5, 141.19):
        model = w2vrnn.train_ngram(train, order=order, tokenizer="space")
        print(f"order {order}: perplexity {w2vrnn.perplexity(model, test).perplexity:.2f} (KenLM {expected})")
    w2vrnn.export(model, folder / "arpa", "arpa")
    theirs = kenlm.Model(str(folder / "arpa"))
    print(
        "largest difference in a sentence: "
        f"{max(abs(line.log10_prob - theirs.score(line.text)) for line in w2vrnn.score(model, test)):.1e}"
    )
    for lines in valid, train:
        times = race(
            rounds,
            lambda lines=lines: list(w2vrnn.score(model, lines)),
            lambda lines=lines: list(map(theirs.score, lines)),
        )
        report(f"ngram, {len(lines):,} lines", sum(len(line.split()) + 1 for line in lines), *times, 1)


def ngram_large(rounds, folder):
    processes.ours("train-ngram", "-o", folder / "ngram")
    run = processes.ours("train-ngram", "--dataset", "wiki17m", "--min-count", 1, "-o", folder / "ngram")
    print(f"order 5 on wiki17m: {run.seconds:.1f} s, {run.peak:,.0f} MB (targets 20 s, 2,000 MB)")


def untrained(folder, *options):
    train = datasets.find("ptb").fetch("train")
    processes.ours("train-lm", train, "--max-steps", 1, "--embeddings", "none", *options, "-o", folder / "lm")


def short_sample(rounds, folder):
    untrained(folder)
    seconds = statistics.median(processes.ours("sample", "-m", folder / "lm").seconds for _ in range(5))
    print(f"a sample of 100 words: {seconds:.2f} s (target 1.5 s)")


def memory(rounds, folder):
    untrained(folder, "--hidden", 16, "--dim", 16, "--max-vocab", 500)
    processes.ours("train-ngram", "--dataset", "ptb", "-o", folder / "ngram")
    for copies in 1, 10:
        (folder / "text").write_bytes(datasets.find("ptb").fetch("train").read_bytes() * copies)
        for kind in "lm", "ngram":
            peak = processes.ours("score", folder / "text", "-m", folder / kind).peak
            print(f"score, {copies} x 5 MB, {kind}: {peak:.0f} MB")


def main():
    cases = {"ngram-large": ngram_large, "memory": memory, "process": short_sample, "ngram": ngram}
    cases |= {shape: partial(recurrent, shape) for shape in ("small", "medium", "char")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            cases[case](options.rounds, Path(folder))


if __name__ == "__main__":
    main()
