"""Trains the presets on the public data sets, and reports their perplexity and time beside the targets.

Usage: python benchmarks/lm_quality.py [CASE...] [--device cuda] [--folder FOLDER]
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np

import w2vrnn
from w2vrnn.text import datasets

PTB = {"dataset": "ptb"}
CACHE, DYNAMIC = {"cache": True}, {"cache": True, "dynamic": True}
# Training options, the target, and further ways to score the model with their targets.
CASES = {
    "fast": (PTB | {"preset": "fast"}, "87, in 1/30 of PyTorch's 40 small epochs", []),
    "default": (PTB, "79, in about 3 minutes", [(CACHE, 70)]),
    "float32": (PTB | {"precision": "float32"}, "within 1% of bfloat16", []),
    "bfloat16": (PTB | {"precision": "bfloat16"}, "within 1% of float32", []),
    "long": (PTB | {"preset": "long"}, "75, in 1/30 of PyTorch's 40 medium epochs", [(DYNAMIC | {"mix": True}, 63)]),
    "large": (PTB | {"preset": "large"}, "66, in 5 minutes on an H100", [(DYNAMIC, 58)]),
    "wikitext-2": ({"dataset": "wikitext-2"}, "95", []),
    "shakespeare": ({"dataset": "tinyshakespeare"}, "1.45 nats, in 2 minutes", []),
    "nsmc": ({"dataset": "nsmc"}, "readable, with under 0.5% unknown", [({}, "-")]),
}


def shuffle_wins(model):
    """How often a test sentence of at least four different words beats its shuffled copy."""
    lines = [line.split() for line in datasets.find("ptb").fetch("test").read_text("utf-8").splitlines()]
    lines, rng = [line for line in lines if len(set(line)) > 3][:1000], np.random.default_rng(0)
    pairs = zip(w2vrnn.score(model, lines), w2vrnn.score(model, [list(rng.permutation(line)) for line in lines]))
    return np.mean([real.log10_prob > shuffled.log10_prob for real, shuffled in pairs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["fast", "default", "shakespeare"], help=", ".join(CASES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", type=Path, help="where to keep the models")
    arguments = parser.parse_args()
    for case in arguments.cases:
        options, target, extras = CASES[case]
        result = w2vrnn.train_lm(
            output=arguments.folder and arguments.folder / case, device=arguments.device, **options
        )
        final = result.test_perplexity or result.valid_perplexity
        print(
            f"{case}: validation {result.valid_perplexity:.2f}, final {final:.2f} ({math.log(final):.3f} nats), "
            f"{result.seconds:.0f} s, {result.tokens_per_second:,.0f} tokens/s. Target: {target}.",
            flush=True,
        )
        for extra, limit in extras:
            began, mix = time.perf_counter(), {"mix": w2vrnn.train_ngram(**PTB)} if "mix" in extra else {}
            found = w2vrnn.perplexity(result.model, dataset=options["dataset"], **extra | mix)
            print(
                f"  {' + '.join(extra) or 'plain'}: {found.perplexity:.2f} (target {limit}), "
                f"{found.unknown / found.tokens:.3%} unknown,",
                end=" ",
            )
            print(f"{time.perf_counter() - began:.0f} s", flush=True)
        if case == "default":
            print(f"  a sentence beats its shuffled copy {shuffle_wins(result.model):.1%} of the time (target 97%)")
        if case == "nsmc":
            print(*w2vrnn.samples(result.model, 5, temperature=0.7, stop_at_line_end=True, seed=1), sep="\n")


if __name__ == "__main__":
    main()
