import tracemalloc
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import w2vrnn
from w2vrnn.errors import W2vrnnError
from w2vrnn.text import corpus, numbering, prepare, purposes, tales
from w2vrnn.text.reading import files
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.tokenizers import TOKENIZERS


def tokens(lines, purpose=purposes.COUNTING, **options):
    encoded = prepare.prepare(lines, TextSettings(**options), purpose)
    return [encoded.codec.vocabulary.words[n] for n in encoded.ids]


PIECES = st.sampled_from(
    ["a", "B", "한", "\u1112\u1161", "e\u0301", ".", "'", "-", "😀", "abcdefgh", "<unk>", "\x1f", "\u3000"]
)
LINES = st.lists(st.lists(st.lists(PIECES, max_size=3).map("".join), max_size=20).map(" ".join), max_size=6)


@given(LINES, st.sampled_from(["word", "space", "char"]), st.integers(30, 90), st.sampled_from([2, 1000]))
def test_the_fast_path_equals_plain_tokenising_whatever_the_blocks(lines, name, block, table):
    lines = [*lines, "end"]
    with mock.patch.object(files, "BLOCK", block), mock.patch.object(numbering, "MAX_CHUNKS", table):
        found = tokens(lines, tokenizer=name, keep_blank_lines=True)
    assert found == TOKENIZERS[name]().tokens("\n".join(lines) + "\n")


def test_blank_lines_and_reserved_words():
    assert tokens(["", "a  ", " ", "<unk> b </s>", "c <eos> d"]) == [
        "a",
        "<eos>",
        "<unk>",
        "b",
        "<eos>",
        "c",
        "<eos>",
        "d",
        "<eos>",
    ]
    assert tokens(["a", ""], keep_blank_lines=True) == ["a", "<eos>", "<eos>"]
    assert tokens(["a \r\n", ""], tokenizer="char") == ["a", " ", "<eos>", "<eos>"]
    assert tokens(["a " + "x" * 1001]) == ["a", "<unk>", "<eos>"]


def test_counts_are_exact_and_ties_go_to_the_first_seen(cli_json):
    Path("c.txt").write_text("a a a b b e d c")
    assert cli_json("build-vocab", "c.txt", "--max-vocab", 3).items() >= {"tokens": 8, "vocabulary": 3}.items()
    assert Path("models/vocab.txt").read_bytes() == b"</s> 1\na 3\nb 2\ne 1\n"


def test_a_large_corpus_is_mapped_and_counted_exactly(monkeypatch):
    monkeypatch.setattr(corpus, "IDS_IN_MEMORY", 1000)
    words = [f"word{n}" for n in np.random.default_rng(0).zipf(1.3, 400_000)]
    encoded = prepare.prepare([" ".join(words)], TextSettings(), purposes.COUNTING)
    vocabulary = encoded.codec.vocabulary
    assert isinstance(encoded.ids.base, np.memmap)
    assert [vocabulary.words[n] for n in encoded.ids[:-1]] == words
    assert dict(zip(vocabulary.words[2:], vocabulary.counts[2:])) == Counter(words)


def test_a_vocabulary_file_fixes_the_words_or_is_refused():
    w2vrnn.build_vocab(["a b"], "chars", tokenizer="char")
    assert tokens(["b ac"], vocab="chars", tokenizer="char") == ["b", " ", "a", "<unk>", "<eos>"]
    with pytest.raises(W2vrnnError, match="another text or tokeniser"):
        tokens(["x y z a"], purposes.LANGUAGE_MODEL, vocab="chars")


def test_auto_leaves_whole_words_only_where_they_fail():
    rng = np.random.default_rng(0)
    syllables = [chr(0xAC00 + 28 * n) for n in range(60)]
    spaced = [" ".join("".join(rng.choice(syllables, rng.integers(1, 4))) for _ in range(9)) for _ in range(900)]
    unspaced, english = [line.replace(" ", "") for line in spaced], tales.split("tales-en.toml", "valid")

    def choice(lines, purpose):
        encoded = prepare.prepare(lines, TextSettings(), purpose)
        return encoded.codec.tokenizer.name, encoded.codec.tokenizer.lowercase, encoded.wants_subwords

    assert choice(english, purposes.LANGUAGE_MODEL) == ("word", False, False)
    assert choice(english, purposes.EMBEDDINGS) == ("word", True, False)
    assert choice(spaced, purposes.LANGUAGE_MODEL) == ("char", False, False)
    assert choice(spaced, purposes.EMBEDDINGS) == ("word", True, True)
    assert choice(unspaced, purposes.EMBEDDINGS) == ("char", False, False)


def test_auto_keeps_words_for_short_latin_text_and_for_given_vectors():
    lines = [f"the cat sat w{n}" for n in range(900)]  # a quarter of the words are unknown
    assert prepare.prepare(lines, TextSettings(), purposes.LANGUAGE_MODEL).codec.tokenizer.name == "word"
    korean = [f"나는 그리고 너는 단어{n}" for n in range(900)]
    assert prepare.prepare(korean, TextSettings(), purposes.LANGUAGE_MODEL).codec.tokenizer.name == "char"
    assert prepare.prepare(korean, TextSettings(), purposes.LANGUAGE_MODEL, (None, [])).codec.tokenizer.name == "word"


def test_memory_does_not_grow_with_a_line(monkeypatch):
    monkeypatch.setattr(prepare, "SAMPLE_CHARACTERS", 1000)
    monkeypatch.setattr(corpus, "IDS_IN_MEMORY", 1000)
    peaks = []
    for words in 1, 2_000_000, 6_000_000:
        Path("c.txt").write_text("word " * words)
        tracemalloc.start()
        assert w2vrnn.build_vocab("c.txt").tokens == words
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 4_000_000
