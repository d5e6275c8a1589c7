"""word2vec on a GPU. A warp takes a chunk at a time, as a CPU thread does, and each lane owns every 32nd dimension."""

from collections.abc import Callable
from functools import cached_property

import cupy
import numpy as np
from cupyx import jit

from w2vrnn.compute.arrays import Array
from w2vrnn.compute.gpu.kernels import WARP, WHOLE_WARP, device_rawkernel, rawkernel, warp_sum
from w2vrnn.compute.random_bits import random_bits
from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.word2vec.schedule import Plan, Runner, Schedule, Totals
from w2vrnn.embeddings.word2vec.tables import row_usage
from w2vrnn.embeddings.word2vec.weights import Weights
from w2vrnn.errors import SettingsError
from w2vrnn.text.corpus import Corpus
from w2vrnn.text.vocabulary import EOS

CHUNK, GROUP = 256, 6
CHUNKS_PER_LAUNCH = 24  # for each warp
TEXT_SHARE = 0.25  # of the free memory
WARPS_PER_MULTIPROCESSOR = 24
TOKENS_PER_WARP, WORDS_PER_WARP = 4000, 16  # with more warps at once, a small model's rows are too often stale
CROWD = 16  # the changes to one row that may be in flight at full weight; with more, their sum overshoots

_random_bits = device_rawkernel(random_bits)


@device_rawkernel
def _from_lane(x: Array, lane: int) -> Array:
    return jit.shfl_sync(WHOLE_WARP, x, lane)


@device_rawkernel
def _learn_group(
    ring: Array,
    base: int,
    first: int,
    size: int,
    skipped: int,
    mask: int,
    width: int,
    outputs: Array,
    errors: Array,
    row: int,
    sign: float,
    damping: float,
    rate: float,
) -> Array:
    """Scores the inputs against six output rows, of which lane k names the k-th, and updates both. Returns the loss."""
    lane, loss = np.int32(jit.threadIdx.x), np.float32(0)
    r0, r1, r2 = _from_lane(row, 0), _from_lane(row, 1), _from_lane(row, 2)
    r3, r4, r5 = _from_lane(row, 3), _from_lane(row, 4), _from_lane(row, 5)
    a0, a1, a2 = _from_lane(damping, 0), _from_lane(damping, 1), _from_lane(damping, 2)
    a3, a4, a5 = _from_lane(damping, 3), _from_lane(damping, 4), _from_lane(damping, 5)
    for j in range(size):
        place = base + ((first + j + np.int32(first + j >= skipped)) & mask) * width
        s0, s1, s2, s3, s4, s5 = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        for d in range(lane, width, WARP):
            v = ring[place + d]
            s0, s1, s2 = s0 + v * outputs[r0 + d], s1 + v * outputs[r1 + d], s2 + v * outputs[r2 + d]
            s3, s4, s5 = s3 + v * outputs[r3 + d], s4 + v * outputs[r4 + d], s5 + v * outputs[r5 + d]
        s0, s1, s2, s3, s4, s5 = warp_sum(s0), warp_sum(s1), warp_sum(s2), warp_sum(s3), warp_sum(s4), warp_sum(s5)
        score = (
            s0 if lane == 0 else s1 if lane == 1 else s2 if lane == 2 else s3 if lane == 3 else s4 if lane == 4 else s5
        )
        against = sign * sign * cupy.exp(min(-sign * score, 40.0))
        loss += cupy.log1p(against)
        if lane < GROUP:
            errors[j * GROUP + lane] = rate * sign * against / (1 + against)
    jit.syncwarp()
    for d in range(lane, width, WARP):
        w0, w1, w2, w3, w4, w5 = (
            outputs[r0 + d],
            outputs[r1 + d],
            outputs[r2 + d],
            outputs[r3 + d],
            outputs[r4 + d],
            outputs[r5 + d],
        )
        s0, s1, s2, s3, s4, s5 = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        for j in range(size):
            place = base + ((first + j + np.int32(first + j >= skipped)) & mask) * width
            v, e = ring[place + d], j * GROUP
            e0, e1, e2, e3, e4, e5 = (
                errors[e],
                errors[e + 1],
                errors[e + 2],
                errors[e + 3],
                errors[e + 4],
                errors[e + 5],
            )
            s0, s1, s2, s3, s4, s5 = s0 + e0 * v, s1 + e1 * v, s2 + e2 * v, s3 + e3 * v, s4 + e4 * v, s5 + e5 * v
            ring[place + d] = v + e0 * w0 + e1 * w1 + e2 * w2 + e3 * w3 + e4 * w4 + e5 * w5
        jit.atomic_add(outputs, r0 + d, s0 * a0)
        jit.atomic_add(outputs, r1 + d, s1 * a1)
        jit.atomic_add(outputs, r2 + d, s2 * a2)
        jit.atomic_add(outputs, r3 + d, s3 * a3)
        jit.atomic_add(outputs, r4 + d, s4 * a4)
        jit.atomic_add(outputs, r5 + d, s5 * a5)
    jit.syncwarp()
    return loss


@rawkernel
def _train(
    inputs: Array,
    outputs: Array,
    starts: Array,
    members: Array,
    keep: Array,
    alias: Array,
    path_starts: Array,
    paths: Array,
    input_damping: Array,
    output_damping: Array,
    width: int,
    window: int,
    negatives: int,
    cbow: bool,
    ids: Array,
    rates: Array,
    seeds: Array,
    ring: Array,
    mask: int,
    totals: Array,
) -> None:
    kept, errors = jit.shared_memory(np.int32, CHUNK), jit.shared_memory(np.float32, None)
    lane, half = np.int32(jit.threadIdx.x), (mask + 2) * width
    base = np.int32(jit.blockIdx.x) * 2 * half
    mean = base + half - width
    for chunk in range(np.int32(jit.blockIdx.x), np.int32(rates.size), np.int32(jit.gridDim.x)):
        seed, count, loss, predictions = seeds[chunk], 0, 0.0, 0
        for start in range(0, CHUNK, WARP):  # subsampling, with a running count across the lanes
            word = ids[chunk * CHUNK + start + lane]
            stays = np.int32(_random_bits(np.uint32(start + lane), seed) < keep[word])
            rank = stays
            for level in jit.range(5, unroll=True):
                rank += jit.shfl_up_sync(WHOLE_WARP, rank, np.uint32(1 << level)) * np.int32(lane >= (1 << level))
            if stays:
                kept[count + rank - 1] = word
            count += _from_lane(rank, WARP - 1)
        jit.syncwarp()

        for at in range(-window, count + window + 1):
            word = kept[at - window - 1] if at > window else EOS
            place = base + ((at - window - 1) & mask) * width
            if word != EOS:
                for member in range(starts[word], starts[word + 1]):
                    for d in range(lane, width, WARP):
                        moved = ring[place + d] - ring[place + half + d]
                        jit.atomic_add(inputs, members[member] + d, moved * input_damping[member])
            word = kept[at + window] if at + window < count else EOS
            place = base + ((at + window) & mask) * width
            if word != EOS:
                for d in range(lane, width, WARP):
                    total = 0.0
                    for member in range(starts[word], starts[word + 1]):
                        total += inputs[members[member] + d]
                    total /= np.float32(starts[word + 1] - starts[word])
                    ring[place + d] = total
                    ring[place + half + d] = total

            centre = kept[at] if at >= 0 and at < count else EOS
            stream = _random_bits(np.uint32(CHUNK + window + at), seed)
            radius = 1 + np.int32(stream % np.uint32(window)) if centre != EOS else 0
            first, last = at, at
            while first > max(at - radius, 0) and kept[first - 1] != EOS:
                first -= 1
            while last < min(at + radius, count - 1) and kept[last + 1] != EOS:
                last += 1
            if last > first:
                origin, lowest, size = base, first, last - first
                if cbow:
                    origin, lowest, size = mean, 0, 1
                    for d in range(lane, width, WARP):
                        total = 0.0
                        for near in range(first, last + 1):
                            total += ring[base + (near & mask) * width + d] if near != at else 0.0
                        total /= np.float32(last - first)
                        ring[mean + d] = total
                        ring[mean + half + d] = total
                rows = 1 + negatives if negatives > 0 else np.int32(path_starts[centre + 1] - path_starts[centre])
                for group in range(0, rows, GROUP):
                    k, row, sign = group + lane, centre, 0.0
                    if lane < GROUP and k < rows:
                        if negatives == 0:
                            step = paths[path_starts[centre] + k]
                            row, sign = step >> 1, np.float32((step & 1) * 2 - 1)
                        elif k == 0:
                            sign = 1.0
                        else:
                            entry = np.int32((np.int64(_random_bits(np.uint32(2 * k), stream)) * keep.size) >> 32)
                            coin = np.int32(_random_bits(np.uint32(2 * k + 1), stream) >> np.uint32(8))
                            row = entry if coin < alias[2 * entry] else alias[2 * entry + 1]
                            sign = 0.0 if row == centre else -1.0
                    loss += _learn_group(
                        ring,
                        origin,
                        lowest,
                        size,
                        1 if cbow else at,
                        mask,
                        width,
                        outputs,
                        errors,
                        np.int64(row) * width,
                        sign,
                        output_damping[row],
                        rates[chunk],
                    )
                predictions += size
                if cbow:
                    for d in range(lane, width, WARP):
                        change = ring[mean + d] - ring[mean + half + d]
                        for near in range(first, last + 1):
                            ring[base + (near & mask) * width + d] += change if near != at else 0.0
        loss = warp_sum(loss)
        if lane == 0:
            jit.atomic_add(totals, 0, np.float64(loss))
            jit.atomic_add(totals, 1, np.float64(predictions))


class Gpu(Runner):
    """A text too large for the GPU stays on the host and streams through."""

    def __init__(self, corpus: Corpus, config: EmbeddingConfig, seed: int) -> None:
        if config.loss == "softmax":
            raise SettingsError("`loss='softmax'` runs only on the CPU. Take ns or hs, or `device='cpu'`.")
        self.corpus, self.weights = corpus, Weights(corpus, config, seed, threads=1)
        self.schedule = Schedule(corpus, CHUNK, config.epochs, config.lr, seed)
        self.mask = (1 << (2 * config.window).bit_length()) - 1
        ring = 2 * (self.mask + 2) * self.weights.tables.width
        most = WARPS_PER_MULTIPROCESSOR * cupy.cuda.Device().attributes["MultiProcessorCount"]
        useful = min(len(corpus.ids) // TOKENS_PER_WARP, self.weights.words // WORDS_PER_WARP)
        self.warps = max(min(most, useful, 2**28 // ring), 1)
        self.ring = cupy.zeros(self.warps * ring, np.float32)
        self.arrays: list[Array] = []

    def start(self) -> None:
        """Copies the tables' arrays, which are their first eight fields, to the GPU."""
        self.arrays = [cupy.asarray(array) for array in (*self.weights.tables[:8], *self._damping())]

    def _damping(self) -> list[np.ndarray]:
        """Weights for changes to each input member and each output row, which fall as more warps hold it at once."""
        tables = self.weights.tables
        _, inputs, outputs = row_usage(tables, self.corpus.counts, self.weights.config.noise_power)
        inputs = inputs[tables.members // tables.width] * (2 * tables.window + 1)
        return [(CROWD / np.maximum(self.warps * held, CROWD)).astype(np.float32) for held in (inputs, outputs)]

    @cached_property
    def text(self) -> tuple[Array, Array]:
        """The whole chunks, and the last one, padded with line ends."""
        ids, whole = self.corpus.ids, len(self.corpus.ids) // CHUNK * CHUNK
        last = np.pad(ids[whole:], (0, CHUNK + whole - len(ids)), constant_values=EOS)
        chunks = (ids[:whole] if whole else last).reshape(-1, CHUNK)
        fits = chunks.nbytes < TEXT_SHARE * cupy.cuda.Device().mem_info[0]
        return cupy.asarray(chunks) if fits else chunks, cupy.asarray(last)

    def _chunks_at(self, starts: np.ndarray) -> Array:
        chunks, last = self.text
        chosen = cupy.asarray(chunks[np.minimum(starts // CHUNK, len(chunks) - 1)])
        for place in np.flatnonzero(starts + CHUNK > len(self.corpus.ids)).tolist():
            chosen[place] = last
        return chosen.ravel()

    def run(self, plan: Plan, turns: range, pause: Callable[[], bool], report: Callable[[int], None]) -> Totals:
        tables, totals, chunks = self.weights.tables, cupy.zeros(2), 0
        numbers = tables.width, tables.window, tables.negatives, tables.cbow
        for turn in turns[:: self.warps * CHUNKS_PER_LAUNCH]:
            some = slice(turn, min(turn + self.warps * CHUNKS_PER_LAUNCH, turns.stop))
            ids = self._chunks_at(plan.starts[some])
            rates, seeds = cupy.asarray(plan.rates[some]), cupy.asarray(plan.seeds[some].astype(np.uint32))
            cupy.cuda.get_current_stream().synchronize()  # the host stays only one launch ahead
            arguments = *self.arrays, *numbers, ids, rates, seeds, self.ring, self.mask, totals
            _train((self.warps,), (WARP,), arguments, shared_mem=2 * tables.window * GROUP * 4)
            chunks += len(rates)
            report(turn)
            if pause():
                break
        loss, predictions = totals.get().tolist()
        return Totals(loss, int(predictions), chunks)

    def collect(self) -> None:
        for array, on_device in zip(self.weights.tables[:2], self.arrays):
            on_device.get(out=array)
