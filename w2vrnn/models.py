"""What applies to a saved model of any kind: its description, and export to other tools' formats."""

import importlib.metadata
import os
import platform
from pathlib import Path
from typing import TYPE_CHECKING, Any

from w2vrnn.compute.threads import thread_count
from w2vrnn.embeddings import formats
from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.settings import export_format
from w2vrnn.embeddings.vectors import WordVectors, checked
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.storage import model_file, outputs
from w2vrnn.storage.paths import FilePath, compression
from w2vrnn.text.reading import files
from w2vrnn.text.reading.formats import is_arpa
from w2vrnn.text.vocabulary import escaped

if TYPE_CHECKING:
    from w2vrnn.nn.language_model import LanguageModel


def export(
    model: "WordVectors | LanguageModel | FilePath",
    output: FilePath,
    format: str | None = None,
    *,
    overwrite: bool = False,
) -> list[Path]:
    """Writes a model in another tool's format, and returns the files written.

    With no `format`, the suffix of `output` decides. A further .gz, .bz2, .xz or .zst compresses the file.
    """
    is_path = isinstance(model, str | os.PathLike)
    if format is None:
        is_ngram = _is_ngram_file(model) if is_path else hasattr(model, "trie")  # type: ignore[arg-type]
        format = "arpa" if is_ngram else export_format(output)
    outputs.check_for_model(formats.written_paths(output, format), model)
    if format in ("arpa", "torch"):
        return _export_lm(model, output, format, overwrite)
    if not (is_path or isinstance(model, WordVectors)):
        raise SettingsError("To export a language model's word vectors, give the path of its file.")
    vectors = model if isinstance(model, WordVectors) else load_vectors(model)  # type: ignore[arg-type]
    words = list(map(escaped, vectors.words)) if vectors.tokenizer.name == "char" else vectors.words
    return formats.write(words, checked(vectors.vectors), output, format, overwrite)


def _is_ngram_file(path: FilePath) -> bool:
    if model_file.is_model_file(path):
        return model_file.load(path).kind == "ngram"
    return os.path.isfile(path) and is_arpa(_start_of(path))


def _start_of(path: FilePath) -> str:
    """Empty for a file that is not text."""
    try:
        return next(files.read_text(path), "")
    except W2vrnnError:
        return ""


def _export_lm(model: Any, output: FilePath, format: str, overwrite: bool) -> list[Path]:
    from w2vrnn.lm import loading, recurrent, torch_export
    from w2vrnn.ngram import arpa
    from w2vrnn.ngram.model import NgramModel

    if format == "torch" and compression(output):
        raise SettingsError("PyTorch cannot open a compressed file. Give a name that ends in .safetensors.")
    if isinstance(model, str | os.PathLike):
        is_lm = _is_ngram_file(model) or info(model)["kind"] == "lm"
        model = loading.as_model(model, {}) if is_lm else None
    if format == "arpa" and isinstance(model, NgramModel):
        arpa.write(model.codec, model.trie, output, overwrite)
    elif format == "torch" and isinstance(model, recurrent.RecurrentModel):
        torch_export.write(model, output, overwrite)
    else:
        raise W2vrnnError(
            f"The {format} format holds only {'n-gram' if format == 'arpa' else 'recurrent'} language models."
        )
    return [Path(output)]


def info(model: FilePath | None = None) -> dict[str, Any]:
    """A model's settings and history; with no model, what this machine offers."""
    if model is None:
        return _machine()
    if os.path.isfile(model_file.require_path(model)) and not model_file.is_model_file(model):
        if _is_ngram_file(model):
            from w2vrnn.ngram import arpa

            codec, trie = arpa.read(model)
            return {"kind": "ARPA", "vocabulary": len(codec.vocabulary), "order": trie.order}
        vectors = load_vectors(model)
        return {"kind": "vectors from another tool", "vocabulary": len(vectors.words), "dim": vectors.dim}
    file = model_file.load(model)
    return {"kind": file.kind, "bytes": file.path.stat().st_size, **file.metadata}


def _machine() -> dict[str, Any]:
    from w2vrnn.compute import gpu
    from w2vrnn.compute.cpu import host, jit

    try:
        device = gpu.device_name()
    except W2vrnnError as error:
        device = f"none. {error}"
    return {
        "w2vrnn": importlib.metadata.version("w2vrnn"),
        "python": platform.python_version(),
        "instructions": host.INSTRUCTIONS,
        "lanes": host.LANES,
        "bfloat16": host.GAINS_FROM_BFLOAT16,
        "threads": thread_count(None),
        "gpu": device,
        "kernel_cache": str(jit.cache_folder()),
    }
