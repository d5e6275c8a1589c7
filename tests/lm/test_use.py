"""Perplexity and sampling, on models whose probabilities are known."""

import math
from collections import Counter

import numpy as np
import pytest

import w2vrnn
from w2vrnn.lm import recurrent
from w2vrnn.nn.losses import Noise


def test_a_uniform_model_has_the_perplexity_of_its_vocabulary(unigram):
    result = w2vrnn.perplexity(unigram(a=0, b=0), ["a b <unk> a x b"] * 3)
    assert (result.tokens, result.unknown, result.vocabulary, result.perplexity) == (21, 3, 4, pytest.approx(4))


def test_line_ends_count_and_tokens_weigh_equally(unigram):
    model = unigram(eos=math.log(1 / 4), unk=math.log(3 / 16), a=math.log(1 / 2), b=math.log(1 / 16))
    assert w2vrnn.perplexity(model, ["a", "b b b"]).perplexity == pytest.approx(2 ** (17 / 6))


def test_a_huge_loss_gives_valid_json(unigram, cli_json):
    unigram(a=0, b=-2000).save("lm")
    result = cli_json("perplexity", "-", "-m", "lm", input="b")
    assert result["perplexity"] is None
    assert result["loss"] == pytest.approx(1000 + math.log(3))


def test_batching_does_not_change_a_lines_loss(tales_lm, held_out, monkeypatch):
    model = w2vrnn.load_lm(tales_lm)
    lines = [*held_out[:40], " ".join(held_out[:30]), *held_out[40:50]]
    alone = sum(result.loss * result.tokens for result in (w2vrnn.perplexity(model, [line]) for line in lines))
    for window in 100, recurrent.LINES_WINDOW:
        monkeypatch.setattr(recurrent, "LINES_WINDOW", window)
        together = w2vrnn.perplexity(model, lines, independent_lines=True)
        assert together.loss * together.tokens == pytest.approx(alone, rel=1e-5)


def frequencies(model, **options):
    words = w2vrnn.sample(model, length=3000, seed=0, **options).split()
    return {word: count / len(words) for word, count in Counter(words).items()}


def test_temperature(unigram, cli):
    assert frequencies(unigram(eos=-99, a=10, b=9, c=0), temperature=0.01) == {"a": 1}
    assert frequencies(unigram(eos=-99, unk=5, a=0, b=math.log(3)), temperature=0.5) == pytest.approx(
        {"a": 0.1, "b": 0.9}, abs=0.02
    )
    assert frequencies(unigram(a=1, b=1.01), temperature=0) == {"b": 1}
    assert "--temperature must be at least 0" in cli("sample", "--temperature", -1, code=2).stderr


def test_a_prompt_is_shown_and_its_unknown_words_are_named(tales_lm, cli):
    result = cli("sample", "-m", tales_lm, "--prompt", "Once there, Zork", "--seed", 1)
    assert result.stdout.startswith("Once there, Zork")
    assert "does not know: Zork" in result.stderr
    assert result.stdout.strip() == w2vrnn.sample(tales_lm, prompt="Once there, Zork", seed=1).strip()


def test_noise_estimates_the_partition_without_bias():
    rng = np.random.default_rng(0)
    counts, masses = rng.zipf(1.5, 200), rng.random(200)
    noise, targets = Noise(counts, 40), np.arange(200, dtype=np.int32)
    draws = [noise.draw(rng, targets) for _ in range(4000)]
    assert np.mean([masses[d["noise"]] @ np.exp(d["noise_log_weights"]) for d in draws]) == pytest.approx(
        masses.sum(), rel=0.01
    )
    for draw in draws[:200]:
        counted = np.flatnonzero(draw["noise_log_weights"] > -100)
        assert sorted(draw["noise_hits"][draw["noise_hits"] >= 0]) == counted.tolist()
        assert (draw["noise_hits"][draw["noise"][counted]] == counted).all()


def test_slips_in_python_are_explained():
    result = w2vrnn.train_lm(["a b c"], max_steps=1)
    assert w2vrnn.sample(result.model, "a b", length=0) == "a b"
    with pytest.raises(w2vrnn.W2vrnnError, match=r"Pass its \.model"):
        w2vrnn.sample(result)
    with pytest.raises(w2vrnn.W2vrnnError, match="goes in a list"):
        w2vrnn.perplexity(result.model, "a b " * 300)
