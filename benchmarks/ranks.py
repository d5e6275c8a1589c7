"""Trains on one rank and on several of this machine, each with one thread.

Usage: python benchmarks/ranks.py [embeddings|lm...] [--ranks N...]
Needs mpi4py, the mpich wheel, and the data sets wiki17m, eval and ptb.
Targets: two ranks 1.6x one; analogy accuracy within 1.5 points of one rank's; the same perplexity, to rounding.
"""

import argparse
import tempfile
from pathlib import Path

from processes import OURS, measure

import w2vrnn

CASES = {
    "embeddings": "train-embeddings --dataset wiki17m --dim 100 --subsample 1e-3 --epochs 5 --lr 0.025",
    "lm": "train-lm --dataset ptb --dropout 0 --embeddings none --softmax sampled --max-steps 60",
}


def train(ranks, line, folder):
    command = [*OURS, *line.split(), "--threads", 1, "-o", folder / "model", "--overwrite", "--quiet", "--json"]
    if ranks > 1:
        command = [OURS[0].with_name("mpiexec.gforker"), "-n", ranks, *command, "--distributed"]
    return measure(*command, UCX_TLS="self,sm")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 8])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case in options.cases:
            train(2, CASES[case].split()[0] + " --epochs 1", folder)  # compiles
            for ranks in options.ranks:
                run = train(ranks, CASES[case], folder)
                if case == "lm":
                    result = (
                        f"{run.json['tokens_per_second']:,.0f} tokens/s, perplexity {run.json['test_perplexity']:.4f}"
                    )
                else:
                    scores = w2vrnn.eval_embeddings(folder / "model", top_words=30_000)
                    result = f"analogies {scores.analogies.accuracy:.1%}, Spearman {scores.pairs.spearman:.3f}"
                exchanged = run.json.get("bytes_per_token", 0)
                print(
                    f"{case}, {ranks} ranks: {run.seconds:.1f} s, {result}, {exchanged:,.1f} bytes a token", flush=True
                )


if __name__ == "__main__":
    main()
