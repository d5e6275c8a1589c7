"""ARPA files, as KenLM and SRILM read and write them."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from w2vrnn import drafts
from w2vrnn.drafts import FilePath
from w2vrnn.errors import W2vrnnError
from w2vrnn.lm.ngram import MAX_NGRAMS, Trie
from w2vrnn.lm.settings import MAX_ORDER
from w2vrnn.progress import log
from w2vrnn.text import files
from w2vrnn.text.codec import Codec
from w2vrnn.text.tokenizers import TOKENIZERS
from w2vrnn.text.vocabulary import EOS, UNK, Vocabulary, escaped, unescaped, with_reserved

LN_10 = math.log(10)
NEVER = -99.0
START = -1  # `<s>`, while reading
ROWS_AT_ONCE = 1 << 16
OUR_COMMENT = re.compile(
    r"# w2vrnn tokenizer=(word|space|char|kiwi) lowercase=([01]) unit=(line|paragraph) blank=([01])"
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


class _Reader:
    def __init__(self, path: FilePath) -> None:
        self.path, self.number = path, 0
        self.lines = (
            (n, kept) for n, line in enumerate(files.lines(files.read_text(path)), 1) if (kept := line.strip(" \t"))
        )

    def error(self, cause: str) -> W2vrnnError:
        return W2vrnnError(f"{self.path}, line {self.number:,}: {cause}.")

    def line(self) -> str:
        try:
            self.number, line = next(self.lines)
        except StopIteration:
            raise self.error("the file ends before \\end\\, so it is truncated") from None
        return line

    def header(self) -> tuple[re.Match[str] | None, list[int]]:
        """Our own comment, if there is one, and the promised counts."""
        comment = None
        counts: list[int] = []
        for _, line in itertools.islice(self.lines, 1000):
            comment = comment or OUR_COMMENT.fullmatch(line)
            if line == "\\data\\":
                while match := re.fullmatch(rf"ngram\s+{len(counts) + 1}\s*=\s*(\d{{1,18}})", line := self.line()):
                    counts.append(int(match[1]))
                if line != "\\1-grams:" or not 1 <= len(counts) <= MAX_ORDER or sum(counts) > MAX_NGRAMS:
                    raise self.error(f"expected `ngram N=count` for up to {MAX_ORDER} orders, and then \\1-grams:")
                return comment, counts
        raise W2vrnnError(f"{self.path} is neither a w2vrnn model nor an ARPA file: it has no \\data\\ line.")

    def section(self, order: int, count: int, following: str) -> Iterator[tuple[list[str], np.ndarray]]:
        """Batches of the entries' words, all in one list, and of their probabilities and back-offs."""
        found, line = 0, self.line()
        while line[0] != "\\":
            words: list[str] = []
            numbers: list[tuple[float, float]] = []
            while line[0] != "\\" and len(numbers) < ROWS_AT_ONCE:
                fields = [field for field in line.replace("\t", " ").split(" ") if field]
                try:
                    backoff = float(fields.pop()) if len(fields) == order + 2 else 0.0
                    if len(fields) != order + 1 or not ((probability := float(fields[0])) <= 0 and backoff < 100):
                        raise ValueError(line)
                except ValueError:
                    raise self.error(f"expected a log10 probability, {order} words and perhaps a back-off") from None
                words += fields[1:]
                numbers.append((probability, backoff))
                line = self.line()
            found += len(numbers)
            yield words, (np.maximum(numbers, NEVER) * LN_10).astype(np.float32)
        if found != count:
            raise self.error(f"the header promises {count:,} {order}-grams, but the file has {found:,}")
        if line != following:
            raise self.error(f"expected {following}")


def _unigrams(
    reader: _Reader, batches: list[tuple[list[str], np.ndarray]]
) -> tuple[list[str], dict[str, int], np.ndarray]:
    """The vocabulary, each name's id, and each id's probability and back-off."""
    names = [name for words, _ in batches for name in words]
    if not {"<s>", "</s>"} <= set(names):
        raise reader.error("the unigrams must include <s> and </s>")
    ours = {name: unicodedata.normalize("NFC", unescaped(name)) for name in names if name not in ("<s>", "<UNK>")}
    words = with_reserved(list(ours.values()))
    index = Vocabulary(words, np.zeros(0)).index
    ids = {name: index[word] for name, word in ours.items()} | {"<s>": START, "<UNK>": UNK}
    rows = [ids[name] for name in names]
    if len(set(rows)) < len(rows):
        raise reader.error("a unigram is listed twice, perhaps in two Unicode forms")
    values = np.tile(np.array([NEVER * LN_10, 0], np.float32), (len(words) + 1, 1))
    values[rows] = np.concatenate([numbers for _, numbers in batches])
    values[EOS, 1] = values[START, 1]
    return words, ids, values[:START]


def read(path: FilePath) -> tuple[Codec, Trie]:
    reader = _Reader(path)
    comment, counts = reader.header()
    sections = [
        reader.section(n, count, f"\\{n + 1}-grams:" if n < len(counts) else "\\end\\")
        for n, count in enumerate(counts, 1)
    ]
    words, ids, unigrams = _unigrams(reader, list(sections[0]))
    size = len(words)
    keys, values = [np.arange(size)], [unigrams]  # for each order, sorted: context * size + word

    def keyed(order: int, names: list[str], numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            grams = np.array([ids[name] for name in names], np.int64).reshape(-1, order)
        except KeyError as error:
            raise reader.error(f"{error} is in a {order}-gram above, but is no unigram") from None
        reachable = (grams[:, :-1] != EOS).all(axis=1) & (grams[:, 1:] != START).all(axis=1)
        grams = np.maximum(grams[reachable], EOS)
        key = grams[:, 0] * size + grams[:, 1]
        for known, column in zip(keys[1:], grams.T[2:]):
            places = np.searchsorted(known, key)
            if len(key) and (places.max() == len(known) or (known[places] != key).any()):
                raise reader.error(f"a {order}-gram above has a context that is not itself listed")
            key = places * size + column
        return key, numbers[reachable]

    for order, section in enumerate(sections[1:], 2):
        batches = [(keys[0][:0], unigrams[:0]), *(keyed(order, *batch) for batch in section)]
        distinct, firsts = np.unique(np.concatenate([key for key, _ in batches]), return_index=True)
        keys.append(distinct)
        values.append(np.concatenate([numbers for _, numbers in batches])[firsts])

    starts = np.cumsum([0, *map(len, keys)])
    children = [
        start + np.searchsorted(above, np.arange(len(level)) * size)
        for start, level, above in zip(starts[1:], keys, keys[1:])
    ]
    probabilities, backoffs = np.concatenate(values).T
    last_words = np.concatenate([(key % size).astype(np.int32) for key in keys])
    trie = Trie(
        last_words,
        probabilities.copy(),
        backoffs[: starts[-2]].copy(),
        np.concatenate([*children, starts[-1:]], dtype=np.int32),
        starts,
    )
    name, lowercase, unit, blank = comment.groups() if comment else ("space", "0", "line", "0")
    return Codec(
        TOKENIZERS[name](lowercase == "1"), Vocabulary(words, np.zeros(size, np.int64)), unit, blank == "1"
    ), trie
