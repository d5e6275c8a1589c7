"""Scoring text by backing off through the trie.

The time goes to waiting for memory. So each step is taken for many tokens before the next, with their data asked for
early. Lists grow by a comparison's result, since no CPU could predict those branches.
"""

from typing import NamedTuple

import numpy as np

from w2vrnn.compute.cpu.jit import helper, inline, kernel
from w2vrnn.compute.cpu.simd import prefetch, prefetch_to_read, u64
from w2vrnn.ngram.columns import at, fetch
from w2vrnn.ngram.trie import Trie
from w2vrnn.text.vocabulary import EOS

TOKENS_AT_ONCE = 256
MANY_CHILDREN = 64  # a context with more is worth a hash table, in place of a binary search
NO_INDEX = np.zeros(0, np.int32)


class Work(NamedTuple):
    ends: np.ndarray
    """(order, tokens): the n-gram of each order that ends with each token, or -1."""
    before: np.ndarray
    """(order, tokens + 1): likewise, each token's contexts."""
    lists: np.ndarray
    """(6, tokens)"""
    back_offs: np.ndarray
    """(2, order * tokens)"""

    @classmethod
    def new(cls, trie: Trie) -> "Work":
        order, room = trie.order, TOKENS_AT_ONCE + 1
        return cls(
            *(np.empty(shape, np.int32) for shape in [(order, room), (order, room), (6, room), (2, order * room)])
        )


@inline
def _first_slot(index: np.ndarray, context: int, word: int) -> int:
    mixed = u64(context) * u64(0x9E3779B97F4A7C15) + u64(word) * u64(0xC2B2AE3D27D4EB4F)
    return np.int64(((mixed >> u64(32)) * u64(len(index))) >> u64(32))


@inline
def _next_slot(index: np.ndarray, slot: int) -> int:
    return slot + 1 if slot + 1 < len(index) else 0


@kernel
def _count_hashed(trie: Trie) -> int:
    total = 0
    for context in range(trie.order_starts[len(trie.order_starts) - 2]):
        count = at(trie.children, context + 1) - at(trie.children, context)
        total += count if count > MANY_CHILDREN else 0
    return total


@kernel
def _fill_index(trie: Trie, index: np.ndarray) -> None:
    for context in range(trie.order_starts[len(trie.order_starts) - 2]):
        first, last = at(trie.children, context), at(trie.children, context + 1)
        if last - first > MANY_CHILDREN:
            for ngram in range(first, last):
                prefetch(index, _first_slot(index, context, at(trie.last_words, ngram)))
            for ngram in range(first, last):
                slot = _first_slot(index, context, at(trie.last_words, ngram))
                while index[u64(slot)]:
                    slot = _next_slot(index, slot)
                index[u64(slot)] = ngram


def make_index(trie: Trie) -> np.ndarray:
    """A hash table of the n-grams whose context has many children. N-gram 0 is no child, so 0 is an empty slot."""
    index = np.zeros(min(2 * _count_hashed(trie) + 1, 2**31 - 1), np.int32)
    _fill_index(trie, index)
    return index


@helper
def _extend(
    trie: Trie, index: np.ndarray, words: np.ndarray, contexts: np.ndarray, found: np.ndarray, lists: np.ndarray
) -> None:
    """For each token t, sets found[t] to the n-gram that adds words[t] to contexts[t], or to -1."""
    tokens, lows, sizes, searching, hashed, slots = lists[0], lists[1], lists[2], lists[3], lists[4], lists[5]
    most_to_search = MANY_CHILDREN if len(index) else 2**31
    count = 0
    for t in range(len(words)):
        found[t], tokens[u64(count)] = -1, t
        count += contexts[t] >= 0
    searches = lookups = 0
    for n in range(count):
        context = contexts[u64(tokens[n])]
        lows[n] = at(trie.children, context)
        sizes[n] = at(trie.children, context + 1) - lows[n]
        searching[u64(searches)] = hashed[u64(lookups)] = n
        searches += (sizes[n] > 1) & (sizes[n] <= most_to_search)
        lookups += sizes[n] > most_to_search
        fetch(trie.last_words, lows[n] + (sizes[n] >> 1))

    for k in range(lookups):
        t = u64(tokens[u64(hashed[k])])
        slots[k] = _first_slot(index, contexts[t], words[t])
        prefetch_to_read(index, slots[k])
    for k in range(lookups):
        fetch(trie.last_words, index[u64(slots[k])])
    while searches:  # one step of every binary search
        remaining = 0
        for k in range(searches):
            query = u64(searching[k])
            half = sizes[query] >> 1
            lows[query] += half * (at(trie.last_words, lows[query] + half) <= words[u64(tokens[query])])
            sizes[query] -= half
            searching[u64(remaining)] = query
            remaining += sizes[query] > 1
        searches = remaining
    for k in range(lookups):
        query, slot = u64(hashed[k]), slots[k]
        ngram = index[u64(slot)]
        while ngram:
            is_child = np.uint32(ngram - lows[query]) < np.uint32(sizes[query])
            if is_child and at(trie.last_words, ngram) == words[u64(tokens[query])]:
                break
            slot = _next_slot(index, slot)
            ngram = index[u64(slot)]
        lows[query] = sizes[query] = ngram

    for n in range(count):
        t = u64(tokens[n])
        ngram = lows[n] * (sizes[n] > 0)  # n-gram 0 is no child, and stands for none
        found[t] = (ngram + 1) * ((ngram > 0) & (at(trie.last_words, ngram) == words[t])) - 1
        fetch(trie.children, found[t])


@kernel
def walk(trie: Trie, index: np.ndarray, ids: np.ndarray, contexts: np.ndarray, work: Work, losses: np.ndarray) -> None:
    """Scores `ids` after `contexts`, which holds the n-gram of each order that ends the text so far, or -1."""
    before, ends, longest, matches = work.before, work.ends, work.lists[0], work.lists[1]
    failed, owners = work.back_offs[0], work.back_offs[1]
    for start in range(0, len(ids), TOKENS_AT_ONCE):
        words = ids[start : start + TOKENS_AT_ONCE]
        for t, word in enumerate(words):
            before[0, t + 1] = ends[0, t] = word
        for order in range(len(contexts)):
            before[order, 0] = contexts[order]
            _extend(trie, index, words, before[order], ends[order + 1], work.lists)
            for t, word in enumerate(words):  # after a line end, the only context is the start of a line
                before[order + 1, t + 1] = -1 if word == EOS else ends[order + 1, t]

        for t in range(len(words)):
            longest[t], matches[t] = 0, words[t]
        for order in range(1, len(before)):
            for t in range(len(words)):
                longest[t] = max(longest[t], order * (ends[order, t] >= 0))
                matches[t] = max(matches[t], ends[order, t])  # a higher order comes later in the trie
        count = 0
        for order in range(len(contexts)):  # each context that was too long to continue
            for t in range(len(words)):
                failed[u64(count)], owners[u64(count)] = before[order, t], t
                count += (before[order, t] >= 0) & (order >= longest[t])
        for n in range(count):
            fetch(trie.backoffs, failed[n])
        for t in range(len(words)):
            losses[u64(start + t)] = -at(trie.log_probabilities, matches[t])
        for n in range(count):
            losses[u64(start + owners[n])] -= at(trie.backoffs, failed[n])
        for order in range(len(contexts)):
            contexts[order] = before[order, len(words)]
