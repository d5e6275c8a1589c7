"""What the CPU back end does beside arithmetic: its check of instructions, and its cache of kernels."""

import dataclasses
import logging
from unittest import mock

import numpy as np

import w2vrnn
from w2vrnn.compute.cpu import ahead, jit, recurrence, rowwise, softmax, strategies, tile, token_loop
from w2vrnn.nn.cells import CELLS
from w2vrnn.nn.update_rules import RULES


def test_instructions_that_disagree_with_their_twin_are_not_used(monkeypatch, caplog):
    broken = dataclasses.replace(
        strategies.AVX512_BFLOAT16, tile=tile.portable_bfloat16, agrees_with_twin=lambda: False
    )
    monkeypatch.setattr(strategies, "AVX512_BFLOAT16", broken)
    monkeypatch.setattr(strategies.host, "HAS_BFLOAT16", True)
    with caplog.at_level(logging.WARNING, "w2vrnn"):
        assert strategies.choose("bfloat16")[0] is strategies.PORTABLE_BFLOAT16
    assert "wrong sums" in caplog.text


def _double(values):
    for at in range(len(values)):
        values[at] *= 2


def test_without_numbas_private_names_its_public_cache_serves(monkeypatch, tmp_path):
    def missing():
        raise AttributeError("no such name")

    monkeypatch.setattr(jit, "_cache_class", missing)
    monkeypatch.setattr(jit, "cache_folder", lambda: tmp_path / "kernels")
    values, first, second = np.ones(3), jit.kernel(_double), jit.kernel(_double)
    first(values)
    second(values)
    assert values.tolist() == [4, 4, 4]
    assert second.stats.cache_hits
    assert list((tmp_path / "kernels").rglob("*.nbi"))


def test_the_kernels_compiled_ahead_are_those_that_training_and_sampling_use():
    def signatures():
        kernels = [each for module in (recurrence, rowwise, softmax, token_loop) for each in vars(module).values()]
        return {(each.__name__, kinds) for each in kernels if hasattr(each, "py_func") for kinds in each.signatures}

    with mock.patch.object(strategies.host, "GAINS_FROM_BLAS", False):
        lines = [f"w{n} w{n + 1} w{n % 7}" for n in range(200)]
        w2vrnn.sample(w2vrnn.train_lm(lines, hidden=8, max_steps=5, softmax="sampled", noise_words=5, threads=1).model)
        used = signatures()
        ahead.training(CELLS["lstm"], RULES["adam"], "auto")
        ahead.sampling()
    assert len(used) > 8
    assert signatures() == used
