"""What only real processes show: imports, the compile cache, signals, pipes and locales."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from w2vrnn.storage import model_file

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def start(*arguments, python=(), **environment):
    command = [sys.executable, *python, "-m", "w2vrnn", *arguments]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, env=os.environ | environment, encoding="utf-8", **pipes)


def finish(process, input=None, code=0):
    output, messages = process.communicate(input, timeout=300)
    assert process.returncode == code, messages
    assert "Traceback" not in messages
    return output, messages


def tensors(path):
    return {name: array.tobytes() for name, array in model_file.load(path).tensors().items()}


def test_help_needs_no_numpy_and_queries_no_numba():
    assert "numpy" not in finish(start("train-lm", "--help", python=["-X", "importtime"]))[1]
    Path("v").write_text("a 1 0\nb 1 1\n")
    output, imports = finish(start("similar", "a", "-m", "v", python=["-X", "importtime"]))
    assert output == "b  0.7071\n"
    assert "numba" not in imports


def test_the_demo_runs_and_a_second_process_compiles_nothing(cli):
    output = cli("demo").stdout
    assert "synthetic" in output
    assert all(f"\n{word} " in output for word in ("queen", "seoul", "wrote"))
    assert float(output.split("\nPerplexity ")[1].split()[0]) < 2.5
    for command in ["train-lm", "--max-steps", "2"], ["train-embeddings", "--epochs", "1"], ["sample"]:
        assert "Compiling" not in finish(start(*command))[1]


def test_it_runs_with_a_racing_damaged_or_unwritable_cache():
    Path("c.txt").write_text("a b a")
    runs = [start("build-vocab", "c.txt", "-o", f"v{n}", W2VRNN_CACHE="cache") for n in range(2)]
    assert any("Compiling" in messages for _, messages in list(map(finish, runs)))
    for path in Path("cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:40])
    for cache, compiles in ("cache", True), ("cache", False), ("c.txt/cache", True):
        assert ("Compiling" in finish(start("build-vocab", "c.txt", "-o", "v", W2VRNN_CACHE=cache))[1]) == compiles
        assert Path("v").read_text() == "</s> 1\na 2\nb 1\n"
    assert not list(Path(model_file.__file__).parent.rglob("*.nb?"))  # so an install may be read-only


@pytest.mark.parametrize("encoding", ["ascii", "cp949"])
def test_pipes_are_utf8_in_any_locale(encoding):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": encoding}
    finish(start("train-embeddings", "-", **locale), "a é😀\n" * 50)
    assert finish(start("similar", "a", **locale))[0].startswith("é😀")
    assert finish(start("similar", "é😀", **locale))[0].startswith("a")


@pytest.mark.parametrize(
    "command", [["train-lm", "--max-steps", "5"], ["train-embeddings", "--epochs", "1", "--threads", "1"]], ids=str
)
def test_weights_do_not_depend_on_the_hash_seed(command):
    for seed in "12":
        finish(start(*command, "-o", seed, PYTHONHASHSEED=seed))
    assert tensors("1") == tensors("2")


@posix
@pytest.mark.parametrize(
    ("command", "number"), [("train-lm", signal.SIGTERM), ("train-embeddings", signal.SIGINT), ("train-lm", 1)]
)
def test_a_signal_leaves_a_checkpoint(command, number):
    inherited = signal.signal(number, signal.SIG_DFL)  # nohup would hand down an ignored SIGHUP
    process = start(command, "-", "--epochs", "10000000", "-o", "m")
    signal.signal(number, inherited)
    process.stdin.write("a b c d e f\n" * 100)
    process.stdin.close()
    process.stdin = None
    next(line for line in process.stderr if line.startswith("Epoch"))
    process.send_signal(number)
    assert "--resume" in finish(process, code=128 + number)[1]
    assert [path.name for path in Path().iterdir()] == ["m.checkpoint"]


@posix
def test_a_closed_pipe_ends_quietly(cli):
    cli("train-lm", "-", "--max-steps", 1, input="a b c")
    process = start("sample", "--length", "10000000", "-q")
    assert process.stdout.read(10)
    process.stdout.close()
    assert process.stderr.read() == ""
    assert process.wait() == 0


@posix
def test_a_run_killed_while_saving_resumes_to_the_same_weights(process):
    Path("c.txt").write_text("a b c d e f\nb a d\n" * 200)
    command = ["train-lm", "c.txt", "--hidden", "64", "--max-steps", "40", "--threads", "1"]
    finish(start(*command, "-o", "unbroken"))
    dying = """
import itertools, os, signal
renames, replace = itertools.count(), os.replace
def replace_or_die(draft, target):
    if str(target) == "m.checkpoint" and next(renames) == 20:
        os.kill(os.getpid(), signal.SIGKILL)
    replace(draft, target)
os.replace = replace_or_die
"""
    finish(process(*command, "-o", "m", "--checkpoint-every", "0.000001s", before=dying), code=-signal.SIGKILL)
    assert list(Path().glob(".m.checkpoint*"))
    assert "Resuming at step" in finish(start(*command, "-o", "m", "--resume"))[1]
    assert tensors("m") == tensors("unbroken")


@posix
def test_a_signal_while_reading_leaves_no_file():
    finish(start("build-vocab", "-", "-o", "out/vocab", W2VRNN_CACHE="cache"), "a")
    process = start("train-embeddings", "-", "-o", "out/m", W2VRNN_CACHE="cache", TMPDIR=".")
    process.stdin.write("a b c d e f g h\n" * 800_000)
    process.send_signal(signal.SIGTERM)  # it takes Ctrl-C's path, and is not ignored in a background job
    assert finish(process, code=143)[1].endswith("Stopped.\n")
    assert {path.name for path in [*Path().iterdir(), *Path().glob("*/*")]} == {"out", "vocab", "cache", "kernels"}


def test_nothing_needs_posix_or_the_locales_encoding():
    program = """
import os, runpy, sys, warnings, w2vrnn.lm.training
for name in "sched_getaffinity", "sysconf", "fork", "getuid":
    vars(os).pop(name, None)
def no_links(*paths):
    raise OSError("this file system has no links")
os.link = no_links
warnings.filterwarnings("error", category=EncodingWarning, module="w2vrnn")
from w2vrnn.cli.main import main
for line in sys.argv[1:]:
    main(line.split(), standalone_mode=False)
"""
    Path("c.txt").write_text("왕 é b\n" * 9, "utf-8")
    lines = ["build-vocab c.txt"] * 2 + [
        "train-embeddings *.txt --vocab models/vocab.txt",
        "export -o v --format glove",
    ]
    lines += ["train-ngram c.txt", "export -o a --format arpa", "train-lm c.txt --max-steps 2", "score c.txt --mix a"]
    subprocess.run([sys.executable, "-X", "warn_default_encoding", "-c", program, *lines], check=True)
    assert Path("models/vocab.1.txt").read_bytes() == Path("models/vocab.txt").read_bytes()
