"""Training on several ranks, under a launcher that opens no network port."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.embeddings.word2vec.distributed import damping
from w2vrnn.storage import model_file

LAUNCHER = shutil.which("mpiexec.gforker", path=sysconfig.get_path("scripts"))
pytestmark = pytest.mark.skipif(not LAUNCHER, reason="needs the mpich wheel")
LM = "train-lm c.txt --hidden 16 --dim 8 --layers 2 --batch-size 5 --bptt 7 --noise-words 20 --dropout 0"
LM += " --threads 1 --precision float32"


def launch(*programs, python=("-m", "w2vrnn")):
    """Each program is a number of ranks and their command line."""
    command = [LAUNCHER]
    for ranks, line in programs:
        command += ["-n", str(ranks), sys.executable, *python, *line.split(), "--distributed", ":"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command[:-1], env=os.environ | {"UCX_TLS": "self,sm"}, encoding="utf-8", **pipes)


def finish(process, fails=False):
    try:
        output, messages = process.communicate(timeout=200)
    finally:
        process.kill()
    assert bool(process.returncode) == fails, messages
    assert "Traceback" not in messages
    return output, messages


def assert_same_weights(first, second, tolerance):
    for name, array in model_file.load(first).tensors().items():
        np.testing.assert_allclose(model_file.load(second).tensors()[name], array, atol=tolerance, rtol=0, err_msg=name)


@pytest.fixture(autouse=True)
def corpus(empty_folder):
    words = np.random.default_rng(0).zipf(1.4, (500, 8)) % 200
    Path("c.txt").write_text("".join(" ".join(f"w{n}" for n in line) + "\n" for line in words))


@pytest.mark.parametrize(("ranks", "options"), [(2, "--softmax auto"), (3, "--softmax sampled --no-tie --cell gru")])
def test_ranks_equal_one_process_with_the_same_batch(cli_json, ranks, options):
    line = f"{LM} {options} --max-steps 30"  # over many steps, rounding errors grow
    alone = cli_json(*line.split(), "-o", "alone")
    output, messages = finish(launch((ranks, f"{line} -o together --json")))
    together = json.loads(output)
    assert (together["ranks"], messages.count("Tokeniser")) == (ranks, 1)
    assert together["valid_perplexity"] == pytest.approx(alone["valid_perplexity"], rel=1e-5)
    assert_same_weights("alone", "together", 1e-4)


def test_word2vec_on_three_ranks_learns_as_one_process_does():
    alone = w2vrnn.train_embeddings(epochs=6, threads=1).details["history"][-1]["train_loss"]
    together = json.loads(finish(launch((3, "train-embeddings --epochs 6 -o m --json")))[0])
    assert together["history"][-1]["train_loss"] == pytest.approx(alone, rel=0.05)
    vectors = w2vrnn.load_vectors("m")
    assert vectors.analogy("king", "man", "woman")[0].word == "queen"
    assert vectors.analogy("paris", "france", "korea")[0].word == "seoul"


def test_damping_sums_small_changes_and_averages_complete_ones():
    assert damping(np.array([1, 8, 8]), np.array([1, 1e-6, 50])) == pytest.approx([1, 1, 1 / 8], rel=1e-4)


def test_a_rank_that_fails_or_differs_ends_the_job():
    Path("other.txt").write_text(Path("c.txt").read_text() + "w1 w2\n")
    for name, cause in ("absent.txt", "no file or folder absent.txt"), ("other.txt", "differs from rank 0: corpus"):
        _, messages = finish(launch((1, LM), (1, LM.replace("c.txt", name))), fails=True)
        assert "Rank 1 on" in messages
        assert cause in messages
    assert not list(Path("models").glob("[!.]*"))


SIGNALLED_AT_A_STEP = """
import os, signal
from mpi4py import MPI
from w2vrnn.cli.main import run
from w2vrnn.nn.training import Trainer
step = Trainer.step
def step_and_signal(trainer, done):
    step(trainer, done)
    if MPI.COMM_WORLD.rank == 1 and trainer.record.step == 25:
        os.kill(os.getpid(), signal.{})
Trainer.step = step_and_signal
run()
"""


@pytest.mark.parametrize("number", ["SIGKILL", "SIGTERM"])
def test_a_job_that_lost_a_rank_resumes_to_the_same_weights(number):
    line = f"{LM} --dropout 0.2 --epochs 3"
    finish(launch((2, f"{line} -o unbroken")))
    Path("signalled.py").write_text(SIGNALLED_AT_A_STEP.format(number))
    process = launch((2, f"{line} -o m --checkpoint-every 0.000001s"), python=["signalled.py"])
    _, messages = process.communicate(timeout=200)  # this launcher's exit code tells nothing of a killed rank
    assert not Path("m").exists()
    assert ("--resume" in messages) == (number == "SIGTERM")
    assert "Resuming at step" in finish(launch((2, f"{line} -o m --resume")))[1]
    assert_same_weights("unbroken", "m", 0)


def test_ranks_resume_the_vectors_of_one_process(stop_after):
    with stop_after("Training vectors", 25), pytest.raises(KeyboardInterrupt):
        w2vrnn.train_embeddings(output="m", epochs=6, subwords="2-3", loss="hs", threads=1)
    before = w2vrnn.info("m.checkpoint")["history"]
    finish(launch((2, "train-embeddings --epochs 6 --subwords 2-3 --loss hs -o m --resume")))
    history = w2vrnn.info("m")["history"]
    assert (len(history), history[: len(before)]) == (6, before)
    assert max(entry["train_loss"] for entry in history[len(before) :]) < before[0]["train_loss"]


def test_a_time_limit_at_one_rank_holds_for_all():
    finish(launch((1, f"{LM} --max-steps 9 -o m"), (1, f"{LM} --max-steps 9 -o m --time-limit 1h")))
    assert w2vrnn.info("m")["history"][-1]["step"] == 9


def test_ranks_refuse_standard_input():
    assert "standard input" in finish(launch((2, "train-lm -")), fails=True)[1]
