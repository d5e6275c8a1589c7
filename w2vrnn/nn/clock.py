"""Fits a training schedule into a time limit."""

import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from w2vrnn.progress import log

if TYPE_CHECKING:
    from w2vrnn.nn.training import Job

SETTLING_STEPS = 3  # the first steps compile, and say little about speed
VALIDATION_SHARE, CLOSING_SHARE, MARGIN = 0.1, 0.75, 0.03  # of the limit, at most
SAVED_WEIGHTS_PER_SECOND = 37e6
VALIDATION_SLACK = 1.2  # it stops only after a whole piece, and then copies the best weights


class Clock:
    """Tells the share of the schedule that the time has used up. With no `limit`, that is none.

    `began` is the `time.perf_counter()` from which the limit counts, and `share` what was done before a resumption.
    """

    def __init__(self, job: "Job", limit: float | None, began: float, share: float) -> None:
        limit = min(filter(None, job.ranks.gather(limit)), default=None)  # every rank makes the same calls below
        self.limit, self.share, self.steps = limit, share, 0
        self.most_to_validate = math.inf
        """A validation stops after this much of this rank's data."""
        self.last_validation = 1.0
        """Past this share there is time only for the validation at the end."""
        if not limit:
            return
        seconds_each = max(job.ranks.gather(_seconds_to_validate_one(job)))
        own_size = job.valid_size / job.ranks.size
        if own_size * seconds_each > VALIDATION_SHARE * limit:
            own_size = self.most_to_validate = VALIDATION_SHARE * limit / seconds_each
            part = own_size * job.ranks.size / job.valid_size
            log.info("To keep within the time limit, each validation reads about %.2g%% of its data.", 100 * part)
        validation = VALIDATION_SLACK * own_size * seconds_each
        closing = validation + job.closing_size * seconds_each + job.parameters.count / SAVED_WEIGHTS_PER_SECOND
        if closing > CLOSING_SHARE * limit:
            log.warning("Testing and saving take about %.0f s, so the run will pass its time limit.", closing)
        self.start = time.perf_counter()
        self.deadline = began + (1 - MARGIN) * limit - min(closing, CLOSING_SHARE * limit)
        self.last_validation = min(job.ranks.gather(1 - validation / max(self.deadline - self.start, 1e-9)))

    def after_step(self, step_seconds: float) -> float:
        """It counts the next step too, so that the last one ends in time."""
        self.steps += 1
        if not self.limit:
            return 0
        now = time.perf_counter()
        if self.steps <= SETTLING_STEPS:
            self.start = now
            return 0
        available = max(self.deadline - self.start, 1e-9)
        return self.share + (1 - self.share) * (now + step_seconds - self.start) / available


def _seconds_to_validate_one(job: "Job") -> float:
    """Of the job's units. The first try also compiles."""
    for _ in range(2):
        started = time.perf_counter()
        pieces: Iterator[tuple[float, int]] = job.validate()
        _, size = next(pieces, (0, 0))
        seconds = time.perf_counter() - started
        del pieces
    return seconds / size if size else 0
