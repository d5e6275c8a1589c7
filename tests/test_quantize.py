"""A quantised file holds what the manual says, is close to its original, and works wherever a model does."""

import copy
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import w2vrnn
from tests.test_saved_models import SAVED, TEXTS, answers
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.quantization import kmeans
from w2vrnn.quantization.settings import byte_count, described_size
from w2vrnn.storage import model_file
from w2vrnn.text import tales

LINES = tales.split("tales-en.toml", "train")[:1500]
PAIRS = [(line, "speech" if '"' in line else "future" if " will " in line else "other") for line in LINES]
ORIGINALS = sorted(SAVED.glob("format-1/*.safetensors"))
every_model = pytest.mark.parametrize("path", ORIGINALS, ids=lambda path: path.stem)


def decoded(path, shapes):
    """The file's tensors as plain arrays, by docs/files.md alone."""
    stored = safetensors.numpy.load_file(path)
    plain = {name: array for name, array in stored.items() if name in shapes}
    for name in shapes:
        if f"{name}.packed" in stored:
            bits, size = stored[f"{name}.layout"].tolist()
            whole = int.from_bytes(stored[f"{name}.packed"], "little")
            plain[name] = np.array([whole >> (n * bits) & (2**bits - 1) for n in range(size)], np.int32)
        if name == "counts" and name in plain:
            plain[name] = plain[name].astype(np.int64)
        if f"{name}.levels" in stored:
            plain[name] = stored[f"{name}.levels"][plain[name]]
        if f"{name}.scales" in stored:
            codes = plain[name].reshape(shapes[name][0], -1) - 2 ** (bits - 1)
            plain[name] = codes.astype(np.float32) * stored[f"{name}.scales"]
        if f"{name}.codes" in stored:
            codes, centroids = stored[f"{name}.codes"], stored[f"{name}.centroids"].astype(np.float32)
            groups = np.array_split(centroids, len(codes), axis=1)
            rotated = np.hstack([group[numbers] for group, numbers in zip(groups, codes)])
            scales = 2 ** stored[f"{name}.log_scales"].astype(np.float32)[:, None]
            plain[name] = rotated @ stored[f"{name}.basis"].astype(np.float32) * scales
    return plain


@every_model
def test_it_answers_as_the_plain_model_with_the_decoded_weights(path, monkeypatch):
    monkeypatch.setattr("w2vrnn.compute.backends.gains_from_int8", lambda device: False)  # so it stays in float32
    w2vrnn.quantize(path, "small")
    small, shapes = model_file.load("small"), {key: each.shape for key, each in model_file.load(path).tensors().items()}
    assert any(name.endswith((".packed", ".codes")) for name in small.entries)
    metadata = {key: value for key, value in small.metadata.items() if key != "quantized"}
    model_file.save("plain", small.kind, metadata, decoded("small", shapes))
    words, numbers = answers("plain")
    assert answers("small") == (words, pytest.approx(numbers, abs=1e-3 if small.kind == "embeddings" else 1e-4))


@every_model
def test_its_numbers_stay_close_and_survive_saving_and_copying(path):
    model = w2vrnn.quantize(w2vrnn.load(path), "small").model
    assert answers("small")[1] == pytest.approx(answers(path)[1], abs=0.05)
    for other in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        other.save("again", overwrite=True)
        assert answers("again") == answers("small")
        assert w2vrnn.info("again")["quantized"] == w2vrnn.info("small")["quantized"]
        assert os.path.getsize("again") == os.path.getsize("small")


@pytest.fixture(scope="module")
def lm():
    return w2vrnn.train_lm(LINES, hidden=64, dim=48, max_steps=60).model


@pytest.mark.parametrize("precision", [None, "float32", "bfloat16"])
def test_a_language_model_works_in_every_use(lm, precision):
    result = w2vrnn.quantize(lm, "small", valid=LINES[:100])
    assert result.bytes == os.path.getsize("small") < 0.35 * result.bytes_before
    assert result.valid["perplexity"] == pytest.approx(result.valid["perplexity_before"], rel=0.005)
    other = w2vrnn.train_ngram([*LINES[:300], "only here"])
    for options in {}, {"cache": True}, {"dynamic": True}, {"mix": other}:
        options |= {"precision": precision, "valid": LINES[-30:] if options else None}
        found, expected = (w2vrnn.perplexity(each, LINES[:30], **options).loss for each in ("small", lm))
        assert found == pytest.approx(expected, rel=0.01)
    found, expected = (
        [line.log10_prob for line in w2vrnn.score(each, LINES[:200], precision=precision)] for each in ("small", lm)
    )
    assert found == pytest.approx(expected, rel=0.01)
    assert w2vrnn.sample("small", length=9, beam=2, precision=precision)
    assert w2vrnn.load_vectors("small").similar("king")


def test_a_large_vocabulary_is_never_all_in_floats(sentences):
    lines = sentences(4000, vocabulary=9000)
    options = {"hidden": 128, "dim": 128, "layers": 1, "min_count": 1, "tokenizer": "space", "embeddings": "none"}
    model = w2vrnn.train_lm(lines, max_steps=1, valid=lines[:9], **options).model
    w2vrnn.quantize(model, "small")
    model.save("large")

    def peak(path):
        tracemalloc.start()
        probabilities = w2vrnn.predict(path, lines[0], precision="int8").probabilities
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most, probabilities

    peak("large")  # compiles
    (large, expected), (small, found) = peak("large"), peak("small")
    assert large - small > 2 * 128 * len(found)
    assert found == pytest.approx(expected, rel=0.01)


def test_training_and_exports_start_from_the_decoded_weights(lm):
    w2vrnn.quantize(lm, "small")
    trained = w2vrnn.train_lm(LINES, "more", init_from="small", max_steps=1, lr=1e-9).model
    assert "quantized" not in w2vrnn.info("more")
    assert w2vrnn.perplexity(trained, LINES[:50]).loss == pytest.approx(w2vrnn.perplexity(lm, LINES[:50]).loss, 0.01)
    w2vrnn.export("small", "torch", "torch")
    exported = safetensors.numpy.load_file("torch")["embedding.weight"]
    assert exported == pytest.approx(decoded("small", {"embedding": exported.shape})["embedding"])


def test_an_ngram_model_halves_and_works_in_every_use():
    model = w2vrnn.train_ngram(LINES[:1400], order=5)
    result = w2vrnn.quantize(model, "small", valid=LINES[1400:])
    assert result.bytes < result.bytes_before / 2
    assert result.valid["perplexity"] == pytest.approx(result.valid["perplexity_before"], rel=0.01)
    w2vrnn.export("small", "small.arpa")
    expected = [line.log10_prob for line in w2vrnn.score("small.arpa", LINES[1400:])]
    result.model._index.expect(result.model.trie, 10**6)
    for form in "small", result.model:
        assert [line.log10_prob for line in w2vrnn.score(form, LINES[1400:])] == pytest.approx(expected, abs=1e-4)
    found, expected = (w2vrnn.predict(each, "Once there").probabilities for each in ("small", model))
    assert found == pytest.approx(expected, abs=0.01)


def clustered_vectors(rows=3000, dim=20):
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(30, dim))[np.arange(rows) % 30] + rng.normal(size=(rows, dim))) * rng.random((rows, 1))
    matrix[7] = 0
    return w2vrnn.WordVectors([f"w{n}" for n in range(rows)], matrix)


def test_vectors_keep_their_directions_lengths_and_neighbours():
    vectors = clustered_vectors()
    result = w2vrnn.quantize(vectors, "small", valid=[vectors.words[:50]])
    errors = np.linalg.norm(result.model.vectors - vectors.vectors, axis=1) / vectors.norms
    assert errors.mean() < 0.15 and not result.model["w7"].any()
    assert result.model.norms == pytest.approx(vectors.norms, rel=0.005)
    assert 0 < result.valid["neighbours_changed"] < 0.3
    plain = w2vrnn.WordVectors(vectors.words, result.model.vectors)
    for method in "3cosadd", "3cosmul":
        found, expected = (dict(each.analogy("w1", "w2", "w3", method=method)) for each in (result.model, plain))
        assert found == pytest.approx(expected, rel=1e-3)


def test_subword_vectors_can_be_shrunk_and_trained_further():
    vectors = w2vrnn.train_embeddings(LINES, dim=16, subwords="3-4", epochs=2)
    result = w2vrnn.quantize(vectors, "small")
    assert result.model["kingly"] == pytest.approx(vectors["kingly"], abs=0.1)
    tiny = w2vrnn.quantize(vectors, "tiny", max_size=result.bytes // 2, valid=["kingly queenly dragonish"])
    assert tiny.method["dropped"] and tiny.valid["neighbours_changed"] > 0.1
    assert "king" in w2vrnn.train_embeddings(LINES, init_from="tiny", epochs=1).words


@pytest.mark.parametrize("kind", ["lm", "ngram", "bow", "vectors"])
def test_a_size_is_met_closely_or_the_least_is_named(kind, lm):
    model = {
        "lm": lambda: lm,
        "ngram": lambda: w2vrnn.train_ngram(LINES),
        "bow": lambda: w2vrnn.train_classifier(PAIRS[:500], arch="bow").model,
        "vectors": clustered_vectors,
    }[kind]()
    default = w2vrnn.quantize(model, "default")
    assert w2vrnn.quantize(model, "same", max_size=default.bytes).method == default.method
    limit = int(0.85 * default.bytes)
    assert 0.85 * limit < w2vrnn.quantize(model, "less", max_size=limit).bytes == os.path.getsize("less") <= limit
    with pytest.raises(SettingsError, match="cannot be made smaller than") as refusal:
        w2vrnn.quantize(model, "none", max_size="1kB")
    assert not Path("none").exists()
    least = str(refusal.value).split("than ")[1].split(". ")[0]
    assert w2vrnn.quantize(model, "least", max_size=least).bytes <= byte_count(least)


def test_a_classifier_is_compared_on_labelled_or_plain_text(cli, cli_json, write):
    w2vrnn.train_classifier(PAIRS[:700], "model", arch="bow")
    write("labelled", [f"__label__{label} {text}" for text, label in PAIRS[700:]])
    figures = cli_json("quantize", "-m", "model", "-o", "small", "--valid", "labelled", "--max-size", "6kB")["valid"]
    before, after = ([each.label for each in w2vrnn.classify(path, LINES[700:])] for path in ("model", "small"))
    true = np.array([label for _, label in PAIRS[700:]])
    changed = np.mean(np.array(before) != after)
    assert figures == pytest.approx(
        {"accuracy_before": np.mean(true == before), "accuracy": np.mean(true == after), "answers_changed": changed}
    )
    shown = cli("quantize", "-m", "model", "-o", "small", "--valid", write("plain", LINES[700:]), "--max-size", "6kB")
    assert f"changed: {changed:.2%}" in shown.stdout and "Accuracy" not in shown.stdout


def test_nothing_is_lost_or_written_after_a_refusal(cli, write):
    w2vrnn.load(SAVED / "format-1/lm.safetensors").save("model")
    before = Path("model").read_bytes()
    assert "is an input" in cli("quantize", "-m", "model", "-o", "model", "--overwrite", code=1).output
    assert "is an input" in cli("quantize", "-m", "model", "-o", write("t", TEXTS), "--valid", "t", code=1).output
    assert "absent" in cli("quantize", "-m", "model", "-o", "small", "--valid", "absent", code=1).output
    assert "not a size" in cli("quantize", "-m", "model", "-o", "small", "--max-size", "big", code=2).output
    assert sorted(os.listdir()) == ["model", "t"] and Path("model").read_bytes() == before
    with pytest.raises(W2vrnnError, match="quantised already"):
        w2vrnn.quantize(w2vrnn.quantize("model", "small").model, "twice")


def test_sizes_are_read_and_written():
    assert list(map(byte_count, ["1MB", "1.5 kb", "2KiB", "77", "3g"])) == [10**6, 1500, 2048, 77, 3 * 10**9]
    assert list(map(described_size, [12, 1234, 999_999, 22_940_000])) == ["12 B", "1.23 kB", "1 MB", "22.9 MB"]


@given(st.integers(1, 70), st.integers(1, 3), st.integers(1, 40))
def test_each_point_finds_its_nearest_centroid(count, dimensions, centroids):
    rng = np.random.default_rng(count)
    points, centroids = rng.normal(size=(count, dimensions)), rng.normal(size=(centroids, dimensions))
    distances = np.square(points[:, None] - centroids).sum(axis=2)
    assert kmeans.nearest(points, centroids).tolist() == distances.argmin(axis=1).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["lm", "classifier-bow", "classifier"])
def test_it_runs_on_a_gpu(kind):
    w2vrnn.quantize(SAVED / f"format-1/{kind}.safetensors", "small")
    use = w2vrnn.score if kind == "lm" else w2vrnn.classify
    found, expected = (
        [row[1] for row in use("small", TEXTS, device=each, precision="float32")] for each in ("cuda", "cpu")
    )
    assert found == pytest.approx(expected, abs=1e-3)


def test_a_pipe_serves_a_classifier_and_a_missing_label_is_named(cli, write):
    arguments = "quantize", "-m", SAVED / "format-1/classifier-bow.safetensors", "-o", "small", "--valid"
    assert "Answers that changed" in cli(*arguments, "-", input="the king sings\na queen\n").stdout
    shown = cli(*arguments, write("t.csv", ["text,label", "the king,b", "a queen,", "sings,b"]))
    assert "line 3: the label is missing" in shown.stderr and "Answers that changed" in shown.stdout


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (5, 7), (200, 2), (3, 301)], ids=str)
def test_fewer_vectors_than_centroids_are_kept_almost_exactly(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    model = w2vrnn.quantize(w2vrnn.WordVectors(list(map(str, range(shape[0]))), matrix), "small").model
    assert model.vectors == pytest.approx(matrix, abs=0.01)
