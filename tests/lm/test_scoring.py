import json
import math
from pathlib import Path

import numpy as np
import pytest
import safetensors

import w2vrnn
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.lm import adaptation
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.settings import MixingSettings


@pytest.fixture
def halves(unigram):
    """p(line end) = p(<unk>) = 1/8, p(a) = 1/2 and p(b) = 1/4."""
    unigram(a=math.log(4), b=math.log(2)).save("models/lm.safetensors")


def test_each_line_gets_a_score(halves, cli):
    rows = [
        json.loads(row)
        for row in cli("score", "-", "--json", "--per-token", input="a\n\nb zork\na").stdout.splitlines()
    ]
    assert [row["log10_prob"] for row in rows] == pytest.approx(np.log10([1 / 16, 1 / 8, 1e-7 / 256, 1 / 16]))
    assert rows[0] == rows[3]
    assert (rows[0]["perplexity"], rows[2]["tokens"], rows[2]["unknown"]) == (pytest.approx(4), 3, 1)
    assert rows[0]["surprisals"] == [
        {"token": "a", "bits": pytest.approx(1)},
        {"token": "<eos>", "bits": pytest.approx(3)},
    ]


def test_filtering_prints_the_original_lines(halves, cli):
    assert cli("score", "-", "--max-perplexity", 4.5, input=" a  a \nb b\nzork\na\n").stdout == " a  a \na\n"


@pytest.mark.parametrize(
    ("header", "kept", "dropped"),
    [
        ("id,text\n", '1,"a\na"\n', "2,b b\n"),
        ("id\ttext\n", '1\t"a\na"\n', "2\tb b\n"),
        ("", '{"id": 1, "text": "a"}\n', '{"id": 2, "text": "b b"}\n'),
    ],
)
def test_filtering_a_table_keeps_its_header_and_whole_rows(halves, cli, header, kept, dropped):
    table = header + dropped + kept + dropped * 300 + kept
    assert cli("score", "-", "--max-perplexity", 4.5, "--text-column", "text", input=table).stdout == header + kept * 2
    Path("t").write_text(table)
    assert cli("score", "t", "t", "--max-perplexity", 4.5, "--text-column", "text").stdout == header + kept * 4


def test_nbest_lists(halves, cli):
    def run(text, *flags):
        return cli("score", "-", "--nbest", *flags, input=text).stdout.splitlines()

    plain, scored = "1 b\n1\ta\n2 a a\n2\n\n1 b\n", "1 -1 b\n1 -2 a\n"
    assert run(plain) == ["-1.5051", "-1.2041", "-1.5051", "-0.9031", "-1.5051"]
    assert run(plain, "--best") == ["1 a", "2 ", "1 b"]
    assert run(plain, "--best", "--word-penalty", -1)[1] == "2 a a"
    assert run(scored, "--best", "--first-pass") == ["1 b"]
    assert run(scored, "--best", "--first-pass", "--lm-weight", 10) == ["1 a"]
    assert "standard input, line 1" in cli("score", "-", "--nbest", "--first-pass", input=plain, code=1).stderr


def test_scores_agree_with_perplexity_and_with_the_sampler(tales_lm, held_out, device):
    model = w2vrnn.load_lm(tales_lm, device=device)
    scores, result = list(w2vrnn.score(model, held_out)), w2vrnn.perplexity(model, held_out, independent_lines=True)
    assert sum(line.log10_prob for line in scores) * math.log(10) == pytest.approx(-result.loss * result.tokens)
    context, total = w2vrnn.predict(model), 0
    for token in model.codec.tokenizer.tokens(held_out[7] + "\n"):
        total += math.log10(context.probabilities[model.codec.vocabulary.index[token]])
        context.then("king")  # a branch leaves the context as it was
        context = context.then(token)
    assert total == pytest.approx(scores[7].log10_prob, abs=1e-4)


def test_real_lines_beat_shuffled_ones_and_gibberish(tales_lm, held_out):
    rng, lines = np.random.default_rng(0), held_out[:100]
    worse = (
        [" ".join(rng.permutation(line.split())) for line in lines],
        [line.replace(line.split()[1], "zzq", 1) for line in lines],
    )
    real, shuffled, gibberish = (
        np.array([line.log10_prob for line in w2vrnn.score(tales_lm, text)]) for text in (lines, *worse)
    )
    assert (real > shuffled).sum() >= 97
    assert (real > gibberish).all()


def test_the_cache_follows_its_formula(monkeypatch):
    monkeypatch.setattr(adaptation, "CACHE_WINDOW", 50)
    rng, cache = np.random.default_rng(0), adaptation.Cache()
    features, ids = rng.standard_normal((400, 6), np.float32), rng.integers(5, size=400)
    found = np.concatenate(
        [cache.probabilities(features[a:b], ids[a:b], 0.3) for a, b in ((0, 20), (20, 333), (333, 400))]
    )
    units = features / np.linalg.norm(features, axis=1, keepdims=True)
    for t in range(1, 400):
        weights = np.exp(np.outer(adaptation.CACHE_SHARPNESS, units[max(t - 50, 0) : t] @ units[t]))
        assert found[t] == pytest.approx(weights @ (ids[max(t - 50, 0) : t] == ids[t]) / weights.sum(axis=1), rel=1e-3)


@pytest.mark.parametrize("option", ["cache", "dynamic"])
def test_adaptation_helps_on_repeated_text_and_changes_no_model(tales_lm, device, option):
    model, text = w2vrnn.load_lm(tales_lm, device=device), ["The cheese met a salmon in Oslo."] * 60
    plain = w2vrnn.perplexity(model, text).perplexity
    assert w2vrnn.perplexity(model, text, valid=["A kite met the duck."] * 60, **{option: True}).perplexity < plain / 2
    assert w2vrnn.perplexity(model, text).perplexity == pytest.approx(plain)
    with pytest.raises(SettingsError, match="the text being scored"):
        w2vrnn.perplexity(model, text, valid=["The end.", *text], **{option: True})


def test_a_mixture_never_looks_ahead_and_sums_to_at_most_one(tales_lm, held_out):
    model = w2vrnn.load_lm(tales_lm)
    mixture = Mixture(
        model, w2vrnn.train_ngram(held_out[:30], order=2), MixingSettings(cache=True, dynamic=True), False
    )
    start = list(range(2, 24))
    last = [
        np.concatenate(list(mixture.losses(np.int32([*start, word]))))[-1]
        for word in range(len(model.codec.vocabulary))
    ]
    assert np.exp(-np.array(last)).sum() == pytest.approx(1, abs=1e-4)


def test_the_mix_weight_is_the_best_for_the_validation_text(unigram):
    first, second = unigram(eos=-30, unk=-30, a=0, b=-30), unigram(eos=0, unk=-30, b=0, a=-30)
    result = w2vrnn.perplexity(first, ["a b"], mix=second, valid=["a a a b a a a"])
    assert result.weights == {"mix": pytest.approx(0.25)}
    assert result.perplexity == pytest.approx((0.75 / 64) ** (-1 / 3))


@pytest.mark.parametrize(
    "options", [{"cell": "lstm"}, {"cell": "gru", "tie": False}, {"cell": "rnn", "dim": 12}], ids=str
)
def test_pytorch_reproduces_the_export(held_out, options):
    torch = pytest.importorskip("torch")
    w2vrnn.train_lm(held_out, "lm", max_steps=20, **{"layers": 2, "hidden": 12, "dim": 7} | options)
    w2vrnn.export("lm", "torch", "torch")
    with safetensors.safe_open("torch", "pt") as file:
        tensors, (config, words) = (
            {name: file.get_tensor(name) for name in file.offset_keys()},
            (json.loads(file.metadata()[key]) for key in ("config", "vocabulary")),
        )
    modules = {
        "embedding": torch.nn.Embedding(len(words), config["dim"]),
        "rnn": getattr(torch.nn, config["cell"].upper())(config["dim"], config["hidden"], config["layers"]),
        "projection": torch.nn.Linear(12, 7, bias=False) if "projection.weight" in tensors else torch.nn.Identity(),
        "output": torch.nn.Linear(tensors["output.weight"].shape[1], len(words)),
    }
    (model := torch.nn.ModuleDict(modules)).load_state_dict(tensors)
    ids = torch.tensor([words.index(word) for word in ["<eos>", "the", "king", "was", "<eos>"]])
    logits = model.output(model.projection(model.rnn(model.embedding(ids[:-1]))[0]))
    expected = logits.log_softmax(1)[range(4), ids[1:]].sum().item() / math.log(10)
    assert next(w2vrnn.score("lm", ["the king was"])).log10_prob == pytest.approx(expected, abs=1e-4)


def test_a_cell_that_pytorch_lacks_is_not_exported():
    with pytest.raises(W2vrnnError, match="no coupled cell"):
        w2vrnn.export(w2vrnn.train_lm(["a b"], cell="coupled", max_steps=1).model, "out", "torch")
    assert not Path("out").exists()


def test_dynamic_weights_that_return_all_the_way_score_as_the_trained_ones(tales_lm, held_out, monkeypatch):
    plain = w2vrnn.perplexity(tales_lm, held_out[:30]).loss
    assert w2vrnn.perplexity(tales_lm, held_out[:30], dynamic=True).loss != pytest.approx(plain, abs=1e-4)
    monkeypatch.setattr("w2vrnn.lm.adaptation.RETURN_EVERY", 1)
    monkeypatch.setattr("w2vrnn.lm.adaptation.RETURN_SHARE", 1)
    assert w2vrnn.perplexity(tales_lm, held_out[:30], dynamic=True).loss == pytest.approx(plain, abs=1e-5)
