"""Runs each page's `sh` and `python` examples, in order, on a little of the bundled corpus; and finds stale text."""

import importlib.util
import re
import runpy
import shlex
from pathlib import Path

import pytest

import w2vrnn
from w2vrnn.text import tales, tasks

ROOT = Path(__file__).parents[1]
ALL_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in ALL_PAGES if re.search("```(sh|python)", page.read_text("utf-8"))]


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
    missing = set()
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "sh":
            for line in code.splitlines():
                assert cli(*shlex.split(line, comments=True)[1:]).stdout
            continue
        imported = re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE)
        if absent := {name for name in imported if not importlib.util.find_spec(name)}:
            missing |= absent
        else:
            exec(code, {})
            assert capsys.readouterr().out
    if missing:
        pytest.skip(f"an example needs {', '.join(missing)}")


def test_the_command_reference_is_current():
    writer = runpy.run_path(str(ROOT / "docs/write_commands.py"))
    assert writer["PAGE"].read_text("utf-8") == writer["page"](), "Run `make docs`."
    assert writer["TEXT_PAGE"].read_text("utf-8") == writer["text_page"](), "Run `make docs`."


def test_the_api_page_names_every_function():
    text = (ROOT / "docs/python.md").read_text("utf-8")
    assert [name for name in w2vrnn.__all__ if not re.search(rf"[`.]{name}\b", text)] == []


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_and_named_sources_exist(page):
    text = page.read_text("utf-8")
    for name, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = (page.parent / name if name else page).read_text("utf-8")
        assert not heading or heading in [each.lower().replace(" ", "-") for each in re.findall("#+ (.*)", target)]
    for name in re.findall(r"[\w/]+/\w+\.py\b", text):
        assert (ROOT / name).exists() or (ROOT / "w2vrnn" / name).exists(), name
