"""Every option is a named, typed and documented parameter, with the command line's default."""

import configparser
import inspect
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest

import w2vrnn
from w2vrnn.cli.flags import as_flags
from w2vrnn.cli.main import main

FUNCTIONS = [each for each in (getattr(w2vrnn, name) for name in w2vrnn.__all__) if inspect.isfunction(each)]
COMMANDS = {
    **{name: [name.replace("-", "_")] for name in main.commands if hasattr(w2vrnn, name.replace("-", "_"))},
    "sample": ["stream_samples"],
    "score": ["rescore", "filter_lines"],
    **{f"plot {name}": [f"plot_{name}"] for name in main.commands["plot"].commands},
}
ONLY_ON_THE_COMMAND_LINE = {"as_json", "quiet", "interactive", "nbest", "best", "reference"}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_help_names_every_keyword(function):
    for name, parameter in inspect.signature(function).parameters.items():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        assert parameter.annotation is not parameter.empty
        if parameter.kind == parameter.KEYWORD_ONLY:
            assert any(form in function.__doc__ for form in (f"`{name}`", f"\n{name}: ", f"\n{name} (")), name


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_is_a_keyword_with_the_same_default(name):
    command = main
    for word in name.split():
        command = command.commands[word]
    signatures = [inspect.signature(getattr(w2vrnn, function)).parameters for function in COMMANDS[name]]
    parameters = {key: each for signature in signatures for key, each in signature.items()}
    with command.make_context(name, [], resilient_parsing=True) as context:
        given = context.params
    options = {each.name: each for each in command.params if isinstance(each, click.Option)}
    keywords = {key for key, each in parameters.items() if each.kind == each.KEYWORD_ONLY}
    assert keywords <= options.keys()
    for key in options.keys() - ONLY_ON_THE_COMMAND_LINE - {"model", "output", "max_perplexity"}:
        if (name, key) != ("predict", "top"):  # there it is the argument of a context's method
            assert parameters[key].default == given[key], key


def test_a_misspelt_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="hiden"):
        w2vrnn.train_lm(["a b"], hiden=8)


def test_mypy_knows_every_option():
    pytest.importorskip("mypy")
    calls = [
        'w2vrnn.train_lm("my.txt", hidden=8, time_limit="5m").model.save("m")',
        'w2vrnn.train_lm("my.txt", hiden=8)',
        'w2vrnn.sample("m", temperature="hot")',
        'w2vrnn.load("m", threads=2).similar("king")',
    ]
    Path("program.py").write_text("\n".join(["import w2vrnn", *calls]), "utf-8")
    settings = ["[mypy]", f"mypy_path = {Path(w2vrnn.__file__).parents[1]}", "follow_imports = silent"]
    settings += ["[mypy-numba.*,llvmlite.*,cupy.*,numpy.*,click.*]", "follow_imports = skip"]
    Path("mypy.ini").write_text("\n".join(settings), "utf-8")
    report = subprocess.run([sys.executable, "-m", "mypy", "program.py"], capture_output=True, text=True).stdout
    errors = [line for line in report.splitlines() if ": error: " in line]
    assert [line.split(":")[1] for line in errors] == ["3", "4"], report
    assert 'did you mean "hidden"' in errors[0]


def test_python_names_a_setting_and_the_command_line_a_flag(cli, write):
    with pytest.raises(w2vrnn.SettingsError, match="`max_vocab` must be at least 1"):
        w2vrnn.train_lm(["a b"], max_vocab=0)
    assert "--max-vocab must be at least 1" in cli("train-lm", write("t", ["a b"]), "--max-vocab", 0, code=2).output


def test_each_form_of_setting_is_spelled_as_its_flag():
    message = "`output` `model` `loss='ns'` `subsample=0` `resume=True` `lowercase=False` `nvidia-smi` `other`"
    assert as_flags(message, main) == "-o -m --loss ns --subsample 0 --resume --keep-case `nvidia-smi` `other`"


def test_numpy_scalars_serve_as_settings_and_model_classes_can_be_inspected():
    rows = [{"review": f"the word {n}", "stars": n % 2} for n in range(20)]
    model = w2vrnn.train_classifier(rows, two_way=np.False_, label_column=np.int64(2), max_steps=1).model
    assert (model.labels, model.network.config.two_way) == (["0", "1"], False)
    assert "translate" in dict(inspect.getmembers(w2vrnn.Seq2seq))


def test_every_package_is_installed():
    root, listed = Path(__file__).parents[1], configparser.ConfigParser()
    listed.read(root / "setup.cfg", "utf-8")
    found = {".".join(path.parent.relative_to(root).parts) for path in root.glob("w2vrnn/**/__init__.py")}
    assert found == set(listed["options"]["packages"].split()) - {"w2vrnn.corpora"}
