"""Skip-gram and CBOW training: the weights, and the schedule of chunks over threads and epochs."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from w2vrnn import progress
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.memory import aligned_zeros, require_memory, round_up
from w2vrnn.compute.threads import run_parts, thread_count
from w2vrnn.embeddings import subwords
from w2vrnn.embeddings.settings import EmbeddingSettings
from w2vrnn.embeddings.word2vec import kernels, sampling, tables, update
from w2vrnn.errors import W2vrnnError
from w2vrnn.settings import CheckpointSettings, RunSettings
from w2vrnn.storage.checkpoints import Checkpoints
from w2vrnn.storage.model_file import ModelFile
from w2vrnn.text.corpus import Corpus
from w2vrnn.text.vocabulary import FIRST_WORD

CHUNK, CHUNK_WORK = 4096, 2e9  # tokens, and at most multiplications, in one call: short enough for Ctrl-C
TOKENS_PER_THREAD = 20_000
HOT_ROWS = 32_768  # copies, over all threads
UNMERGED_USES = 64  # of one hot row, over all threads: with more, their summed changes overshoot
REUSE = 4  # positions that a noise word serves
MOST_SOFTMAX_WORDS = 10_000
HOPELESS_NORM = 1e4

EpochPlan = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each chunk's start, rate and seed, in the order of their visits."""


class Word2Vec:
    """Chunks are visited in a new random order each epoch, which is worth two points of analogy accuracy."""

    def __init__(self, corpus: Corpus, settings: EmbeddingSettings, run: RunSettings, rate_factor: float = 1) -> None:
        self.corpus, self.settings, self.run = corpus, settings, run
        self.rate = min(settings.lr * rate_factor, 1e30)
        self.words = words = len(corpus.counts)
        if settings.loss == "softmax" and words > MOST_SOFTMAX_WORDS + FIRST_WORD:
            raise W2vrnnError(
                f"--loss softmax takes at most {MOST_SOFTMAX_WORDS:,} words. Set --max-vocab, or use --loss ns."
            )
        self.threads = min(thread_count(run.threads), max(len(corpus.ids) // TOKENS_PER_THREAD, 1))
        self.model = self._build()
        inputs, outputs = (flat.reshape(-1, self.model.width)[:, : settings.dim] for flat in self.model[:2])
        self.inputs = inputs[: words + len(self.hashes)]
        self.outputs = outputs[:words]
        rng = np.random.default_rng(run.seed)
        for start in range(0, len(self.inputs), 8192):
            block = self.inputs[start : start + 8192]
            block[:] = (2 * rng.random(block.shape, np.float32) - 1) / settings.dim

        longest_path = int(np.diff(self.model.path_starts).max(initial=0))
        self.most_rows = {"ns": 1 + settings.negatives, "hs": longest_path, "softmax": words}[settings.loss]
        self.chunk = int(
            min(max(CHUNK_WORK / (3 * self.most_rows * (settings.window + 1) * max(settings.dim, 64)), 64), CHUNK)
        )
        self.chunks = -(-len(corpus.ids) // self.chunk)
        self.done, self.loss, self.predictions = 0, 0.0, 0  # chunks in all, and sums over the current epoch
        self.history: list[dict[str, float]] = []

    def _build(self) -> tables.Model:
        settings, counts, words = self.settings, self.corpus.counts, self.words
        width = round_up(settings.dim, LANES)
        owners = np.arange(words)
        members = np.arange(words)
        self.hashes = np.zeros(0, np.uint32)
        if lengths := settings.ngram_lengths():
            self.hashes, users, rows = subwords.index_ngrams(self.corpus.codec.vocabulary.words[FIRST_WORD:], lengths)
            owners = np.concatenate([owners, users + FIRST_WORD])
            members = np.concatenate([members, rows + words])[np.argsort(owners, kind="stable")]
        require_memory(4 * width * (4 * words + 2 * len(self.hashes)), "This model", "Lower --dim, or set --max-vocab.")
        hot = min(HOT_ROWS // self.threads, words) if self.threads > 1 else 0
        # Larger steps overshoot sooner; but two copies can only double a change, which still settles.
        steps = self.rate / 0.025 * (settings.window + 1) / 6 if self.threads > 2 else 1
        unmerged = UNMERGED_USES / max(steps, 1)
        private = self.threads * (3 + 2 * hot)
        path_starts, paths = (
            tables.huffman_paths(counts) if settings.loss == "hs" else (np.zeros(1, np.int64), np.zeros(0, np.int32))
        )
        return tables.Model(
            inputs=aligned_zeros((words + len(self.hashes) + private) * width),
            outputs=aligned_zeros((words + private) * width),
            member_starts=np.concatenate([[0], np.bincount(owners).cumsum()]),
            members=members * width,
            keep=(tables.keep_chances(counts, settings.subsample) * 2**32).astype(np.int64),
            alias=tables.alias_table(tables.noise_chances(counts, settings.noise_power)),
            path_starts=path_starts,
            paths=paths,
            width=width,
            window=settings.window,
            negatives=settings.negatives if settings.loss == "ns" else 0,
            reuse=REUSE,
            cbow=settings.arch == "cbow",
            softmax=settings.loss == "softmax",
            hot=hot,
            merge_every=1 << max(int(unmerged / self.threads), 1).bit_length() - 1,
        )

    def workspace(self, part: int) -> kernels.Workspace:
        model, groups = self.model, -(-self.most_rows // sampling.GROUP)
        slots = 1 << (2 * model.window).bit_length()
        private_inputs, private = (
            (len(rows) + part * (3 + 2 * model.hot) + 1) * model.width for rows in (self.inputs, self.outputs)
        )
        members = model.members.copy()
        members[model.member_starts[: model.hot]] += private_inputs + model.width
        return kernels.Workspace(
            kept=aligned_zeros(self.chunk, np.int32),
            radii=aligned_zeros(self.chunk, np.int32),
            group_starts=aligned_zeros(self.chunk + 1, np.int64),
            rows=aligned_zeros((self.chunk * groups + update.GROUPS_AHEAD) * sampling.GROUP, np.int64),
            signs=aligned_zeros(self.chunk * groups * sampling.SIGNS),
            pool=aligned_zeros(sampling.POOL * (1 + model.negatives), np.int32),
            ring=aligned_zeros(2 * (slots + 1) * model.width),
            places=aligned_zeros(2 * model.window + 1, np.int64),
            errors=aligned_zeros(groups * 2 * model.window * sampling.SLOTS),
            members=members,
            private_inputs=private_inputs,
            private=private,
        )

    def epoch_plan(self, epoch: int) -> EpochPlan:
        rng = np.random.default_rng([self.run.seed, epoch])
        done = (epoch + np.arange(self.chunks) / self.chunks) / self.settings.epochs
        rates = (self.rate * np.maximum(1 - done, 1e-4)).astype(np.float32)
        return rng.permutation(self.chunks) * self.chunk, rates, rng.integers(2**64, size=self.chunks, dtype=np.uint64)

    def train_some(self, pause: Callable[[], bool], report: Callable[[int], None]) -> None:
        """Goes on until the epoch ends or `pause` says so. `report` is told how many of the epoch's chunks are done."""
        epoch, first = divmod(self.done, self.chunks)
        loss, predictions, chunks = self.train_chunks(self.epoch_plan(epoch), range(first, self.chunks), pause, report)
        self.loss += loss
        self.predictions += predictions
        self.done += chunks

    def train_chunks(
        self, plan: EpochPlan, turns: range, pause: Callable[[], bool], report: Callable[[int], None]
    ) -> tuple[float, int, int]:
        """Threads take the `turns` in order. Returns the summed loss, and the numbers of predictions and of chunks."""
        model, (starts, rates, seeds), remaining = self.model, plan, iter(turns)
        lock, aborted = threading.Lock(), threading.Event()

        def merge(space: kernels.Workspace) -> None:
            with lock:
                kernels.merge_hot_rows(model.inputs, space.private_inputs, model.hot, model.width)
                kernels.merge_hot_rows(model.outputs, space.private, model.hot, model.width)

        def work(part: int) -> tuple[float, int, int]:
            space, loss, predictions, chunks = self.workspace(part), 0.0, 0, 0
            merge(space)
            for turn in remaining:
                ids = self.corpus.ids[starts[turn] : starts[turn] + self.chunk]
                positions = sampling.sample_chunk(ids, model, space, seeds[turn])
                chunk_loss, count = kernels.train_chunk(model, space, positions, rates[turn])
                if part == 0 and chunks % 8 == 0:
                    report(turn)
                loss = loss + chunk_loss
                predictions = predictions + count
                chunks = chunks + 1
                if aborted.is_set() or pause() or math.isnan(loss):
                    break
            merge(space)
            return loss, predictions, chunks

        losses, predictions, chunks = zip(*run_parts(work, self.threads, aborted.set))
        return sum(losses), sum(predictions), sum(chunks)

    def start(self) -> None:
        """Called once the weights to start from are in place."""

    def train(self, checkpoints: Checkpoints | None = None) -> None:
        saver = checkpoints or Checkpoints(None, CheckpointSettings())
        epochs = self.settings.epochs
        words_in_chunk = self.corpus.words / self.chunks
        self.start()
        with (
            progress.deferred_stop() as stop,
            progress.task("Training vectors", epochs * self.corpus.words, "words", self.done * words_in_chunk) as task,
        ):

            def report(turn: int) -> None:
                figures = {"loss": self.history[-1]["train_loss"]} if self.history else {}
                task.advance((len(self.history) * self.chunks + turn) * words_in_chunk - task.done, **figures)

            while self.done < epochs * self.chunks:
                self.train_some(lambda: bool(stop) or saver.due or self._diverged(), report)
                if self._diverged() or not math.isfinite(self.loss):
                    raise self._divergence()
                if self.done % self.chunks == 0:
                    loss = self.loss / max(self.predictions, 1)
                    self.history.append({"epoch": len(self.history) + 1, "train_loss": loss})
                    self.loss, self.predictions = 0.0, 0
                    if checkpoints:
                        progress.log.info("Epoch %d of %d: loss %.4f", len(self.history), epochs, loss)
                if saver.wanted(stop):
                    self._collect_checked()
                    saver.write(self.position() | {"chunks": self.chunks}, self._weights(), stop)
        self._collect_checked()
        if not any(entry["train_loss"] for entry in self.history):
            raise W2vrnnError(
                "No two words ever shared a window, so nothing was learned. Windows stop at line ends; "
                "if lines hold several words, the text is too short for subsampling: pass --subsample 0."
            )

    def _diverged(self) -> bool:
        return not abs(self.inputs[FIRST_WORD, 0]) < HOPELESS_NORM

    def collect(self) -> None:
        """Brings `inputs` and `outputs` up to date, if training runs on another device."""

    def _collect_checked(self) -> None:
        self.collect()
        if not all(
            abs(float(extreme)) < HOPELESS_NORM for flat in self.model[:2] for extreme in (flat.min(), flat.max())
        ):
            raise self._divergence()

    def _divergence(self) -> W2vrnnError:
        return W2vrnnError(f"Training diverged. Lower --lr, which was {self.settings.lr:g}. No file was replaced.")

    def position(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("done", "loss", "predictions", "history")}

    def _weights(self) -> dict[str, np.ndarray]:
        return {"inputs": self.inputs, "outputs": self.outputs}

    def restore(self, checkpoint: ModelFile) -> None:
        for name, array in self._weights().items():
            array[:] = checkpoint.finite(name, array.shape)
        with checkpoint.reading():
            self.done = checkpoint.amount("done") * self.chunks // checkpoint.amount("chunks")  # a GPU's are shorter
            self.loss = checkpoint.amount("loss", float)
            self.predictions = checkpoint.amount("predictions")
            self.history = checkpoint.history("train_loss")
        if self.done // self.chunks != len(self.history):
            raise checkpoint.damaged("its progress makes no sense")
        progress.log.info("Resuming in epoch %d.", len(self.history) + 1)

    def word_vectors(self) -> np.ndarray:
        """Each id's vector: the mean of its own row and its n-grams'."""
        if not len(self.hashes):
            return self.inputs[: self.words].copy()
        means = np.empty((self.words, self.model.width), np.float32)
        kernels.compose(self.model, means)
        return means[:, : self.settings.dim]
