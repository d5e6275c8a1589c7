"""`quantize`, for a model of any kind."""

import os
from dataclasses import dataclass
from typing import Any

from w2vrnn import models
from w2vrnn.compute.threads import thread_count
from w2vrnn.embeddings.vectors import WordVectors
from w2vrnn.errors import W2vrnnError
from w2vrnn.ngram.model import NgramModel
from w2vrnn.progress import log
from w2vrnn.quantization import comparison, networks, ngrams, vectors
from w2vrnn.quantization.choices import Choices, best_within
from w2vrnn.quantization.settings import QuantizationSettings, byte_count
from w2vrnn.settings import OutputSettings, ThreadSettings, documented
from w2vrnn.storage import model_file, outputs
from w2vrnn.storage.model_file import QUANTIZED, Model
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.examples import Pairs
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import Columns, ReadSettings


@dataclass(frozen=True)
class Quantization:
    model: Any
    """The quantised model, as `w2vrnn.load` opens it."""
    bytes: int
    bytes_before: int
    method: dict[str, int]
    """The `bits` of a weight, or a vector's `groups` of one byte; and how many rows were kept and `dropped`."""
    valid: dict[str, float]
    """How far the answers moved, if there was data to show it."""


def _choices(model: Model, threads: int) -> Choices:
    if isinstance(model, WordVectors):
        return vectors.choices(model, threads)
    if isinstance(model, NgramModel):
        return ngrams.choices(model)
    return networks.choices(model)


@documented(QuantizationSettings, OutputSettings, ReadSettings, ThreadSettings)
def quantize(
    model: Model | FilePath,
    output: FilePath,
    *,
    max_size: str | int | None = None,
    valid: Source | Pairs | None = None,
    label_column: str | int | None = None,
    overwrite: bool = OutputSettings.overwrite,
    encoding: str = ReadSettings.encoding,
    text_column: Columns | None = None,
    threads: int | None = None,
) -> Quantization:
    """Writes a smaller copy of a model of any kind. With `valid` data, it compares the answers of the two."""
    max_size = None if max_size is None else str(max_size)
    settings = QuantizationSettings.take(locals())
    reading, threads = ReadSettings.take(locals()), thread_count(ThreadSettings(threads).threads)
    outputs.check_for_model([output], model)
    with outputs.claimed_for_model(output, sources.named_files(reading, valid)):
        original: Any = model if isinstance(model, Model) else models.load(model, threads=threads)
        if QUANTIZED in original.details:
            raise W2vrnnError("This model is quantised already. Quantise its original, which loses less.")
        if isinstance(model, Model):
            bytes_before = model_file.size(model.kind, *model.stored())
        else:
            bytes_before = os.path.getsize(model)
        compare = None if valid is None else comparison.prepare(original, valid, reading, settings.label_column)
        choices = _choices(original, threads)
        place = 0 if max_size is None else best_within(byte_count(max_size), original.kind, choices)
        metadata, tensors = choices[place]()
        outputs.save_finished(
            lambda path, replaces: model_file.save(path, original.kind, metadata, tensors, replaces), output, overwrite
        )
    if place:
        advice = "" if compare else " `valid` shows how far its answers moved."
        log.warning("To fit that size, the model lost more bits or rows than it would by default.%s", advice)
    small = models.load(output, threads=threads)
    return Quantization(
        small, os.path.getsize(output), bytes_before, metadata[QUANTIZED], compare(small) if compare else {}
    )
