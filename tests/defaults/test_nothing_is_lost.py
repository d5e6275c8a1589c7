"""No command destroys its input, another run's work, or its own."""

import errno
import os
import signal
import subprocess
from pathlib import Path

import pytest

import w2vrnn
from w2vrnn import progress
from w2vrnn.errors import W2vrnnError

SAVED = Path(__file__).parents[1] / "saved/format-1"
TINY = "--hidden 4 --dim 4 --max-steps 3"
TRAINERS = [
    "build-vocab c.txt",
    "train-embeddings c.txt --epochs 1",
    "train-ngram c.txt",
    f"train-lm c.txt {TINY}",
    f"train-classifier t.csv {TINY}",
    f"train-seq2seq c.txt other.txt {TINY}",
]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, limits or signals")


@pytest.fixture(autouse=True)
def inputs(empty_folder, write):
    for name in "c.txt", "other.txt":
        write(name, ["the king sings", "the queen sings"] * 3)
    for name in "t.csv", "other.csv":
        write(name, ["text,label", *["the king,a", "the queen,b"] * 3])
    write("words.txt", ["the 3", "king 2", "queen 2", "sings 1"])
    write("v.vec", ["the 1 0 0 0", "king 0 1 0 0", "queen 0 0 1 0", "sings 0 0 0 1"])
    for kind in "lm", "embeddings", "ngram":
        Path(kind).write_bytes((SAVED / f"{kind}.safetensors").read_bytes())


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        *(f"{line} -o {line.split()[1]}" for line in TRAINERS),
        f"{TRAINERS[5]} -o other.txt",
        f"{TRAINERS[3]} --test other.txt -o other.txt",
        f"{TRAINERS[3]} --valid other.txt -o ./other.txt",
        f"{TRAINERS[3]} --vocab words.txt -o words.txt",
        f"{TRAINERS[3]} --embeddings v.vec -o v.vec",
        f"{TRAINERS[4]} --test other.csv -o other.csv",
        "train-classifier t.csv --max-steps 2 --init-from lm -o lm",
        "train-embeddings c.txt --init-from lm -o lm",
        "train-embeddings c.txt --init-from v.vec -o v.vec",
        "train-ngram *.txt -o other.txt",
        "export -m embeddings -o embeddings",
        "export -m ngram --format arpa -o ngram",
        "export -m lm --format torch -o lm",
    ],
)
def test_an_output_is_never_an_input(cli, line):
    before = contents()
    messages = cli(*line.split(), "--overwrite", code=1).stderr
    assert "is an input" in messages
    assert "Tokeniser" not in messages
    assert contents() == before


@posix
def test_nor_through_links_folders_iterators_or_standard_input(cli, process):
    Path("folder").mkdir()
    Path("folder/soft.txt").symlink_to("../c.txt")
    os.link("c.txt", "hard.txt")
    before = contents()
    for corpus, output in ("c.txt", "folder/soft.txt"), ("folder", "c.txt"), ("hard.txt", "c.txt"):
        assert "is an input" in cli("train-ngram", corpus, "-o", output, "--overwrite", code=1).stderr
    with open("c.txt", encoding="utf-8") as file:
        for corpus in Path().glob("c.*"), file:
            with pytest.raises(W2vrnnError, match="is an input"):
                w2vrnn.build_vocab(corpus, "c.txt", overwrite=True)
        assert "is an input" in process("build-vocab", "-", "-o", "c.txt", "--overwrite", stdin=file).communicate()[1]
    assert contents() == before


def test_an_open_model_is_not_exported_onto_its_file():
    before = contents()
    with pytest.raises(W2vrnnError, match="an input of this command"):
        w2vrnn.export(w2vrnn.load_vectors("embeddings"), "embeddings", overwrite=True)
    assert contents() == before


def test_outputs_whose_long_names_start_alike_have_their_own_locks():
    def second_run(name, total, unit, done):
        with progress.listening(progress.Task):
            w2vrnn.build_vocab("c.txt", "m" * 80 + "2", overwrite=True)
        return progress.Task(name, total, unit, done)

    with progress.listening(second_run):
        w2vrnn.build_vocab("c.txt", "m" * 80 + "1")
    assert len(list(Path().glob("mmm*"))) == 2


def test_a_model_is_continued_in_place_and_a_folder_may_hold_its_own_outputs(cli):
    Path("folder").mkdir()
    Path("c.txt").rename("folder/c.txt")
    for _ in range(2):
        cli("build-vocab", "folder", "-o", "folder/vocab.txt")
        cli("train-embeddings", "folder", "--init-from", "embeddings", "-o", "embeddings", "--epochs", 1)
        cli("train-lm", "folder", "--init-from", "lm", "-o", "lm", "--max-steps", 1, "--overwrite")
    assert w2vrnn.info("lm")["settings"]["init_from"] == "lm"


@pytest.mark.parametrize("line", TRAINERS)
def test_a_second_run_with_the_same_output_is_refused(cli, line):
    refusals = []

    def second_run(name, total, unit, done):
        with progress.listening(progress.Task):
            refusals.append(cli(*line.split(), "-o", "m", code=1).stderr)
        return progress.Task(name, total, unit, done)

    with progress.listening(second_run):
        w2vrnn.build_vocab("c.txt", "m")
    assert "Another run is writing m" in refusals[0]
    cli(*line.split(), "-o", "m")
    assert not list(Path().glob(".*"))


@posix
def test_a_killed_run_leaves_no_lock(cli, process):
    first = process("train-lm", "c.txt", "--epochs", 10**8, "-o", "m")
    next(line for line in first.stderr if line.startswith("Epoch"))
    assert "Another run" in cli("train-ngram", "c.txt", "-o", "m", code=1).stderr
    first.send_signal(signal.SIGKILL)
    first.wait()
    cli("train-ngram", "c.txt", "-o", "m")
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("line", TRAINERS)
def test_finished_work_is_kept_if_it_cannot_take_its_name(cli, monkeypatch, line):
    def sticky(source, target, replace=os.replace):
        if Path(target).name == "m.out":
            raise PermissionError(errno.EPERM, "Operation not permitted")
        replace(source, target)

    cli(*line.split(), "-o", "expected")
    Path("m.out").write_text("another user's")
    monkeypatch.setattr(os, "replace", sticky)
    assert "kept as m.new.out" in cli(*line.split(), "-o", "m.out", code=1).stderr
    assert sorted(path.name for path in Path().glob("m.*")) == ["m.new.out", "m.out"]
    assert Path("m.out").read_text() == "another user's"
    assert Path("m.new.out").stat().st_size == pytest.approx(Path("expected").stat().st_size, abs=100)


def test_finished_work_is_kept_elsewhere_if_its_disk_is_full(cli, monkeypatch):
    def full(source, target, replace=os.replace):
        if Path(target).parent.name == "models":
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    Path("temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", os.path.abspath("temporary"))
    monkeypatch.setattr(os, "replace", full)
    kept = cli("train-ngram", "c.txt", code=1).stderr.split("kept as ")[1].strip().removesuffix(".")
    assert w2vrnn.info(kept)["kind"] == "ngram"


@posix
def test_a_checkpoint_that_cannot_be_written_does_not_end_the_run(cli, process):
    command = "train-lm c.txt --hidden 64 --max-steps 20".split()  # noqa: SIM905
    cli(*command, "-o", "fits")
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [{2 * Path('fits').stat().st_size}] * 2)"
    run = process(*command, "-o", "m", "--checkpoint-every", "0.000001s", before=limit)
    assert run.communicate()[1].count("Warning: Cannot write m.checkpoint") == 1
    assert (run.returncode, w2vrnn.info("m")["kind"]) == (0, "lm")


@posix
@pytest.mark.parametrize("line", [TRAINERS[1], TRAINERS[3]])
@pytest.mark.parametrize("stream", ["closed pipe", "read-only", "closed"])
def test_progress_that_cannot_be_shown_never_ends_a_run(process, line, stream):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, open(os.devnull) as read_only:
        options = {
            "closed pipe": {"stdout": pipe, "stderr": subprocess.STDOUT},
            "read-only": {"stderr": read_only},
            "closed": {"preexec_fn": lambda: os.close(2)},
        }
        assert process(*line.split(), "-o", "m", **options[stream]).wait() == 0
    assert w2vrnn.info("m")["vocabulary"] >= 4


def test_repeated_text_columns_are_joined(cli, write):
    write("news.csv", ["1,Storm warning,Rain is due", "2,Late goal,The cup is won"])
    cli("build-vocab", "news.csv", "--text-column", 2, "--text-column", 3, "-o", "v")
    assert {"Storm", "Rain", "goal", "won"} < set(Path("v").read_text().split())
    scores = w2vrnn.score("ngram", "news.csv", text_column=["2", "3"])
    assert [line.text for line in scores] == ["Storm warning Rain is due", "Late goal The cup is won"]


@pytest.mark.parametrize(
    "line",
    [
        "score c.txt -m lm -m ngram",
        "similar king -m embeddings -m v.vec",
        "perplexity c.txt -m lm --mix ngram --mix lm",
        "train-ngram c.txt -o a -o b",
        "train-ngram c.txt --vocab words.txt --vocab lm",
        "train-classifier t.csv --label-column text --label-column label",
        "sample -m lm --skip king --skip queen",
        "info lm -m ngram",
    ],
)
def test_no_repeated_option_drops_a_value(cli, line):
    assert "Error" in cli(*line.split(), code=2).stderr


def test_repeated_test_files_all_count(cli_json):
    report = cli_json(*TRAINERS[4].split(), "--test", "t.csv", "--test", "other.csv")["test"]
    assert sum(score["examples"] for score in report["classes"].values()) == 12


def test_text_that_spilt_into_unnamed_columns_is_whole(cli, write):
    rows = ["ham,See you at six,,,", "spam,Win a prize, call now, today,", "ham,On my way,,,", "ham,Fine,thanks,,"]
    write("sms.csv", ["v1,v2,,,", *rows])
    texts = [line.text for line in w2vrnn.score("ngram", "sms.csv", text_column="v2")]
    assert texts == ["See you at six", "Win a prize, call now, today", "On my way", "Fine,thanks"]
    write("shifted.csv", ["text,label,,", "fine,a,,", "well, so so,b,", "bad,b,,"])
    assert "line 3" in cli("train-classifier", "shifted.csv", code=1).stderr
