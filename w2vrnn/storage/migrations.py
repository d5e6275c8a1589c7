"""Files of earlier formats. Each migration changes the description of its format into that of the next."""

from typing import Any

FORMAT_VERSION = 2

_ENCODER = "cell", "layers", "hidden", "dim", "two_way", "dropout"
_FORMAT_1_CONFIGS = {
    "embeddings": ("phrases",),
    "lm": ("cell", "layers", "hidden", "dim", "tie", "independent_lines"),
    "classifier": (*_ENCODER, "arch"),
    "sequences": _ENCODER,
    "seq2seq": (*_ENCODER, "attention", "reverse", "peeky", "tie"),
}


def _from_format_1(kind: str, metadata: dict[str, Any]) -> None:
    """It had no config apart from the command's options. It knew one way to split words, and so did not name it."""
    settings = metadata.get("settings", {})
    if kind in _FORMAT_1_CONFIGS:
        metadata["config"] = {name: settings[name] for name in _FORMAT_1_CONFIGS[kind] if name in settings}
    for part in metadata, metadata.get("source", {}):  # a seq2seq model has a second tokeniser
        if "tokenizer" in part:
            part["word_rules"] = 1


MIGRATIONS = {1: _from_format_1}
