"""Times a language model's training step beside PyTorch's, on the same work and threads, in alternating rounds.

Usage: python benchmarks/lm_step.py [SHAPE[:CELL]...] [--device cuda] [--threads N] [--alone]
"""

import argparse
import statistics
import time

import numpy as np

from w2vrnn.compute.cpu import host, product, strategies
from w2vrnn.compute.memory import aligned_zeros
from w2vrnn.compute.threads import available_cores, run_parts
from w2vrnn.lm import presets
from w2vrnn.lm.job import LanguageModelJob
from w2vrnn.lm.settings import NetworkSettings, TrainingSettings
from w2vrnn.nn.cells import CELLS
from w2vrnn.nn.settings import OptimizerSettings
from w2vrnn.nn.training import Trainer
from w2vrnn.settings import CheckpointSettings, RunSettings
from w2vrnn.storage.checkpoints import Checkpoints
from w2vrnn.text.corpus import Corpus

# Words, width, layers, batch, BPTT. Nothing was tuned on the last three.
SHAPES = {
    "small": (10_000, 200, 2, 20, 35),
    "medium": (10_000, 650, 2, 20, 35),
    "char": (65, 256, 2, 64, 64),
    "wide": (10_000, 1024, 2, 128, 64),
    "odd": (7919, 333, 2, 13, 29),
    "batch-1": (5000, 256, 2, 1, 100),
    "batch-128": (5000, 256, 2, 128, 20),
}
TARGETS = {
    "cpu": "2x PyTorch's best; in float32, 2x its float32 or 65% of the peak",
    "cuda": "4x PyTorch's float32, and faster than its graph",
}


def stepper(precision, device, threads, cell, words, width, layers, batch, bptt):
    """The real trainer's step, on random text."""
    rng, run = np.random.default_rng(0), RunSettings(threads=threads, device=device)
    ids = rng.integers(words, size=1_000_000, dtype=np.int32)
    network = NetworkSettings(cell, layers, width, width)
    training = TrainingSettings(batch_size=batch, bptt=bptt, dropout=0.2, softmax="full")
    optimization = OptimizerSettings(optimizer="sgd", lr=1, precision=precision)
    plan = presets.complete(network, training, optimization, len(ids), words, False)
    corpus = Corpus(ids, None, np.bincount(ids, minlength=words), 0)
    job = LanguageModelJob(corpus, ids[:1], plan, run)
    job.parameters.assign(job.ops, job.network.initial_weights(rng, corpus.counts))
    trainer = Trainer(job, plan.trainer, Checkpoints(None, CheckpointSettings()), 0)

    def step():
        trainer.step(0)
        return trainer.loss_sum[0]

    return step


def seconds_a_step(step, seconds, together):
    """The median. On a GPU, the loss is read once for several steps."""
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        began = time.perf_counter()
        for _ in range(together):
            loss = step()
        float(loss)
        times.append((time.perf_counter() - began) / together)
    return statistics.median(times)


def peak_flops(threads):
    """float32 operations a second of the product's tile alone, on data that stays in cache."""
    rows, depth, columns, precision = product.BLOCK_ROWS, 256, 64 * 1024, strategies.FLOAT32.precision

    def work(part):
        sizes = rows * depth, depth * 64, columns + 64, product.SCRATCH_SIZE
        left, right, out, scratch = map(aligned_zeros, sizes)
        left[:], right[:], times = 0.37, 0.61, []
        # Every panel is the same one, and every row goes to one place.
        left, right = product.Matrix(left, 0, rows, depth, depth, 1), product.Packed(right, 0, 0)
        out = product.Matrix(out, 0, rows, columns, 0, 1)
        for _ in range(12):
            began = time.perf_counter()
            product.multiply_panels(precision, left, right, out, product.NOTHING, scratch)
            times.append(time.perf_counter() - began)
        return 2 * rows * depth * columns / min(times)

    return sum(run_parts(work, threads))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["small", "medium", "char"])
    parser.add_argument("--device", default="cpu", choices=TARGETS)
    parser.add_argument("--threads", type=int, nargs="+", default=[available_cores()])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each program in each round")
    parser.add_argument("--alone", action="store_true", help="leave out PyTorch")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    bfloat16 = on_gpu or host.HAS_BFLOAT16
    programs = {
        f"ours {'float16' if on_gpu else precision}": (stepper, precision)
        for precision in ["float32", "bfloat16"][on_gpu : 1 + bfloat16]
    }
    if not options.alone:
        from peers import torch_lm

        modes = ["float32", "graph" if on_gpu else "bfloat16"][: 1 + bfloat16]
        programs |= {f"PyTorch {mode}": (torch_lm.stepper, mode) for mode in modes}
    print(f"{'GPU' if on_gpu else host.INSTRUCTIONS}. Target: {TARGETS[options.device]}.")
    for threads in options.threads:
        peak = 0 if on_gpu else peak_flops(threads)
        print(f"{threads} threads" + (f", float32 peak {peak / 1e9:.0f} GFLOP/s" if peak else ""))
        for name in options.shapes:
            shape, _, cell = name.partition(":")
            words, width, layers, batch, bptt = SHAPES[shape]
            steps = {
                label: make(mode, options.device, threads, cell or "lstm", *SHAPES[shape])
                for label, (make, mode) in programs.items()
            }
            times = {label: [] for label in steps}
            for turn in range(options.rounds + 1):  # the first is a warm-up
                for label, step in steps.items():
                    times[label].append(seconds_a_step(step, options.seconds if turn else 0, 8 if on_gpu else 1))
            flops = 6 * batch * bptt * width * (words + 2 * layers * len(CELLS[cell or "lstm"].gates) * width)
            medians = {label: statistics.median(each[1:]) for label, each in times.items()}
            for label, seconds in medians.items():
                share = f"{flops / seconds / peak:.0%} of peak" if peak else ""
                ratio = seconds / min(medians[own] for own in medians if own.startswith("ours"))
                print(
                    f"  {name:<13}{label:<17} {seconds * 1e3:9.2f} ms {batch * bptt / seconds:11,.0f} "
                    f"tokens/s {ratio:5.2f}x ours  {share}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
