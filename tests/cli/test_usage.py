"""Help, completion and suggestions."""

import pytest
from click.shell_completion import ShellComplete

from w2vrnn.cli.main import main


@pytest.mark.parametrize("name", main.commands)
def test_help_opens_with_an_example(cli, name):
    assert cli(name, "--help").stdout.split("\n")[2].startswith(f"  Example: w2vrnn {name}")


def completions(line):
    *words, last = line.split(" ")
    found = ShellComplete(main, {}, "w2vrnn", "_W2VRNN_COMPLETE").get_completions(words, last)
    return [item.value if item.type == "plain" else item.type for item in found]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("train-e", ["train-embeddings"]),
        ("plot a", ["attention"]),
        ("train-lm --ce", ["--cell"]),
        ("train-lm --cell g", ["gru"]),
        ("train-lm --dataset wiki", ["wikitext-2", "wiki17m"]),
        ("train-lm my", ["file"]),
        ("train-lm --init-from ", ["file"]),
        ("sample -m mod", ["file"]),
        ("export -o ", ["file"]),
    ],
)
def test_completion(line, expected):
    assert completions(line) == expected


def test_a_mistyped_command_or_option_suggests_the_right_one(cli):
    assert "'perplexity'" in cli("preplexity", code=2).stderr
    assert "--temperature" in cli("sample", "--temprature", 1, code=2).stderr


def test_a_missing_model_lists_those_that_are_there(cli):
    cli("train-ngram", "-", input="a b")
    assert "ngram.safetensors" in cli("sample", code=1).stderr


def test_a_flag_means_the_same_in_every_command():
    kinds = {}
    for command in [*main.commands.values(), *main.commands["plot"].commands.values()]:
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert flags >= {"--json", "--quiet"} or command.name in ("demo", "plot")
        assert ("--output" in flags) == ("--overwrite" in flags)
        for parameter in command.params:
            for flag in parameter.opts if parameter.param_type_name == "option" else ():
                assert kinds.setdefault(flag, (parameter.name, parameter.is_flag)) == (
                    parameter.name,
                    parameter.is_flag,
                )
