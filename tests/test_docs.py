"""Runs each page's `sh` and `python` examples, in order, on a little of the bundled corpus."""

import importlib.util
import re
import shlex
from pathlib import Path

import pytest

from w2vrnn.text import tales, tasks

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if re.search("```(sh|python)", page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, cli, capsys):
    lines = tales.split("tales-en.toml", "train")
    texts = {
        "my": lines[:1500],
        "held-out": lines[-40:],
        "valid": lines[-80:-40],
        "hypotheses": ["1 the king", "1 king the"],
    }
    for name, text in texts.items():
        Path(f"{name}.txt").write_text("\n".join(text), "utf-8")
    for name, some in ("reviews", lines[:300]), ("test", lines[-40:]):
        Path(f"{name}.tsv").write_text(
            "review\tstars\n" + "".join(f"{line}\t{line.count(',')}\n" for line in some), "utf-8"
        )
    for role, size in ("train", 600), ("test", 20):
        for side, text in zip(("source", "target"), zip(*tasks.split("dates", role)[:size])):
            Path(f"{role}.{side}").write_text("\n".join(text), "utf-8")
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "sh":
            for line in code.splitlines():
                assert cli(*shlex.split(line, comments=True)[1:]).stdout
        elif all(map(importlib.util.find_spec, re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE))):
            exec(code, {})
            assert capsys.readouterr().out
