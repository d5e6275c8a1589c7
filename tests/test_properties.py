"""Laws that hold for any text."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import w2vrnn
from w2vrnn.text import prepare, purposes
from w2vrnn.text.reading import files
from w2vrnn.text.settings import TextSettings

WORDS = st.sampled_from(["a", "b", "C", "한", "\u1112\u1161", "é", "1.5", "?!", "<unk>", "😀", "\\data\\", "#"])
LINES = st.lists(st.lists(WORDS, min_size=1, max_size=8).map(" ".join), min_size=1, max_size=8).map(
    lambda x: [*x, "a b"]
)
TOKENIZERS = st.sampled_from(["word", "space", "char"])


@given(
    st.lists(WORDS | st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\u00a0"]), max_size=60).map(" ".join),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["line", "paragraph"]),
    TOKENIZERS,
    st.integers(20, 70),
    st.integers(20, 200),
)
def test_a_files_tokens_do_not_depend_on_its_blocks(tmp_path_factory, text, encoding, unit, tokenizer, block, sample):
    path = tmp_path_factory.getbasetemp() / "blocks.txt"
    path.write_bytes(f"{text} end".encode(encoding))

    def tokens():
        corpus = prepare.prepare(path, TextSettings(tokenizer=tokenizer, unit=unit), purposes.COUNTING)
        return [corpus.codec.vocabulary.words[n] for n in corpus.ids]

    expected = tokens()
    with mock.patch.object(files, "BLOCK", block), mock.patch.object(prepare, "SAMPLE_CHARACTERS", sample):
        assert tokens() == expected


@settings(max_examples=20)
@given(LINES, LINES, TOKENIZERS, st.integers(1, 6))
def test_arpa_export_then_import_gives_the_same_model(tmp_path_factory, lines, others, tokenizer, order):
    path = tmp_path_factory.getbasetemp() / "model.arpa"
    model = w2vrnn.train_ngram(lines, order=order, tokenizer=tokenizer)
    w2vrnn.export(model, path, "arpa", overwrite=True)
    read = w2vrnn.load_lm(path)
    assert read.codec.vocabulary.words == model.codec.vocabulary.words
    ours, theirs = ([line.log10_prob for line in w2vrnn.score(each, lines + others)] for each in (model, read))
    assert theirs == pytest.approx(ours, abs=1e-4)


@settings(max_examples=15)
@given(LINES, st.lists(WORDS, max_size=4), st.sampled_from([1, 2, 4, "lstm", "gru"]), st.integers(1, 4))
def test_the_scores_of_all_next_words_sum_to_one_on_any_threads(lines, prompt, kind, threads):
    """By the kernels that score text, which do not normalise as the sampler does."""
    if isinstance(kind, int):
        model = w2vrnn.train_ngram(lines, order=kind, tokenizer="space", threads=threads)
    else:
        model = w2vrnn.train_lm(
            lines, cell=kind, hidden=5, dim=3, max_steps=3, tokenizer="space", threads=threads
        ).model
    index = model.codec.vocabulary.index
    ids = [index.get(token, 1) for token in model.codec.tokenizer.tokens(" ".join(prompt))]
    texts = (np.array([*ids, word], np.int32) for word in range(len(model.codec.vocabulary)))
    chances = np.exp([-np.concatenate(list(model.losses(text)))[-1] for text in texts])
    assert chances.sum() == pytest.approx(1, abs=1e-4)
    assert chances == pytest.approx(w2vrnn.predict(model, " ".join(prompt)).probabilities, abs=1e-4)
