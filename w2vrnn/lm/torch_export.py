"""A recurrent model's weights under the names of `torch.nn`."""

import json

import numpy as np

from w2vrnn.errors import W2vrnnError
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.storage import tensor_file
from w2vrnn.storage.paths import FilePath


def write(model: RecurrentModel, path: FilePath, overwrite: bool = False) -> None:
    """For a module with `embedding`, `rnn`, `output` and perhaps `projection`. The vocabulary is in the metadata."""
    config = model.network.config
    ours = model.network.parameters.on_host(model.ops)
    if config.cell not in ("lstm", "gru", "rnn"):
        raise W2vrnnError(f"PyTorch has no {config.cell} cell. Only lstm, gru and rnn models can be exported to it.")
    tensors = {
        "embedding.weight": ours["embedding"],
        "output.weight": ours.get("output", ours["embedding"]),
        "output.bias": ours["output_bias"],
    }
    if "projection" in ours:
        tensors["projection.weight"] = ours["projection"].T
    for n in range(config.layers):
        bias, extra = ours[f"layers.{n}.bias"], ours[f"layers.{n}.own"].ravel()
        tensors |= {
            f"rnn.weight_ih_l{n}": ours[f"layers.{n}.input"].T,
            f"rnn.weight_hh_l{n}": ours[f"layers.{n}.recurrent"].T,
        }
        tensors |= {f"rnn.bias_ih_l{n}": bias, f"rnn.bias_hh_l{n}": np.pad(extra, (len(bias) - len(extra), 0))}
    described = config.as_dict() | {
        "tokenizer": model.codec.tokenizer.name,
        "lowercase": model.codec.tokenizer.lowercase,
    }
    header = {"format": "pt", "config": json.dumps(described), "vocabulary": json.dumps(model.codec.vocabulary.words)}
    tensor_file.write(path, header, tensors, overwrite)
