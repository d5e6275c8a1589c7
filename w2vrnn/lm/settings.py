"""Settings of language models. A default of None is filled in by the preset, from the corpus's size and unit."""

from typing import Any

from w2vrnn.errors import SettingsError
from w2vrnn.nn.cells import DEFAULT_CELL
from w2vrnn.nn.settings import CELL_NAMES, MAX_LAYERS, MAX_WIDTH, PRESET, PRESETS, DecodingSettings
from w2vrnn.settings import Settings, setting

UNKNOWN_PENALTY = 7  # an unknown word is then one of ten million that share the probability of <unk>


class NetworkSettings(Settings):
    cell: str | None = setting(None, "The recurrent cell.", choices=CELL_NAMES, shown=DEFAULT_CELL)
    layers: int | None = setting(None, "Recurrent layers.", at_least=1, at_most=MAX_LAYERS, shown=PRESET)
    hidden: int | None = setting(None, "Units in each layer.", at_least=1, at_most=MAX_WIDTH, shown=PRESET)
    dim: int | None = setting(None, "Width of the embeddings.", at_least=1, at_most=MAX_WIDTH, shown=PRESET)
    tie: bool | None = setting(
        None,
        "Share the embeddings with the output layer, through a projection if the widths differ.",
        flags="--tie/--no-tie",
        shown="tie",
    )


def temperatures(listed: str | None) -> list[float]:
    try:
        return [DecodingSettings(float(each)).temperature for each in (listed or "").split(",") if each]
    except ValueError as error:
        raise SettingsError("`epoch_samples` takes temperatures between commas, such as 0.5,1.") from error


def _rate(help: str) -> Any:
    return setting(None, help, at_least=0, below=1, shown=PRESET)


class TrainingSettings(Settings):
    preset: str = setting("default", "How much to spend on quality.", choices=PRESETS)
    bptt: int | None = setting(None, "Steps of truncated backpropagation.", at_least=1, at_most=100_000, shown=PRESET)
    batch_size: int | None = setting(None, "Streams of text in a batch.", at_least=1, at_most=100_000, shown=PRESET)
    dropout: float | None = _rate("Dropout on the last layer's output. If given, also the default of the next two.")
    input_dropout: float | None = _rate("Dropout on embeddings.")
    layer_dropout: float | None = _rate("Dropout between layers.")
    weight_dropout: float | None = _rate("Dropout on recurrent weights.")
    word_dropout: float | None = _rate("Dropout of whole input words.")
    variational: bool | None = setting(
        None, "Keep one dropout mask for all steps of a batch.", flags="--variational/--no-variational", shown=PRESET
    )
    activation_penalty: float | None = setting(
        None, "Penalty on large and on fast-changing outputs.", at_least=0, shown=PRESET
    )
    softmax: str = setting(
        "auto", "auto samples a large vocabulary until near the end.", choices=("auto", "full", "sampled")
    )
    noise_words: int | None = setting(None, "Words in a sampled softmax.", at_least=1, shown=PRESET)
    embeddings: str = setting(
        "auto",
        "Vectors to start from. auto trains skip-gram vectors first, where that helps.",
        metavar="auto|none|FILE",
    )
    independent_lines: bool | None = setting(
        None,
        "Train on shuffled lines, each from a fresh state. Every use of the model then starts lines afresh.",
        flags="--independent-lines/--running-text",
        shown="only for a list",
    )
    reset_chance: float = setting(
        0.05, "Probability that the state is cleared at a line's start.", at_least=0, at_most=1
    )
    init_from: str | None = setting(None, "A language model to fine-tune. New words are added to it.", metavar="FILE")
    epoch_samples: str | None = setting(
        None, "Show a sample at each of these temperatures after each epoch, such as 0.5,1.", metavar="LIST"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        temperatures(self.epoch_samples)

    @property
    def vector_file(self) -> str | None:
        return None if self.embeddings in ("auto", "none") else self.embeddings


class SamplingSettings(Settings):
    prompt: str = setting("", "Text to continue.")
    length: int | None = setting(None, "Tokens to write.", at_least=0, shown="100, or 400 characters")
    stop_at_line_end: bool = setting(False, "End at the first line end.")
    skip: str = setting("", "Text whose tokens are never written.", metavar="WORDS")
    allow_unknown: bool = setting(False, "Let <unk> be written.")
    count: int = setting(1, "Texts to write, as one batch.", at_least=1, at_most=10_000)
    seed: int | None = setting(None, "Repeat a sample.", at_least=0, below=2**32, shown="a new one each time")


class PerplexitySettings(Settings):
    dataset: str | None = setting(
        None, "Score this data set's test split, and tune on its validation split.", metavar="NAME"
    )
    independent_lines: bool = setting(False, "Start each line afresh, as a model that was trained so always does.")


class MixingSettings(Settings):
    cache: bool = setting(False, "Mix in a neural cache of the last 1,000 tokens.")
    dynamic: bool = setting(False, "Keep learning from the text once it is scored. The model's file does not change.")


class ScoringSettings(Settings):
    per_token: bool = setting(False, "Add each token's surprisal, in bits.")
    unknown_penalty: float | None = setting(
        None,
        "Subtracted from the log10 probability of each unknown word.",
        at_least=0,
        shown=f"{UNKNOWN_PENALTY} if <unk> was trained as a class of words, else 0",
        bare=UNKNOWN_PENALTY,
    )


class RescoringSettings(Settings):
    first_pass: bool = setting(False, "Add each n-best line's score: Moses's total, or a number after the identifier.")
    lm_weight: float = setting(1.0, "Weight of the log10 probability beside the first-pass score.")
    word_penalty: float = setting(0.0, "Subtracted for each word of a hypothesis.")
