import json

import pytest
from click.testing import CliRunner
from hypothesis import settings

from w2vrnn.cli.main import main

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
