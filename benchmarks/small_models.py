"""How far int8 and `quantize` move a trained model's answers on a test set, and how small its file becomes.

Usage: python benchmarks/small_models.py FOLDER
Models are trained into FOLDER for a minute or two each, unless they are there. Needs the `bleu` extra, and the data
sets ptb, tinyshakespeare, nsmc, multi30k, wiki17m and eval.
Targets for int8: 0.5% of perplexity, 0.2 points of accuracy, and 0.3 of BLEU. For `quantize`: an LSTM in 30% of its
bytes within 0.5%, an n-gram model in half within 1%, and vectors in an eighth within 1.5 points.
"""

import logging
import sys
from functools import partial
from pathlib import Path

import w2vrnn
from w2vrnn.storage import model_file
from w2vrnn.text import datasets


def files(name, *roles):
    return [datasets.find(name).fetch(role) for role in roles]


def trained(path, train, **options):
    if not path.exists():
        train(output=path, **options)
    return path


def compare(path, measure, has_int8=True, sizes=(None,)):
    """`measure` takes a model's path and a precision."""
    exact = measure(path, "float32")
    print(f"{path.name}: {exact:.3f} in float32, {path.stat().st_size:,} bytes")
    if has_int8:
        found = measure(path, "int8")
        print(f"  int8: {found:.3f} ({found / exact - 1:+.2%})")
    for size in sizes:
        result = w2vrnn.quantize(path, small := path.with_suffix(".small"), max_size=size, overwrite=True)
        found, share = measure(small, "auto"), result.bytes / result.bytes_before
        print(f"  quantised: {found:.3f} ({found / exact - 1:+.2%}), {result.bytes:,} B ({share:.1%}), {result.method}")


def perplexity(text, path, precision):
    return w2vrnn.perplexity(path, text, precision=precision).perplexity


def main(folder):
    logging.disable(logging.WARNING)
    reviews = [row.split("\t") for row in files("nsmc", "test")[0].read_text("utf-8").splitlines()[1:]]
    plays = files("tinyshakespeare", "train")[0].read_text("utf-8").splitlines()[-3000:]  # held out in training
    texts = {"ptb": files("ptb", "test")[0], "tinyshakespeare": plays, "nsmc": [row[1] for row in reviews[:5000]]}
    for name, text in texts.items():
        model = trained(Path(folder, name), w2vrnn.train_lm, dataset=name, test=text, time_limit="90s")
        compare(model, partial(perplexity, text), sizes=(None, "2.2MB") if name == "ptb" else (None,))
    for name, options in ("ptb", {"order": 5}), ("nsmc", {"order": 3, "tokenizer": "word"}):
        model = trained(Path(folder, f"{name}-ngram"), w2vrnn.train_ngram, dataset=name, **options)
        compare(model, partial(perplexity, texts[name]), has_int8=False)

    def accuracy(path, precision):
        return 100 * w2vrnn.load(path, precision=precision).evaluate([row[1:] for row in reviews]).accuracy

    compare(trained(Path(folder, "classifier"), w2vrnn.train_classifier, dataset="nsmc", time_limit="60s"), accuracy)
    model = trained(Path(folder, "bow"), w2vrnn.train_classifier, dataset="nsmc", arch="bow")
    compare(model, accuracy, has_int8=False, sizes=(None, "1MB", "100kB"))

    def bleu(path, precision):
        return w2vrnn.compare_translations(list(w2vrnn.translate(path, source, precision=precision)), target).bleu

    source, target = (each.read_text("utf-8").splitlines() for each in files("multi30k", "test_source", "test_target"))
    compare(trained(Path(folder, "seq2seq"), w2vrnn.train_seq2seq, dataset="multi30k", time_limit="120s"), bleu)

    model = trained(Path(folder, "vectors"), w2vrnn.train_embeddings, dataset="wiki17m")
    compare(
        model, lambda path, _: 100 * w2vrnn.eval_embeddings(path, top_words=30_000).analogies.accuracy, has_int8=False
    )
    tensors = model_file.load(model.with_suffix(".small")).tensors()
    size = sum(array.nbytes for name, array in tensors.items() if name.startswith("vectors."))
    print(f"  the vectors alone: {size / w2vrnn.load(model).vectors.nbytes:.1%} of their float32 bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
