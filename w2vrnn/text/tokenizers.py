"""Tokenisers: from text to tokens, and from tokens back to text. They serve corpora, prompts and queries alike."""

import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar

from w2vrnn.errors import W2vrnnError, import_extra
from w2vrnn.text.vocabulary import EOS_WORD, RESERVED

PUNCTUATION = (
    r"!-/:-@\[-`{-~¡§«¶·»¿،؛؟।॥\u2010-\u2027\u2030-\u205e"
    r"\u3001-\u3003\u3008-\u3011\u3014-\u301f\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"
)
# Whatever is not punctuation belongs to a word, so combining marks, joiners and emoji stay inside it.
LETTERS = rf"[^\s{PUNCTUATION}]+"
INSIDE_A_WORD = r"['’/&@-]|_+|(?<=\d)[,:](?=\d)|(?<=[0-9A-Za-z])\.(?=[0-9A-Za-z])"
RESERVED_WORD = "|".join(map(re.escape, RESERVED))
WORD = re.compile(rf"({RESERVED_WORD}|{LETTERS}(?:(?:{INSIDE_A_WORD}){LETTERS})*|([{PUNCTUATION}])\2*)")
OPENING, CLOSING, DASHES, QUOTES = (
    "([{“‘«¿¡$#「『《〈（",
    ".,;:!?)]}”’»%…~。、，！？」』》〉）",
    ("--", "—", "–"),
    "\"'_*",
)


class Tokenizer:
    """Splits on white space. `model` holds what a trained tokeniser has learned."""

    name: ClassVar[str] = "space"

    def __init__(self, lowercase: bool = False, model: bytes = b"") -> None:
        self.lowercase, self.model = lowercase, model

    def normalize(self, text: str) -> str:
        return unicodedata.normalize("NFC", text.lower() if self.lowercase else text)

    def respace(self, text: str) -> str:
        """Puts in any spaces that depend on the sentence, so that each chunk between spaces splits on its own."""
        return text

    def split(self, chunk: str) -> list[str]:
        """The tokens of normalised text that holds no line end."""
        return chunk.split()

    def tokens(self, text: str) -> list[str]:
        """The tokens of a short text, with `<eos>` for each line end."""
        lines = [self.split(self.normalize(line)) for line in re.split("\r\n|[\r\n]", self.respace(text))]
        return [token for line in lines for token in (*line, EOS_WORD)][:-1]

    def pieces(self, tokens: Iterable[str]) -> Iterator[str]:
        """The text of `tokens`, as they arrive."""
        gap = ""
        for token in tokens:
            yield "\n" if token == EOS_WORD else gap + token
            gap = "" if token == EOS_WORD else " "


class WordTokenizer(Tokenizer):
    name = "word"

    def split(self, chunk: str) -> list[str]:
        return [chunk] if chunk.isalnum() else [token for token, _ in WORD.findall(chunk)]

    def pieces(self, tokens: Iterable[str]) -> Iterator[str]:
        line_start, attach, open_quotes = True, True, set()
        for token in tokens:
            opens, closes = token[0] in OPENING, token[0] in CLOSING
            if token[0] in QUOTES:
                closes = token in open_quotes and not line_start
                opens = not closes
                open_quotes.discard(token) if closes else open_quotes.add(token)
            elif token.startswith(DASHES):
                opens = closes = True
            line_start = token == EOS_WORD
            yield "\n" if line_start else token if attach or closes else " " + token
            attach = line_start or opens


class CharTokenizer(Tokenizer):
    name = "char"

    def split(self, chunk: str) -> list[str]:
        return list(chunk)

    def pieces(self, tokens: Iterable[str]) -> Iterator[str]:
        return ("\n" if token == EOS_WORD else token for token in tokens)


class BpeTokenizer(Tokenizer):
    name = "bpe"
    SPACE = "▁"

    @classmethod
    def trained(cls, sample: str, size: int, lowercase: bool) -> "BpeTokenizer":
        sentencepiece = import_extra("sentencepiece", "--tokenizer bpe")
        model = io.BytesIO()
        words = re.sub(RESERVED_WORD, " ", cls(lowercase).normalize(sample)).split()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(" ".join(words[at : at + 100]) for at in range(0, len(words), 100)),
                model_writer=model,
                model_type="bpe",
                vocab_size=size + 1,
                hard_vocab_limit=False,
                normalization_rule_name="identity",
                max_sentence_length=1 << 24,
                bos_id=-1,
                eos_id=-1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            raise W2vrnnError(
                f"Cannot learn {size} bpe pieces from this text; try a larger --max-vocab. {error}"
            ) from error
        return cls(lowercase, model.getvalue())

    @cached_property
    def processor(self) -> Any:
        return import_extra("sentencepiece", "The bpe tokeniser").SentencePieceProcessor(model_proto=self.model)

    def is_usable(self) -> bool:
        try:
            return bool(self.model and self.processor.encode("a"))
        except (RuntimeError, OSError, UnicodeError):
            return False

    def split(self, chunk: str) -> list[str]:
        words = chunk.split()
        return [
            p for word in words for p in ([word] if word in RESERVED else self.processor.encode(word, out_type=str))
        ]

    def pieces(self, tokens: Iterable[str]) -> Iterator[str]:
        gap = ""
        for token in tokens:
            yield "\n" if token == EOS_WORD else token.replace(self.SPACE, gap)
            gap = "" if token == EOS_WORD else " "


class KiwiTokenizer(Tokenizer):
    """Korean morphemes, written form/TAG."""

    name = "kiwi"

    @cached_property
    def kiwi(self) -> Any:
        return import_extra("kiwipiepy", "The kiwi tokeniser").Kiwi()

    def normalize(self, text: str) -> str:
        return unicodedata.normalize("NFC", text)  # case is folded in `respace`, before there are tags

    def respace(self, text: str) -> str:
        parts = re.split(f"([\r\n]|{RESERVED_WORD})", super().normalize(text))
        parts[::2] = [
            " " + "".join(f"{form}/{morpheme.tag} " for morpheme in morphemes for form in morpheme.form.split())
            if morphemes
            else ""
            for morphemes in self.kiwi.tokenize(parts[::2])
        ]
        return "".join(parts)

    def pieces(self, tokens: Iterable[str]) -> Iterator[str]:
        """A line at a time, since an ending changes the stem before it."""
        line: list[tuple[str, str]] = []
        for token in tokens:
            if token == EOS_WORD:
                yield self.kiwi.join(line) + "\n"
                line = []
            else:
                form, _, tag = token.rpartition("/")
                line.append((form, tag) if form else (token, "SW"))
        yield self.kiwi.join(line)


TOKENIZERS = {cls.name: cls for cls in (Tokenizer, WordTokenizer, CharTokenizer, BpeTokenizer, KiwiTokenizer)}
