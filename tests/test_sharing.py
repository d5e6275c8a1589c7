"""A model gives the same answers to any number of threads, and as a copy, a pickle, or in another process."""

import copy
import itertools
import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.compute.cpu import host

SAVED = Path(__file__).parent / "saved/format-1"
WORDS = ["the", "king", "queen", "sings", "왕", "노래", "zork"]
LOADERS = {
    "embeddings": w2vrnn.load_vectors,
    "lm": w2vrnn.load_lm,
    "lm-gru-bpe": w2vrnn.load_lm,
    "ngram": w2vrnn.load_lm,
    "classifier": w2vrnn.load_classifier,
    "classifier-bow": w2vrnn.load_classifier,
    "seq2seq": w2vrnn.load_seq2seq,
    "sequences": w2vrnn.load_sequence_model,
}
every_kind = pytest.mark.parametrize("kind", LOADERS)


def load(kind):
    return LOADERS[kind](SAVED / f"{kind}.safetensors")


def texts(seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(1, 9))) for _ in range(1 + seed % 5)]


def questions(kind, seed):
    """Functions of a model, which another process can import."""
    if kind == "embeddings":
        return [methodcaller("similar", WORDS[seed % 4]), methodcaller("embed", texts(seed)[0])]
    if kind == "sequences":
        return [methodcaller("predict", [np.arange(len(text)) / 9 for text in texts(seed)])]
    if kind == "seq2seq":
        return [methodcaller("translate", texts(seed), 1 + seed % 2), methodcaller("attention", texts(seed)[0])]
    if kind.startswith("classifier"):
        return [methodcaller("probabilities", texts(seed))]
    return [
        partial(
            w2vrnn.perplexity,
            text=["the king " * 9, *texts(seed)],
            mix=SAVED / "ngram.safetensors" if kind == "lm" else None,
        ),
        partial(w2vrnn.samples, count=1 + seed % 2, seed=seed, length=20),
    ]


def exact(answers):
    with np.printoptions(floatmode="unique", threshold=sys.maxsize):
        return list(map(repr, answers))


@every_kind
def test_eight_threads_share_a_model(kind):
    asked = [question for seed in range(80) for question in questions(kind, seed)]
    alone, shared = load(kind), load(kind)
    expected = exact(question(alone) for question in asked)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda question: question(shared), asked))
    finally:
        sys.setswitchinterval(interval)
    assert exact(found) == expected


@every_kind
def test_a_copy_or_a_pickle_of_a_used_model_answers_alike(kind):
    model, asked = load(kind), [question for seed in range(4) for question in questions(kind, seed)]
    expected = exact(question(model) for question in asked)
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert exact(question(other) for question in asked) == expected


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize(
    "method", [each for each in ("spawn", "fork") if each in multiprocessing.get_all_start_methods()]
)
def test_a_pool_of_processes_answers_alike(method):
    asked = [(question, model) for kind in LOADERS for model in [load(kind)] for question in questions(kind, 3)]
    expected = exact(question(model) for question, model in asked)
    same_products = f"from w2vrnn.compute.cpu import host; host.GAINS_FROM_BLAS = {host.GAINS_FROM_BLAS}"
    with ProcessPoolExecutor(2, multiprocessing.get_context(method), exec, (same_products, {})) as pool:
        futures = [pool.submit(question, model) for question, model in asked]
        assert exact(future.result() for future in futures) == expected


@pytest.mark.parametrize("kind", ["lm", "ngram"])
def test_two_streams_of_samples_do_not_disturb_each_other(kind):
    model = load(kind)
    streams = [w2vrnn.stream_samples(model, seed=seed, length=30)[0] for seed in range(2)]
    found = ["".join(pieces) for pieces in zip(*itertools.zip_longest(*streams, fillvalue=""))]
    assert found == [w2vrnn.sample(model, seed=seed, length=30) for seed in range(2)]


def test_changing_an_answer_does_not_change_the_model():
    vectors, context = w2vrnn.WordVectors(["a", "b"], np.eye(2)), w2vrnn.predict(load("lm"))
    vectors["a"][:], top = 1, context.top()
    context.probabilities[:] = 0
    vectors.save("v")
    assert (w2vrnn.load("v").similarity("a", "b"), context.top()) == (0, top)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["lm", "classifier", "seq2seq", "sequences"])
def test_threads_and_copies_share_a_model_on_a_gpu(kind):
    asked = [question for seed in range(40) for question in questions(kind, seed)]
    alone, shared = (w2vrnn.load(SAVED / f"{kind}.safetensors", device="cuda") for _ in range(2))
    expected = exact(question(alone) for question in asked)
    with ThreadPoolExecutor(8) as pool:
        assert exact(pool.map(lambda question: question(shared), asked)) == expected
    for other in copy.deepcopy(shared), pickle.loads(pickle.dumps(shared)):
        assert exact(question(other) for question in asked[:8]) == expected[:8]
