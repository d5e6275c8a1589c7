"""The recurrent cells. Each is written once, and every back end compiles it into its own time loop.

For gate k, x[k] is the input's contribution with the bias (W x + b), and r[k] the previous output's (U h). `state` is
(h,) or (h, c), and a name that starts with d is a gradient. `Cell` gives the rest of the contract.
"""

from w2vrnn.compute.formulas import Cell, Numbers, sigmoid, tanh


class LSTM(Cell):
    """Hochreiter and Schmidhuber (1997), with the forget gate of Gers et al. (2000). Gates are in PyTorch's order."""

    gates = ("input", "forget", "candidate", "output")
    state = ("h", "c")
    saved = (*gates, "tanh c")

    @staticmethod
    def forward(x: Numbers, r: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, Numbers]:
        i = sigmoid(x[0] + r[0])
        f = sigmoid(x[1] + r[1])
        g = tanh(x[2] + r[2])
        o = sigmoid(x[3] + r[3])
        c = f * state[1] + i * g
        squashed = tanh(c)
        h = o * squashed
        return (h, c), (i, f, g, o, squashed)

    @staticmethod
    def backward(d_new: Numbers, saved: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, ...]:
        i, f, g, o, squashed = saved
        dh = d_new[0]
        dc = d_new[1] + dh * o * (1 - squashed * squashed)
        di = dc * g * i * (1 - i)
        df = dc * state[1] * f * (1 - f)
        dg = dc * i * (1 - g * g)
        do = dh * squashed * o * (1 - o)
        d_gates = di, df, dg, do
        return d_gates, d_gates, (0 * dh, dc * f), ()


class Peephole(Cell):
    """An LSTM whose gates also see the memory (Gers and Schmidhuber, 2000)."""

    gates = LSTM.gates
    state = LSTM.state
    saved = LSTM.saved
    extra = ("input peephole", "forget peephole", "output peephole")

    @staticmethod
    def forward(x: Numbers, r: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, Numbers]:
        old = state[1]
        i = sigmoid(x[0] + r[0] + extra[0] * old)
        f = sigmoid(x[1] + r[1] + extra[1] * old)
        g = tanh(x[2] + r[2])
        c = f * old + i * g
        o, squashed = sigmoid(x[3] + r[3] + extra[2] * c), tanh(c)
        return (o * squashed, c), (i, f, g, o, squashed)

    @staticmethod
    def backward(d_new: Numbers, saved: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, ...]:
        i, f, g, o, squashed = saved
        dh, old = d_new[0], state[1]
        do = dh * squashed * o * (1 - o)
        dc = d_new[1] + dh * o * (1 - squashed * squashed) + do * extra[2]
        di, df = dc * g * i * (1 - i), dc * old * f * (1 - f)
        d_gates = di, df, dc * i * (1 - g * g), do
        d_old = dc * f + di * extra[0] + df * extra[1]
        return d_gates, d_gates, (0 * dh, d_old), (di * old, df * old, do * (f * old + i * g))


class Coupled(Cell):
    """An LSTM that admits as much as it forgets (Greff et al., 2015)."""

    gates = ("forget", "candidate", "output")
    state = LSTM.state
    saved = (*gates, "tanh c")

    @staticmethod
    def forward(x: Numbers, r: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, Numbers]:
        f, g, o = sigmoid(x[0] + r[0]), tanh(x[1] + r[1]), sigmoid(x[2] + r[2])
        c = f * state[1] + (1 - f) * g
        squashed = tanh(c)
        return (o * squashed, c), (f, g, o, squashed)

    @staticmethod
    def backward(d_new: Numbers, saved: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, ...]:
        f, g, o, squashed = saved
        dh = d_new[0]
        dc = d_new[1] + dh * o * (1 - squashed * squashed)
        d_gates = dc * (state[1] - g) * f * (1 - f), dc * (1 - f) * (1 - g * g), dh * squashed * o * (1 - o)
        return d_gates, d_gates, (0 * dh, dc * f), ()


class GRU(Cell):
    """Cho et al. (2014), in PyTorch's form: the reset gate applies after the recurrent product and its bias."""

    gates = ("reset", "update", "candidate")
    saved = (*gates, "recalled")
    extra = ("recurrent candidate bias",)
    sums_inputs = False

    @staticmethod
    def forward(x: Numbers, r: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, Numbers]:
        reset = sigmoid(x[0] + r[0])
        z = sigmoid(x[1] + r[1])
        recalled = r[2] + extra[0]
        n = tanh(x[2] + reset * recalled)
        return (z * state[0] + (1 - z) * n,), (reset, z, n, recalled)

    @staticmethod
    def backward(d_new: Numbers, saved: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, ...]:
        reset, z, n, recalled = saved
        dh = d_new[0]
        dn = dh * (1 - z) * (1 - n * n)
        d_reset = dn * recalled * reset * (1 - reset)
        dz = dh * (state[0] - n) * z * (1 - z)
        d_recalled = dn * reset
        return (d_reset, dz, dn), (d_reset, dz, d_recalled), (dh * z,), (d_recalled,)


class RNN(Cell):
    """Elman (1990)."""

    gates = ("candidate",)
    saved = ("h",)

    @staticmethod
    def forward(x: Numbers, r: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, Numbers]:
        h = tanh(x[0] + r[0])
        return (h,), (h,)

    @staticmethod
    def backward(d_new: Numbers, saved: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, ...]:
        d_sum = d_new[0] * (1 - saved[0] * saved[0])
        return (d_sum,), (d_sum,), (0 * d_sum,), ()


DEFAULT_CELL = "lstm"
CELLS: dict[str, type[Cell]] = {"lstm": LSTM, "gru": GRU, "rnn": RNN, "peephole": Peephole, "coupled": Coupled}
