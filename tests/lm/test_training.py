import itertools
import time
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.errors import Interrupted, SettingsError, W2vrnnError
from w2vrnn.lm import batches, presets
from w2vrnn.lm.settings import NetworkSettings, TrainingSettings
from w2vrnn.nn.cells import CELLS
from w2vrnn.nn.settings import OptimizerSettings
from w2vrnn.text import tales

TRAIN, VALID = tales.split("tales-en.toml", "train")[:1500], tales.split("tales-en.toml", "valid")[:100]
SMALL = {"hidden": 48, "dim": 24, "batch_size": 8, "bptt": 20}


def weights(model):
    return model.ops.to_host(model.network.parameters.values)


@pytest.mark.parametrize("cell", CELLS)
def test_characters_learn_hihello(device, cell):
    model = w2vrnn.train_lm(["hihello"], tokenizer="char", cell=cell, device=device).model
    assert w2vrnn.sample(model, prompt="h", length=6, temperature=0) == "hihello"


def test_a_long_sentence_is_reproduced_from_its_first_letters(device):
    sentence = (
        "if the tide is out before the bell is rung, then the ferry is late, and if the ferry is late, "
        "then the bread is cold before the tide is in again."
    )
    model = w2vrnn.train_lm([sentence], tokenizer="char", device=device).model
    assert w2vrnn.sample(model, prompt="if t", length=len(sentence) - 4, temperature=0) == sentence


def test_the_best_validated_weights_are_saved_and_score_the_same_anywhere(device):
    result = w2vrnn.train_lm(
        TRAIN[:100], "lm", valid=VALID[:40], test=VALID[:40], epochs=60, dropout=0, device=device, **SMALL
    )
    losses = [entry["valid_loss"] for entry in result.model.details["history"]]
    assert min(losses) < losses[-1] - 0.05
    for options in {"threads": 1}, {"threads": 3}, {"device": device}:
        assert w2vrnn.perplexity("lm", VALID[:40], **options).loss == pytest.approx(min(losses), rel=1e-5)
    assert result.test_perplexity == pytest.approx(result.valid_perplexity, rel=1e-5)


@pytest.mark.parametrize(
    "options", [{"softmax": "sampled", "noise_words": 40, "momentum": 0.5}, {"independent_lines": True}], ids=str
)
def test_a_stopped_run_resumes_to_the_same_weights(stop_after, options):
    options = SMALL | options | {"epochs": 3, "weight_dropout": 0.1, "threads": 2}
    unbroken = w2vrnn.train_lm(TRAIN, **options)
    with pytest.raises(Interrupted, match="`resume"), stop_after("Training", 20):
        w2vrnn.train_lm(TRAIN, "lm", **options)
    with pytest.raises(SettingsError, match="hidden was 48 and is now 50"):
        w2vrnn.train_lm(TRAIN, "lm", resume=True, **options | {"hidden": 50})
    np.testing.assert_array_equal(
        weights(w2vrnn.train_lm(TRAIN, "lm", resume=True, **options).model), weights(unbroken.model)
    )
    assert [path.name for path in Path().iterdir()] == ["lm"]


@pytest.mark.gpu
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_checkpoints_move_between_devices(stop_after, devices):
    options = SMALL | {"epochs": 3, "softmax": "sampled", "noise_words": 40, "precision": "float32"}
    with pytest.raises(Interrupted), stop_after("Training", 20):
        w2vrnn.train_lm(TRAIN, "lm", device=devices[0], **options)
    resumed = w2vrnn.train_lm(TRAIN, "lm", device=devices[1], resume=True, **options)
    assert resumed.valid_perplexity == pytest.approx(w2vrnn.train_lm(TRAIN, **options).valid_perplexity, rel=0.01)


def test_a_new_run_does_not_destroy_another_runs_checkpoint():
    Path("lm.checkpoint").write_text("earlier")
    w2vrnn.train_lm(TRAIN, "lm", max_steps=3, checkpoint_every="0.000001s", **SMALL)
    assert Path("lm.1.checkpoint").read_text() == "earlier"


def test_divergence_stops_early_and_keeps_the_earlier_file(device):
    Path("lm").write_text("earlier")
    with pytest.raises(W2vrnnError, match=r"by step 8, .*Lower `lr`"):
        w2vrnn.train_lm(TRAIN, "lm", lr=1e30, overwrite=True, device=device, **SMALL)
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


def test_a_time_limit_shortens_the_schedule(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks) / 200)
    result = w2vrnn.train_lm(TRAIN, epochs=1000, time_limit="8s", **SMALL)
    assert 7 < result.seconds <= 8
    assert result.valid_perplexity < 15


def test_sizes_adapt_to_thirty_tokens():
    result = w2vrnn.train_lm([" ".join("abc" * 10)], batch_size=20, bptt=35, hidden=16)
    assert (result.model.details["settings"]["batch_size"], result.model.details["settings"]["bptt"]) == (1, 31)
    assert result.train_perplexity < 1.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 16_384, "layers": 32}, "GB of memory"),
        ({"time_limit": "soon"}, "not a duration"),
        ({"resume": True}, "no checkpoint"),
        ({"valid": ["전혀 다른 말"]}, "outside the vocabulary"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(W2vrnnError, match=message):
        w2vrnn.train_lm(TRAIN, "lm", **options)


def test_fine_tuning_starts_from_the_model_and_adds_words():
    before = w2vrnn.train_lm(TRAIN, "old", valid=VALID, epochs=3, **SMALL)
    text = ["The dragon slept."] * 3 + TRAIN[:200]
    after = w2vrnn.train_lm(text, valid=VALID, init_from="old", max_steps=1, lr=1e-9)
    assert {*before.model.codec.vocabulary.words, "dragon", "slept"} == set(after.model.codec.vocabulary.words)
    assert after.valid_perplexity == pytest.approx(before.valid_perplexity, rel=0.02)
    with pytest.raises(SettingsError, match="has `hidden=48`"):
        w2vrnn.train_lm(text, init_from="old", hidden=64)


@pytest.mark.parametrize(("embeddings", "related"), [("auto", True), ("none", False)])
def test_a_large_vocabulary_starts_from_skip_gram_vectors(sentences, embeddings, related):
    """Each line keeps to one of 40 topics, so the vectors of a topic's words should point the same way."""
    rng, words = np.random.default_rng(0), np.unique(" ".join(sentences(3000, vocabulary=4000)).split())
    topics = words[:3200].reshape(40, -1)
    lines = [" ".join(rng.choice(topics[n % 40], 10)) for n in range(11_000)]
    w2vrnn.train_lm(lines, "lm", embeddings=embeddings, max_steps=1, lr=1e-9, dim=32, hidden=8)
    vectors = w2vrnn.load_vectors("lm")
    assert vectors.vectors.std() == pytest.approx(0.1 if related else 0.1 / 3**0.5, rel=0.02)
    assert (np.mean([vectors.similar(topic[0])[0].word in topic for topic in topics]) > 0.9) == related


def test_given_vectors_become_the_embeddings():
    vectors = w2vrnn.train_embeddings(TRAIN, "vectors", dim=10, epochs=3)
    w2vrnn.train_lm(TRAIN, "lm", embeddings="vectors", max_steps=1, lr=1e-9)
    learned, words = w2vrnn.load_vectors("lm"), ["king", "cheese", "Paris"]
    differences = [np.diff([source[word] for word in words], axis=0).ravel() for source in (vectors, learned)]
    assert np.corrcoef(*differences)[0, 1] > 0.9999


@pytest.mark.parametrize("independent", [False, True])
def test_an_epoch_predicts_every_token_from_the_one_before(independent):
    ids = np.arange(1, 601, dtype=np.int32)
    ids[5::6] = 0
    maker = batches.Batches(
        ids, batches.BatchConfig(bptt=10, batch_size=4, independent_lines=independent, reset_chance=0), 0
    )
    steps = [maker.inputs(step, np.random.default_rng(step)) for step in range(maker.per_epoch)]
    inputs, targets, carry = (np.concatenate([step[name] for step in steps]) for name in ("ids", "targets", "carry"))
    np.testing.assert_array_equal(np.sort(targets, axis=None), np.sort(ids))
    assert (targets - inputs)[(targets > 0) & (inputs > 0)].tolist() == [1] * 400
    np.testing.assert_array_equal(carry == 0, (targets == 0) & independent)
    assert (np.diff(targets.T[targets.T > 0]) > 0).all() != independent


def test_defaults_follow_the_size_of_the_corpus():
    asked = NetworkSettings(), TrainingSettings(), OptimizerSettings()
    tiny, usual, huge = (presets.complete(*asked, tokens, 10_000, False) for tokens in (10_000, 930_000, 400_000_000))
    assert tiny.network.hidden < usual.network.hidden
    assert tiny.regularization.dropout > usual.regularization.dropout > huge.regularization.dropout
    assert huge.trainer.epochs == 1


def test_a_run_stopped_while_validating_resumes_to_the_same_history(stop_after):
    options = {"corpus": ["a b c d"] * 60, "valid": ["a b d c"] * 600, "hidden": 8, "epochs": 3}
    unbroken = w2vrnn.train_lm(**options).model.details["history"]
    with stop_after("Validating", 1), pytest.raises(KeyboardInterrupt):
        w2vrnn.train_lm(output="m", **options)
    assert w2vrnn.info("m.checkpoint")["history"] == []
    resumed = w2vrnn.train_lm(output="m", resume=True, **options).model.details["history"]
    assert [entry | {"seconds": 0} for entry in resumed] == [entry | {"seconds": 0} for entry in unbroken]
