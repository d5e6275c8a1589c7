"""An LSTM language model under ONNX Runtime and PyTorch, in float32 and in int8. They start from ids."""

import warnings

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

STREAMS, STEPS = 32, 32  # in one call of a scorer


class Sampler(nn.Module):
    def __init__(self, words, width, layers):
        super().__init__()
        self.embedding, self.output = nn.Embedding(words, width), nn.Linear(width, words)
        self.rnn = nn.LSTM(width, width, layers)

    def logits(self, ids, h, c):
        outputs, (h, c) = self.rnn(self.embedding(ids), (h, c))
        return self.output(outputs), h, c

    def forward(self, ids, h, c):
        logits, h, c = self.logits(ids, h, c)
        return logits.softmax(-1), h, c


class Scorer(Sampler):
    def forward(self, ids, h, c):
        """The inputs stand in for the targets, which costs the same."""
        logits, h, c = self.logits(ids, h, c)
        return logits.log_softmax(-1).gather(2, ids[..., None]), h, c


def _runtimes(model, state, threads, folder):
    """For each runtime and precision, a function of ids and the state."""
    warnings.simplefilter("ignore")
    names, axes = ["ids", "h", "c"], {"ids": {0: "steps", 1: "batch"}, "h": {1: "batch"}, "c": {1: "batch"}}
    example = torch.zeros(2, state.shape[1], dtype=torch.long), torch.tensor(state), torch.tensor(state)
    torch.onnx.export(model, example, folder / "float32", dynamo=False, input_names=names, dynamic_axes=axes)
    quantize_dynamic(folder / "float32", folder / "int8", weight_type=QuantType.QInt8)
    options, runtimes = onnxruntime.SessionOptions(), {}
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for precision in "float32", "int8":
        session = onnxruntime.InferenceSession(folder / precision, options)
        runtimes["ONNX Runtime", precision] = lambda *inputs, run=session.run: run(None, dict(zip(names, inputs)))
    torch.set_num_threads(threads)
    quantized = torch.ao.quantization.quantize_dynamic(model, {nn.LSTM, nn.Linear})
    runtimes["PyTorch", "int8"] = torch.inference_mode()(
        lambda *inputs: [each.numpy() for each in quantized(*map(torch.from_numpy, inputs))]
    )
    return runtimes


def samplers(words, width, layers, threads, folder):
    """Functions that write a number of tokens."""
    zeros, rng = np.zeros((layers, 1, width), np.float32), np.random.default_rng(0)

    def sample(run, tokens):
        ids, state = np.zeros((1, 1), np.int64), [zeros, zeros]
        for _ in range(tokens):
            probabilities, *state = run(ids, *state)
            bounds = probabilities.ravel().cumsum()
            ids[0, 0] = min(bounds.searchsorted(rng.random() * bounds[-1]), words - 1)

    runtimes = _runtimes(Sampler(words, width, layers).eval(), zeros, threads, folder)
    return {name: lambda tokens, run=run: sample(run, tokens) for name, run in runtimes.items()}


def scorers(words, width, layers, threads, folder):
    """Functions that score a number of tokens, in full batches with no padding."""
    zeros = np.zeros((layers, STREAMS, width), np.float32)
    ids = np.random.default_rng(0).integers(words, size=(STEPS, STREAMS))

    def score(run, tokens):
        for _ in range(tokens // ids.size):
            run(ids, zeros, zeros)

    runtimes = _runtimes(Scorer(words, width, layers).eval(), zeros, threads, folder)
    return {name: lambda tokens, run=run: score(run, tokens) for name, run in runtimes.items()}
