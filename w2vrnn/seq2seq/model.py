"""A trained sequence-to-sequence model: its file, its translations, and how good they are."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from w2vrnn import progress
from w2vrnn.compute.arrays import Array, ArrayOps
from w2vrnn.compute.backends import for_use
from w2vrnn.compute.threads import one_blas_thread, per_thread
from w2vrnn.config import Amount
from w2vrnn.errors import SettingsError, W2vrnnError, import_extra
from w2vrnn.nn import decoding
from w2vrnn.nn.encoder import layout
from w2vrnn.nn.examples import by_length, padded
from w2vrnn.nn.layers import Dropout
from w2vrnn.nn.settings import DecodingSettings
from w2vrnn.seq2seq.network import EncoderDecoder, Memory, Seq2seqConfig, SourceBatch
from w2vrnn.seq2seq.settings import TranslationSettings
from w2vrnn.settings import UseSettings, documented
from w2vrnn.storage import model_file
from w2vrnn.storage.model_file import QUANTIZED, Model, Stored
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.codec import Codec
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.examples import read_parallel
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.sequences import ForeignLines, LineEncoder
from w2vrnn.text.settings import Columns, ReadSettings
from w2vrnn.text.vocabulary import EOS, EOS_WORD, UNK

MOST_TOKENS, MOST_CHARACTERS = 500, 1_000_000
BATCH_SIZE = 128


def source_inputs(items: Sequence[np.ndarray], reverse: bool, multiple: int = 1) -> SourceBatch:
    ids, lengths = padded([np.roll(item[::-1], -1) for item in items] if reverse else items, multiple)
    return {"source": ids, **layout(lengths, len(ids))}


def encode_short(
    encoder: LineEncoder, texts: Sequence[str], place: Callable[[int], str], foreign: ForeignLines | None = None
) -> list[np.ndarray]:
    """Refuses a text past the limit. `place` says where the text of a given row came from."""
    items = encoder([text[:MOST_CHARACTERS] for text in texts], foreign)
    for row, (text, item) in enumerate(zip(texts, items)):
        if len(item) > MOST_TOKENS or len(text) > MOST_CHARACTERS:
            size = f"{len(text):,} characters" if len(text) > MOST_CHARACTERS else f"{len(item):,} tokens"
            raise W2vrnnError(
                f"{place(row)}: it has {size}, and the limit is {MOST_TOKENS} tokens. Split it into sentences."
            )
    return items


@dataclass(frozen=True, eq=False, repr=False)
class Seq2seq(Model, decoding.Stepper):
    """`stretch` is the most target tokens that training saw for each source token, which bounds a translation."""

    kind = "seq2seq"

    source: Codec
    target: Codec
    network: EncoderDecoder
    ops: ArrayOps
    stretch: float
    details: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Seq2seq: from {len(self.source.vocabulary):,} tokens to {len(self.target.vocabulary):,}>"

    @per_thread
    def _encode(self) -> LineEncoder:
        return LineEncoder(self.source)

    def _start(self, items: Sequence[np.ndarray]) -> tuple[Array, Memory]:
        ops = self.ops.workspace
        inputs: Any = {
            name: ops.xp.asarray(array) for name, array in source_inputs(items, self.network.config.reverse).items()
        }
        with ops.scratch():
            memory, state, _ = self.network.encode(ops, inputs, Dropout(ops))
            return state.copy(), Memory(*(array.copy() for array in memory))

    def advance(self, state: tuple[Array, Memory], ids: np.ndarray) -> np.ndarray:
        ops = self.ops.workspace
        with ops.scratch():
            features, _, _ = self.network.decode(ops, ops.xp.asarray(ids), *state, Dropout(ops))
            return ops.to_host(self.network.softmax.logits(ops, features[-ids.shape[1] :]))

    def select(self, state: tuple[Array, Memory], rows: np.ndarray) -> tuple[Array, Memory]:
        (cells, memory), chosen = state, self.ops.xp.asarray(rows)
        return cells.take(chosen, 2), Memory(
            memory.outputs.take(chosen, 1), memory.summary[chosen], memory.mask.take(chosen, 1)
        )

    def search(self, items: Sequence[np.ndarray], beam: int) -> list[list[int]]:
        """Target ids for each array of source ids."""
        state, search = self._start(items), DecodingSettings(temperature=0, beam=beam)
        logits = self.advance(state, np.full((1, len(items)), EOS, np.int32))
        limits = [min(int(self.stretch * len(item)) + 5, MOST_TOKENS) for item in items]
        if beam == 1:
            steps = decoding.sample(
                self, state, logits, search, decoding.Rules(max(limits), EOS, True, [UNK]), np.random.default_rng(0)
            )
            return [text[:limit] for text, limit in zip(decoding.whole_texts(steps, len(items)), limits)]
        return [
            decoding.beam_search(
                self,
                self.select(state, np.array([n])),
                logits[n : n + 1],
                search,
                decoding.Rules(limit, EOS, True, [UNK], True),
                beam,
            )[0]
            for n, limit in enumerate(limits)
        ]

    def translate(self, texts: Sequence[str], beam: int = TranslationSettings.beam) -> list[str]:
        """An empty text gives an empty one."""
        if isinstance(texts, str):
            raise SettingsError("Give a list of texts, not one string.")
        return self._translate(encode_short(self._encode, list(texts), lambda n: f"Text {n + 1}"), beam)

    def translate_lines(self, lines: Iterator[sources.Lines], beam: int) -> Iterator[str]:
        foreign = ForeignLines()
        for batch in lines:
            yield from self._translate(encode_short(self._encode, batch.texts, batch.place, foreign), beam)
        foreign.report()

    def _translate(self, items: list[np.ndarray], beam: int) -> list[str]:
        words = self.target.vocabulary.words
        results = [""] * len(items)
        with one_blas_thread(), progress.task("Translating", len(items), "lines") as task:
            for rows in by_length(np.array(list(map(len, items))), BATCH_SIZE):
                for row, ids in zip(rows, self.search([items[row] for row in rows], beam)):
                    results[row] = (
                        "".join(self.target.tokenizer.pieces(words[n] for n in ids)) if len(items[row]) > 1 else ""
                    )
                task.advance(len(rows))
        return results

    def attention(self, text: str) -> tuple[list[str], list[str], np.ndarray]:
        """The source's tokens, those of its greedy translation, and the (target, source) weights between them."""
        if not self.network.attention:
            raise W2vrnnError("This model was trained with `attention='none'`.")
        items, ops = encode_short(self._encode, [text], lambda _: "The text"), self.ops.workspace
        ids = [EOS, *self.search(items, 1)[0]]
        weights = ops.to_host(
            self.network.decode(ops, ops.xp.asarray(ids, np.int32)[:, None], *self._start(items), Dropout(ops))[1][0]
        )
        weights = np.roll(weights[:, ::-1], -1, axis=1) if self.network.config.reverse else weights
        return (
            [self.source.vocabulary.words[n] for n in items[0]],
            [*(self.target.vocabulary.words[n] for n in ids[1:]), EOS_WORD],
            weights,
        )

    def stored(self) -> Stored:
        metadata, tensors = model_file.nested("source", self.source.stored(), self.target.stored())
        metadata |= {"config": self.network.config.as_dict(), "stretch": self.stretch} | self.details
        return metadata, tensors | self.network.parameters.stored(self.ops)


@documented(UseSettings)
def load_seq2seq(
    path: FilePath, *, threads: int | None = None, device: str | None = None, precision: str | None = None
) -> Seq2seq:
    """Reads a sequence-to-sequence model."""
    use, file = UseSettings.take(locals()), model_file.load(path, Seq2seq.kind)
    ops = for_use(use, is_quantized=QUANTIZED in file.metadata)
    source, target = Codec.restore(file.part("source")), Codec.restore(file)
    with file.reading():
        stretch = msgspec.convert(file.metadata["stretch"], Amount)
    network = EncoderDecoder(file.config(Seq2seqConfig), len(source.vocabulary), len(target.vocabulary))
    network.parameters.load(ops, file)
    return Seq2seq(source, target, network, ops, stretch, file.details())


def _opened(model: Seq2seq | FilePath, arguments: Mapping[str, Any]) -> tuple[Seq2seq, ReadSettings]:
    TranslationSettings.take(arguments)  # a bad beam is reported before the model is read
    reading, use = ReadSettings.take(arguments), UseSettings.take(arguments)
    if not isinstance(model, Seq2seq):
        return load_seq2seq(model, **vars(use)), reading
    ops = for_use(use, model.ops, QUANTIZED in model.details)
    return model if ops is model.ops else dataclasses.replace(model, ops=ops), reading


@documented(TranslationSettings, ReadSettings, UseSettings)
def translate(
    model: Seq2seq | FilePath,
    text: Source,
    *,
    beam: int = TranslationSettings.beam,
    encoding: str = ReadSettings.encoding,
    text_column: Columns | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Iterator[str]:
    """A translation of each line, in order."""
    opened, reading = _opened(model, locals())
    return opened.translate_lines(sources.line_batches(text, reading), beam)


def translate_and_compare(
    model: Seq2seq | FilePath, text: Source, reference: Source, arguments: Mapping[str, Any]
) -> "Agreement":
    """`arguments` are those of `translate`. Both texts are read first, to find a mismatch before the long work."""
    opened, reading = _opened(model, arguments)
    pairs = read_parallel(text, reference, reading)
    runs = [list(run) for _, run in itertools.groupby(pairs, lambda pair: pair.file)]
    lines = (sources.Lines(run[0].file, [pair.line for pair in run], [pair.text for pair in run]) for run in runs)
    return compare_translations(list(opened.translate_lines(lines, arguments["beam"])), [pair.answer for pair in pairs])


@dataclass(frozen=True)
class Agreement:
    exact_match: float
    bleu: float | None
    """sacreBLEU's, with its default tokeniser; None if that extra is not installed."""


def compare_translations(translations: Sequence[str], references: Sequence[str]) -> Agreement:
    """White space at a line's ends, runs of it, and the Unicode form do not matter."""
    if len(translations) != len(references) or not references:
        raise W2vrnnError(
            f"There are {len(translations):,} lines and {len(references):,} references. They must match line by line."
        )
    found, wanted = (
        [" ".join(unicodedata.normalize("NFC", line).split()) for line in side] for side in (translations, references)
    )
    try:
        bleu = float(import_extra("sacrebleu", "BLEU").corpus_bleu(found, [wanted], force=True).score)
    except W2vrnnError as error:
        progress.log.warning("%s", error)
        bleu = None
    return Agreement(sum(a == b for a, b in zip(found, wanted)) / len(wanted), bleu)
