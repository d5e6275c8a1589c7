"""word2vec on the CPU. Each thread takes the next chunk, and all change the same weights without locks."""

import math
import threading
from collections.abc import Callable

import numpy as np

from w2vrnn.compute.memory import aligned_zeros
from w2vrnn.compute.threads import run_parts, thread_count
from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.word2vec import kernels, sampling, update
from w2vrnn.embeddings.word2vec.schedule import Plan, Runner, Schedule, Totals
from w2vrnn.embeddings.word2vec.weights import Weights
from w2vrnn.text.corpus import Corpus

CHUNK, CHUNK_WORK = 4096, 2e9  # tokens, and at most multiplications, in one call: short enough for Ctrl-C
TOKENS_PER_THREAD = 20_000


class Threads(Runner):
    def __init__(
        self, corpus: Corpus, config: EmbeddingConfig, seed: int, threads: int | None, lr_factor: float = 1
    ) -> None:
        self.count = min(thread_count(threads), max(len(corpus.ids) // TOKENS_PER_THREAD, 1))
        self.weights = Weights(corpus, config, seed, self.count, lr_factor)
        work_per_token = 3 * self.weights.most_output_rows * (config.window + 1) * max(config.dim, 64)
        chunk = int(min(max(CHUNK_WORK / work_per_token, 64), CHUNK))
        self.schedule = Schedule(corpus, chunk, config.epochs, config.lr * lr_factor, seed)

    def workspace(self, part: int) -> kernels.Workspace:
        tables, chunk = self.weights.tables, self.schedule.chunk
        groups = -(-self.weights.most_output_rows // sampling.GROUP)
        slots = 1 << (2 * tables.window).bit_length()
        first_private_row = part * (3 + 2 * tables.hot) + 1
        private_inputs = (len(self.weights.inputs) + first_private_row) * tables.width
        members = tables.members.copy()
        members[tables.member_starts[: tables.hot]] += private_inputs + tables.width
        return kernels.Workspace(
            kept=aligned_zeros(chunk, np.int32),
            radii=aligned_zeros(chunk, np.int32),
            group_starts=aligned_zeros(chunk + 1, np.int64),
            rows=aligned_zeros((chunk * groups + update.GROUPS_AHEAD) * sampling.GROUP, np.int64),
            signs=aligned_zeros(chunk * groups * sampling.SIGNS),
            pool=aligned_zeros(sampling.POOL * (1 + tables.negatives), np.int32),
            ring=aligned_zeros(2 * (slots + 1) * tables.width),
            places=aligned_zeros(2 * tables.window + 1, np.int64),
            errors=aligned_zeros(groups * 2 * tables.window * sampling.SLOTS),
            members=members,
            private_inputs=private_inputs,
            private=(len(self.weights.outputs) + first_private_row) * tables.width,
        )

    def run(self, plan: Plan, turns: range, pause: Callable[[], bool], report: Callable[[int], None]) -> Totals:
        tables, ids, chunk = self.weights.tables, self.schedule.corpus.ids, self.schedule.chunk
        remaining, lock, aborted = iter(turns), threading.Lock(), threading.Event()

        def merge(space: kernels.Workspace) -> None:
            with lock:
                kernels.merge_hot_rows(tables.inputs, space.private_inputs, tables.hot, tables.width)
                kernels.merge_hot_rows(tables.outputs, space.private, tables.hot, tables.width)

        def work(part: int) -> Totals:
            space, loss, predictions, chunks = self.workspace(part), 0.0, 0, 0
            merge(space)
            for turn in remaining:
                start = plan.starts[turn]
                positions = sampling.sample_chunk(ids[start : start + chunk], tables, space, plan.seeds[turn])
                chunk_loss, chunk_predictions = kernels.train_chunk(tables, space, positions, plan.rates[turn])
                if part == 0 and chunks % 8 == 0:
                    report(turn)
                loss += chunk_loss
                predictions += chunk_predictions
                chunks += 1
                if aborted.is_set() or pause() or math.isnan(loss):
                    break
            merge(space)
            return Totals(loss, predictions, chunks)

        losses, predictions, chunks = zip(*run_parts(work, self.count, aborted.set))
        return Totals(sum(losses), sum(predictions), sum(chunks))
