"""Settings of sequence-to-sequence models. A default of None is filled in by the preset."""

from dataclasses import dataclass

from w2vrnn.nn.settings import PRESET, Encoding
from w2vrnn.settings import Settings, setting


@dataclass(frozen=True)
class Seq2seqSettings(Encoding):
    attention: str = setting("dot", "How the decoder weighs the source.", choices=("none", "dot", "additive"))
    reverse: bool = setting(False, "Read the source from its end.")
    peeky: bool = setting(False, "Give the encoder's last state to every decoder step and to the output layer.")
    tie: bool = setting(
        None, "Share the target embeddings with the output layer.", flags="--tie/--no-tie", shown=PRESET
    )


@dataclass(frozen=True)
class PairSettings(Settings):
    """How one file holds both sides."""

    source_column: str | None = setting(
        None, "Column of the sources, by name or number.", metavar="NAME", shown="source"
    )
    target_column: str | None = setting(
        None, "Column of the targets, by name or number.", metavar="NAME", shown="target"
    )
    separator: str | None = setting(None, "Text between source and target, in a file with no header; \\t for a tab.")
