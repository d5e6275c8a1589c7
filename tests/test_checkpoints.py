"""A checkpoint opens as a model. Those of release 0.1 resume, or start a new run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.errors import W2vrnnError
from w2vrnn.storage import model_file

RELEASED = Path(__file__).parent / "saved/format-1"
RUNS = json.loads((RELEASED / "checkpoints.json").read_text("utf-8"))
LINES = [f"the {who} {does} no {n % 3}" for n in range(40) for who, does in [("king", "sings"), ("queen", "rides")]]


def train(kind, **options):
    return getattr(w2vrnn, f"train_{kind}")(output="m", **RUNS[kind]["arguments"] | options)


@pytest.fixture(params=["lm", "embeddings"])
def kind(request):
    shutil.copy(RELEASED / f"{request.param}.checkpoint", "m.checkpoint")
    return request.param


@pytest.mark.parametrize("kind", RUNS, indirect=True)
def test_a_released_checkpoint_resumes_to_that_releases_result(kind):
    assert w2vrnn.info("m.checkpoint")["kind"] == "checkpoint"
    train(kind, resume=True)
    name = "vectors" if kind == "embeddings" else "embedding"
    assert model_file.load("m").tensors()[name][:3].tolist() == pytest.approx(np.array(RUNS[kind]["rows"]), abs=1e-3)


def test_one_that_cannot_resume_is_kept_and_starts_a_new_run(kind):
    before = Path("m.checkpoint").read_bytes()
    with pytest.raises(W2vrnnError, match=r"Cannot resume: lr was .*`init_from='m.checkpoint'`"):
        train(kind, resume=True, lr=1e-9)
    train(kind, init_from="m.checkpoint", lr=1e-9, **({} if kind == "lm" else {"center": False}))
    assert Path("m.checkpoint").read_bytes() == before
    old, new = model_file.open_file("m.checkpoint").tensors(), model_file.load("m").tensors()
    found, stored = (new["embedding"], old["weights"]) if kind == "lm" else (new["vectors"], old["inputs"])
    assert np.abs(found.ravel()[:, None] - stored.ravel()).min(axis=1).max() < 1e-6


def test_it_refuses_a_text_that_it_does_not_fit_and_any_use_as_a_model(kind):
    with pytest.raises(W2vrnnError, match="does not fit"):
        train(kind, init_from="m.checkpoint", corpus=[f"{line} and many other words" for line in LINES])
    with pytest.raises(W2vrnnError, match="holds no vocabulary"):
        w2vrnn.load("m.checkpoint")


PAIRS = [(line, line.split()[1]) for line in LINES]
TRAINERS = {
    "lm": lambda **more: w2vrnn.train_lm(LINES, hidden=8, epochs=9, **more),
    "embeddings": lambda **more: w2vrnn.train_embeddings(LINES, dim=8, **more),
    "classifier": lambda **more: w2vrnn.train_classifier(PAIRS, hidden=4, **more),
    "seq2seq": lambda **more: w2vrnn.train_seq2seq(PAIRS, hidden=4, **more),
    "sequences": lambda **more: w2vrnn.train_sequence_model(np.eye(9), np.arange(9), classes=False, **more),
}


@pytest.mark.parametrize("kind", TRAINERS)
def test_a_checkpoint_opens_as_a_model(kind, stop_after):
    with stop_after("Training vectors" if kind == "embeddings" else "Training", 2), pytest.raises(KeyboardInterrupt):
        TRAINERS[kind](output="m")
    model = w2vrnn.load("m.checkpoint")
    model.save("saved")
    assert model.kind == w2vrnn.info("saved")["kind"] == kind
    if kind in ("lm", "embeddings"):
        TRAINERS[kind](output="m", init_from="m.checkpoint")
        assert Path("m.checkpoint").exists()
