"""How far int8 moves a trained model's answers on a test set.

Usage: python benchmarks/int8_quality.py FOLDER
Models are trained into FOLDER for a minute or two each, unless they are there. Needs the `bleu` extra, and the data
sets ptb, tinyshakespeare, nsmc and multi30k. Targets: 0.5% of perplexity, 0.2 points of accuracy, and 0.3 of BLEU.
"""

import sys
from pathlib import Path

import w2vrnn
from w2vrnn.text import datasets


def trained(path, train, **options):
    if not path.exists():
        train(output=path, **options)
    return path


def main(folder):
    def files(name, *roles):
        return [datasets.find(name).fetch(role) for role in roles]

    def compare(name, measure):
        exact, rounded = (measure(precision) for precision in ("float32", "int8"))
        print(f"{name}: {exact:.3f} in float32, {rounded:.3f} in int8 ({rounded / exact - 1:+.2%})", flush=True)

    reviews = [row.split("\t") for row in files("nsmc", "test")[0].read_text("utf-8").splitlines()[1:]]
    plays = files("tinyshakespeare", "train")[0].read_text("utf-8").splitlines()[-3000:]  # held out in training
    texts = {"ptb": files("ptb", "test")[0], "tinyshakespeare": plays, "nsmc": [row[1] for row in reviews[:5000]]}
    for name, text in texts.items():
        model = trained(Path(folder, name), w2vrnn.train_lm, dataset=name, test=text, time_limit="90s")
        compare(f"{name} perplexity", lambda each, m=model, t=text: w2vrnn.perplexity(m, t, precision=each).perplexity)

    model = trained(Path(folder, "classifier"), w2vrnn.train_classifier, dataset="nsmc", time_limit="60s")
    pairs = [row[1:] for row in reviews]
    compare("nsmc accuracy", lambda each: 100 * w2vrnn.load(model, precision=each).evaluate(pairs).accuracy)

    model = trained(Path(folder, "seq2seq"), w2vrnn.train_seq2seq, dataset="multi30k", time_limit="120s")
    source, target = (each.read_text("utf-8").splitlines() for each in files("multi30k", "test_source", "test_target"))
    compare(
        "multi30k BLEU",
        lambda each: w2vrnn.compare_translations(list(w2vrnn.translate(model, source, precision=each)), target).bleu,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
