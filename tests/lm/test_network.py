"""Finite differences check the array code, and the array code checks the kernels."""

import numpy as np
import pytest

from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.backends import backend
from w2vrnn.lm.batches import BatchConfig, Batches
from w2vrnn.lm.network import LanguageConfig, LanguageNetwork, Regularization
from w2vrnn.nn.cells import CELLS
from w2vrnn.nn.losses import Noise
from w2vrnn.nn.optimizer import Optimizer, OptimizerConfig
from w2vrnn.nn.settings import OptimizerSettings
from w2vrnn.settings import RunSettings

DROPOUTS = dict.fromkeys(["dropout", "input_dropout", "layer_dropout", "weight_dropout", "word_dropout"], 0.25)


class Model:
    """A network with random weights and state, on random text."""

    def __init__(self, ops, cell="lstm", sizes=(11, 4, 5, 3, 2), layers=2, tie=True, sampled=False, **settings):
        words, dim, hidden, bptt, batch = sizes
        rng = np.random.default_rng(0)
        self.ops, self.network = ops, LanguageNetwork(LanguageConfig(dim, hidden, layers, cell, tie), words)
        settings = {"bptt": bptt, "batch_size": batch, "reset_chance": 0.5} | DROPOUTS | settings
        self.regularization = Regularization.take(settings)
        self.parameters = self.network.parameters
        self.parameters.allocate(ops, trainable=True)
        scale = 1.5 / hidden**0.5
        self.parameters.assign(ops, {n: rng.uniform(-scale, scale, p.shape) for n, p in self.parameters.named.items()})
        self.state = self.network.stack.zero_state(ops, batch)
        ops.assign(self.state, rng.uniform(-1, 1, self.state.shape))
        ids = (rng.random(5000) ** 3 * words).astype(np.int32)
        self.batches = Batches(ids, BatchConfig.take(settings), 0)
        self.noise = Noise(np.bincount(ids, minlength=words), words // 2) if sampled else None

    def inputs(self, step=0):
        rng = np.random.default_rng(step)
        inputs = self.batches.inputs(step, rng)
        return inputs | (self.noise.draw(rng, inputs["targets"].ravel()) if self.noise else {})

    def losses(self, inputs):
        return self.network.backpropagate(self.ops, inputs, self.state.copy(), self.regularization)[0]

    def train(self, steps, lazy=True, **options):
        ops, optimizer = (
            self.ops,
            Optimizer(
                self.ops,
                self.parameters,
                OptimizerConfig.take(vars(OptimizerSettings(**{"weight_decay": 0} | options))),
            ),
        )

        def update(inputs):
            losses, _ = self.network.backpropagate(ops, inputs, self.state, self.regularization)
            optimizer.update(inputs)
            return losses

        run, history = ops.replayed(update), []
        for step in range(steps):
            inputs = self.inputs(step)
            used = (
                np.concatenate([inputs[name].ravel() for name in ("ids", "targets", "noise")])
                if lazy and self.noise
                else None
            )
            history.append(ops.to_host(run(inputs | optimizer.prepare(options["lr"], inputs["ids"].size, used))).mean())
        optimizer.catch_up()
        return history


@pytest.mark.parametrize(
    "options",
    [
        *({"cell": cell} for cell in CELLS),
        {"tie": False, "variational": True, "layers": 1},
        {"sampled": True, "sizes": (11, 3, 3, 4, 2)},
    ],
    ids=str,
)
def test_every_gradient_passes_finite_differences(options, finite_differences):
    model = Model(ArrayOps(), **options)
    inputs = model.inputs()
    inputs["carry"][1, 0] = 0
    model.losses(inputs)
    finite_differences(model.parameters, lambda: model.losses(inputs).sum())


def test_activation_penalty_passes_finite_differences(finite_differences):
    model = Model(ArrayOps(), layers=1, sizes=(11, 4, 4, 3, 2), activation_penalty=0.7, **dict.fromkeys(DROPOUTS, 0))
    inputs = model.inputs()

    def objective():
        outputs = model.network.features(model.ops, inputs["ids"], inputs["carry"], model.state.copy()).reshape(3, 2, 4)
        return model.losses(inputs).sum() + 0.7 * (2 * (outputs**2).sum() + (np.diff(outputs, axis=0) ** 2).sum()) / 4

    model.losses(inputs)
    finite_differences(model.parameters, objective)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 4e-2)])
@pytest.mark.parametrize(
    "options",
    [
        *({"cell": cell, "sizes": (301, 37, 45, 9, 7)} for cell in CELLS),
        {"sizes": (301, 20, 203, 40, 1), "sampled": True, "variational": True},  # threads share the units
        {"sizes": (50, 130, 130, 5, 41), "tie": False, "layers": 3, "activation_penalty": 1},
    ],
    ids=str,
)
def test_kernels_match_the_reference(device, precision, tolerance, options):
    reference, fast = (
        Model(ArrayOps(), **options),
        Model(backend(RunSettings(threads=4, device=device), precision), **options),
    )
    expected, inputs = reference.losses(reference.inputs()), fast.inputs()
    run = fast.ops.replayed(fast.losses)
    for _ in range(3):  # a GPU runs the step, records it, and replays it
        fast.parameters.gradients.fill(0)
        np.testing.assert_allclose(fast.ops.to_host(run(inputs)), expected, atol=tolerance)
        for name, parameter in reference.parameters.named.items():
            difference = fast.ops.to_host(fast.parameters.named[name].gradient) - parameter.gradient
            assert np.linalg.norm(difference) <= tolerance * np.linalg.norm(parameter.gradient), name


@pytest.mark.parametrize(
    "options",
    [{"lr": 0.01}, {"lr": 0.01, "momentum": 0.9}, {"lr": 0.003, "optimizer": "rmsprop"}, {"lr": 1, "optimizer": "sgd"}],
    ids=str,
)
def test_lazy_fused_updates_equal_dense_ones(device, options):
    shape = {"sizes": (400, 12, 20, 5, 3), "sampled": True, "tie": False}
    reference, fast = Model(ArrayOps(), **shape), Model(backend(RunSettings(device=device)), **shape)
    expected = reference.train(12, lazy=False, weight_decay=0.1, **options)
    np.testing.assert_allclose(fast.train(12, weight_decay=0.1, **options), expected, rtol=1e-4)
    np.testing.assert_allclose(fast.ops.to_host(fast.parameters.values), reference.parameters.values, atol=1e-3)


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam", "rmsprop"])
def test_ten_steps_match_pytorch(device, cell, optimizer):
    torch = pytest.importorskip("torch")
    ours = Model(backend(RunSettings(device=device)), cell, (90, 24, 24, 8, 5), **dict.fromkeys(DROPOUTS, 0))
    ours.batches.config = BatchConfig(bptt=8, batch_size=5, reset_chance=0)
    weights = {name: torch.tensor(array) for name, array in ours.parameters.on_host(ours.ops).items()}
    table, bias, rnn = weights["embedding"], weights["output_bias"], getattr(torch.nn, cell.upper())(24, 24, 2)
    for n in range(2):
        getattr(rnn, f"weight_ih_l{n}").data = weights[f"layers.{n}.input"].T.contiguous()
        getattr(rnn, f"weight_hh_l{n}").data = weights[f"layers.{n}.recurrent"].T.contiguous()
        getattr(rnn, f"bias_ih_l{n}").data = weights[f"layers.{n}.bias"]
        # Of PyTorch's second bias, only the part inside the GRU's reset gate is not redundant.
        second = getattr(rnn, f"bias_hh_l{n}")
        used = (torch.arange(len(second)) >= 48) & (cell == "gru")
        second.data.zero_()[used] = weights[f"layers.{n}.own"].ravel()
        second.register_hook(lambda gradient, used=used: gradient * used)
    parameters, rate = (
        [table.requires_grad_(), bias.requires_grad_(), *rnn.parameters()],
        5 if optimizer == "sgd" else 0.003,
    )
    stepper = {
        "sgd": lambda: torch.optim.SGD(parameters, rate),
        "adam": lambda: torch.optim.Adam(parameters, rate, (0.0, 0.99), 1e-9),
        "rmsprop": lambda: torch.optim.RMSprop(parameters, rate, 0.99, 1e-9),
    }[optimizer]()
    state, expected = torch.tensor(ours.ops.to_host(ours.state)).transpose(0, 1).contiguous(), []
    for step in range(10):
        ids, targets = (torch.tensor(ours.inputs(step)[name]).long() for name in ("ids", "targets"))
        outputs, state = rnn(table[ids], tuple(state) if cell == "lstm" else state[0])
        state = (torch.stack(state) if cell == "lstm" else state[None]).detach()
        loss = torch.nn.functional.cross_entropy(outputs.flatten(0, 1) @ table.T + bias, targets.flatten())
        stepper.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 0.25)
        stepper.step()
        expected.append(loss.item())
    np.testing.assert_allclose(ours.train(10, optimizer=optimizer, lr=rate, weight_decay=0), expected, rtol=1e-4)
