"""Fuzzes one of our parsers. Anything but a clear error or a sound result is a fault, and is kept as crash-*.

Usage, outside CI and after `pip install atheris`:
    NUMBA_BOUNDSCHECK=1 python tests/fuzz.py vectors|arpa|vocabulary|table|model|header [SECONDS]
"""

import logging
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
import test_saved_models as saved

import w2vrnn
from w2vrnn.embeddings import formats, loading
from w2vrnn.errors import W2vrnnError
from w2vrnn.ngram import arpa, arpa_lines
from w2vrnn.storage import model_file
from w2vrnn.text import codec, vocabulary
from w2vrnn.text.reading import columns, delimited, examples, files, markup, sources, tables
from w2vrnn.text.settings import ReadSettings

LINES = ["a b 한", "b a a c"]


def vectors(path):
    found = w2vrnn.load_vectors(path)
    assert found.vectors.shape == (len(set(found.words)), found.dim)
    assert np.isfinite([similarity for _, similarity in found.similar(found.words[0])]).all()


def ngrams(path):
    model = w2vrnn.load_lm(path)
    assert model.trie.is_sound()
    assert np.isfinite([line.log10_prob for line in w2vrnn.score(model, LINES)]).all()
    assert w2vrnn.sample(model, prompt="a", length=4, seed=0).startswith("a")


def words(path):
    assert "".join(vocabulary.read_words(path)).count("\n") == 0


def table(path):
    with suppress(W2vrnnError):
        labelled = examples.read_labelled(path, ReadSettings(), columns.Chooser(text=(), label=()))
        assert all(example.answer for example in labelled)
    with suppress(W2vrnnError):
        assert "\r" not in "".join(sources.read(path, ReadSettings()))
    reading = ReadSettings(text_column="text")
    rows = sum(len(lines.texts) for lines in sources.line_batches(path, reading))
    assert "".join(sources.read(path, reading)).count("\n") == rows


def header(path):
    assert saved.is_refused_or_sound(path)


def model(path):
    """The bytes only seed changes that leave a valid safetensors file, and so reach past its reader."""
    rng = random.Random(path.read_bytes())
    source = rng.choice(saved.MODELS)
    for _ in range(rng.randint(1, 2)):
        saved.damage(source, source := path.with_name("damaged"), rng)
    header(source)


def write_examples(target, folder):
    if target == "vectors":
        for format in "word2vec-bin", "word2vec-text", "glove":
            w2vrnn.export(w2vrnn.WordVectors(["a", "한", "c"], np.eye(3, dtype="f")), folder / format, format)
    elif target == "arpa":
        w2vrnn.export(w2vrnn.train_ngram(LINES, order=3), folder / "arpa", "arpa")
    elif target == "vocabulary":
        w2vrnn.build_vocab(LINES, folder / "vocabulary", tokenizer="char")
    elif target == "table":
        (folder / "csv").write_bytes(b'text,label\n"a, ""b""\nc",1\nd,0\n')
        (folder / "tsv").write_bytes(b'id\ttext\tlabel\n1\t"a\nb"\t1\n2\tc\t0\n')
        (folder / "jsonl").write_bytes(b'{"text": "a", "label": 1}\n{"text": null, "label": "x"}\n')
    elif target == "header":
        for path in saved.MODELS:
            (folder / path.name).write_bytes(path.read_bytes())


def main(target, seconds="180"):
    check = {"vectors": vectors, "arpa": ngrams, "vocabulary": words, "table": table, "model": model, "header": header}[
        target
    ]
    logging.disable(logging.WARNING)
    readers = columns, delimited, examples, files, markup, sources, tables
    for module in formats, loading, arpa, arpa_lines, codec, vocabulary, model_file, *readers:
        for item in vars(module).values():
            for function in vars(item).values() if isinstance(item, type) else [item]:
                if getattr(function, "__module__", "") == module.__name__ and hasattr(function, "__code__"):
                    atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as folder:
        seeds, path = Path(folder, "examples"), Path(folder, "input")
        seeds.mkdir()
        write_examples(target, seeds)

        def run(data):
            path.unlink(missing_ok=True)
            path.write_bytes(data)
            with suppress(W2vrnnError):
                check(path)

        atheris.Setup(
            [sys.argv[0], str(seeds), f"-max_total_time={seconds}", "-timeout=120", "-rss_limit_mb=4000"], run
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
