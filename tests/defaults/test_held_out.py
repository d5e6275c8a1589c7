"""A validation figure says how a model does on data that it has not seen."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.classifier import numeric

SMALL = {"hidden": 64, "dim": 32, "dropout": 0}


@pytest.mark.parametrize("joiner", ["\n", " "], ids=["lines", "one line"])
def test_repeated_text_does_not_flatter_a_language_model(sentences, joiner):
    lines = sentences(150 if joiner == "\n" else 400, words=12, vocabulary=100)
    result = w2vrnn.train_lm([joiner.join(lines * 12)], epochs=8, **SMALL)
    assert result.valid_perplexity > 60  # a word is one of 100


def test_nor_do_sentences_that_repeat_in_lines_that_differ(sentences):
    rng, lines = random.Random(0), sentences(150, words=12, vocabulary=100)
    paragraphs = [" ".join(line + rng.choice(".!") for line in rng.sample(lines, 4)) for _ in range(450)]
    assert w2vrnn.train_lm(paragraphs, epochs=8, **SMALL).valid_perplexity > 50


def test_a_few_much_repeated_lines_leave_the_others_to_validate(sentences):
    lines = sentences(300, words=20) + sentences(30, words=20, seed=1) * 60
    assert all(w2vrnn.train_lm(lines, seed=seed, max_steps=1, hidden=4).valid_perplexity for seed in range(5))


def test_an_oversampled_class_does_not_flatter_a_classifier():
    pairs = [(name, "a") for name in names(1000, 0)] + [(name, "b") for name in names(100, 1)] * 10
    recall = w2vrnn.train_classifier(pairs, arch="bow").valid.classes["b"]
    assert (recall.examples > 0, recall.recall < 0.6) == (True, True)


@pytest.mark.parametrize(
    ("series", "length", "shuffled"),
    [("rain", 30, False), ("counts", 7, False), ("counts", 20, True), ("noise", 3, True)],
)
def test_no_held_out_window_shares_a_step_with_training(monkeypatch, series, length, shuffled):
    rng = np.random.default_rng(0)
    values = {"rain": rng.poisson(0.2, 3000), "counts": rng.poisson(20, 3000), "noise": rng.random(3000)}[series]
    starts = rng.permutation(3000 - length) if shuffled else np.arange(3000 - length)
    seen = []
    monkeypatch.setattr(numeric.SequenceTask, "closing_size", lambda task, splits, job: seen.append(splits) or 0)
    w2vrnn.train_sequence_model([values[at : at + length] for at in starts], starts, classes=False, max_steps=1)
    train, valid = (np.array([example.target for example in part]) for part in (seen[0].train, seen[0].valid))
    assert np.abs(train[:, None] - valid).min() >= length
    assert len(train) > 2000


def test_common_short_lines_stay_in_training_and_in_validation(sentences):
    lines = [line for other in sentences(1500, vocabulary=50) for line in (other, "Yes.")]
    result = w2vrnn.train_lm(lines, epochs=6, **SMALL)
    new = [line for other in sentences(200, vocabulary=50, seed=1) for line in (other, "Yes.")]
    assert result.valid_perplexity == pytest.approx(w2vrnn.perplexity(result.model, new).perplexity, rel=0.1)
    assert dict(w2vrnn.predict(result.model, lines[0] + "\n").top(1)).keys() == {"Yes"}


def test_repeated_examples_do_not_flatter_a_classifier(sentences):
    rng = random.Random(0)
    pairs = [(line, rng.choice("abcd")) for line in sentences(300, vocabulary=3000)]
    copies = [(text.upper() if copy % 2 else text, label) for copy in range(8) for text, label in pairs]
    assert w2vrnn.train_classifier(copies, arch="bow").valid.accuracy < 0.6


def test_repeated_pairs_do_not_flatter_seq2seq(sentences):
    pairs = list(zip(sentences(120, 3, 40), sentences(120, 3, 40, seed=1)))
    assert w2vrnn.train_seq2seq(pairs * 10, epochs=25, hidden=32).valid_perplexity > 10


def test_a_users_own_held_out_data_is_whole_and_its_overlap_is_reported(sentences, caplog):
    lines, new = sentences(300), sentences(50, seed=1)
    result = w2vrnn.train_lm(lines, valid=new, test=lines[:50] + new, max_steps=2, **SMALL)
    assert result.test_tokens == 900
    assert re.findall(r"\d+% of the \w+", caplog.text) == ["50% of the test"]
    pairs = [(line, n % 2) for n, line in enumerate(lines)]
    report = w2vrnn.train_classifier(pairs, valid=pairs[:40], arch="bow", max_steps=2).valid
    assert sum(score.examples for score in report.classes.values()) == 40
    assert "100% of the validation" in caplog.text


@pytest.mark.parametrize(
    ("line", "figure"),
    [
        ("train-lm c.txt", "perplexity"),
        ("train-classifier t.tsv", "accuracy"),
        ("train-seq2seq c.txt c.txt", "perplexity"),
    ],
)
def test_a_training_figure_is_never_called_validation(cli, cli_json, write, sentences, line, figure):
    write("c.txt", lines := sentences(40, vocabulary=20))
    write("t.tsv", ["text\tlabel", *(f"{text}\t{n % 2}" for n, text in enumerate(lines))])
    command = [*line.split(), "--max-steps", 5, "--hidden", 8, "-o", "m"]
    assert not re.search(r"(?i)validation (loss|perplexity|accuracy)", cli(*command).output)
    figures = cli_json(*command)
    assert figures[f"valid_{figure}"] is None
    assert figures[f"train_{figure}"] > 0
    assert "valid" not in repr(w2vrnn.info("m")["history"]) + repr(w2vrnn.info("m")["training"])


@pytest.mark.parametrize("shuffled", [False, True])
def test_overlapping_windows_do_not_leak(shuffled):
    """A target is a slow drift that no window gives away, but that a window's neighbours share."""
    rng = np.random.default_rng(0)
    series = rng.standard_normal((1209, 6))
    windows = np.lib.stride_tricks.sliding_window_view(series, 10, axis=0).transpose(0, 2, 1)
    targets = np.convolve(rng.standard_normal(1209), np.ones(10) / 10**0.5, "valid")
    order = rng.permutation(1200) if shuffled else np.arange(1200)
    losses = []
    for seed in range(3):
        model = w2vrnn.train_sequence_model(windows[order], targets[order], classes=False, epochs=15, seed=seed)
        losses.append(model.details["history"][-1]["valid_loss"])
    assert np.mean(losses) > 0.45  # always giving the mean has 0.5


def test_numeric_sequences_take_valid_and_test(caplog):
    rng = np.random.default_rng(0)
    sequences = rng.standard_normal((400, 5))
    data = [(part, part[:, 0] > 0) for part in np.split(sequences, [300, 350])]
    w2vrnn.train_sequence_model(*data[0], "m", classes=True, valid=data[1], test=data[2])
    model = w2vrnn.load_sequence_model("m")
    assert model.test.accuracy == np.mean(model.predict(data[2][0]) == data[2][1]) > 0.85
    assert model.valid.accuracy > 0.85
    assert (model.details["training"]["examples"], caplog.text) == (300, "")
    w2vrnn.train_sequence_model(*data[0], classes=True, test=data[0], max_steps=1)
    assert "100% of the test" in caplog.text


def names(count, seed, syllables=4):
    rng = random.Random(seed)
    return ["".join(rng.choice("bdklmnrst") + rng.choice("aeiou") for _ in range(syllables)) for _ in range(count)]


def test_a_sorted_list_is_learned_line_by_line(write):
    result = w2vrnn.train_lm(write("names.txt", sorted(names(20_000, 0, 3))), epochs=8, **SMALL)
    assert result.valid_perplexity == pytest.approx(
        w2vrnn.perplexity(result.model, names(500, 1, 3)).perplexity, rel=0.03
    )
    assert (
        w2vrnn.train_lm("names.txt", independent_lines=False, epochs=8, **SMALL).valid_perplexity
        < 0.8 * result.valid_perplexity
    )


def test_every_use_follows_a_model_of_independent_lines(cli_json, write):
    write("train.txt", names(3000, 0))
    write("test.txt", names(200, 1))
    trained = cli_json("train-lm", "train.txt", "--test", "test.txt", "--independent-lines", "--epochs", 15)
    assert cli_json("perplexity", "test.txt")["perplexity"] == pytest.approx(trained["test_perplexity"], rel=1e-5)
    assert cli_json("perplexity", "test.txt", "--dynamic")["perplexity"] < 1.1 * trained["test_perplexity"]
    model = w2vrnn.load_lm("models/lm.safetensors")
    fresh = w2vrnn.predict(model, "ba").probabilities
    for context in w2vrnn.predict(model, "kiso\nba"), w2vrnn.predict(model, "kiso").then("\n").then("ba"):
        np.testing.assert_allclose(context.probabilities, fresh, atol=1e-6)
    for text in w2vrnn.samples(model, 3, seed=0, top_k=4):
        assert set(map(len, text.split())) == {8}
    tuned = w2vrnn.train_lm(["bakiso tura mile, nosa."] * 5, init_from=Path("models/lm.safetensors"), max_steps=1)
    assert tuned.model.details["settings"]["independent_lines"]
