import itertools
import json
import os
import random
import signal
import subprocess
import sys
from unittest import mock

import pytest
from click.testing import CliRunner
from hypothesis import settings

from w2vrnn import progress
from w2vrnn.cli.main import main
from w2vrnn.compute.gpu import load_cupy
from w2vrnn.errors import W2vrnnError

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--bfloat16", action="store_true", help="let --precision auto take bfloat16, on any CPU")
    parser.addoption("--blas", action="store_true", help="give float32 products to NumPy's BLAS, as on Apple's CPUs")
    parser.addoption("--forbid-skips", action="store_true", help="fail any test that skips, unless it needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def one_machine(pytestconfig):
    """Whatever the host is, the defaults see two cores with eight CPUs, and float32."""
    with (
        mock.patch("w2vrnn.compute.cpu.host.GAINS_FROM_BFLOAT16", pytestconfig.getoption("--bfloat16")),
        mock.patch("w2vrnn.compute.cpu.host.GAINS_FROM_BLAS", pytestconfig.getoption("--blas")),
        mock.patch("w2vrnn.compute.threads.available_cores", lambda physical=True: 2 if physical else 8),
    ):
        yield


def _failed_if_skipped(node, report):
    if report.skipped and node.config.getoption("--forbid-skips") and not node.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"This may not be skipped here. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped(item, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped(collector, (yield))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Every test runs in its own folder, with its own data sets."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("W2VRNN_DATA", str(tmp_path / "data-sets"))


@pytest.fixture
def cli():
    """Runs a command in this process and checks its exit code."""

    def run(*arguments, code=0, input=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def cli_json(cli):
    return lambda *arguments, **options: json.loads(cli(*arguments, "--json", **options).stdout)


@pytest.fixture
def process():
    """Starts a command as a process with pipes. `before` is Python code that it runs first."""
    started = []

    def start(*arguments, before="", python=(), environment=None, **options):
        program = f"{before}\nfrom w2vrnn.cli.main import run_and_exit\nrun_and_exit()"
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, *python, "-c", program, *map(str, arguments)]
        started.append(
            subprocess.Popen(command, env=os.environ | (environment or {}), encoding="utf-8", **pipes | options)
        )
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.wait()


@pytest.fixture
def sentences():
    """Makes lines of random words, so that no line says anything about another."""

    def make(count, words=8, vocabulary=300, seed=0, letters="abcdefghijklmnopqrstuvwxyz"):
        rng = random.Random(0)
        known = ["".join(rng.choices(letters, k=5 if letters.isascii() else 3)) for _ in range(vocabulary)]
        rng = random.Random(seed)
        return [" ".join(rng.choices(known, k=words)) for _ in range(count)]

    return make


@pytest.fixture
def write():
    """Writes lines to a file, and returns its name."""

    def write_lines(name, lines):
        with open(name, "w", encoding="utf-8", newline="") as file:
            file.writelines(f"{line}\n" for line in lines)
        return name

    return write_lines


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            load_cupy()
        except W2vrnnError as error:
            pytest.skip(str(error))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def stop_after():
    """A context in which Ctrl-C arrives at the given report of the named task."""

    def context(name, reports):
        count = itertools.count(1)
        advance = progress.Task.advance

        def stopping(task, amount, **figures):
            advance(task, amount)
            if task.name == name and next(count) == reports:
                signal.raise_signal(signal.SIGINT)

        return mock.patch.object(progress.Task, "advance", stopping)

    return context


@pytest.fixture
def finite_differences():
    """Checks the gradients that the parameters hold against an objective's central differences."""

    def check(parameters, objective):
        found, values = parameters.gradients.copy(), parameters.values
        for parameter in parameters.named.values():
            for at in range(parameter.start, parameter.start + parameter.value.size):
                kept, sides = values[at], []
                for values[at] in kept + 1e-5, kept - 1e-5:
                    sides.append(objective())
                values[at] = kept
                assert found[at] == pytest.approx((sides[0] - sides[1]) / 2e-5, abs=1e-7), parameter.name

    return check
