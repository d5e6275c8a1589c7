"""Each kind of real input, through every command that it applies to."""

import bz2
import gzip
import lzma
import re
import unicodedata
from pathlib import Path

import pytest

from w2vrnn.storage import model_file, tensor_file

SAVED = Path(__file__).parents[1] / "saved/format-1"
TEXT = "the king sings\n왕 노래 the queen\nthe queen sings 노래\n"
LABELLED = "text,label\nthe king,왕\n왕 노래,왕\nthe queen,b\n"
TINY = "--hidden 4 --dim 4 --max-steps 3"
TRAINERS = {
    "train-embeddings": "train-embeddings {} --threads 1 --epochs 2",
    "train-lm": f"train-lm {{}} {TINY}",
    "train-classifier": f"train-classifier {{}} {TINY}",
    "train-seq2seq": f"train-seq2seq {{}} clean.txt {TINY}",
}
WRITERS = TRAINERS | {"build-vocab": "build-vocab {}", "train-ngram": "train-ngram {}"}
READERS = {
    "embed": "embed {} -m embeddings",
    "perplexity": "perplexity {} -m lm",
    "score": "score {} -m ngram",
    "classify": "classify {} -m classifier",
    "translate": "translate {} -m seq2seq",
}
OTHERS = {
    "train-lm --valid": f"train-lm clean.txt --valid {{}} {TINY}",
    "translate --reference": "translate clean.txt --reference {} -m seq2seq",
}
QUERIES = [
    "analogy king the queen -m embeddings",
    "similar king -m embeddings",
    "similarity king queen -m embeddings",
    "odd-one-out king queen the -m embeddings",
    "eval-embeddings --pairs clean.txt -m embeddings",
    "plot words -m embeddings",
    "export -o out -m embeddings",
    "sample -m lm",
    "predict -m lm",
    "plot attention king -m seq2seq",
    *(line.format("clean.txt") for line in READERS.values()),
]
FORMS = {
    "windows.txt": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "notepad-unicode.txt": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old-mac.txt": lambda text: text.replace("\n", "\r").encode(),
    "unfinished.txt": lambda text: text.rstrip("\n").encode(),
    "decomposed.txt": lambda text: unicodedata.normalize("NFD", text).encode(),
    "c.txt.gz": lambda text: gzip.compress(text.encode()),
    "c.txt.bz2": lambda text: bz2.compress(text.encode()),
    "c.txt.xz": lambda text: lzma.compress(text.encode()),
}
BAD_FILES = {
    "cp949.txt": (TEXT.encode("cp949"), "cp949.txt, line 2.*--encoding cp949"),
    "cut.gz": (gzip.compress(TEXT.encode() * 50)[:-12], "truncated"),
    "c.docx": (b"PK\x03\x04...", "zip archive"),
    "c.pdf": (b"%PDF-1.7\n", "PDF"),
    "no-bom.txt": (TEXT.encode("utf-16-le"), "UTF-16 without"),
    "pointer.txt": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
}


@pytest.fixture
def run(cli):
    """Runs a command line, and returns what it wrote: its tensors, its file, or else its output."""
    Path("clean.txt").write_text(TEXT, "utf-8")

    def run(line, *more, **options):
        words = line.split()
        if "-m" in words and not Path(words[-1]).exists():
            words[-1] = SAVED / f"{words[-1]}.safetensors"
        result = cli(*words, *more, *(["-o", "out", "--overwrite"] if words[0] in WRITERS else []), **options)
        if result.exit_code:
            return result.stderr
        if tensor_file.is_tensor_file("out"):
            return {name: array.tobytes() for name, array in model_file.load("out").tensors().items()}
        return Path("out").read_bytes() if Path("out").exists() else result.stdout

    return run


def each(*groups):
    commands = {name: line for group in groups for name, line in group.items()}
    return pytest.mark.parametrize("line", commands.values(), ids=list(commands))


def text_for(line):
    return LABELLED if line.startswith("train-classifier") else TEXT


@each(WRITERS, READERS, OTHERS)
def test_every_form_of_a_file_gives_the_clean_result(run, line):
    text = text_for(line)
    Path("c.txt").write_text(text, "utf-8")
    expected = run(line.format("c.txt"))
    for name, form in FORMS.items():
        Path(name).write_bytes(form(text))
        assert run(line.format(name)) == expected, name
    assert run(line.format("-"), input=text) == expected
    Path("clean.txt").write_text(TEXT, "utf-8-sig")  # a mark overrides --encoding
    Path("c.txt").write_text(text, "cp949")
    assert run(line.format("c.txt"), "--encoding", "cp949") == expected


@each(WRITERS, READERS, OTHERS)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(run, line):
    for name, (data, cause) in BAD_FILES.items():
        Path(name).write_bytes(data)
        assert re.search(cause, run(line.format(name), code=1)), name
    assert "no file" in run(line.format("absent.txt"), code=1)
    assert not Path("out").exists()


@each({name: line for name, line in (WRITERS | READERS).items() if not name.endswith(("classifier", "seq2seq"))})
def test_folders_patterns_and_tables_give_their_text(run, line):
    expected, (first, *rest) = run(line.format("clean.txt")), TEXT.splitlines()
    Path("folder/.git").mkdir(parents=True)
    for name, text in ("a.txt", first), ("b.txt", "\n".join(rest)), (".DS_Store", "\0"), (".git/HEAD", "ref"):
        Path("folder", name).write_text(text, "utf-8")
    Path("t.tsv").write_text("id\tdocument\n" + "".join(f"7\t{each}\n" for each in TEXT.splitlines()), "utf-8")
    for source in "folder", "folder/*.txt", "t.tsv --text-column document", "t.tsv":
        assert run(line.format(source)) == expected, source
    Path("two.tsv").write_text(
        "question\treply\n" + "".join(f"{each}\t{each}\n" for each in TEXT.splitlines()), "utf-8"
    )
    assert "question, reply" in run(line.format("two.tsv"), code=1)


@each(WRITERS)
def test_an_empty_file_or_an_unwritable_output_is_refused(run, cli, line):
    Path("empty.txt").touch()
    assert re.search("empty|0 lines|no examples", run(line.format("empty.txt"), code=1))
    assert "Cannot write" in cli(*line.format("absent.txt").split(), "-o", "clean.txt/model", code=1).stderr


@each(TRAINERS)
def test_bad_settings_and_divergence_keep_the_earlier_model(run, line):
    Path("c.txt").write_text(text_for(line), "utf-8")
    line = line.format("c.txt")
    run(line)
    earlier = Path("out").read_bytes()
    assert "Lower --lr" in run(line, "--lr", "1e30", "--epochs", 50, code=1)
    for option, value in ("--lr", "nan"), ("--dim", 0), ("--dim", 10**6), ("--threads", 0), ("--encoding", "klingon"):
        assert option in run(line, option, value, code=2)
    assert "no checkpoint" in run(line, "--resume", code=1)
    assert Path("out").read_bytes() == earlier
    assert sorted(path.name for path in Path().iterdir()) == ["c.txt", "clean.txt", "out"]


@each(TRAINERS)
def test_a_model_too_large_for_memory_is_refused(run, line, monkeypatch):
    Path("c.txt").write_text(text_for(line), "utf-8")
    monkeypatch.setattr("w2vrnn.compute.memory.installed_memory", lambda: 100_000)
    assert "GB of memory" in run(line.format("c.txt"), "--dim", 9000, code=1)


@each(TRAINERS)
def test_a_stopped_run_resumes_only_as_it_began(run, stop_after, line):
    Path("c.txt").write_text(text := text_for(line), "utf-8")
    line = line.format("c.txt") + (" --epochs 9" if "embeddings" in line else " --max-steps 40")
    expected = run(line)
    with stop_after("Training vectors" if "embeddings" in line else "Training", 2):
        assert "--resume" in run(line, code=130)
    assert "seed was 1 and is now 2" in run(line, "--resume", "--seed", 2, code=2)
    Path("c.txt").write_text(text.replace("the king", "king the"), "utf-8")
    assert "checksum" in run(line, "--resume", code=2)
    Path("c.txt").write_text(text, "utf-8")
    assert run(line, "--resume") == expected


@pytest.mark.parametrize("line", QUERIES)
def test_a_wrong_model_file_is_told_apart(run, line):
    command, kind = line.rsplit(" ", 1)
    file = model_file.load(SAVED / f"{kind}.safetensors")
    Path("cut").write_bytes(file.path.read_bytes()[:-9])
    model_file.save("newer", file.kind, file.metadata | {"format_version": 99}, file.tensors())
    for name, cause in (
        ("cut", "truncated"),
        ("newer", "Upgrade"),
        ("sequences", "kind 'sequences'"),
        ("x", "There is no"),
    ):
        assert cause in run(f"{command} {name}", code=1)


@pytest.mark.parametrize(
    "line", ["similar {} -m embeddings", "predict {} -m lm", "sample --seed 1 --prompt {} -m ngram"]
)
def test_both_spellings_of_a_query_are_one_word(run, line):
    assert run(line.format(unicodedata.normalize("NFD", "노래"))) == run(line.format("노래"))


def test_query_words_are_taken_literally(cli):
    Path("v").write_text("? 1 0\n* 1 1\n~요 0 1\n", "utf-8")
    assert cli("analogy", "?", "*", "~요", "-m", "v", "--json").stdout == "[]\n"
    assert cli("similarity", "?", "~요", "-m", "v").stdout == "0.0000\n"


def test_a_text_with_too_many_different_tokens_is_refused(cli, monkeypatch):
    monkeypatch.setattr("w2vrnn.text.corpus.MAX_VOCABULARY", 5)
    assert "5 different tokens" in cli("build-vocab", "-", input="a b c d e f", code=1).stderr
