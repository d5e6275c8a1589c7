"""Models saved in each released format open and answer as they did; damaged ones are refused.

When the format changes, add a folder for the new one under saved/, and leave the others as they are.
"""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.errors import W2vrnnError
from w2vrnn.storage import model_file

SAVED = Path(__file__).parent / "saved"
MODELS = sorted(SAVED.glob("format-*/*.safetensors"))
TEXTS = ["the king sings", "왕 노래 the queen", "zork the king"]
ODD_VALUES = [None, True, -1, 0, 1, 3, 10**9, 10**30, 0.5, float("nan"), float("inf"), "", "x", [], [1, 10**9], {}]
every_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")


def answers(path):
    """The words and the numbers that a model gives, in each of its uses."""
    kind = w2vrnn.info(path)["kind"]
    if kind == "embeddings":
        vectors = w2vrnn.load(path)
        words, numbers = zip(*vectors.similar("king", top=3))
        return list(words), [*numbers, *vectors.embed("the kings").tolist()]
    if kind == "classifier":
        words, numbers = zip(*w2vrnn.classify(path, TEXTS))
        return list(words), list(numbers)
    if kind == "sequences":
        return [], w2vrnn.load(path).predict([[0.5, 1, 2], [3]]).ravel().tolist()
    if kind == "seq2seq":
        model = w2vrnn.load(path)
        return model.translate(TEXTS) + model.translate(TEXTS, 2), model.attention(TEXTS[0])[2].ravel().tolist()
    model = w2vrnn.load(path, precision="float32")
    text = w2vrnn.sample(model, prompt="the", temperature=0, length=6, precision="float32")
    return [text], [line.log10_prob for line in w2vrnn.score(model, TEXTS, unknown_penalty=7)]


def damage(path, output, rng):
    """Writes the model again with one value of its description, or one tensor, changed, and new checksums."""
    file = model_file.load(path)
    metadata = json.loads(json.dumps(file.metadata)) | {"kind": file.kind, "format_version": model_file.FORMAT_VERSION}
    tensors = {name: array.copy() for name, array in file.tensors().items()}
    if rng.random() < 0.5:
        holder, key = metadata, rng.choice(list(metadata))
        while isinstance(inner := holder[key], dict | list) and inner and rng.random() < 0.8:
            holder, key = inner, rng.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
        if rng.random() < 0.1:
            del holder[key]
        else:
            holder[key] = rng.choice(ODD_VALUES)
    else:
        array = tensors.pop(name := rng.choice(sorted(tensors)))
        if array.size and rng.random() < 0.6:
            whole = array.dtype.kind != "f"
            odd = rng.choice([-1, 0, 10, 255, 2**31 - 1, rng.randrange(99)] if whole else [np.nan, np.inf, 0])
            array.flat[rng.randrange(array.size)] = np.array(odd).astype(array.dtype)
            tensors[name] = array
        elif rng.random() < 0.8:
            forms = array[:-1], array[:0], array[..., :0], array[None], array.T, array.astype(np.float64)
            tensors[name] = rng.choice(forms)
    model_file.save(output, file.kind, metadata, tensors, overwrite=True)


def is_refused_or_sound(path):
    try:
        return bool(np.isfinite(answers(path)[1]).all())
    except W2vrnnError:
        return True


def test_the_present_format_has_a_saved_model_of_every_kind():
    kinds = {w2vrnn.info(path)["kind"] for path in MODELS if path.parent.name == f"format-{model_file.FORMAT_VERSION}"}
    assert kinds == {"embeddings", "lm", "ngram", "classifier", "sequences", "seq2seq"}


@every_model
def test_a_saved_model_answers_as_it_did(path):
    words, numbers = json.loads((path.parent / "answers.json").read_text("utf-8"))[path.stem]
    assert answers(path) == (words, pytest.approx(numbers, abs=1e-4))


@every_model
def test_a_damaged_model_is_refused_or_still_gives_numbers(path):
    for seed in range(60):
        damage(path, "damaged", random.Random(seed))
        assert is_refused_or_sound("damaged"), seed


def test_a_weight_that_would_overflow_is_refused():
    file = model_file.load(SAVED / "format-1/lm.safetensors")
    model_file.save("damaged", "lm", file.metadata, file.tensors() | {"embedding": file.tensors()["embedding"] + 1e38})
    with pytest.raises(W2vrnnError, match="huge"):
        w2vrnn.load_lm("damaged")


@pytest.mark.parametrize(
    ("name", "at", "value"),
    [("last_words", -1, 10**6), ("children", 3, -5), ("children", -1, 10**6), ("backoffs", 0, np.nan)],
)
def test_an_inconsistent_trie_never_reaches_a_kernel(name, at, value):
    file = model_file.load(SAVED / "format-1/ngram.safetensors")
    array = file.tensors()[name].copy()
    array[at] = value
    model_file.save("damaged", "ngram", file.metadata, file.tensors() | {name: array})
    with pytest.raises(W2vrnnError, match="damaged"):
        w2vrnn.load_lm("damaged")
