"""ARPA files, as KenLM and SRILM read and write them."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from functools import partial

import numpy as np

from w2vrnn import drafts
from w2vrnn.drafts import FilePath
from w2vrnn.errors import W2vrnnError
from w2vrnn.lm.arpa_lines import Lines
from w2vrnn.lm.ngram import Trie
from w2vrnn.progress import log
from w2vrnn.text.codec import Codec
from w2vrnn.text.numbering import numbering
from w2vrnn.text.tokenizers import TOKENIZERS, Tokenizer
from w2vrnn.text.vocabulary import EOS, UNK, Vocabulary, escaped, unescaped, with_reserved

LN_10 = math.log(10)
NEVER = -99.0
START = -1  # `<s>`, while reading
ROWS_AT_ONCE = 1 << 16
OUR_COMMENT = re.compile(
    r"# w2vrnn tokenizer=(word|space|char|kiwi) lowercase=([01]) unit=(auto|line|paragraph) blank=([01])"
)


def write(codec: Codec, trie: Trie, path: FilePath, overwrite: bool = False) -> None:
    """A comment before the data names the tokeniser, which other tools pass over and `read` takes up."""
    if "<s>" in codec.vocabulary.index:
        raise W2vrnnError(
            "ARPA reserves <s>, which is a word of this model. Remove it from the text: each line has its own."
        )
    if codec.tokenizer.model:
        log.warning(
            "ARPA cannot hold a %s tokeniser: this file scores text that is already in pieces.", codec.tokenizer.name
        )
    names = np.array(["</s>", *map(escaped, codec.vocabulary.words[1:])], object)
    starts, tokenizer = trie.order_starts.tolist(), codec.tokenizer
    with drafts.replacing(path, overwrite) as draft, open(draft, "w", encoding="utf-8", newline="\n") as file:
        file.write(
            f"# w2vrnn tokenizer={tokenizer.name} lowercase={tokenizer.lowercase:d} unit={codec.unit} "
            f"blank={codec.keep_blank_lines:d}\n\\data\\\n"
        )
        file.writelines(f"ngram {n}={count + (n == 1)}\n" for n, count in enumerate(np.diff(starts), 1))
        for order, (first, last) in enumerate(itertools.pairwise(starts), 1):
            file.write(f"\n\\{order}-grams:\n")
            if order == 1:
                file.write(f"{NEVER:g}\t<s>" + (f"\t{trie.backoffs[EOS] / LN_10:.8g}\n" if trie.order > 1 else "\n"))
            for start in range(first, last, ROWS_AT_ONCE):
                file.writelines(
                    _rows(trie, names, order, np.arange(start, min(start + ROWS_AT_ONCE, last), dtype=np.int32))
                )
        file.write("\n\\end\\\n")


def _rows(trie: Trie, names: np.ndarray, order: int, ngrams: np.ndarray) -> Iterator[str]:
    columns, nodes = [names[trie.last_words[ngrams]]], ngrams
    for _ in range(order - 1):
        nodes = (np.searchsorted(trie.children, nodes, side="right") - 1).astype(np.int32)
        columns.insert(0, np.where(trie.last_words[nodes] == EOS, "<s>", names[trie.last_words[nodes]]))
    template = "%.8g\t" + " ".join(["%s"] * order)
    if order < trie.order:
        template += "\t%.8g"
        columns.append(np.where(trie.last_words[ngrams] == EOS, 0, trie.backoffs[ngrams] / LN_10))
    return map(
        (template + "\n").__mod__,
        zip(*(column.tolist() for column in (trie.log_probabilities[ngrams] / LN_10, *columns))),
    )


class _Verbatim(Tokenizer):
    def normalize(self, text: str) -> str:
        return text

    def split(self, chunk: str) -> list[str]:
        return [chunk]


def _natural(log10s: np.ndarray) -> np.ndarray:
    return (np.maximum(log10s, NEVER) * LN_10).astype(np.float32)


def _unigrams(lines: Lines, batches: list[tuple[str, np.ndarray]]) -> tuple[list[str], dict[str, int], np.ndarray]:
    """The vocabulary, each name's id, and each id's probability and back-off."""
    names = [name for words, _ in batches for name in words.split(" ")[:-1]]
    if not {"<s>", "</s>"} <= set(names):
        raise lines.error("the unigrams must include <s> and </s>")
    ours = {name: unicodedata.normalize("NFC", unescaped(name)) for name in names if name not in ("<s>", "<UNK>")}
    words = with_reserved(list(ours.values()))
    index = Vocabulary(words, np.zeros(0)).index
    ids = {name: index[word] for name, word in ours.items()} | {"<s>": START, "<UNK>": UNK}
    rows = [ids[name] for name in names]
    if len(set(rows)) < len(rows):
        raise lines.error("a unigram is listed twice, perhaps in two Unicode forms")
    values = np.tile([NEVER, 0], (len(words) + 1, 1))
    values[rows] = np.concatenate([numbers for _, numbers in batches])
    values[EOS, 1] = values[START, 1]
    return words, ids, _natural(values[:START])


def _keys(lines: Lines, grams: np.ndarray, lower: list[np.ndarray]) -> np.ndarray:
    """An n-gram's key is its context's place among the `lower` keys, times the vocabulary's size, plus its word."""
    size = len(lower[0])
    key = grams[:, 0].astype(np.int64) * size + grams[:, 1]
    for known, column in zip(lower[1:], grams.T[2:]):
        places = np.searchsorted(known, key)
        if len(key) and (places.max() == len(known) or (known[places] != key).any()):
            raise lines.error(f"a {grams.shape[1]}-gram above has a context that is not itself listed")
        key = places * size + column
    return key


def _trie(keys: list[np.ndarray], values: list[np.ndarray]) -> Trie:
    size, starts = len(keys[0]), np.cumsum([0, *map(len, keys)])
    children = [
        start + np.searchsorted(above, np.arange(len(level)) * size)
        for start, level, above in zip(starts[1:], keys, keys[1:])
    ]
    probabilities, backoffs = np.concatenate(values).T
    return Trie(
        np.concatenate([(key % size).astype(np.int32) for key in keys]),
        probabilities.copy(),
        backoffs[: starts[-2]].copy(),
        np.concatenate([*children, starts[-1:]], dtype=np.int32),
        starts,
    )


def read(path: FilePath) -> tuple[Codec, Trie]:
    lines = Lines(path)
    comments, counts = lines.header()
    sections = [
        lines.section(n, count, f"\\{n + 1}-grams:" if n < len(counts) else "\\end\\")
        for n, count in enumerate(counts, 1)
    ]
    words, ids, unigrams = _unigrams(lines, list(sections[0]))
    number = numbering(_Verbatim(), partial(map, ids.__getitem__))
    keys, values = [np.arange(len(words))], [unigrams]  # for each order, sorted by key
    for order, section in enumerate(sections[1:], 2):
        some_keys, some_values = [keys[0][:0]], [unigrams[:0]]
        for names, numbers in section:
            try:
                grams = number(names).reshape(-1, order)
            except KeyError as error:
                raise lines.error(f"{error} is in a {order}-gram above, but is no unigram") from None
            reachable = (grams[:, :-1] != EOS).all(axis=1) & (grams[:, 1:] != START).all(axis=1)
            some_keys.append(_keys(lines, np.maximum(grams[reachable], EOS), keys))
            some_values.append(_natural(numbers[reachable]))
        distinct, firsts = np.unique(np.concatenate(some_keys), return_index=True)
        keys.append(distinct)
        values.append(np.concatenate(some_values)[firsts])

    comment = next(filter(None, map(OUR_COMMENT.fullmatch, comments)), None)
    name, lowercase, unit, blank = comment.groups() if comment else ("space", "0", "line", "0")
    vocabulary = Vocabulary(words, np.zeros(len(words), np.int64))
    return Codec(TOKENIZERS[name](lowercase == "1"), vocabulary, unit, blank == "1"), _trie(keys, values)
