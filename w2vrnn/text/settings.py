"""How text is read and split."""

import codecs
from collections.abc import Sequence

from w2vrnn.errors import SettingsError
from w2vrnn.settings import Settings, setting

MAX_VOCABULARY = 100_000_000  # also of the different tokens in a text
UNITS = "auto", "line", "paragraph"

Columns = str | int | Sequence[str | int]
"""One or several of a table, by name or by number from 1."""


class ReadSettings(Settings):
    """What is needed to get text out of files, whichever model then reads it."""

    encoding: str = setting("utf-8", "Encoding of files that have no byte-order mark, such as cp949.", metavar="NAME")
    text_column: str | Sequence[str] | None = setting(
        None,
        "Column of a table, by name or by number from 1; repeat it to join several. "
        "'none' reads any text file as it is.",
        metavar="NAME",
        shown="the one column of text",
        several=True,
    )

    @property
    def verbatim(self) -> bool:
        """Whether text files are neither taken for tables nor cleared of markup."""
        return self.text_column == ("none",)

    @property
    def text_columns(self) -> Sequence[str]:
        return () if self.verbatim else self.text_column or ()

    def as_it_is(self) -> "ReadSettings":
        return ReadSettings(self.encoding, "none")

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except (LookupError, ValueError) as error:
            raise SettingsError(f"`encoding={self.encoding!r}` is unknown. Try utf-8, cp949 or cp1252.") from error


class TextSettings(ReadSettings):
    """The defaults of `lowercase`, `min_count` and `max_vocab` are in `purposes`."""

    dataset: str | None = setting(
        None, "A data set that `w2vrnn datasets` lists, in place of your files.", metavar="NAME"
    )
    tokenizer: str = setting(
        "auto",
        "How text is split. auto is word, unless words would leave much of it unknown.",
        choices=("auto", "word", "space", "char", "bpe", "kiwi"),
    )
    lowercase: bool | None = setting(None, "Fold case.", flags="--lowercase/--keep-case")
    unit: str = setting("auto", "What ends a sentence. auto is paragraph in hard-wrapped files.", choices=UNITS)
    keep_blank_lines: bool = setting(False, "Count a blank line as a line end.")
    min_count: int | None = setting(None, "Rarer tokens are unknown.", at_least=1)
    max_vocab: int | None = setting(None, "Keep at most this many tokens.", at_least=1, at_most=MAX_VOCABULARY)
    vocab: str | None = setting(
        None,
        "Take the vocabulary from this file of `build-vocab`, or from this model with its tokeniser.",
        metavar="FILE",
    )
