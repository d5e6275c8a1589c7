"""Times sampling and scoring beside ONNX Runtime and PyTorch, and n-gram scoring beside KenLM, in alternating runs.

Usage: python benchmarks/lm_use.py [small|medium|char|odd|batch-1|ngram|ngram-large|process|memory...] [--rounds N]
Needs the `references` extra and the data sets ptb, tinyshakespeare and wiki17m. Weights are barely trained: speed
does not depend on them. Our side is the command on real lines, less the same command's time on next to nothing.
"""

import argparse
import itertools
import logging
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import processes
from lm_step import SHAPES

import w2vrnn
from w2vrnn.compute.threads import available_cores
from w2vrnn.text import datasets

SECONDS = 1  # that a run should take, roughly
PRODUCTS_A_SECOND = {"sample": 1e11, "score": 4e11}


def race(rounds, *programs):
    """Each program's median seconds, after a warm-up."""
    times = [[] for _ in programs]
    for _ in range(rounds + 1):
        for program, own in zip(programs, times):
            began = time.perf_counter()
            program()
            own.append(time.perf_counter() - began)
    return [statistics.median(own[1:]) for own in times]


def report(name, amount, ours, peer, target, *peer_name):
    print(
        f"{name:<24}ours {amount / ours:11,.0f} tokens/s   peer {amount / peer:11,.0f}   "
        f"{peer / ours:.2f}x (target {target}x)",
        *peer_name,
        flush=True,
    )


def trained(shape, output):
    """Returns the training lines, and the size of the vocabulary."""
    words, width, layers, _, _ = SHAPES[shape]
    dataset = datasets.find("tinyshakespeare" if shape == "char" else "ptb")
    lines = dataset.fetch("train").read_text("utf-8").splitlines()
    sizes = {"hidden": width, "dim": width, "layers": layers, "max_vocab": words}
    result = w2vrnn.train_lm(lines, output, valid=lines[:9], max_steps=1, embeddings="none", **sizes | dataset.settings)
    return lines, result.model.codec


def less_start_up(rounds, ours, idle, peers, amount):
    """Our median seconds beyond the `idle` command's; and the seconds and the name of the fastest peer."""
    name = min(zip(race(1, *(partial(run, amount // 8) for run in peers.values())), peers))[1]
    busy, start_up, peer = race(
        rounds, partial(processes.ours, *ours), partial(processes.ours, *idle), partial(peers[name], amount)
    )
    return busy - start_up, peer, name


def recurrent(shape, rounds, folder):
    from peers import runtimes

    model, text, line = folder / "lm", folder / "text", folder / "line"
    lines, codec = trained(shape, model)
    (_, width, layers, _, _), words = SHAPES[shape], len(codec.vocabulary)
    products = width * (words + 8 * width * layers)

    tokens = int(SECONDS * PRODUCTS_A_SECOND["sample"] / products)
    peers = runtimes.samplers(words, width, layers, available_cores(), folder)
    peers = {name: run for name, run in peers.items() if "int8" in name}
    command = "sample", "-m", model, "--length"
    ours, peer, name = less_start_up(rounds, (*command, tokens), (*command, 1), peers, tokens // 4)
    report(f"{shape} sample", tokens, ours, 4 * peer, 2, *name)

    chosen, tokens = [], 0
    for each in itertools.cycle(lines):
        chosen.append(each)
        if (tokens := tokens + len(codec.tokenizer.tokens(each)) + 1) > SECONDS * PRODUCTS_A_SECOND["score"] / products:
            break
    text.write_text("\n".join(chosen) + "\n", "utf-8")
    line.write_text(lines[0] + "\n", "utf-8")
    scorers, peer_tokens = runtimes.scorers(words, width, layers, available_cores(), folder), tokens // 2048 * 1024
    for precision, target in ("int8", 1.5), ("float32", 1):
        peers = {name: run for name, run in scorers.items() if precision in name}
        command = "score", "-m", model, "--precision", precision
        ours, peer, name = less_start_up(rounds, (*command, text), (*command, line), peers, peer_tokens)
        report(f"{shape} score {precision}", tokens, ours, peer * tokens / peer_tokens, target, *name)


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
    logging.disable(logging.WARNING)
    cases = {"ngram-large": ngram_large, "memory": memory, "process": short_sample, "ngram": ngram}
    cases |= {shape: partial(recurrent, shape) for shape in ("small", "medium", "char", "odd", "batch-1")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            cases[case](options.rounds, Path(folder))


if __name__ == "__main__":
    main()
