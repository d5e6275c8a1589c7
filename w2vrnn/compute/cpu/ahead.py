"""Numba compiles one kernel at a time. So in a first run, a second process fills the cache from the other end."""

import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import SoftmaxGradients, Trainable
from w2vrnn.compute.cpu import jit
from w2vrnn.compute.cpu.product import Packed, Precision
from w2vrnn.compute.cpu.tags import tag
from w2vrnn.compute.cpu.workers import Share
from w2vrnn.compute.formulas import Cell, UpdateRule

PATIENCE_SECONDS = 2  # for the last kernel, which the block did not need yet


def training(cell: type[Cell], rule: UpdateRule, precision: str) -> None:
    """Calls each kernel with no work to do, starting with the one that a training step needs last."""
    from w2vrnn.compute.cpu import recurrence, rowwise, softmax, strategies

    floats, ids = np.zeros(8, np.float32), np.zeros(0, np.int32)
    rows, packed, any_precision = rowwise.Rows(ids, 0, 0, 1), Packed(floats, 0, 0), Precision(1, 0, 0, 0)
    loop = recurrence.EMPTY_LOOP
    share, blocks = Share(0, 0, 0, 0, 0, 1), softmax.Blocks(0, 0, 0, 0, 0, 0, floats, floats, packed)

    rowwise.scale_rows(floats, rows, floats)
    rowwise.update(tag(rule), Trainable(floats, floats, floats, floats), rows, floats)
    rowwise.sum_of_squares(floats, rows)
    rowwise.add_column_sums(floats, floats, 0, 0)
    recurrence.run_backward(tag(cell), any_precision, loop, share, floats, recurrence.Gradients._make([floats] * 5))
    rowwise.scatter_add(floats, ids, floats, 1)
    softmax.backward(any_precision, packed, floats, blocks, floats, floats, SoftmaxGradients(floats, floats, floats))
    softmax.forward(any_precision, softmax.Problem(floats, floats, floats, ids, floats), blocks, floats, floats, floats)
    recurrence.run_forward(tag(cell), any_precision, loop, share, floats, floats)
    strategies.choose(precision)[0].packed_size(1, 1)


def sampling() -> None:
    from w2vrnn.compute.cpu import token_loop

    token_loop.compile_ahead()


JOBS: dict[str, Any] = {"training": training, "sampling": sampling}


@contextmanager
def compiling(job: str, *arguments: Any) -> Iterator[None]:
    """During the block, unless an earlier run has done it. Nothing depends on its success."""
    marker = jit.cache_folder() / f"started-{job}{''.join(f'-{each.__name__}' for each in arguments[:1])}"
    try:
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch(exist_ok=False)
        command = [sys.executable, "-P", "-m", __name__, job, pickle.dumps(arguments).hex()]
        helper = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    except OSError:
        helper = None
    try:
        yield
        if helper:
            with suppress(subprocess.TimeoutExpired):
                helper.wait(PATIENCE_SECONDS)
    finally:
        if helper and helper.poll() is None:
            helper.kill()
            helper.wait()
            marker.unlink(missing_ok=True)


if __name__ == "__main__":
    JOBS[sys.argv[1]](*pickle.loads(bytes.fromhex(sys.argv[2])))
