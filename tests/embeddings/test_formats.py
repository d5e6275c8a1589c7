import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import w2vrnn
from w2vrnn.errors import W2vrnnError

AWKWARD = np.frombuffer(b"\n \n   \n\n", "<f4")  # floats whose bytes are LF and space


def load(data, name="vectors"):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return w2vrnn.load_vectors(name)


@pytest.mark.parametrize(
    "text",
    [
        "2 2\na 1 2\n한 3 -4e0\n",
        "a 1 2\n한 3 -4",
        "\ufeff2 2 \r\na 1.0 2.0 \r\n한 3.0 -4.0 \r\n\r\n",
        "a  1  2\n한 3 -4\n",
        gzip.compress("a 1 2\n한 3 -4".encode(), mtime=0),
    ],
    ids=range(5),
)
def test_text_files_as_tools_write_them(text):
    vectors = load(text)
    assert (vectors.words, vectors.vectors.tolist()) == (["a", "한"], [[1, 2], [3, -4]])


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_rows_with_and_without_a_line_end(end):
    vectors = load(b"2 2\n" + b"".join(key + b" " + AWKWARD.tobytes() + end for key in (b"a", b"b")))
    assert vectors.words == ["a", "b"]
    assert vectors.vectors.tobytes() == 2 * AWKWARD.tobytes()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("3 2\na 1 2\nb 3 4\n", "promises 3 rows, but the file has 2"),
        ("1 2\na 1 2\nb 3 4\n", "promises 1 rows, but the file has 2"),
        ("999999999999 2\na 1 2\n", "the file has 1"),
        ("2 2\na 1 2\nb 3\n", "line 3: expected a word and 2 numbers, but found 1"),
        ("a 1 2\nb 3 4 5\n", "line 2: expected a word and 2 numbers, but found 3"),
        ("2 2\na 1 2\nb nan 4\n", "row 2 .*nan"),
        (b"2 2\na " + AWKWARD.tobytes() + b"\nb \0\0\0", "row 2: .*truncated"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "native fastText"),
        ("Some prose, not vectors.\n", "not a vector file"),
        ("", "not a vector file"),
    ],
    ids=range(10),
)
def test_bad_files_are_explained(data, message):
    with pytest.raises(W2vrnnError, match=message):
        load(data)


def test_repeated_and_cut_keys_load_with_warnings(caplog):
    vectors = load(b"a 1\na 2\n\xed\x95 3\n. . . 4\n")
    assert dict(zip(vectors.words, vectors.vectors[:, 0])) == {"a": 1, "\\xed\\x95": 3, ". . .": 4}
    assert "1 keys are not valid UTF-8" in caplog.text
    assert "1 rows repeat" in caplog.text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('a1한\u00a0\u2028\x85#"', min_size=1, max_size=4), min_size=3, max_size=3, unique=True),
    arrays(np.float32, (3, 4), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)),
    st.sampled_from(["word2vec-bin", "word2vec-text", "glove"]),
)
def test_export_then_import_is_the_identity(words, matrix, format):
    w2vrnn.export(w2vrnn.WordVectors(words, matrix), "out", format, overwrite=True)
    vectors = w2vrnn.load_vectors("out")
    assert (vectors.words, vectors.vectors.tobytes()) == (words, matrix.tobytes())


@pytest.mark.parametrize(("key", "format"), [("a b", "word2vec-bin"), ("a\tb", "glove"), (" ", "projector")])
def test_a_key_that_would_not_read_back_is_refused(key, format):
    with pytest.raises(W2vrnnError, match="cannot hold the key"):
        w2vrnn.export(w2vrnn.WordVectors([key], np.ones((1, 2), "f")), "out", format)
    assert not list(Path().iterdir())


def test_the_projector_gets_vectors_and_labels():
    paths = w2vrnn.export(w2vrnn.WordVectors(["a b", "한"], np.eye(2, dtype="f")), "out.tsv", "projector")
    assert [path.read_text("utf-8") for path in paths] == ["1\t0\n0\t1\n", "a b\n한\n"]


def test_queries_fold_case_for_an_uncased_file_only():
    assert load("the 1 0\nparis 0 1\n").embed("The Paris").tolist() == [0.5, 0.5]
    assert load("the 1 0\nParis 0 1\n").embed("The Paris").tolist() == [0, 1]


def test_decimal_commas_are_not_taken_for_binary():
    with pytest.raises(W2vrnnError, match=r"line 2: expected 3 numbers, but found b'0,1'"):
        load("2 3\nthe 0,1 0,2 0,3\ncat 0,4 0,5 0,6\n")
