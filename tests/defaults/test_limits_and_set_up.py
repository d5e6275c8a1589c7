"""Long lines, open pipes, time limits, containers, and what the help promises."""

import configparser
import itertools
import os
import re
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import w2vrnn
from w2vrnn import progress
from w2vrnn.compute import memory, threads
from w2vrnn.compute.threads import available_cores
from w2vrnn.errors import W2vrnnError
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.nn.training import Trainer
from w2vrnn.storage import model_file

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests/saved/format-1"


def test_the_declared_numba_can_compile_bfloat16_and_has_bounds():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg", "utf-8")
    required = config["options"]["install_requires"]
    for name, least in ("numba", 62), ("llvmlite", 45):  # the first with LLVM 20
        assert int(re.search(rf"{name}>=0\.(\d+)[\d.]*,<", required)[1]) >= least


def test_quotas_and_physical_cores_count_and_threads_never_outnumber_cpus(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda only_physical_cores: 3 if only_physical_cores else 6)
    monkeypatch.setattr(threads, "available_cores", available_cores.__wrapped__)
    counts = [w2vrnn.load_lm(SAVED / "lm.safetensors", threads=asked).ops.threads for asked in (None, 5, 64)]
    assert counts == [3, 5, 6]


@pytest.mark.skipif(os.name != "posix", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("group", "limit"), [("0::/jobs/7", "jobs/memory.max"), ("4:memory:/docker/7", "memory/memory.limit_in_bytes")]
)
def test_a_containers_memory_limit_counts(monkeypatch, write, group, limit):
    for name, value in ("jobs/7/memory.max", "max"), (limit, 50_000_000):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write(name, [value])
    monkeypatch.setattr(memory, "OWN_GROUPS", Path(write("own", ["1:cpu:/", group])))
    monkeypatch.setattr(memory, "GROUPS", Path())
    with pytest.raises(W2vrnnError, match="GB of memory"):
        w2vrnn.train_lm(["a b c"], hidden=2000, max_steps=1)


def test_each_cpu_has_its_own_compiled_code():
    program = "from w2vrnn.compute.cpu import jit; print(jit.cache_folder())"
    cpus = [{"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features} for features in ("", "+avx2", "")]
    folders = [subprocess.check_output([sys.executable, "-c", program], env=os.environ | cpu) for cpu in cpus]
    assert folders[0] == folders[2] != folders[1]


def test_bpe_learns_from_unspaced_text_and_says_what_size_it_needs(process, write):
    syllables = [chr(0xAC00 + n) for n in np.random.default_rng(0).integers(300, size=70_000)]
    write("c.txt", ["".join(syllables)])
    assert process("build-vocab", "c.txt", "--tokenizer", "bpe", "--max-vocab", 400).wait() == 0
    message = process("build-vocab", "c.txt", "--tokenizer", "bpe", "--max-vocab", 100, "-q").communicate()[1]
    needed = re.fullmatch(r"Error: [^.]*--max-vocab must be at least (\d+)\.\n", message)[1]
    assert w2vrnn.build_vocab("c.txt", tokenizer="bpe", max_vocab=int(needed)).coverage == 1


@pytest.mark.parametrize("kind", ["embeddings", "classifier", "classifier-bow", "seq2seq"])
def test_a_very_long_line_takes_little_memory(cli, write, kind):
    command = (
        {"embeddings": "embed", "seq2seq": "translate"}.get(kind, "classify"),
        "c.txt",
        "-m",
        SAVED / f"{kind}.safetensors",
    )
    write("c.txt", ["the king"])
    cli(*command)  # compiles
    write("c.txt", ["the king sings 노래 " * {"embeddings": 80_000, "classifier-bow": 200_000}.get(kind, 600_000)])
    tracemalloc.start()
    result = cli(*command, code=1 if kind == "seq2seq" else 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (20e6 if kind == "embeddings" else 200e6)
    assert "c.txt, line 1" in result.stderr if kind == "seq2seq" else result.stdout.count("\n") == 1


def test_the_last_validation_fits_into_the_time_limit(monkeypatch, sentences):
    """On this clock a step takes 0.1 s, and validating the whole text would take 45."""
    now, step, losses = [0.0], Trainer.step, RecurrentModel.stream_losses

    def timed_step(*arguments):
        now[0] += 0.1
        step(*arguments)

    def timed_losses(*arguments):
        for places, some in losses(*arguments):
            now[0] += len(places) / 1000
            yield places, some

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    monkeypatch.setattr(Trainer, "step", timed_step)
    monkeypatch.setattr(RecurrentModel, "stream_losses", timed_losses)
    result = w2vrnn.train_lm(sentences(3000), valid=sentences(5000, seed=1), time_limit="30s", epochs=99, hidden=8)
    assert 24 < result.seconds <= 30
    assert result.model.details["history"][-1]["step"] > 120


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("score -m ngram", ["a", "b"]),
        ("classify -m classifier", ["a", "b"]),
        ("embed -m embeddings", ["", "the"]),
        ("score -m ngram", ['{"text": "the king"}', '{"text": "a"}']),
        ("translate --text-column text -m seq2seq", ["id,text\n1,the king", '2,"the\nqueen"']),
    ],
)
def test_a_line_on_an_open_pipe_is_answered_at_once(process, command, lines):
    *words, kind = command.split()
    running = process(*words, SAVED / f"{kind}.safetensors", "-")
    with ThreadPoolExecutor(1) as reader:
        try:
            for line in lines:
                running.stdin.write(line + "\n")
                running.stdin.flush()
                assert reader.submit(running.stdout.readline).result(timeout=60).endswith("\n")
        finally:
            running.kill()


def test_a_line_that_is_too_long_is_named_by_its_own_number(cli, write, sentences):
    long = "the king " * 300
    write("c.txt", ["the king sings " * 5] * 19_999 + [long])
    assert "c.txt, line 20000:" in cli("translate", "c.txt", "-m", SAVED / "seq2seq.safetensors", code=1).stderr
    lines = sentences(1600, vocabulary=30)
    files = write("a.txt", ["", *lines]), write("b.txt", ["", *lines[:1498], long, *lines[1499:]])
    assert "b.txt, line 1500:" in cli("train-seq2seq", *files, code=1).stderr
    write("t.tsv", ["source\ttarget", *(f"{line}\t{line}" for line in lines[:1498]), f"{long}\tx"])
    assert "t.tsv, line 1500:" in cli("train-seq2seq", "t.tsv", code=1).stderr


def test_a_report_on_many_labels_holds_only_the_cells_that_count(cli_json, write, sentences):
    write("t.txt", [f"__label__{n % 600} {line}" for n, line in enumerate(sentences(3000))])
    report = cli_json("train-classifier", "t.txt", "--arch", "bow", "--max-steps", 1)["valid"]
    assert report["confusion"] is None
    counts = [cell["examples"] for cell in report["confusion_cells"]]
    assert (min(counts), sum(counts)) == (1, 150)


def test_a_plot_holds_long_words_whole_and_is_valid_svg():
    from matplotlib.image import imread

    words = ["a" * 150, "escape\x1b[0m", "<&>", "b" * 150]
    vectors = w2vrnn.WordVectors(words, np.float32([[1, 0], [0, 1], [1, 1], [-1, 0]]))
    for name in "map.svg", "map.png":
        w2vrnn.plot_words(vectors, name)
    assert ElementTree.parse("map.svg").getroot().tag.endswith("svg")
    picture = imread("map.png")
    assert picture[:, :3].min() == picture[:, -3:].min() == 1  # nothing runs over an edge


def test_kiwi_writes_with_the_corpus_spacing_and_shows_progress():
    lines = [f"우리는 {n}인 식탁에서 밥을 먹을수 있다." for n in range(2, 2000)]
    reports = []

    class Noting(progress.Task):
        def advance(self, amount, **figures):
            reports.append(self.name)

    with progress.listening(Noting):
        w2vrnn.train_ngram(lines, "m", tokenizer="kiwi", order=2)
    assert w2vrnn.sample("m", prompt=lines[0], length=0) == lines[0]
    assert reports.count("Reading") > 2


@pytest.mark.parametrize(
    "command", ["build-vocab", "train-embeddings", "train-lm", "train-classifier", "train-seq2seq"]
)
def test_the_help_gives_the_defaults_that_a_command_has(cli, write, command):
    shown = " ".join(cli(command, "--help").stdout.split())
    folds = "lowercase" in re.search(r"Fold case\. \[default: (.*?)\]", shown)[1]
    most = re.search(r"this many tokens\. \[default: (all|[\d,]+);", shown)[1].replace(",", "")
    words = ["Q" + "".join(letters) for letters in itertools.product("abcdefghijklmnop", repeat=4)][:52_000]
    lines = [" ".join([*words[at : at + 10], *["the"] * 30]) for at in range(0, len(words), 10)]
    write("c.txt", lines)
    write("t.tsv", ["text\tlabel", *(f"{line}\t{n % 2}" for n, line in enumerate(lines))])
    tiny = ["--hidden", 2, "--dim", 2, "--max-steps", 1]
    arguments = {
        "build-vocab": ["c.txt"],
        "train-embeddings": ["c.txt", "--epochs", 1, "--dim", 2, "--subwords", "none"],
        "train-lm": ["c.txt", "--valid", write("v.txt", lines[:1]), "--embeddings", "none", *tiny],
        "train-classifier": ["t.tsv", "--valid", write("v.tsv", ["text\tlabel", "the\t0"]), *tiny],
        "train-seq2seq": ["c.txt", "c.txt", "--valid", write("v.txt", lines[:1]), "--valid", "v.txt", *tiny],
    }
    cli(command, *arguments[command], "--min-count", 1, "--tokenizer", "word", "-o", "m")
    found = Path("m").read_text().split()[2::2] if command == "build-vocab" else stored_words("m")
    assert ("qaaaa" in found, len(found)) == (folds, 52_001 if most == "all" else int(most))


def stored_words(path):
    words = model_file.load(path).tensors()["words"].tobytes().decode().split()
    return [word for word in words if word not in ("<eos>", "<unk>")]
