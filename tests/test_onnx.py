"""ONNX Runtime gives our probabilities, from inputs that the manual's example makes."""

import base64
import re
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.nn.cells import CELLS

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

MANUAL = {}
exec(
    re.search(r"```python\n(.*?)\n# Write", (Path(__file__).parents[1] / "docs/onnx.md").read_text("utf-8"), re.S)[1],
    MANUAL,
)
LINES = [f"The {who} didn't {act}, 왕이 {n}번." for n in range(9) for who, act in [("king", "sing"), ("queen", "ride")]]
PAIRS = [(line, line.split()[1]) for line in LINES]
TEXTS = ["The king didn't ride, 왕이 3번.", "zork", "", "the QUEEN"]
QUICKLY = {"max_steps": 30, "lr": 0.05, "dim": 5}


def exported(model):
    w2vrnn.export(model, "m.onnx")
    onnx.checker.check_model("m.onnx", full_check=True)
    return MANUAL["open_model"]("m.onnx")


def padded(rows, filler=0):
    return np.array([[*row, *[filler] * (max(map(len, rows)) - len(row))] for row in rows], np.int64)


@pytest.mark.parametrize(
    "options",
    [
        *({"cell": cell} for cell in CELLS),
        {"tie": False, "tokenizer": "char", "layers": 1},
        {"independent_lines": True, "tokenizer": "space", "lowercase": True},
    ],
    ids=str,
)
def test_a_language_model_carries_its_state(options):
    model = w2vrnn.train_lm(LINES, **QUICKLY | {"hidden": 7, "layers": 2, "tokenizer": "word"} | options).model
    session, about = exported(model)
    layers, parts, _, hidden = session.get_inputs()[1].shape
    state, context = np.zeros((layers, parts, 2, hidden), np.float32), w2vrnn.predict(model)
    for text in TEXTS[:2]:
        column = np.array([0, *MANUAL["ids"](text, about)])[:, None].repeat(2, axis=1)
        log_probabilities, state = session.run(None, {"ids": column, "state": state})
        context = context.then(text)
        np.testing.assert_allclose(np.exp(log_probabilities[-1]), [context.probabilities] * 2, atol=1e-5)
        context = context.then("\n")


@pytest.mark.parametrize("options", [*({"cell": cell} for cell in CELLS), {"two_way": False, "layers": 2}], ids=str)
def test_a_recurrent_classifier_ignores_padding(options):
    model = w2vrnn.train_classifier(PAIRS, hidden=4, tokenizer="word", **QUICKLY | options).model
    session, about = exported(model)
    rows = [[*MANUAL["ids"](text, about), 0] for text in TEXTS]
    (found,) = session.run(None, {"ids": padded(rows, 3).T, "lengths": np.array(list(map(len, rows)))})
    np.testing.assert_allclose(found, model.probabilities(TEXTS), atol=1e-5)
    assert about["labels"] == model.labels


def test_a_bag_classifier():
    model = w2vrnn.train_classifier(PAIRS, arch="bow", max_steps=10).model
    session, about = exported(model)
    (found,) = session.run(None, {"buckets": padded([MANUAL["buckets"](text, about) for text in TEXTS], -1)})
    np.testing.assert_allclose(found, model.probabilities(TEXTS), atol=1e-5)


@pytest.mark.parametrize("classes", [True, False])
def test_numeric_sequences(classes):
    sequences = np.random.default_rng(0).normal(5, 3, (20, 6, 2))
    model = w2vrnn.train_sequence_model(sequences, np.arange(20) % 3, classes=classes, max_steps=10)
    inputs = {"sequences": sequences[:2].swapaxes(0, 1).astype(np.float32), "lengths": np.array([6, 4])}
    (found,) = exported(model)[0].run(None, inputs)
    cut = [sequences[0], sequences[1, :4]]
    np.testing.assert_allclose(found, model.probabilities(cut) if classes else model.predict(cut)[:, None], atol=1e-4)


def test_a_bpe_model_brings_its_pieces():
    sentencepiece = pytest.importorskip("sentencepiece")
    model = w2vrnn.load(Path(__file__).parent / "saved/format-1/lm-gru-bpe.safetensors")
    pieces = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(exported(model)[1]["sentencepiece"]))
    assert pieces.encode("the king", out_type=str) == model.codec.tokenizer.tokens("the king")


def test_other_kinds_and_compressed_names_are_refused(cli):
    saved = Path(__file__).parent / "saved/format-1"
    for kind in "ngram", "embeddings", "seq2seq":
        assert "holds only" in cli("export", "-m", saved / f"{kind}.safetensors", "-o", "m.onnx", code=1).stderr
    assert "compressed" in cli("export", "-m", saved / "lm.safetensors", "-o", "m.onnx.gz", code=2).stderr
    assert not list(Path().iterdir())
