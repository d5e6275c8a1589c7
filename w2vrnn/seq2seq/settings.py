"""Settings of sequence-to-sequence models. A default of None is filled in by the preset."""

from collections.abc import Sequence
from typing import Any

from w2vrnn.nn.settings import PRESET, EncoderSettings
from w2vrnn.settings import Settings, setting


class Seq2seqSettings(EncoderSettings):
    attention: str = setting("dot", "How the decoder weighs the source.", choices=("none", "dot", "additive"))
    reverse: bool = setting(False, "Read the source from its end.")
    peeky: bool = setting(False, "Give the encoder's last state to every decoder step and to the output layer.")
    tie: bool | None = setting(
        None, "Share the target embeddings with the output layer.", flags="--tie/--no-tie", shown=PRESET
    )


def _column(side: str, shown: str) -> Any:
    help = f"Column of the {side}, by name or number; repeat it to join several."
    return setting(None, help, metavar="NAME", shown=shown, several=True)


class PairSettings(Settings):
    """How one file holds both sides."""

    source_column: str | Sequence[str] | None = _column("sources", "the first of two")
    target_column: str | Sequence[str] | None = _column("targets", "the second of two")
    separator: str | None = setting(None, "Text between source and target, in a file that is no table; \\t for a tab.")


class TranslationSettings(Settings):
    beam: int = setting(1, "Candidates to search with; 1 is greedy.", at_least=1, at_most=1000)
