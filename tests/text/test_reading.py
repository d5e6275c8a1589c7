"""Files as people save them give the same tokens as clean ones, or a message that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import textwrap
import zipfile
from pathlib import Path

import pytest

import w2vrnn
from w2vrnn.errors import W2vrnnError
from w2vrnn.text import tales
from w2vrnn.text.reading import files, paragraphs, sources
from w2vrnn.text.settings import ReadSettings

CLEAN = "나 는\n나 도\n"


def read(data, name="c.txt", **options):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return "".join(sources.read(name, ReadSettings(**options)))


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", CLEAN)
    return buffer.getvalue()


@pytest.mark.parametrize("block", [5, files.BLOCK])
@pytest.mark.parametrize(
    ("data", "name"),
    [
        ("\ufeff나 는\r\n나 도\r\n", "c.txt"),
        ("나 는\r\n나 도\r\n".encode("utf-16"), "c.txt"),
        ("\ufeff나 는\n나 도".encode("utf-16-be"), "c.txt"),
        ("나 는\r나 도\r", "c.txt"),
        ("나 는\r\n\ufeff나 도", "c.txt"),
        (gzip.compress(CLEAN.encode(), mtime=0), "c.txt.gz"),
        (bz2.compress(CLEAN.encode()), "c.txt.bz2"),
        (lzma.compress(CLEAN.encode()), "c.txt.xz"),
    ],
    ids=range(8),
)
def test_every_form_reads_as_the_clean_file(monkeypatch, block, data, name):
    monkeypatch.setattr(files, "BLOCK", block)
    assert read(data, name) == CLEAN


def test_cp949_is_named_with_its_line_and_then_read():
    data = b"one\r\ntwo\r\n" + bytes.fromhex("C7 D1 B1 B9 BE EE")
    with pytest.raises(W2vrnnError, match=r"c\.txt, line 3.*encoding='cp949'"):
        read(data)
    assert read(data, encoding="cp949") == "one\ntwo\n한국어\n"


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (gzip.compress(CLEAN.encode() * 99, mtime=0)[:-12], "c.gz", "truncated"),
        (zipped(), "c.docx", "zip archive"),
        (b"%PDF-1.7\n", "c.txt", "PDF"),
        (CLEAN.encode("utf-16-le"), "c.txt", "UTF-16 without"),
        ("plain".encode("utf-16-be"), "c.txt", "UTF-16 without"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "c.txt", "Git LFS"),
        (b'[\n  {\n    "id": 1\n  }\n]', "c.json", "one JSON document"),
    ],
    ids=range(7),
)
def test_files_that_are_not_text_are_named_for_what_they_are(data, name, cause):
    with pytest.raises(W2vrnnError, match=cause):
        read(data, name)


def test_a_folder_gives_its_text_files_in_order_and_reports_the_rest(caplog):
    for name, data in {
        "b.txt": b"b",
        "a/z.txt": b"a",
        ".git/HEAD": b"ref",
        ".DS_Store": b"\0",
        "c.png": b"\x89PNG\0",
    }.items():
        Path("folder", name).parent.mkdir(exist_ok=True, parents=True)
        Path("folder", name).write_bytes(data)
    w2vrnn.build_vocab(["x"], "folder/models/vocab.txt")
    w2vrnn.train_embeddings(["x y"], "folder/e.safetensors")
    w2vrnn.export("folder/e.safetensors", "folder/vectors.txt", "glove")
    w2vrnn.export(w2vrnn.train_ngram(["x y"]), "folder/x.arpa", "arpa")
    assert "".join(sources.read("folder", ReadSettings())) == "a\nb\n"
    assert ".DS_Store, .git, c.png, e.safetensors, models" in caplog.text


TEXTS = ['good, "very" good', "two lines", "", "좋다"]
TABLES = {
    "plain.csv": 'id,Text,label\n1,"good, ""very"" good",1\n2,"two\nlines",0\n3,,1\n4,좋다,0\n',
    "excel.csv": '\ufeffReviews;;\r\n;;\r\nID;TEXT;Label\r\n1;"good, ""very"" good";1\r\n'
    ';;\r\n2;"two\r\nlines";0\r\n3;;1\r\n4;좋다;0',
    "nsmc.txt": 'id\ttext\tlabel\n1\tgood, "very" good\t1\n2\ttwo lines\t0\n3\t\t1\n4\t좋다\t0\n',
    "excel.tsv": 'id\ttext\n1\t"good, ""very"" good"\n2\t"two\nlines"\n3\t\n4\t좋다\n',
    "rows.jsonl": "".join(json.dumps({"id": 1, "text": text or None}) + "\n" for text in TEXTS),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_gives_one_column_or_lists_them(name):
    for options in {}, {"text_column": "text"}:
        assert read(TABLES[name], name, **options).split("\n")[:-1] == TEXTS
    with pytest.raises(W2vrnnError, match=r"(?i)id, text"):
        read(TABLES[name], name, text_column="review")


def test_stray_quotes_in_tsv_swallow_no_rows():
    assert read('id\ttext\n1\t"open\n2\tplain\n3\tclose"\n', text_column="text") == '"open\nplain\nclose"\n'


@pytest.mark.parametrize(("text", "line"), [('a,text\n1,fine\n2,"open\n3,x\n', 3), ("a,text\n1,one, two\n", 2)])
def test_an_ambiguous_csv_row_is_refused_with_its_line(text, line):
    with pytest.raises(W2vrnnError, match=f"line {line}"):
        read(text, "t.csv", text_column="text")


def test_a_table_is_recognised_whatever_its_name():
    assert read("1,good film,1\n2,bad,0\n3,so so,1\n") == "good film\nbad\nso so\n"
    assert read('id,text (raw)\n1,"a\nb\nc"\n2,"d\ne\nf"\n3,g\n') == "a b c\nd e f\ng\n"


def test_a_quoted_empty_text_is_a_row_and_a_repeated_header_is_not():
    assert read('text\na\n""\n\nb\n', "t.csv", text_column="text") == "a\n\nb\n"
    assert read("id,text\n1,a\nid,text\n2,b\n", "t.csv", text_column="text") == "a\nb\n"


def test_a_table_without_a_header_takes_a_number_and_prose_is_no_table():
    assert read("1\tfirst\n0\tsecond\n", text_column="2") == "first\nsecond\n"
    for prose in "Well, yes\nOh, no\n", "\tIndented one\n\tIndented two\n", "trailing\t\ntabs\t\n":
        assert read(prose) == prose


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_paragraphs_join_wrapped_lines(size):
    text = "\n one\ntwo \n three\n \n\nfour  five\n\n"
    blocks = (text[at : at + size] for at in range(0, len(text), size))
    assert "".join(paragraphs.unwrapped(blocks)) == "one two three\nfour  five\n"


def test_file_names_in_a_list_are_not_mistaken_for_text():
    Path("a.txt").write_text("x")
    with pytest.raises(W2vrnnError, match=r"pathlib\.Path"):
        w2vrnn.build_vocab(["a.txt"])
    assert w2vrnn.build_vocab([Path("a.txt"), "y y", ["new york"]]).vocabulary.words[2:] == ["y", "x", "new_york"]


def test_hard_wrapped_text_is_joined_and_other_text_is_not():
    lines = tales.split("tales-en.toml", "train")[:400]
    stories = [" ".join(lines[at : at + 8]) for at in range(0, 400, 8)]
    Path("book").mkdir()
    for name, some in ("a", stories[:25]), ("b", stories[25:]):
        Path("book", name).write_text("\n\n".join(textwrap.fill(story, 70, break_on_hyphens=False) for story in some))

    def line_ends(corpus, **options):
        return w2vrnn.build_vocab(corpus, **options).vocabulary.counts[0]

    assert line_ends("book") == 50
    assert line_ends("book", unit="line") == line_ends("book", tokenizer="space") > 200
    Path("lines.txt").write_text("".join(line + "\n" * (1 + (n % 8 == 0)) for n, line in enumerate(lines)))
    assert line_ends([Path("book"), Path("lines.txt")]) == line_ends([Path("lines.txt"), Path("book")]) == 450
    rows = Path("book/a").read_text().splitlines()
    Path("t.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    assert line_ends(rows) == line_ends("t.jsonl", text_column="text") == len(rows) - 24
    Path("notes").mkdir()
    for number, story in enumerate(stories):
        Path(f"notes/{number}.txt").write_text(textwrap.fill(story, 70, break_on_hyphens=False))
    assert line_ends("notes") == 50
    model = w2vrnn.train_ngram("book")
    assert w2vrnn.perplexity(model, "lines.txt").tokens == w2vrnn.perplexity(model, "book").tokens + 350


def test_a_corpus_may_be_iterable_by_index_alone():
    class Lines:
        def __getitem__(self, number):
            return ["a b", "a"][number]

    assert w2vrnn.build_vocab(Lines()).tokens == 3
