import itertools
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2vrnn.classifier import bags
from w2vrnn.text.numbering import Respelling
from w2vrnn.text.tokenizers import WordTokenizer

TOKENIZER = WordTokenizer()
RESPELLING = Respelling(TOKENIZER)
TEXTS = st.lists(st.text("aB .'é영화😀\t", max_size=30), min_size=1, max_size=5)


def fnv(text):
    hashed = 2166136261
    for character in text:
        hashed = (hashed ^ ord(character)) * 16777619 % 2**32
    return hashed


def plain_bag(text):
    tokens = TOKENIZER.tokens(text)
    words, marked = [zlib.crc32(token.encode()) for token in tokens], f"<{' '.join(tokens)}>"
    pairs = [first * 16777619 + second for first, second in itertools.pairwise(words)]
    runs = [fnv(marked[at : at + size]) for size in range(1, 5) for at in range(len(marked) - size + 1)]
    return sorted({each * 0x9E3779B1 % 2**32 >> 11 for each in words + pairs + runs})


@given(TEXTS)
def test_a_bag_has_the_hashes_of_words_pairs_and_runs(texts):
    found = bags.one_by_one(bags.hashed(bags.spelled(RESPELLING, texts)))
    assert [each.tolist() for each in found] == list(map(plain_bag, texts))


@given(TEXTS)
def test_only_known_buckets_are_summed(texts):
    buckets = np.array(plain_bag("a b 영화."), np.int32)
    table = np.random.default_rng(0).normal(size=(len(buckets), 5)).astype(np.float32)
    rows = bags.known_rows(bags.hashed(bags.spelled(RESPELLING, texts)), bags.bucket_rows(buckets))
    for text, found in zip(texts, bags.sums_of_rows(rows, table), strict=True):
        known = table[np.isin(buckets, plain_bag(text))]
        assert found == pytest.approx(known.sum(axis=0) / len(known) ** 0.5, abs=1e-5)
