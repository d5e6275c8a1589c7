"""Trains classifiers and seq2seq models on the public data sets, and times them beside fastText and PyTorch.

Usage: python benchmarks/examples.py [CASE...] [--device cuda]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from lm_use import race

import w2vrnn
from w2vrnn.classifier import model as classifiers
from w2vrnn.classifier.examples import Sequences
from w2vrnn.classifier.network import RecurrentNetwork
from w2vrnn.compute.backends import backend
from w2vrnn.compute.cpu import host
from w2vrnn.compute.threads import available_cores
from w2vrnn.nn.encoder import EncoderConfig
from w2vrnn.nn.examples import ExampleJob
from w2vrnn.nn.settings import OptimizerSettings
from w2vrnn.nn.training import Trainer, TrainerConfig
from w2vrnn.seq2seq.model import Seq2seq
from w2vrnn.seq2seq.network import EncoderDecoder, Seq2seqConfig
from w2vrnn.seq2seq.training import PairExamples
from w2vrnn.settings import CheckpointSettings, RunSettings
from w2vrnn.storage.checkpoints import Checkpoints
from w2vrnn.text import datasets
from w2vrnn.text.reading.columns import Chooser
from w2vrnn.text.reading.examples import read_labelled, read_pairs, read_parallel
from w2vrnn.text.settings import ReadSettings

BOOK = {"attention": "none", "two_way": False, "dim": 16, "hidden": 128, "batch_size": 128, "epochs": 25}
BOOK |= {"lr": 0.001, "momentum": 0.9, "clip": 5, "weight_decay": 0}


def bow(device):
    """Whole processes, each of which trains, saves and tests."""
    with tempfile.TemporaryDirectory() as folder:
        for role in "train", "test":
            examples = read_labelled(datasets.find("nsmc").fetch(role), ReadSettings(), Chooser(text=(), label=()))
            pairs = [example[:2] for example in examples]
            Path(folder, role).write_text("".join(f"__label__{label} {text}\n" for text, label in pairs), "utf-8")
        theirs = (
            f"supervised -input train -output ft -wordNgrams 2 -minn 2 -maxn 4 -verbose 0 -thread {available_cores()}"
        )
        ours = [sys.executable, "-m", "w2vrnn", "train-classifier", "train", "--test", "test", "--arch", "bow", "-q"]
        w2vrnn.train_classifier(pairs[:500], arch="bow")  # compiles
        for commands in [ours], [["fasttext", *theirs.split()], ["fasttext", "test", "ft.bin", "test"]]:
            began = time.perf_counter()
            lines = [subprocess.check_output(command, cwd=folder, text=True) for command in commands][-1].splitlines()
            print(
                f"bow: {time.perf_counter() - began:.1f} s, "
                f"{lines[0] if commands[0] is ours else 'fastText ' + lines[1]}"
            )


def classifier(name, target, device, **options):
    if name == "sst2":
        options["embeddings"] = Path(tempfile.mkdtemp(), "vectors")
        w2vrnn.train_embeddings(dataset="wiki17m", output=options["embeddings"], device=device)
    result = w2vrnn.train_classifier(dataset=name, device=device, **options)
    print(
        f"{name}: validation {result.valid.accuracy:.2%}, test {result.test.accuracy:.2%}, "
        f"{result.seconds:.0f} s. Target: {target}."
    )


def task(name, target, device):
    result = w2vrnn.train_seq2seq(dataset=name, device=device)
    print(
        f"{name}: exact match {result.test.exact_match:.2%}, greedy BLEU {result.test.bleu:.1f}, "
        f"{result.seconds:.0f} s. Target: {target}."
    )
    if name == "multi30k":
        source, target = (datasets.find(name).fetch(f"test_{side}") for side in ("source", "target"))
        sources, references, *_ = zip(*read_parallel(source, target, ReadSettings().as_it_is()))
        print(f"  beam 5: BLEU {w2vrnn.compare_translations(result.model.translate(sources, 5), references).bleu:.1f}")


def book(device):
    pairs = read_pairs(datasets.find("dlfs2").fetch("addition"), ReadSettings(), Chooser(), "_")
    pairs = [pairs[row][:2] for row in np.random.default_rng(0).permutation(len(pairs))]
    for options in {}, {"reverse": True}, {"reverse": True, "peeky": True}:
        result = w2vrnn.train_seq2seq(
            pairs[:45_000], valid=pairs[:1000], test=pairs[45_000:], device=device, **BOOK | options
        )
        print(
            f"book, {' + '.join(options) or 'plain'}: exact match {result.test.exact_match:.1%}, {result.seconds:.0f} s"
        )


def repeated(program):
    """Several calls in a row, so that one library's idle threads do not slow the other's turn."""
    for _ in range(10):
        program()


def speed(device):
    """On batches of 64 random sequences, of NSMC's and Multi30k's lengths."""
    from peers import torch_examples

    rng, run = np.random.default_rng(0), RunSettings()
    short, long = (list(rng.integers(2, words, (64, steps), np.int32)) for words, steps in ((6000, 14), (2500, 36)))
    sizes = {"cell": "lstm", "layers": 1, "dropout": 0.1}
    cases = {
        "classifier": (
            RecurrentNetwork(EncoderConfig(hidden=96, dim=64, **sizes), 2500, 2),
            Sequences(long, np.zeros(64, np.int32)),
            torch_examples.Classifier(2500, 64, 96),
        ),
        "seq2seq": (
            EncoderDecoder(Seq2seqConfig(hidden=192, dim=256, tie=True, **sizes), 6000, 6000),
            PairExamples(short, short, False),
            torch_examples.Seq2seq(6000, 256, 192),
        ),
    }
    for name, (network, examples, peer) in cases.items():
        job, ops = ExampleJob(network, examples, examples, 64, "auto", run), backend(run, frozen=True)
        job.parameters.assign(job.ops, job.parameters.random(rng))
        trainer = Trainer(
            job,
            TrainerConfig.take(vars(OptimizerSettings(lr=1e-9, weight_decay=0.01, epochs=1))),
            Checkpoints(None, CheckpointSettings()),
            0,
        )
        predict = partial(classifiers.outputs, network, ops, examples)
        if name == "seq2seq":
            predict = partial(Seq2seq(None, None, network, ops, 9 / 14 + 1e-9, {}).search, short, 1)  # 14 steps
        batch = examples.batch(np.arange(64), 1).inputs
        peers = [
            torch_examples.programs(peer, batch, mode) for mode in ["float32", "bfloat16"][: 1 + host.HAS_BFLOAT16]
        ]
        for work, ours, theirs in zip(("training", "prediction"), (partial(trainer.step, 0), predict), zip(*peers)):
            times = race(3, *(partial(repeated, program) for program in (ours, *theirs)))
            print(
                f"{name} {work}: ours {times[0] * 100:.1f} ms, PyTorch {min(times[1:]) * 100:.1f} ms, "
                f"{min(times[1:]) / times[0]:.2f}x (target 2x)"
            )


CASES = {
    "bow": bow,
    "nsmc": partial(classifier, "nsmc", "87%, in 10 minutes"),
    "sst2": partial(classifier, "sst2", "82%"),
    "addition": partial(task, "addition", "99%, in 2 minutes"),
    "dates": partial(task, "dates", "99.9%, in 2 minutes"),
    "multi30k": partial(task, "multi30k", "35 BLEU, in 20 minutes"),
    "book": book,
    "speed": speed,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    for case in arguments.cases:
        CASES[case](arguments.device)
