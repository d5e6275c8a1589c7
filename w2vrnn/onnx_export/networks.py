"""Each kind of network as a graph, with what it takes to make its inputs. Shapes: T steps, B texts, H units."""

import base64
import json
from typing import Any

import numpy as np

from w2vrnn.classifier.model import BagReader, Classifier
from w2vrnn.classifier.numeric import SequenceModel
from w2vrnn.errors import W2vrnnError
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.nn.encoder import FAR_BELOW, Encoder
from w2vrnn.nn.losses import Softmax
from w2vrnn.onnx_export.graph import Graph, Shape, Value
from w2vrnn.storage.atomic import replacing
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.tokenizers import BpeTokenizer, Tokenizer, WordTokenizer
from w2vrnn.text.vocabulary import EOS

MOST_WEIGHTS = 500_000_000  # an ONNX file holds under 2 GB


def write(model: object, path: FilePath, overwrite: bool) -> None:
    if not isinstance(model, RecurrentModel | Classifier | SequenceModel):
        raise W2vrnnError("The onnx format holds only recurrent language models and classifiers.")
    if model.network.parameters.count > MOST_WEIGHTS:
        raise W2vrnnError(f"An ONNX file holds at most {MOST_WEIGHTS:,} weights, and this model has more.")
    graph = Graph(model.ops)
    if isinstance(model, RecurrentModel):
        described = _language_model(graph, model)
    elif isinstance(model, Classifier):
        described = _classifier(graph, model)
    else:
        described = _sequence_model(graph, model)
    described["config"] = model.network.config.as_dict()
    with replacing(path, overwrite) as temporary:
        temporary.write_bytes(graph.serialized({name: json.dumps(value) for name, value in described.items()}))


def _tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    described: dict[str, Any] = {"tokenizer": tokenizer.name, "lowercase": tokenizer.lowercase}
    if isinstance(tokenizer, WordTokenizer):
        described["token_pattern"] = tokenizer.pattern.pattern
    elif isinstance(tokenizer, BpeTokenizer):
        described["sentencepiece"] = base64.b64encode(tokenizer.model).decode()
    elif tokenizer.name in ("space", "char"):
        described["token_pattern"] = r"\S+" if tokenizer.name == "space" else "."
    return described


def _logits(graph: Graph, softmax: Softmax, features: Value) -> Value:
    return features @ graph.node("Transpose", softmax.weights) + softmax.bias


def _language_model(graph: Graph, model: RecurrentModel) -> dict[str, Any]:
    network, words = model.network, model.codec.vocabulary.words
    layers, parts = network.stack.layers, len(network.stack.cell.state)
    state_shape = len(layers), parts, "batch", network.stack.width
    ids = graph.input("ids", np.int64, ("steps", "batch"))
    state = graph.input("state", np.float32, state_shape)
    keep = None
    if model.independent_lines:  # a line end is read from a fresh state
        keep = graph.as_factor(graph.node("Not", graph.node("Equal", ids, np.int64(EOS))))

    x, new_states = graph.node("Gather", network.embedding.table, ids), []
    for number, layer in enumerate(layers):
        x, last = graph.recurrent_layer(layer, x, [graph.pick(state, number, part) for part in range(parts)], keep)
        new_states.append(graph.stack(last))
    if network.projection:
        x = x @ network.projection.weights
    log_probabilities = graph.node("LogSoftmax", _logits(graph, network.softmax, x))
    graph.output(log_probabilities, "log_probabilities", ("steps", "batch", len(words)))
    graph.output(graph.stack(new_states), "new_state", state_shape)
    return _tokenizer(model.codec.tokenizer) | {"vocabulary": words}


def _encoded(graph: Graph, encoder: Encoder, x: Value) -> Value:
    """Each unit's highest and last output, from (T, B, D) inputs that are padded at their ends."""
    lengths = graph.input("lengths", np.int64, ("batch",))
    steps = graph.node("Range", np.int64(1), graph.pick(graph.node("Shape", x), 0) + np.int64(1), np.int64(1))
    steps = graph.node("Unsqueeze", steps, [1])  # (T, 1), counted from 1
    is_padding = graph.as_factor(graph.node("Greater", steps, lengths))
    is_last = graph.as_factor(graph.node("Equal", steps, lengths))
    peaks, lasts = [], []
    for direction, stack in enumerate(encoder.stacks):
        outputs = graph.node("ReverseSequence", x, lengths, time_axis=0, batch_axis=1) if direction else x
        zeros = graph.node("ConstantOfShape", graph.node("Concat", graph.node("Shape", lengths), [stack.width], axis=0))
        for layer in stack.layers:
            outputs, _ = graph.recurrent_layer(layer, outputs, [zeros] * len(stack.cell.state))
        peaks.append(graph.node("ReduceMax", outputs + is_padding * FAR_BELOW, axes=[0], keepdims=0))
        lasts.append(graph.node("ReduceSum", outputs * is_last, [0], keepdims=0))
    return graph.node("Concat", *peaks, *lasts, axis=1)


def _bag(graph: Graph, reader: BagReader, table: Any) -> Value:
    """The sum of the known buckets' rows, over the root of their number."""
    buckets = graph.input("buckets", np.int64, ("batch", "features"))
    places = {"keys_int64s": reader.buckets.tolist(), "values_int64s": list(range(reader.size)), "default_int64": -1}
    rows = graph.node("LabelEncoder", buckets, domain="ai.onnx.ml", **places)
    is_known = graph.as_factor(graph.node("GreaterOrEqual", rows, np.int64(0)))
    total = graph.node("ReduceSum", graph.node("Gather", table, rows) * is_known, [1], keepdims=0)
    return total / graph.node("Sqrt", graph.node("Max", graph.node("ReduceSum", is_known, [1], keepdims=0), 1))


def _classifier(graph: Graph, model: Classifier) -> dict[str, Any]:
    network: Any = model.network
    if isinstance(model.reader, BagReader):
        features, described = _bag(graph, model.reader, network.embedding.table), _tokenizer(model.reader.tokenizer)
    else:
        ids, codec = graph.input("ids", np.int64, ("steps", "batch")), model.reader.codec
        features = _encoded(graph, network.encoder, graph.node("Gather", network.embedding.table, ids))
        described = _tokenizer(codec.tokenizer) | {"vocabulary": codec.vocabulary.words}
    probabilities = graph.node("Softmax", _logits(graph, network.head, features))
    graph.output(probabilities, "probabilities", ("batch", len(model.labels)))
    return described | {"labels": model.labels}


def _sequence_model(graph: Graph, model: SequenceModel) -> dict[str, Any]:
    network, (mean, std) = model.network, model.input_scaling
    x = (graph.input("sequences", np.float32, ("steps", "batch", len(mean))) - mean) / std
    outputs = _logits(graph, network.head, _encoded(graph, network.encoder, x))
    shape: Shape = "batch", network.head.bias.shape[0]
    if model.classes:
        graph.output(graph.node("Softmax", outputs), "probabilities", shape)
    else:
        graph.output(outputs * model.target_scaling[1] + model.target_scaling[0], "numbers", shape)
    return {"labels": model.classes}
