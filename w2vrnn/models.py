"""What applies to a saved model of any kind: its description, and export to other tools' formats."""

import importlib.metadata
import platform
from pathlib import Path
from typing import Any

from w2vrnn import storage
from w2vrnn.compute.threads import available_cores
from w2vrnn.embeddings import formats
from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.vectors import WordVectors
from w2vrnn.errors import W2vrnnError
from w2vrnn.storage import FilePath


def export(
    model: WordVectors | FilePath, output: FilePath, format: str = "word2vec-bin", *, overwrite: bool = False
) -> list[Path]:
    """Writes a model's word vectors in another tool's format, and returns the files written."""
    vectors = model if isinstance(model, WordVectors) else load_vectors(model)
    return formats.write(vectors.words, vectors.vectors, output, format, overwrite)


def info(model: FilePath | None = None) -> dict[str, Any]:
    """A model's settings and history; with no model, what this machine offers."""
    if model is None:
        return _machine()
    if Path(model).is_file() and not storage.is_model_file(model):
        vectors = load_vectors(model)
        return {"kind": "vectors from another tool", "vocabulary": len(vectors.words), "dim": vectors.dim}
    file = storage.load(model)
    return {"kind": file.kind, "bytes": file.path.stat().st_size, **file.metadata}


def _machine() -> dict[str, Any]:
    from w2vrnn.compute import gpu, host, jit

    try:
        device = gpu.device_name()
    except W2vrnnError as error:
        device = f"none. {error}"
    return {
        "w2vrnn": importlib.metadata.version("w2vrnn"),
        "python": platform.python_version(),
        "instructions": host.INSTRUCTIONS,
        "lanes": host.LANES,
        "bfloat16": host.HAS_BFLOAT16,
        "threads": available_cores(),
        "gpu": device,
        "kernel_cache": str(jit.cache_folder()),
    }
