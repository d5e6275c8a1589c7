import itertools
import json
import math
from collections import Counter

import numpy as np
import pytest

import w2vrnn
from w2vrnn.nn import decoding


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.4, 0.3, 0.2, 0.1]),
        ({"top_k": 2}, [4 / 7, 3 / 7, 0, 0]),
        ({"top_p": 0.75}, [4 / 9, 3 / 9, 2 / 9, 0]),
        ({"top_k": 3, "top_p": 0.4}, [1, 0, 0, 0]),
        ({"skip": "a c"}, [0, 0.75, 0, 0.25]),
    ],
    ids=str,
)
def test_sampled_frequencies_match_the_probabilities(unigram, options, expected):
    model = unigram(eos=-99, **dict(zip("abcd", np.log([4, 3, 2, 1]))))
    counts = Counter(" ".join(w2vrnn.samples(model, 50, length=100, seed=0, **options)).split())
    assert [counts[word] / 5000 for word in "abcd"] == pytest.approx(expected, abs=0.02)
    assert [counts[word] > 0 for word in "abcd"] == [share > 0 for share in expected]


def test_picking_by_blocks_equals_a_running_sum():
    rng = np.random.default_rng(0)
    weights = rng.integers(3, size=3001).astype(np.float32)
    for chance in [0, 1 - 1e-16, *rng.random(300)]:
        assert decoding._pick(weights, chance) == np.searchsorted(
            weights.cumsum(dtype=float), chance * weights.sum(dtype=float), "right"
        )


def test_the_repetition_penalty_moves_greedy_decoding_on(unigram):
    assert w2vrnn.sample(unigram(eos=-9, a=1, b=0.9, c=0.8), temperature=0, length=4, repetition_penalty=2) == "a b c a"


@pytest.mark.parametrize("stop", [False, True])
def test_beam_1_equals_greedy(tales_lm, device, stop):
    options = {"prompt": "Once", "length": 40, "stop_at_line_end": stop, "device": device}
    assert w2vrnn.sample(tales_lm, beam=1, **options) == w2vrnn.sample(tales_lm, temperature=0, **options)


def test_a_wide_beam_finds_the_likeliest_lines():
    rng = np.random.default_rng(1)
    model = w2vrnn.train_ngram([list(rng.choice(list("abc"), 3, p=[0.5, 0.3, 0.2])) for _ in range(200)], order=4)
    lines = [" ".join(line) for size in range(6) for line in itertools.product("abc", repeat=size)]
    ranked = sorted(w2vrnn.score(model, lines), key=lambda line: -line.log10_prob)
    assert w2vrnn.samples(model, 4, beam=200, stop_at_line_end=True) == [line.text for line in ranked[:4]]


def test_several_lines_and_an_interactive_prompt(tales_lm, cli):
    lines = cli("sample", "-m", tales_lm, "--count", 5, "--stop-at-line-end", "--seed", 0).stdout.splitlines()
    assert len(set(lines)) == len(lines) == 5
    answers = cli("sample", "-m", tales_lm, "--interactive", "--json", "--length", 3, input="Once\nThe king\n").stdout
    assert [json.loads(row)["text"][:4] for row in answers.splitlines()] == ["Once", "The "]


def test_predict_lists_the_likeliest_words(unigram, cli_json):
    unigram(a=math.log(2), b=math.log(4)).save("lm")
    assert cli_json("predict", "a", "-m", "lm", "--top", 2) == [
        {"word": "b", "probability": pytest.approx(0.5)},
        {"word": "a", "probability": pytest.approx(0.25)},
    ]
