"""The optimisers' rules for one weight. Each is written once, and every back end compiles it into one pass.

m is the running mean of the gradient, and v that of its square. Decay is decoupled (Loshchilov and Hutter, 2019).
"""

from w2vrnn.compute.formulas import Hyperparameters, Number, Numbers, UpdateRule, sqrt


def sgd(weight: Number, gradient: Number, m: Number, v: Number, step: Hyperparameters) -> Numbers:
    g = gradient * step.gradient_scale
    m = step.b1 * m + (1 - step.b1) * g
    velocity = m / (1 - step.b1)  # momentum sums the gradients that m averages
    return weight * step.decay - step.lr * velocity, m, v


def rmsprop(weight: Number, gradient: Number, m: Number, v: Number, step: Hyperparameters) -> Numbers:
    """Tieleman and Hinton (2012)."""
    g = gradient * step.gradient_scale
    m = step.b1 * m + (1 - step.b1) * g
    v = step.b2 * v + (1 - step.b2) * (g * g)
    velocity = m / (1 - step.b1)
    return weight * step.decay - step.lr * velocity / (sqrt(v) + step.epsilon), m, v


def adam(weight: Number, gradient: Number, m: Number, v: Number, step: Hyperparameters) -> Numbers:
    """Kingma and Ba (2015). The corrections, 1 / (1 - b**t), make up for the means having started at zero."""
    g = gradient * step.gradient_scale
    m = step.b1 * m + (1 - step.b1) * g
    v = step.b2 * v + (1 - step.b2) * (g * g)
    m_hat, v_hat = m * step.m_correction, v * step.v_correction
    return weight * step.decay - step.lr * m_hat / (sqrt(v_hat) + step.epsilon), m, v


RULES: dict[str, UpdateRule] = {"adam": adam, "rmsprop": rmsprop, "sgd": sgd}
