"""What a model remembers about text: its tokeniser and vocabulary."""

from dataclasses import dataclass

import numpy as np

from w2vrnn.storage.bits import PackedIntegers, unpack_all
from w2vrnn.storage.model_file import ModelFile, Stored
from w2vrnn.storage.quantized_tensors import restore_integers, store_integers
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

    def stored(self, packs_counts: bool = False) -> Stored:
        counts = PackedIntegers.of(self.vocabulary.counts) if packs_counts else self.vocabulary.counts
        metadata, tensors = store_tokenizer(self.tokenizer)
        metadata |= {"unit": self.unit, "keep_blank_lines": self.keep_blank_lines, "vocabulary": len(self.vocabulary)}
        return metadata, tensors | {"words": pack_words(self.vocabulary.words)} | store_integers("counts", counts)

    @classmethod
    def restore(cls, file: ModelFile) -> "Codec":
        words = restore_words(file)
        if "counts" in file.entries:
            counts = file.tensor("counts", (len(words),), np.int64).copy()
        else:
            counts = unpack_all(restore_integers(file, "counts", len(words), most_bits=32), np.int64)
        vocabulary = Vocabulary(words, counts)
        if words[:FIRST_WORD] != [EOS_WORD, UNK_WORD] or not all(words) or len(vocabulary.index) != len(words) + 1:
            raise file.damaged("its vocabulary is malformed")  # the index also has </s>
        unit = file.metadata.get("unit")
        keep_blank_lines = file.metadata.get("keep_blank_lines")
        if unit not in UNITS or not isinstance(keep_blank_lines, bool) or vocabulary.counts.min() < 0:
            raise file.damaged("its description of the text is malformed")
        return cls(restore_tokenizer(file), vocabulary, unit, keep_blank_lines)
