"""ARPA files, as KenLM and SRILM read and write them."""

import base64
import operator
import unicodedata
from collections import Counter
from functools import partial

import numpy as np

from w2vrnn.errors import W2vrnnError
from w2vrnn.ngram.arpa_lines import Lines
from w2vrnn.ngram.arpa_rows import LN_10, Rows
from w2vrnn.ngram.trie import Trie
from w2vrnn.progress import log
from w2vrnn.storage import atomic
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.codec import Codec
from w2vrnn.text.numbering import numbering
from w2vrnn.text.settings import UNITS
from w2vrnn.text.tokenizers import TOKENIZERS, Tokenizer
from w2vrnn.text.vocabulary import EOS, UNK, UNK_WORD, Vocabulary, escaped, unescaped, with_reserved

NEVER, MISSING_UNKNOWN = -99.0, -100.0  # the latter is KenLM's choice for a file without <unk>
START, DROPPED = -1, -2  # while reading: `<s>`, and the rarer of two spellings of one word
COMMENT, MODEL_COMMENT, COMMENT_WIDTH = "# w2vrnn ", "# w2vrnn-tokenizer ", 4000
# What a file means where it does not say: other tools' files, and those of release 0.1.
DESCRIPTION = {"tokenizer": "space", "lowercase": "0", "unit": "line", "blank": "0", "word_rules": "1"}


def _comments(codec: Codec) -> str:
    """They describe the tokeniser, which other tools pass over and `read` takes up."""
    tokenizer = codec.tokenizer
    model = base64.b64encode(tokenizer.model).decode()
    lines = [
        f"{COMMENT}tokenizer={tokenizer.name} lowercase={tokenizer.lowercase:d} unit={codec.unit} "
        f"blank={codec.keep_blank_lines:d} word_rules={tokenizer.rules} unknown={codec.vocabulary.counts[UNK]}",
        *(MODEL_COMMENT + model[at : at + COMMENT_WIDTH] for at in range(0, len(model), COMMENT_WIDTH)),
    ]
    return "\n".join([*lines, ""])


def write(codec: Codec, trie: Trie, path: FilePath, overwrite: bool, threads: int) -> None:
    if "<s>" in codec.vocabulary.index:
        raise W2vrnnError(
            "ARPA reserves <s>, which is a word of this model. Remove it from the text: each line has its own."
        )
    rows = Rows(trie, ["</s>", *map(escaped, codec.vocabulary.words[1:])], threads)
    counts = np.diff(trie.order_starts).tolist()
    counts[0] += 1  # for <s>
    header = _comments(codec) + "\\data\\\n" + "".join(f"ngram {n}={count}\n" for n, count in enumerate(counts, 1))
    start_row = f"{NEVER:g}\t<s>" + (f"\t{trie.backoffs[EOS] / LN_10:.8g}\n" if trie.order > 1 else "\n")
    with atomic.writing(path, overwrite) as file:
        file.write(header.encode())
        for order in range(1, trie.order + 1):
            file.write(f"\n\\{order}-grams:\n{start_row if order == 1 else ''}".encode())
            for piece in rows.of_order(order):
                file.write(piece)
        file.write(b"\n\\end\\\n")


class _Verbatim(Tokenizer):
    def normalize(self, text: str) -> str:
        return text

    def split(self, chunk: str) -> list[str]:
        return [chunk]


def _natural(log10s: np.ndarray, least: float = NEVER) -> np.ndarray:
    return (np.maximum(log10s, least) * LN_10).astype(np.float32)


def _unigrams(lines: Lines, batches: list[tuple[str, np.ndarray]]) -> tuple[list[str], dict[str, int], np.ndarray]:
    """The vocabulary, each name's id, and each id's probability and back-off."""
    names = [name for words, _ in batches for name in words.split(" ")[:-1]]
    if not {"<s>", "</s>"} <= set(names):
        raise lines.error("the unigrams must include <s> and </s>")
    if len(set(names)) < len(names):
        twice = next(name for name, count in Counter(names).items() if count > 1)
        raise lines.error(f"the unigram {twice!r} is listed twice above")
    numbers = np.concatenate([numbers for _, numbers in batches])
    ours = [UNK_WORD if name == "<UNK>" else unicodedata.normalize("NFC", unescaped(name)) for name in names]
    if UNK_WORD not in ours:
        log.warning("%s has no <unk>, so an unknown word gets a log10 probability of %g.", lines.path, MISSING_UNKNOWN)
    words = with_reserved([word for word in ours if word != "<s>"])
    index = Vocabulary(words, np.zeros(0)).index | {"<s>": START}
    rows = np.array([index[word] for word in ours])

    # Text has only one spelling of a word once it is read, so of <UNK> and <unk>, or NFC and NFD, the likelier stays.
    order = np.lexsort((list(map(operator.ne, names, ours)), -numbers[:, 0], rows))
    rows[order[1:][np.diff(rows[order]) == 0]] = DROPPED
    values = np.tile([MISSING_UNKNOWN, 0], (len(words) + 1, 1))
    values[rows[rows != DROPPED]] = np.maximum(numbers[rows != DROPPED], NEVER)
    values[EOS, 1] = values[START, 1]
    return words, dict(zip(names, rows.tolist())), _natural(values[:START], MISSING_UNKNOWN)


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
            reachable = (
                (grams[:, :-1] != EOS).all(axis=1) & (grams[:, 1:] > START).all(axis=1) & (grams[:, 0] != DROPPED)
            )
            some_keys.append(_keys(lines, np.maximum(grams[reachable], EOS), keys))
            some_values.append(_natural(numbers[reachable]))
        distinct, firsts = np.unique(np.concatenate(some_keys), return_index=True)
        keys.append(distinct)
        values.append(np.concatenate(some_values)[firsts])

    # <unk> was trained as a class of words if it follows other words. KenLM gives it only a unigram.
    bigrams = keys[1] if keys[1:] else keys[0][:0]
    before_unknown = np.count_nonzero((bigrams % len(words) == UNK) & (bigrams // len(words) != UNK))
    return _codec(lines, comments, words, int(before_unknown)), _trie(keys, values)


def _codec(lines: Lines, comments: list[str], words: list[str], unknown_count: int) -> Codec:
    fields = (field for comment in comments if comment.startswith(COMMENT) for field in comment.split())
    described = DESCRIPTION | dict(field.split("=", 1) for field in fields if "=" in field)
    counts = np.zeros(len(words), np.int64)
    try:
        model = base64.b64decode("".join(each.split()[-1] for each in comments if each.startswith(MODEL_COMMENT)))
        name = "space" if described["tokenizer"] == "bpe" and not model else described["tokenizer"]
        tokenizer = TOKENIZERS[name](described["lowercase"] == "1", model, int(described["word_rules"]))
        counts[UNK] = int(described.get("unknown", unknown_count))
        if not tokenizer.is_usable() or described["unit"] not in UNITS or counts[UNK] < 0:
            raise ValueError(described)
    except (KeyError, ValueError, OverflowError) as error:
        raise W2vrnnError(f"{lines.path}: its `{COMMENT}` comments are damaged. Export it again.") from error
    return Codec(tokenizer, Vocabulary(words, counts), described["unit"], described["blank"] == "1")
