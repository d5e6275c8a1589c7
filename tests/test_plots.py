from pathlib import Path

import numpy as np
import pytest

import w2vrnn

matplotlib = pytest.importorskip("matplotlib")


def test_words_are_drawn_as_plain_text(cli):
    words = ["$x^{$", "<b>&", "한국"]
    w2vrnn.WordVectors(words, np.eye(3, dtype="f")).save("vectors")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        cli("plot", "words", "-m", "vectors", "-o", "map.svg")
    drawn = Path("map.svg").read_text("utf-8")
    assert all(f">{word}<" in drawn for word in ("$x^{$", "&lt;b&gt;&amp;", "한국"))


def test_training_is_plotted(cli):
    w2vrnn.train_lm(["a b c"], "lm", hidden=8, epochs=3)
    cli("plot", "training", "-m", "lm")
    assert Path("training.png").read_bytes().startswith(b"\x89PNG")
    assert ".png, .svg" in cli("plot", "training", "-m", "lm", "-o", "x.txt", code=2).stderr
