"""Tokenisers: from text to tokens, and from tokens back to text. They serve corpora, prompts and queries alike."""

import io
import itertools
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar

from w2vrnn.errors import W2vrnnError, import_extra
from w2vrnn.text.purposes import BPE_PIECES
from w2vrnn.text.vocabulary import EOS_WORD, RESERVED

PUNCTUATION = (
    r"!-/:-@\[-`{-~¡§«¶·»¿،؛؟।॥\u2010-\u2027\u2030-\u205e"
    r"\u3001-\u3003\u3008-\u3011\u3014-\u301f\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"
)
# Whatever is not punctuation belongs to a word, so combining marks, joiners and emoji stay inside it.
LETTERS = rf"[^\s{PUNCTUATION}]+"
INSIDE_A_WORD = r"['’/&@-]|_+|(?<=\d)[,:](?=\d)|(?<=[0-9A-Za-z])\.(?=[0-9A-Za-z])"
RESERVED_WORD = "|".join(map(re.escape, RESERVED))
INSIDE_AN_ID = r"(?<=[0-9A-Za-z])[:#](?=[A-Za-z:_-]{0,30}\d)"
SIGN = r"(?:(?<![^\s(\[{=,;:\"'“‘])[-+](?=\d))?"
WORD_PATTERNS = {
    1: rf"{LETTERS}(?:(?:{INSIDE_A_WORD}){LETTERS})*",
    2: rf"{SIGN}{LETTERS}(?:(?:{INSIDE_A_WORD}|{INSIDE_AN_ID}){LETTERS})*",
}
"""By the version of the rules. A model keeps those that it was trained with."""
OPENING, CLOSING, DASHES, QUOTES = (
    "([{“‘«¿¡$#「『《〈（",
    ".,;:!?)]}”’»%…~。、，！？」』》〉）",
    ("--", "—", "–"),
    "\"'_*",
)


class Tokenizer:
    """Splits on white space. `model` holds what a trained tokeniser has learned."""

    name: ClassVar[str] = "space"
    block_size: ClassVar[int | None] = None
    """The characters to tokenise between two reports of progress, if not a whole block of the file."""

    def __init__(self, lowercase: bool = False, model: bytes = b"", rules: int = max(WORD_PATTERNS)) -> None:
        self.lowercase, self.model, self.rules = lowercase, model, rules

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the other libraries' objects, which are made again on first use."""
        return type(self), (self.lowercase, self.model, self.rules)

    def is_usable(self) -> bool:
        """Whether what a file gave it makes sense."""
        return type(self.rules) is int and self.rules in WORD_PATTERNS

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
        text = self.respace(text)
        if "\n" not in text and "\r" not in text:
            return self.split(self.normalize(text))
        lines = [self.split(self.normalize(line)) for line in re.split("\r\n|[\r\n]", text)]
        return [token for line in lines for token in (*line, EOS_WORD)][:-1]

    def pieces(self, tokens: Iterable[str]) -> Iterator[str]:
        """The text of `tokens`, as they arrive."""
        gap = ""
        for token in tokens:
            yield "\n" if token == EOS_WORD else gap + token
            gap = "" if token == EOS_WORD else " "


class WordTokenizer(Tokenizer):
    name = "word"

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(rf"({RESERVED_WORD}|{WORD_PATTERNS[self.rules]}|([{PUNCTUATION}])\2*)")

    def split(self, chunk: str) -> list[str]:
        return [chunk] if chunk.isalnum() else [token for token, _ in self.pattern.findall(chunk)]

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

    LONGEST_WORD = 1000  # in training: sentencepiece ends the process at a word of 65,536 characters

    @classmethod
    def trained(cls, sample: str, size: int | None, lowercase: bool) -> "BpeTokenizer":
        """With no `size`, there are at least as many pieces as the text's characters need."""
        sentencepiece = import_extra("sentencepiece", "`tokenizer='bpe'`")
        model = io.BytesIO()
        words = re.findall(rf"\S{{1,{cls.LONGEST_WORD}}}", re.sub(RESERVED_WORD, " ", cls(lowercase).normalize(sample)))
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(" ".join(words[at : at + 50]) for at in range(0, len(words), 50)),
                model_writer=model,
                model_type="bpe",
                vocab_size=(size or BPE_PIECES) + 1,  # and <unk>
                hard_vocab_limit=False,
                normalization_rule_name="identity",
                max_sentence_length=1 << 24,
                bos_id=-1,
                eos_id=-1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            if not (too_few := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))):
                raise W2vrnnError("Cannot learn bpe pieces from this text. Try `tokenizer='char'`.") from error
            needed = int(too_few[1]) - 1
            if size is None:
                return cls.trained(sample, needed + BPE_PIECES, lowercase)
            raise W2vrnnError(
                f"bpe needs a piece for each character, so `max_vocab` must be at least {needed}."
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
    """Korean morphemes, written form/TAG. Its `model` is the corpus's spacing, which morphemes do not carry."""

    name = "kiwi"
    block_size = 20_000
    CHARACTERS_TO_LEARN_FROM = 100_000
    USUAL_SPACING: ClassVar = {"SN NNB": False, "SN NR": False, "SN NNG": False}  # as in 2인, 3만 and 2학년

    @classmethod
    def trained(cls, sample: str, lowercase: bool) -> "KiwiTokenizer":
        """Notes whether a space mostly stands between two tags, and the morphemes that differ from their tag."""
        tokenizer = cls(lowercase)
        lines = Tokenizer(lowercase).normalize(sample[: cls.CHARACTERS_TO_LEARN_FROM]).split("\n")
        seen: defaultdict[tuple[str, str, str], list[bool]] = defaultdict(list)
        for morphemes in tokenizer.kiwi.tokenize(lines):
            for before, after in itertools.pairwise(morphemes):
                for form in "", after.form + "/":
                    seen[before.tag, form, after.tag].append(after.start > before.end)
        mostly = {key: 2 * sum(spaces) > len(spaces) for key, spaces in seen.items() if len(spaces) >= 3}
        spacing = {
            f"{before} {form}{tag}": space
            for (before, form, tag), space in mostly.items()
            if not form or space != mostly[before, "", tag]
        }
        tokenizer.model = json.dumps(spacing, ensure_ascii=False).encode()
        return tokenizer

    @cached_property
    def spacing(self) -> dict[str, bool]:
        return self.USUAL_SPACING | json.loads(self.model or "{}")

    def is_usable(self) -> bool:
        try:
            return all(isinstance(space, bool) for space in self.spacing.values())
        except (ValueError, TypeError):
            return False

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
        line: list[tuple[Any, ...]] = []
        for token in tokens:
            if token == EOS_WORD:
                yield self.kiwi.join(line) + "\n"
                line = []
            else:
                form, _, tag = token.rpartition("/")
                form, tag = (form, tag) if form else (token, "SW")
                before = line[-1][1] if line else ""
                space = self.spacing.get(f"{before} {token}", self.spacing.get(f"{before} {tag}"))
                line.append((form, tag) if space is None else (form, tag, space))
        yield self.kiwi.join(line)


TOKENIZERS = {cls.name: cls for cls in (Tokenizer, WordTokenizer, CharTokenizer, BpeTokenizer, KiwiTokenizer)}
