"""The compiled token loop against the plain network and the plain decoder."""

import numpy as np
import pytest

import w2vrnn
from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.cpu import token_loop, workers
from w2vrnn.compute.cpu.ops import CpuOps
from w2vrnn.lm.network import LanguageConfig, LanguageNetwork
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.nn import decoding
from w2vrnn.nn.cells import CELLS
from w2vrnn.nn.settings import DecodingSettings

WORDS = 333


@pytest.fixture(autouse=True)
def threads_for_any_size(monkeypatch):
    monkeypatch.setattr(token_loop, "PRODUCTS_PER_THREAD", 1)
    monkeypatch.setattr(workers.Workers, "count_for", lambda self, *work: self.threads)


def model(ops, **config):
    network = LanguageNetwork(LanguageConfig(**{"dim": 19, "hidden": 70, "layers": 2} | config), WORDS)
    network.parameters.allocate(ops, trainable=False)
    rng = np.random.default_rng(0)
    network.parameters.assign(ops, {n: rng.uniform(-0.3, 0.3, p.shape) for n, p in network.parameters.named.items()})
    return RecurrentModel(None, network, ops, {})


@pytest.mark.parametrize(
    "config",
    [
        *({"cell": cell} for cell in CELLS),
        {"tie": False, "layers": 3},
        {"dim": 70, "layers": 1},
        {"independent_lines": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.02), ("int8", 0.04)])
def test_logits_and_states_equal_the_plain_networks(config, precision, tolerance):
    plain, fast = model(ArrayOps(), **config), model(CpuOps(3, precision, frozen=True), **config)
    states, rng = [plain.start(7), fast.start(7)], np.random.default_rng(1)
    for steps in 5, 1:
        ids = rng.integers(0, 4, (steps, 7), np.int32) * 100
        expected, found = (each.advance(state, ids) for each, state in zip((plain, fast), states))
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
        assert np.linalg.norm(states[1] - states[0]) < tolerance * np.linalg.norm(states[0])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0},
        {"temperature": 0.05},
        {"top_k": 7},
        {"top_k": 1000},
        {"top_p": 0.3, "temperature": 0.2},
        {"top_k": 40, "top_p": 0.5, "repetition_penalty": 1.5},
        {"temperature": 0, "repetition_penalty": 2},
    ],
    ids=str,
)
def test_a_seed_draws_the_plain_decoders_tokens(options):
    fast, rules = model(CpuOps(2, frozen=True)), decoding.Rules(70, 0, False, [1, 5, 332])
    texts = []
    for stretches in decoding.Stepper.stretches, RecurrentModel.stretches:
        state = fast.start(3)
        logits = fast.advance(state, np.array([[0, 7, 9]], np.int32))
        steps = stretches(fast, state, logits, DecodingSettings(**options), rules, np.random.default_rng(0))
        texts.append(decoding.whole_texts(steps, 3))
    assert texts[1] == texts[0]
    assert [len(text) for text in texts[1]] == [70] * 3


def test_of_equally_likely_tokens_the_first_are_kept(unigram):
    tied = unigram(eos=-99, a=0, b=1, c=0, d=0, e=0)
    assert set(w2vrnn.sample(tied, length=300, top_k=3, seed=0).split()) == set("abc")
    assert set(w2vrnn.sample(tied, length=300, top_p=0.5, seed=0).split()) == set("ab")


def test_sampling_takes_int8_unless_a_precision_was_named(tales_lm, monkeypatch, cli):
    monkeypatch.setattr("w2vrnn.lm.recurrent.gains_from_int8", lambda ops: True)
    options = {"seed": 3, "length": 3000, "temperature": 2}
    int8, float32 = (w2vrnn.sample(tales_lm, precision=each, **options) for each in ("int8", "float32"))
    opened = w2vrnn.load(tales_lm)
    assert int8 == w2vrnn.sample(opened, threads=1, **options) != float32
    assert (
        cli("sample", "-m", tales_lm, "--seed", 3, "--length", 3000, "--temperature", 2).stdout.strip() == int8.strip()
    )
    assert w2vrnn.sample(w2vrnn.load(tales_lm, precision="float32"), **options) == float32
    assert w2vrnn.predict(opened).top() == w2vrnn.predict(tales_lm, precision="float32").top()


def test_int8_scores_are_close_and_do_not_depend_on_other_lines(tales_lm, held_out):
    lines = held_out[:200]
    exact, together = (list(w2vrnn.score(tales_lm, lines, precision=each)) for each in ("float32", "int8"))
    totals = [sum(line.log10_prob for line in scores) for scores in (exact, together)]
    assert totals[0] != totals[1] == pytest.approx(totals[0], rel=2e-3)
    (alone,) = w2vrnn.score(tales_lm, lines[7:8], precision="int8")
    assert alone.log10_prob == pytest.approx(together[7].log10_prob, abs=1e-5)
    adapted = w2vrnn.perplexity(tales_lm, lines, precision="int8", dynamic=True, cache=True)
    assert adapted.perplexity == pytest.approx(w2vrnn.perplexity(tales_lm, lines, dynamic=True, cache=True).perplexity)


@pytest.mark.parametrize("config", [{}, {"dim": 70, "cell": "gru"}], ids=str)
def test_lines_that_threads_score_apart_get_the_plain_networks_losses(config, monkeypatch):
    monkeypatch.setattr(token_loop, "LARGEST_TABLE", 0)
    rng = np.random.default_rng(0)
    ids = np.append(np.where(rng.random(2000) < 0.15, 0, rng.integers(WORDS, size=2000)), 0).astype(np.int32)
    expected, found = (
        np.concatenate(list(model(ops, **config).losses(ids, independent_lines=True)))
        for ops in (ArrayOps(), CpuOps(3, frozen=True))
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
