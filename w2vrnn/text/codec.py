"""What a model remembers about text: its tokeniser and vocabulary."""

from dataclasses import dataclass

import numpy as np

from w2vrnn.storage.model_file import ModelFile, Stored
from w2vrnn.text.settings import UNITS
from w2vrnn.text.tokenizers import TOKENIZERS, Tokenizer
from w2vrnn.text.vocabulary import EOS_WORD, FIRST_WORD, UNK_WORD, Vocabulary, pack_words, unpack_words


def store_tokenizer(tokenizer: Tokenizer) -> Stored:
    tensors = {"tokenizer": np.frombuffer(tokenizer.model, np.uint8)} if tokenizer.model else {}
    return {"tokenizer": tokenizer.name, "lowercase": tokenizer.lowercase, "word_rules": tokenizer.rules}, tensors


def restore_tokenizer(file: ModelFile) -> Tokenizer:
    with file.reading():
        name = file.metadata["tokenizer"]
        model = file.tensor("tokenizer", (None,), np.uint8).tobytes() if "tokenizer" in file.entries else b""
        tokenizer = TOKENIZERS[name](bool(file.metadata["lowercase"]), model, file.metadata["word_rules"])
    if not tokenizer.is_usable():
        raise file.damaged(f"its {name} tokeniser cannot be read")
    return tokenizer


def restore_words(file: ModelFile) -> list[str]:
    with file.reading():
        return unpack_words(file.tensor("words", (None,), np.uint8))


@dataclass(frozen=True, eq=False)
class Codec:
    tokenizer: Tokenizer
    vocabulary: Vocabulary
    unit: str = "line"
    keep_blank_lines: bool = False

    def stored(self) -> Stored:
        metadata, tensors = store_tokenizer(self.tokenizer)
        metadata |= {"unit": self.unit, "keep_blank_lines": self.keep_blank_lines, "vocabulary": len(self.vocabulary)}
        return metadata, tensors | {"words": pack_words(self.vocabulary.words), "counts": self.vocabulary.counts}

    @classmethod
    def restore(cls, file: ModelFile) -> "Codec":
        words = restore_words(file)
        vocabulary = Vocabulary(words, file.tensor("counts", (len(words),), np.int64).copy())
        if words[:FIRST_WORD] != [EOS_WORD, UNK_WORD] or not all(words) or len(vocabulary.index) != len(words) + 1:
            raise file.damaged("its vocabulary is malformed")  # the index also has </s>
        unit = file.metadata.get("unit")
        keep_blank_lines = file.metadata.get("keep_blank_lines")
        if unit not in UNITS or not isinstance(keep_blank_lines, bool) or vocabulary.counts.min() < 0:
            raise file.damaged("its description of the text is malformed")
        return cls(restore_tokenizer(file), vocabulary, unit, keep_blank_lines)
