"""Files as people have them are read without flags. Where there is a real choice, the user is asked."""

import codecs
import csv
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.errors import W2vrnnError

SAVED = Path(__file__).parents[1] / "saved/format-1"
NGRAM = SAVED / "ngram.safetensors"
TINY = {"hidden": 4, "dim": 4, "max_steps": 1}
THINGS = ["film", "plot", "music", "ending", "cast", "script", "story", "pace", "set", "title", "song", "scene"]
ROWS = [(f"the {thing} was really {word}", label) for thing in THINGS for word, label in (("fine", 1), ("poor", 0))]
TEXTS = [text for text, _ in ROWS]


def words_of(corpus, **options):
    vocabulary = w2vrnn.build_vocab(corpus, **options).vocabulary
    return dict(zip(vocabulary.words, vocabulary.counts.tolist()))


def assert_holds_the_rows(name):
    assert words_of(name) == words_of(TEXTS)
    if not name.endswith(".train"):  # only a classifier knows that a line's first word is a label
        assert [line.text for line in w2vrnn.score(NGRAM, name)] == TEXTS
    result = w2vrnn.train_classifier(name, test=[ROWS[0]], arch="bow", max_steps=60)
    assert (len(result.model.labels), result.model.details["training"]["examples"]) == (2, len(ROWS))
    answers = [answer.label for answer in w2vrnn.classify(result.model, TEXTS)]
    assert list(w2vrnn.classify(result.model, name)) == list(w2vrnn.classify(result.model, TEXTS))
    assert answers == answers[:2] * len(THINGS) != answers[:1] * len(ROWS)


@pytest.mark.parametrize(
    ("name", "header", "form"),
    [
        ("a.csv", "Sentence,Emotion", "{text},{mood}"),
        ("a.csv", "v1,v2,,,", "{mood},{text},,,"),
        ("a.txt", None, "{text}\t{label}"),
        ("a.train", None, "{label} {text}"),
        ("a.txt", "id\tdocument\tlabel", "{n}\t{text}\t{label}"),
        ("a.txt", None, "{text};{mood}"),
        ("a.csv", ",0,1", "{n},{text},{label}"),
        ("a.csv", "Survey 2026,,,\n,,,\nwhen,who,opinion,stars", "2026-01-0{day},user{n},{text},{label}"),
        ("a.csv", '"What did\nyou think?",verdict', "{text},{mood}"),
        ("a.tsv", 'number\t"review\n(raw)"\tverdict', "{n}\t{text}\t{mood}"),
        ("a.csv", "text,glad", "{text},{mood}"),
        ("a.csv", "Sentence,Emotion,,,,fear,5468", "{text},{mood},,,,,"),
        ("a.csv", "Timestamp,Rate it (0-1),Tell us why.", "2026/01/0{day} 10:{n:02},{label},{text}"),
        ("a.csv", "words,verdict,part", "{text},{mood},{part}"),
        ("a.jsonl", None, '{{"url": "http://x/{n}", "body": "{text}", "tags": ["a"], "stars": {label}}}'),
    ],
)
def test_the_one_column_of_prose_and_the_one_of_labels_are_taken(write, name, header, form):
    rows = [
        form.format(
            n=n, text=text, label=label, mood=("sad", "glad")[label], day=1 + n % 3, part=("train", "test")[n > 9]
        )
        for n, (text, label) in enumerate(ROWS)
    ]
    assert_holds_the_rows(write(name, [header, *rows] if header else rows))


def test_the_choice_is_noted_and_a_short_test_file_is_read_alike(cli, write):
    write("train.csv", ["v1,v2", *(f"{label},{text}" for text, label in sorted(ROWS, key=lambda row: row[1]))])
    write("test.csv", ["v1,v2", "1,fine"])
    result = cli("train-classifier", "train.csv", "--test", "test.csv", "--arch", "bow", "--json")
    assert "column v2 as the text and column v1 as the label" in result.stderr
    assert json.loads(result.stdout)["test_accuracy"] == 1


def test_a_header_with_a_line_break_is_named_with_a_space(write):
    write("t.csv", ['"first\nanswer","second\nanswer"', *(f"{text},so it goes" for text in TEXTS)])
    assert words_of("t.csv", text_column="First answer") == words_of(TEXTS)


@pytest.mark.parametrize("command", ["train-classifier", "train-lm", "train-seq2seq"])
@pytest.mark.parametrize("header", ["first,second,score", None])
def test_two_columns_of_prose_are_a_question(cli, write, command, header):
    rows = [f"{text},{other},{n % 5}.5" for n, (text, other) in enumerate(zip(TEXTS, reversed(TEXTS)))]
    message = cli(command, write("t.csv", [header, *rows] if header else rows), code=1).stderr
    assert re.search("--(text|source)-column", message)
    assert "first, second, score" in message if header else "2 ('the scene was really poor')" in message


@pytest.mark.parametrize(
    ("header", "form"),
    [("Target,Tweet,Stance", "topic{n},{text},{label}"), ("question,sentence,label", "is {text}?,{text},{label}")],
)
def test_a_usual_name_does_not_settle_a_real_choice(cli, write, header, form):
    rows = [form.format(n=n % 3, text=text, label=label) for n, (text, label) in enumerate(ROWS)]
    assert "not clear which" in cli("train-classifier", write("t.csv", [header, *rows]), code=1).stderr


@pytest.mark.parametrize("first", ["Hello\tHallo", "How are you?\tFine thanks"])
def test_a_short_first_row_is_no_header(write, first):
    write("t.tsv", [first, *(f"{text}.\t{text.upper()}." for text in TEXTS)])
    assert len(list(w2vrnn.score(NGRAM, "t.tsv", text_column=1))) == 1 + len(TEXTS)


def test_a_test_files_columns_are_found_by_the_training_files_names(cli_json, write):
    write("train.csv", ["english,german", *["one two,eins zwei", "two one,zwei eins"] * 9])
    write("test.csv", ["german,english", "eins zwei,one two"])
    assert cli_json("train-seq2seq", "train.csv", "--test", "test.csv", "--hidden", 8)["test_exact_match"] == 1


@pytest.mark.parametrize("form", ["{} hours and a bit", "it costs ${},500"])
def test_a_line_with_a_number_is_whole(write, form):
    lines = [form.format(n % 24) for n in range(96)]
    assert [line.text for line in w2vrnn.score(NGRAM, write("c.txt", lines))] == lines
    assert words_of("c.txt") == words_of(lines)


def test_two_columns_of_labels_are_a_question(cli, write):
    write("t.csv", ["opinion,stars,shop", *(f"{text},{label},{'abc'[n % 3]}" for n, (text, label) in enumerate(ROWS))])
    assert re.search("--label-column NAME.*opinion, stars, shop", cli("train-classifier", "t.csv", code=1).stderr)


@pytest.mark.parametrize("lines", [[f"{1 + n % 3} cups of {thing}" for n, thing in enumerate(THINGS * 3)], TEXTS])
def test_the_first_word_of_prose_is_no_label(write, lines):
    assert words_of(write("c.txt", lines)) == words_of(lines)


@pytest.mark.parametrize(
    ("header", "form"),
    [
        (None, "{source}\t{target}"),
        (None, "{source}\t{target}\tCC-BY 2.0 (France) Attribution: example.org #{n} (someone)"),
        (None, "{n}\t{source}\t9{n}\t{target}"),
        ("english\tgerman", "{source}\t{target}"),
    ],
)
def test_pairs_are_the_first_two_columns_of_text(cli, write, header, form):
    rows = [
        form.format(n=n, source=f"I see the {each}.", target=f"Ich sehe {each.upper()}.")
        for n, each in enumerate(THINGS)
    ]
    assert (
        "as the source"
        in cli("train-seq2seq", write("p.tsv", [header, *rows] if header else rows), "--max-steps", 1).stderr
    )
    model = w2vrnn.load_seq2seq("models/seq2seq.safetensors")
    assert set(model.source.vocabulary.words[2:]) == {"I", "see", "the", ".", *THINGS}
    assert set(model.target.vocabulary.words[2:]) == {"Ich", "sehe", ".", *map(str.upper, THINGS)}


def test_parquet(cli):
    import pyarrow.parquet

    rows = [{"id": n, "review": text, "stars": float(label), "tags": ["a"]} for n, (text, label) in enumerate(ROWS)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "t.parquet", row_group_size=5)
    assert_holds_the_rows("t.parquet")
    assert list(map(json.loads, w2vrnn.filter_lines(NGRAM, "t.parquet", 1e30))) == rows
    Path("cut.parquet").write_bytes(Path("t.parquet").read_bytes()[:-20])
    assert "as Parquet" in cli("build-vocab", "cut.parquet", code=1).stderr


def test_a_spreadsheet(cli):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [], ["Reviews"], [], ["리뷰", "점수"], *ROWS:
        book.active.append(row)
    book.create_sheet("empty")
    book.save("t.xlsx")
    assert_holds_the_rows("t.xlsx")
    book.active["B9"] = "#DIV/0!"
    book.save("error.xlsx")
    assert "line 9: the label is missing" in cli("train-classifier", "error.xlsx", code=1).stderr
    book.copy_worksheet(book.active)
    book.save("two.xlsx")
    assert "several sheets" in cli("build-vocab", "two.xlsx", code=1).stderr


SPOKEN = ["Where are you going?", "To the sea, & back."]
MARKED_UP = {
    "a.srt": "1\n00:00:01,000 --> 00:00:02,000\n<i>Where are\nyou going?</i>\n\n"
    "2\n00:00:03,000 --> 00:00:04,000\n{\\an8}To the sea, & back.\n",
    "a.vtt": "WEBVTT\nKind: captions\n\nNOTE made by hand\n\nintro\n00:01.000 --> 00:02.000 align:start\n"
    "<v Guide>Where are<00:00:01.500><c> you going?</c>\n\nNOTE more\n\nreply\n00:03.000 --> 00:04.000\n"
    "To the sea, &amp; back.\n",
    "a.smi": "<sami>\n<HEAD><TITLE>Film</TITLE><STYLE><!-- P {margin:1pt} --></STYLE></HEAD>\n<BODY>\n"
    "<SYNC Start=1000><P Class=KRCC>Where are<br>you going?\n<SYNC Start=2000><P Class=KRCC>&nbsp;\n"
    '<SYNC Start=3000><P Class=KRCC><font color="red">To the sea, &amp; back.</font>\n</BODY></sami>\n',
    "wiki_00": '<doc id="1" url="http://x/?curid=1" title="Going">\nWhere are you going?\n</doc>\n'
    '<doc id="2" url="http://x/?curid=2" title="Sea">\nTo the sea, &amp; back.\n</doc>\n',
    "book.txt": "The Project Gutenberg eBook of Going\n\nThis ebook is for anyone.\n\n"
    "*** START OF THE PROJECT GUTENBERG EBOOK GOING ***\n\nWhere are you going?\n\nTo the sea, & back.\n\n"
    "*** END OF THE PROJECT GUTENBERG EBOOK GOING ***\n\nTHE FULL LICENSE\n",
    "a.conllu": "# sent_id = 1\n# text = Where are you going?\n1\tWhere\twhere\tADV\t_\t_\t0\troot\t_\t_\n\n"
    + "".join(
        f"{number}\t{form}\t_\tX\t_\t_\t0\tdep\t_\t{'SpaceAfter=No' if form in ('sea', 'back') else '_'}\n"
        for number, form in zip(["1", "2-3", "2", "3", "4", "5", "6", "7", "8"], "To the t he sea , & back .".split())  # noqa: SIM905
    ),
    "labelled.txt": "__label__question Where are you going?\n__label__answer __label__sea To the sea, & back.\n",
}


@pytest.mark.parametrize("name", MARKED_UP)
def test_a_corpus_is_the_text_without_its_markup(name):
    Path(name).write_text(MARKED_UP[name], "utf-8")
    assert words_of(name, tokenizer="space") == words_of(SPOKEN, tokenizer="space")
    lines = MARKED_UP[name].splitlines()
    assert words_of(name, text_column="none", tokenizer="space") == words_of(lines, tokenizer="space")
    assert [line.text for line in w2vrnn.score(NGRAM, name)] == lines


def test_text_beside_a_books_licence_is_kept(write):
    licence = MARKED_UP["book.txt"] + "Subscribe to hear about new eBooks.\n"
    corpus = write("c.txt", ["My own notes.", licence, "And more.", licence])
    assert words_of(corpus) == words_of(["My own notes.", *SPOKEN, "And more.", *SPOKEN])
    bare = MARKED_UP["book.txt"].removesuffix("THE FULL LICENSE\n")
    assert words_of(write("c.txt", [bare, *TEXTS])) == words_of([*SPOKEN, *TEXTS])


NOT_PROSE = {
    "ARPA": b"\n\\data\\\nngram 1=2\n\n\\1-grams:\n-1\t<s>\n-1\t</s>\n\n\\end\\\n",
    "word vectors": b"2 3\nthe 0.1 0.2 -0.3\ncat 0.4 0.5 0.6\n",
    "file of word vectors": b"1 2\nthe " + np.float32([1, -0.3]).tobytes(),
    "HTML": b"<!DOCTYPE html>\n<html><body><p>Words</p></body></html>\n",
    "MediaWiki.*WikiExtractor": b'<mediawiki xmlns="http://x/">\n<page><title>A</title></page>\n</mediawiki>\n',
    "KenLM binary.*ARPA": b"mmap lm http://kheafield.com/code format version 5\n\0\0\0",
    "Sphinx binary.*sphinx_lm_convert": b"Trie Language Model\x03\0\0",
    "UTF-32.*UTF-8": codecs.BOM_UTF32_LE + "some words".encode("utf-32-le"),
    "UTF-32": "some words".encode("utf-32-be"),
}


@pytest.mark.parametrize("what", NOT_PROSE)
@pytest.mark.parametrize("command", ["train-lm", "train-classifier"])
def test_a_file_that_is_not_prose_is_named_with_the_remedy(cli, what, command):
    Path("c").write_bytes(NOT_PROSE[what])
    assert re.search(what, cli(command, "c", "--max-steps", 1, code=1).stderr)
    if "binary" in what:
        assert re.search(what, cli("predict", "-m", "c", code=1).stderr)


def test_mustard_is_no_tar_archive(write):
    assert words_of(write("c.txt", ["a " * 128 + "mustard"]))["mustard"] == 1
    for format in tarfile.GNU_FORMAT, tarfile.PAX_FORMAT:
        with tarfile.open("c.tar", "w", format=format) as archive:
            archive.add("c.txt")
        with pytest.raises(W2vrnnError, match="tar archive"):
            words_of("c.tar")


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [("\t", "utf-8"), ("\t", "utf-16"), (",", "utf-8-sig"), (";", "utf-8")]
)
def test_vectors_as_a_spreadsheet_saves_them(delimiter, encoding):
    rows = [[",", 0.5, -1.25], ["new york", 2, 1e-05], ['"', 0, 1], ["한", 3, 4]]
    with open("v", "w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    vectors = w2vrnn.load_vectors("v")
    assert vectors.words == [row[0] for row in rows]
    np.testing.assert_allclose(vectors.vectors, [row[1:] for row in rows])


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("word1\tword2\tPOS\tSimLex\tconcreteness", "{a}\t{b}\tN\t{score}\t{other}"),
        (",word1,word2,similarity", "{other},{a},{b},{score}"),
        ("# no header", "{a} {b} {score} {other}"),
    ],
)
def test_similarity_pairs_with_more_columns(write, header, form):
    vectors = w2vrnn.WordVectors(list("abcd"), np.float32([[1, 0], [1, 0.2], [1, 1], [0, 1]]))
    rows = [form.format(a="a", b=b, score=9.5 - n, other=n) for n, b in enumerate("bcd")]
    pairs = w2vrnn.eval_embeddings(vectors, pairs=write("pairs", [header, *rows])).pairs
    assert (pairs.answered, pairs.spearman) == (3, pytest.approx(1))
