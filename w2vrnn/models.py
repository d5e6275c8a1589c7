"""What applies to a saved model of any kind: opening it, its description, and export to other tools' formats."""

import os
import platform
from pathlib import Path
from typing import Any

from w2vrnn import __version__
from w2vrnn.compute.threads import thread_count
from w2vrnn.embeddings import formats
from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.settings import export_format
from w2vrnn.embeddings.vectors import WordVectors, checked
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.settings import OutputSettings, UseSettings, documented
from w2vrnn.storage import model_file, outputs, tensor_file
from w2vrnn.storage.model_file import Model
from w2vrnn.storage.paths import FilePath, compression
from w2vrnn.text.reading import files
from w2vrnn.text.reading.formats import is_arpa
from w2vrnn.text.vocabulary import escaped

OTHER_VECTORS = "vectors from another tool"


def _kind(path: FilePath) -> str:
    """That of one of our models; or else ARPA, or other tools' vectors."""
    if tensor_file.is_tensor_file(model_file.require_path(path)) or not os.path.exists(path):
        return model_file.load(path).kind
    return "ARPA" if os.path.isfile(path) and is_arpa(_start_of(path)) else OTHER_VECTORS


@documented(UseSettings)
def load(path: FilePath, *, threads: int | None = None, device: str | None = None, precision: str | None = None) -> Any:
    """Opens a model of any kind, the model in a checkpoint, an ARPA file or another tool's vectors.

    For a type checker, use the function of one kind, such as `load_lm` or `load_vectors`.
    """
    use = vars(UseSettings.take(locals()))
    kind = _kind(path)
    # Vectors need no Numba, so the other kinds are imported only on demand.
    if kind in ("lm", "ngram", "ARPA"):
        from w2vrnn.lm.loading import load_lm

        return load_lm(path, **use)
    if kind == "classifier":
        from w2vrnn.classifier.model import load_classifier

        return load_classifier(path, **use)
    if kind == "sequences":
        from w2vrnn.classifier.numeric import load_sequence_model

        return load_sequence_model(path, **use)
    if kind == "seq2seq":
        from w2vrnn.seq2seq.model import load_seq2seq

        return load_seq2seq(path, **use)
    if kind not in (WordVectors.kind, OTHER_VECTORS):
        raise W2vrnnError(f"{path} holds a model of kind {kind!r}, which this w2vrnn does not have. Upgrade w2vrnn.")
    if device == "cuda":
        raise SettingsError("Word vectors are queried on the CPU. Leave out `device`.")
    return load_vectors(path)


@documented(OutputSettings)
def export(
    model: Model | FilePath,
    output: FilePath,
    format: str | None = None,
    *,
    overwrite: bool = OutputSettings.overwrite,
) -> list[Path]:
    """Writes a model in another tool's format, and returns the files written.

    With no `format`, the suffix of `output` decides. A further .gz, .bz2, .xz or .zst compresses the file.
    """
    is_path = isinstance(model, str | os.PathLike)
    if format is None:
        kind = _kind(model) if isinstance(model, str | os.PathLike) else getattr(model, "kind", None)
        format = export_format(output)
        if kind in ("ngram", "ARPA") and format != "onnx":
            format = "arpa"
    outputs.check_for_model(formats.written_paths(output, format), model)
    if format == "onnx":
        return _export_onnx(model, output, overwrite)
    if format in ("arpa", "torch"):
        return _export_lm(model, output, format, overwrite)
    if not (is_path or isinstance(model, WordVectors)):
        raise SettingsError("To export a language model's word vectors, give the path of its file.")
    vectors = model if isinstance(model, WordVectors) else load_vectors(model)  # type: ignore[arg-type]
    words = list(map(escaped, vectors.words)) if vectors.tokenizer.name == "char" else vectors.words
    return formats.write(words, checked(vectors.vectors), output, format, overwrite)


def _start_of(path: FilePath) -> str:
    """Empty for a file that is not text."""
    try:
        return next(files.read_text(path), "")
    except W2vrnnError:
        return ""


def _export_onnx(model: object, output: FilePath, overwrite: bool) -> list[Path]:
    from w2vrnn.onnx_export import networks

    if compression(output):
        raise SettingsError("ONNX Runtime cannot open a compressed file. Give a name that ends in .onnx.")
    if isinstance(model, str | os.PathLike):
        model = load(model) if _kind(model) in ("lm", "classifier", "sequences") else None
    networks.write(model, output, overwrite)
    return [Path(output)]


def _export_lm(model: Any, output: FilePath, format: str, overwrite: bool) -> list[Path]:
    from w2vrnn.lm.loading import load_lm

    if format == "torch" and compression(output):
        raise SettingsError("PyTorch cannot open a compressed file. Give a name that ends in .safetensors.")
    if isinstance(model, str | os.PathLike):
        threads = 1 if format == "torch" else None  # counting the cores would take longer than copying the weights
        model = load_lm(model, threads=threads) if _kind(model) in ("lm", "ngram", "ARPA") else None
    kind = getattr(model, "kind", None)
    if (format, kind) == ("arpa", "ngram"):
        from w2vrnn.ngram import arpa

        arpa.write(model.codec, model.trie.unpacked(), output, overwrite, model.threads)
    elif (format, kind) == ("torch", "lm"):
        from w2vrnn.lm import torch_export

        torch_export.write(model, output, overwrite)
    else:
        raise W2vrnnError(
            f"The {format} format holds only {'n-gram' if format == 'arpa' else 'recurrent'} language models."
        )
    return [Path(output)]


def info(model: FilePath | None = None) -> dict[str, Any]:
    """A model's config, settings and history; with no model, what this machine offers. All checksums are verified."""
    if model is None:
        return _machine()
    if os.path.isfile(model_file.require_path(model)) and not tensor_file.is_tensor_file(model):
        if _kind(model) == "ARPA":
            from w2vrnn.ngram import arpa

            codec, trie = arpa.read(model)
            return {"kind": "ARPA", "vocabulary": len(codec.vocabulary), "order": trie.order}
        vectors = load_vectors(model)
        return {"kind": OTHER_VECTORS, "vocabulary": len(vectors.words), "dim": vectors.dim}
    file = model_file.open_file(model)
    file.tensors()
    return {"kind": file.kind, "bytes": file.path.stat().st_size, **file.metadata}


def _machine() -> dict[str, Any]:
    from w2vrnn.compute import gpu
    from w2vrnn.compute.cpu import host, jit

    try:
        device = gpu.device_name()
    except W2vrnnError as error:
        device = f"none. {error}"
    return {
        "w2vrnn": __version__,
        "python": platform.python_version(),
        "instructions": host.INSTRUCTIONS,
        "lanes": host.LANES,
        "bfloat16": host.GAINS_FROM_BFLOAT16,
        "int8": host.INT8,
        "threads": thread_count(None),
        "gpu": device,
        "kernel_cache": str(jit.cache_folder()),
    }
