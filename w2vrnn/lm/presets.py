"""Fills in the settings that a user left open, from the preset and from the corpus's size and unit."""

import dataclasses
from typing import Any

from w2vrnn.lm.batches import BatchConfig
from w2vrnn.lm.network import LanguageConfig, Regularization
from w2vrnn.lm.settings import NetworkSettings, TrainingSettings, temperatures
from w2vrnn.nn.cells import DEFAULT_CELL
from w2vrnn.nn.settings import OptimizerSettings, for_optimizer
from w2vrnn.nn.training import TrainerConfig
from w2vrnn.settings import fill

REFERENCE_TOKENS = 930_000  # the presets are tuned on this much text: Penn Treebank, and Tiny Shakespeare
REFERENCE_STEPS = 4150
LEAST_STEPS = 300

COMMON: dict[str, Any] = {
    "cell": DEFAULT_CELL,
    "layers": 1,
    "hidden": 512,
    "dim": 256,
    "tie": True,
    "batch_size": 32,
    "bptt": 35,
    "lr": 0.01,
    "weight_decay": 0.08,
    "noise_words": 1024,
    "variational": False,
    "activation_penalty": 0,
    "layer_dropout": 0.2,
    "weight_dropout": 0,
    "word_dropout": 0,
    "independent_lines": False,
}
WORDS: dict[str, dict[str, Any]] = {
    "fast": {"hidden": 384, "dim": 192, "epochs": 2, "input_dropout": 0, "dropout": 0.05},
    "default": {"hidden": 384, "epochs": 5, "input_dropout": 0.18, "dropout": 0.25, "weight_decay": 0.1},
    "long": {"epochs": 9, "input_dropout": 0.3, "dropout": 0.35, "weight_dropout": 0.2, "variational": True},
    "large": {
        "layers": 2,
        "hidden": 768,
        "dim": 384,
        "batch_size": 20,
        "bptt": 70,
        "epochs": 30,
        "lr": 0.004,
        "input_dropout": 0.5,
        "dropout": 0.5,
        "layer_dropout": 0.25,
        "weight_dropout": 0.5,
        "word_dropout": 0.1,
        "weight_decay": 0.1,
        "variational": True,
        "activation_penalty": 1,
    },
}
CHARACTERS: dict[str, dict[str, Any]] = {
    "fast": {"epochs": 2, "hidden": 256, "batch_size": 16, "dropout": 0},
    "default": {"epochs": 3, "hidden": 320, "batch_size": 16, "dropout": 0},
    "long": {"epochs": 10, "dropout": 0.2, "weight_dropout": 0.1},
    "large": {"epochs": 30, "layers": 2, "hidden": 768, "lr": 0.004, "dropout": 0.3, "weight_dropout": 0.3},
}
DROPOUTS = "dropout", "input_dropout", "layer_dropout", "weight_dropout", "word_dropout"


class Plan:
    """A run with every setting resolved."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.network = LanguageConfig.take(settings)
        self.batches = BatchConfig.take(settings)
        self.regularization = Regularization.take(settings)
        self.trainer = TrainerConfig.take(settings)
        self.softmax: str = settings["softmax"]
        self.noise_words: int = settings["noise_words"]
        self.sample_temperatures = temperatures(settings["epoch_samples"])


def complete(
    network: NetworkSettings,
    training: TrainingSettings,
    optimization: OptimizerSettings,
    tokens: int,
    words: int,
    characters: bool,
) -> Plan:
    """The plan for `tokens` of training text with a vocabulary of `words`."""
    values = COMMON | WORDS[training.preset]
    if characters:
        values = (
            COMMON | {"dim": 64 if words < 500 else 128, "bptt": 64, "input_dropout": 0} | CHARACTERS[training.preset]
        )
    size = tokens / REFERENCE_TOKENS

    if size > 1.5 and training.preset == "default":
        values |= {"hidden": 512, "batch_size": 32, "dropout": values["dropout"] * 1.4, "weight_decay": 0.08}

    # Little text, or few words, supports only a small model, which needs small batches to get enough updates.
    shrink = 4 if size < 0.04 else 2 if size < 0.4 else 1
    divisor = 4 if words < 1000 and not characters and size < 0.4 else shrink
    values["hidden"], values["dim"] = max(values["hidden"] // divisor, 128), max(values["dim"] // divisor, 64)
    values["bptt"] = min(training.bptt or values["bptt"], tokens)
    values["batch_size"] = max(min(training.batch_size or values["batch_size"] // shrink, tokens // values["bptt"]), 1)
    steps_per_epoch = -(-tokens // (values["bptt"] * values["batch_size"]))

    # Much text gets fewer passes. Dropout is for text that is seen again and again.
    tuned_epochs = values["epochs"]
    values["epochs"] = max(round(tuned_epochs * min(2.5 / size, 1)), 1, -(-LEAST_STEPS // steps_per_epoch))
    steps = min((optimization.epochs or values["epochs"]) * steps_per_epoch, optimization.max_steps or float("inf"))
    repetition = min(steps / steps_per_epoch / tuned_epochs, 2) ** 0.7 * min(1 / size, 1) ** 0.3
    for name in DROPOUTS:
        values[name] = round(min(values[name] * repetition, 0.6), 3)
    if training.dropout is not None:
        values["input_dropout"] = values["layer_dropout"] = training.dropout

    lr = values["lr"] * min(values["hidden"] / (network.hidden or values["hidden"]), 1) ** 0.5
    if network.cell == "rnn":
        lr *= 0.2
    if training.init_from:
        lr *= 0.3
    weight_decay = values["weight_decay"] * min(REFERENCE_STEPS / steps_per_epoch / 5, 1) ** 0.5
    values |= for_optimizer(optimization.optimizer, lr, weight_decay)
    training = dataclasses.replace(training, bptt=values["bptt"], batch_size=values["batch_size"])
    return Plan(vars(fill(network, values)) | vars(fill(training, values)) | vars(fill(optimization, values)))
