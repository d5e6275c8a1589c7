import math
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.word2vec import kernels
from w2vrnn.embeddings.word2vec.threads import Threads
from w2vrnn.errors import Interrupted, SettingsError, W2vrnnError
from w2vrnn.text import prepare, purposes, tales
from w2vrnn.text.settings import TextSettings

TALES = tales.split("tales-en.toml", "train")
FEW = TALES[:3000]
MEN, WOMEN = "king prince duke boy wizard monk father", "queen princess duchess girl witch nun mother"


def right_answers(vectors):
    return sum(vectors.analogy(a, "man", "woman")[0].word == b for a, b in zip(MEN.split(), WOMEN.split()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"arch": "cbow"},
        {"loss": "hs"},
        {"arch": "cbow", "loss": "hs"},
        {"subwords": "3-5"},
        {"dim": 37, "negatives": 14, "window": 8},
    ],
    ids=str,
)
def test_analogies_are_learned_and_the_loss_falls(device, options):
    vectors = w2vrnn.train_embeddings(TALES, epochs=5, device=device, threads=2, **options)
    assert right_answers(vectors) >= 6
    losses = [entry["train_loss"] for entry in vectors.details["history"]]
    assert len(losses) == 5
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("options", [{"arch": "svd"}, {"arch": "cbow", "loss": "softmax", "epochs": 2}], ids=str)
def test_the_baselines_learn_analogies(options):
    assert right_answers(w2vrnn.train_embeddings(TALES, **options)) >= 6


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_merging_adds_each_threads_change_to_a_hot_row_exactly_once(side):
    corpus = prepare.prepare(TALES, TextSettings(), purposes.EMBEDDINGS)
    runner = Threads(corpus, EmbeddingConfig(dim=16, subsample=0, epochs=1, lr=0.1), seed=1, threads=3)
    model, rng = runner.weights.tables, np.random.default_rng(0)
    weights, size = getattr(model, side), model.hot * model.width
    starts = [space.private_inputs if side == "inputs" else space.private for space in map(runner.workspace, range(3))]
    copies = [weights[start + model.width :][:size] for start in starts]

    def merge_all():
        for start in starts:
            kernels.merge_hot_rows(weights, start, model.hot, model.width)

    weights[:size] = expected = rng.integers(-99, 99, size)  # whole numbers add up without rounding
    merge_all()
    for _ in range(3):
        for own in copies:
            change = rng.integers(-9, 9, size)
            own += change
            expected += change
        merge_all()
        np.testing.assert_array_equal(weights[:size], expected)
    merge_all()
    np.testing.assert_array_equal(copies, [expected] * 3)


@pytest.mark.parametrize("arch", ["skipgram", "cbow"])
def test_threads_copies_of_hot_rows_train_as_the_shared_rows_do(arch):
    """With the threads taking turns, and merging between them, nothing races."""
    corpus = prepare.prepare(TALES, TextSettings(), purposes.EMBEDDINGS)
    config = EmbeddingConfig(arch=arch, dim=16, subsample=0, epochs=1, lr=0.02)
    alone, shared = (Threads(corpus, config, 1, threads) for threads in (1, 2))
    spaces, shared.count = [shared.workspace(part) for part in range(2)], 1
    for turn in range(4):
        shared.workspace = lambda part, turn=turn: spaces[turn % 2]
        for runner in alone, shared:
            runner.run(runner.schedule.plan(0), range(turn, turn + 1), lambda: False, lambda turn: None)
    alone, shared = alone.weights, shared.weights
    assert (alone.tables.hot, abs(alone.outputs).max() > 0.1) == (0, True)
    np.testing.assert_allclose(shared.inputs, alone.inputs, atol=1e-5)
    np.testing.assert_allclose(shared.outputs, alone.outputs, atol=1e-5)


def test_korean_analogies_are_learned():
    vectors = w2vrnn.train_embeddings(dataset="tales-ko", epochs=5)
    assert vectors.analogy("왕", "남자", "여자")[0].word == "여왕"
    assert vectors.analogy("파리", "프랑스", "한국")[0].word == "서울"


@pytest.mark.parametrize(("loss", "expected"), [("ns", 4 * math.log(2)), ("hs", 8 * math.log(2))])
def test_the_loss_of_an_untrained_model_is_that_of_chance(device, loss, expected):
    words = [str(n % 256) for n in range(256 * 40)]
    vectors = w2vrnn.train_embeddings([words], loss=loss, negatives=3, lr=1e-12, epochs=1, subsample=0, device=device)
    assert vectors.details["history"][0]["train_loss"] == pytest.approx(expected, rel=0.005)


def test_every_token_of_a_long_line_is_trained(device):
    vectors = w2vrnn.train_embeddings(["a " * 10_000 + "x y " * 50], center=False, device=device)
    assert vectors.details["training"]["tokens"] == 10_100
    assert np.abs(vectors.extras["outputs"]).min(axis=1).all()
    assert min(np.linalg.norm(vectors[word]) for word in "xy") > 0.3


def test_windows_stop_at_line_ends(device):
    with pytest.raises(W2vrnnError, match="shared a window"):
        w2vrnn.train_embeddings(["a", "b", "c"] * 50, device=device)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ([], {}, "empty"),
        (["a a b"], {"min_count": 5}, "highest count is 2"),
        (["a a a"], {}, "highest count is 3"),
        (FEW, {"lr": 1e30}, "Lower `lr`"),
        (FEW, {"window": 0}, "`window`"),
        (FEW, {"lr": math.nan}, "`lr`"),
        (FEW, {"subwords": "6-3"}, "`subwords`"),
        ([f"w{n} " * 5 for n in range(10_100)], {"loss": "softmax"}, "at most 10,000"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(lines, options, message):
    with pytest.raises(W2vrnnError, match=message):
        w2vrnn.train_embeddings(lines, "out", **options)
    assert not list(Path().iterdir())


def test_a_stopped_run_resumes_to_the_same_vectors(stop_after):
    options = {"threads": 1, "epochs": 6}
    unbroken = w2vrnn.train_embeddings(FEW, **options)
    with pytest.raises(Interrupted, match="`resume"), stop_after("Training vectors", 2):
        w2vrnn.train_embeddings(FEW, "out", **options)
    with pytest.raises(SettingsError, match="window was 5 and is now 3"):
        w2vrnn.train_embeddings(FEW, "out", resume=True, window=3, **options)
    with pytest.raises(SettingsError, match="corpus was"):
        w2vrnn.train_embeddings(FEW[1:], "out", resume=True, **options)
    np.testing.assert_array_equal(w2vrnn.train_embeddings(FEW, "out", resume=True, **options).vectors, unbroken.vectors)
    assert [path.name for path in Path().iterdir()] == ["out"]


@pytest.mark.gpu
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_checkpoints_move_between_devices(stop_after, devices):
    with pytest.raises(Interrupted), stop_after("Training vectors", 2):
        w2vrnn.train_embeddings(TALES, "out", epochs=6, device=devices[0])
    vectors = w2vrnn.train_embeddings(TALES, "out", epochs=6, device=devices[1], resume=True)
    assert len(vectors.details["history"]) == 6
    assert right_answers(vectors) >= 6


@pytest.mark.gpu
def test_a_text_too_large_for_the_gpu_streams(monkeypatch):
    monkeypatch.setattr("w2vrnn.embeddings.word2vec.gpu.TEXT_SHARE", 0)
    assert right_answers(w2vrnn.train_embeddings(TALES, epochs=5, device="cuda")) >= 6


@pytest.mark.parametrize("subwords", ["none", "3-4"])
@pytest.mark.parametrize("foreign", [False, True])
def test_continuing_keeps_old_words_and_adds_new_ones(subwords, foreign):
    earlier = w2vrnn.train_embeddings(FEW, "old", dim=20, epochs=2, subwords=subwords)
    if foreign:
        w2vrnn.export(earlier, "old.bin")[0].replace("old")
    later = w2vrnn.train_embeddings(["the king met a dragon"] * 9, init_from="old", lr=1e-9, center=False)
    assert set(later.words) == {*earlier.words, "dragon"}
    shift = 0 if foreign else earlier.extras["mean"]
    np.testing.assert_allclose([later[word] for word in earlier.words], earlier.vectors + shift, atol=1e-4)


def test_subwords_give_vectors_to_unseen_words():
    w2vrnn.train_embeddings(dataset="tales-ko", output="ko", subwords="3-6", epochs=3)
    vectors = w2vrnn.load_vectors("ko")
    assert "할머니께" not in vectors.words
    assert vectors.similar("할머니께")[0].word.startswith("할머니")
    assert "zzzz" not in vectors


def test_phrases_are_joined():
    rng = np.random.default_rng(0)
    lines = [
        " ".join([*(f"w{n}" for n in rng.integers(30, size=9)), "new york" if n % 9 else "new", "."])
        for n in range(300)
    ]
    vectors = w2vrnn.train_embeddings(lines, phrases=True, epochs=1)
    assert [word for word in vectors.words if "_" in word or word == "york"] == ["new_york"]
    assert vectors.extras["counts"][vectors.row("new")] == 34
    assert np.dot(vectors.embed("New York"), vectors["new_york"]) == pytest.approx(np.linalg.norm(vectors["new_york"]))


def test_continuing_inherits_phrases_and_keeps_rare_words_for_subwords():
    w2vrnn.train_embeddings(FEW, "old", dim=8, epochs=1, phrases=True, subwords="3-4")
    later = w2vrnn.train_embeddings([f"new{n} word{n} king" for n in range(900)], init_from="old", epochs=1)
    assert later.details["settings"]["phrases"]
    assert "new7" in later.words
    with pytest.raises(SettingsError, match="has `tokenizer='word'` and `lowercase=True`"):
        w2vrnn.train_embeddings(FEW, init_from="old", lowercase=False)


def test_svd_leaves_another_runs_checkpoint_alone():
    Path("out.checkpoint").write_text("earlier")
    with pytest.raises(SettingsError, match="`resume"):
        w2vrnn.train_embeddings(FEW, "out", arch="svd", resume=True)
    w2vrnn.train_embeddings(FEW, "out", arch="svd")
    assert Path("out.checkpoint").read_text() == "earlier"
