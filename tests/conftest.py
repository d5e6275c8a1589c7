import itertools
import json
import signal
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
