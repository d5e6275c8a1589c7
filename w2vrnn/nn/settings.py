"""Settings of the training loop, for every neural model. A default of None is filled in by the model's preset."""

from w2vrnn.nn.cells import CELLS, DEFAULT_CELL
from w2vrnn.nn.update_rules import RULES
from w2vrnn.settings import PRECISIONS, Settings, seconds, setting

PRESET = "by preset"
PRESETS = ("fast", "default", "long", "large")
CELL_NAMES = tuple(CELLS)
MAX_WIDTH, MAX_LAYERS = 16_384, 32
RATE_FACTORS = {"adam": 1, "rmsprop": 0.5, "sgd": 2000}  # each optimiser's usual rate beside Adam's


def for_optimizer(optimizer: str, lr: float, weight_decay: float) -> dict[str, float]:
    """Presets are tuned for Adam. At SGD's large rate, their decay would wipe out the weights."""
    return {"lr": lr * RATE_FACTORS[optimizer], "weight_decay": 0 if optimizer == "sgd" else weight_decay}


class OptimizerSettings(Settings):
    optimizer: str = setting("adam", "The update rule.", choices=tuple(RULES))
    lr: float | None = setting(None, "Peak learning rate.", above=0, shown=PRESET)
    momentum: float = setting(
        0.0, "Adam's first beta, or the others' momentum. Embeddings take none.", at_least=0, below=1
    )
    weight_decay: float | None = setting(None, "Decoupled weight decay.", at_least=0, shown=PRESET)
    clip: float = setting(0.25, "Largest norm of the gradient; 0 for no clipping.", at_least=0)
    precision: str = setting(
        "auto",
        "Of the products' operands; weights and sums are float32. auto is 16 bits where the hardware is faster so.",
        choices=PRECISIONS,
    )
    epochs: float | None = setting(None, "Passes over the data.", above=0, at_most=10**9, shown=PRESET)
    max_steps: int | None = setting(None, "Fit the schedule into at most this many updates.", at_least=1)
    time_limit: str | None = setting(None, "Fit the whole run into at most this time, such as 5m.", metavar="TIME")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time_limit is not None:
            seconds(self.time_limit)


class DecodingSettings(Settings):
    temperature: float = setting(
        1.0, "Lower is safer, higher is wilder; 0 always takes the likeliest token.", at_least=0, at_most=1000
    )
    top_k: int | None = setting(None, "Draw only from this many of the likeliest tokens.", at_least=1)
    top_p: float = setting(
        1.0, "Draw only from the likeliest tokens that hold this much probability.", above=0, at_most=1
    )
    repetition_penalty: float = setting(1.0, "Above 1, tokens already used are less likely.", at_least=1, at_most=100)
    beam: int | None = setting(
        None, "Search for the likeliest text with this many candidates, instead of drawing.", at_least=1, at_most=1000
    )


class EncoderSettings(Settings):
    """Of models that read separate examples with a recurrent encoder."""

    preset: str = setting("default", "How much to spend on quality.", choices=PRESETS)
    cell: str | None = setting(None, "The recurrent cell.", choices=CELL_NAMES, shown=DEFAULT_CELL)
    layers: int | None = setting(None, "Recurrent layers.", at_least=1, at_most=MAX_LAYERS, shown="1")
    hidden: int | None = setting(
        None, "Units in each layer and direction.", at_least=1, at_most=MAX_WIDTH, shown=PRESET
    )
    dim: int | None = setting(None, "Width of the embeddings.", at_least=1, at_most=MAX_WIDTH, shown=PRESET)
    two_way: bool = setting(True, "Read the input in both directions.", flags="--two-way/--one-way")
    dropout: float | None = setting(
        None, "Dropout on embeddings, between layers and on the output.", at_least=0, below=1, shown=PRESET
    )
    batch_size: int | None = setting(None, "Examples in a batch.", at_least=1, at_most=100_000, shown=PRESET)
