"""Every key that release 0.1 printed with --json is still printed, and the manual lists every key."""

import json
import re
from pathlib import Path

import pytest

from w2vrnn.text import tales

TESTS = Path(__file__).parents[1]
RELEASED = json.loads((TESTS / "saved/format-1/json-keys.json").read_text("utf-8"))
"""Commands, in an order in which they can run, with the keys that they printed. A dot goes one level down."""
NAMED_BY_THE_DATA = "valid.classes", "test.classes", "train.classes", "analogies.sections"


def keys(value, parent=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, parent)}
    if not isinstance(value, dict):
        return set()
    names = {name: "*" if parent.rstrip(".") in NAMED_BY_THE_DATA else name for name in value}
    return {key for name, shown in names.items() for key in (parent + shown, *keys(value[name], f"{parent}{shown}."))}


def write_inputs():
    lines = tales.split("tales-en.toml", "train")[:200]
    files = {
        "text": lines,
        "other": ["the king sings", "a queen rides"],
        "labelled": [f"__label__{n % 2} {line}" for n, line in enumerate(lines)],
        "nbest": ["1 the king", "1 king the"],
        "questions": [": royal", "man king woman queen"],
        "pairs": ["king queen 3", "the a 2", "the king 1"],
    }
    for name, text in files.items():
        Path(f"{name}.txt").write_text("\n".join(text), "utf-8")


def test_no_key_is_lost_or_missing_from_the_manual(cli):
    pytest.importorskip("matplotlib")
    write_inputs()
    manual = set(
        re.findall(r"\w+", " ".join(re.findall("`(.*?)`", (TESTS.parent / "docs/json.md").read_text("utf-8"))))
    )
    for command, released in RELEASED.items():
        printed = keys(list(map(json.loads, cli(*command.split(), "--json").stdout.splitlines())))
        assert set(released.split()) <= printed, command
        options = {key for key in printed if key.startswith(("settings.", "config."))}
        assert {key.split(".")[-1] for key in printed - options} - {"*"} <= manual, command
