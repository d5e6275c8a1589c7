import functools
import math
import re
from collections import Counter, defaultdict
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import w2vrnn
from w2vrnn.errors import W2vrnnError
from w2vrnn.ngram import arpa_rows

rng = np.random.default_rng(0)
LINES = [[f"w{min(n, 60)}" for n in rng.zipf(1.3, rng.integers(1, 9))] for _ in range(600)]
ARPA = (
    "A header.\n\n\\data\\\nngram 1=4\nngram 2=2\n\n\\1-grams:\n-99 <s> -0.5\n-1\ta\t-0.25\n-2 b\n-0.7 </s>\n\n"
    "\\2-grams:\n-0.2 a b\n-0.1 <s> a\n\n\\end\\\n"
)


def textbook(lines, order):
    """Modified Kneser-Ney with dictionaries: returns p(word, context)."""
    raw = Counter(
        tuple(padded[at : at + n])
        for padded in (["<s>", *line, "</s>"] for line in lines)
        for n in range(1, order + 1)
        for at in range(len(padded) - n + 1)
    )
    del raw["<s>",]
    before = Counter(gram[1:] for gram in raw)
    after = defaultdict(dict)
    for gram, count in raw.items():
        after[gram[:-1]][gram[-1]] = count if len(gram) == order or gram[0] == "<s>" else before[gram]
    cuts = []
    for size in range(order):
        n = Counter(count for context, counts in after.items() if len(context) == size for count in counts.values())
        found = (
            [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)] if n[1] * n[2] * n[3] else [0]
        )
        cuts.append([0, *(found if min(found) > 0 else [0.5, 1, 1.5])])

    def p(word, context):
        lower = p(word, context[1:]) if context else 1 / (len(after[()]) + 1)
        if not (counts := after.get(context)):
            return lower
        cut, count = cuts[len(context)], counts.get(word, 0)
        return (count - cut[min(count, 3)] + lower * sum(cut[min(c, 3)] for c in counts.values())) / sum(
            counts.values()
        )

    return p


@pytest.mark.parametrize(("order", "size"), [(1, 500), (2, 500), (3, 500), (5, 500), (3, 2), (12, 30)])
def test_the_model_is_textbook_kneser_ney_in_every_form(order, size):
    model, p = w2vrnn.train_ngram(LINES[:size], "ngram", order=order, threads=3), textbook(LINES[:size], order)
    test = [
        [word if word in model.codec.vocabulary.index else "<unk>" for word in line] for line in LINES[500:] + LINES[:9]
    ]
    padded = [("<s>", *line, "</s>") for line in test]
    expected = [
        sum(math.log10(p(line[at], line[max(at - order + 1, 0) : at])) for at in range(1, len(line))) for line in padded
    ]
    w2vrnn.export("ngram", "arpa", "arpa")
    for form in model, "ngram", "arpa":
        assert [line.log10_prob for line in w2vrnn.score(form, test)] == pytest.approx(expected, abs=1e-4)
    for prompt in "", "w1", "w1 w1 w2", "<unk> w1":
        assert np.exp(w2vrnn.predict(model, prompt).logits).sum() == pytest.approx(1, abs=1e-5)


def test_threads_do_not_change_the_losses():
    w2vrnn.train_ngram(LINES, "ngram")
    text = [[word for line in LINES * 3 for word in line]]
    assert len({round(w2vrnn.perplexity("ngram", text, threads=threads).loss, 10) for threads in (1, 3)}) == 1


def test_kenlm_reads_our_arpa_and_agrees():
    kenlm = pytest.importorskip("kenlm")
    w2vrnn.export(model := w2vrnn.train_ngram(LINES[:500], order=4), "arpa", "arpa")
    theirs = kenlm.Model("arpa")
    for line in w2vrnn.score(model, LINES[500:]):
        assert line.log10_prob + 7 * line.unknown == pytest.approx(theirs.score(line.text), abs=1e-4)


def test_a_character_model_survives_arpa():
    w2vrnn.export(model := w2vrnn.train_ngram(["a b\tc", "한 b"], tokenizer="char"), "arpa", "arpa")
    assert w2vrnn.perplexity("arpa", ["한 b\tc"]).loss == pytest.approx(w2vrnn.perplexity(model, ["한 b\tc"]).loss)


def test_a_foreign_arpa_file_backs_off_as_written(cli):
    Path("arpa").write_text(ARPA, newline="\r\n")
    assert cli("score", "-", "-m", "arpa", input="a b\nb a\n").stdout == "-1.0000\n-4.4500\n"
    assert cli("sample", "-m", "arpa", "--temperature", 0, "--stop-at-line-end").stdout == "a b\n"


@pytest.mark.parametrize(
    "number", ["-2", "-2.", "-.25", "-0.123456789012", "-2.5E+1", "-1e-07", "+0", "-inf", "-Infinity"]
)
def test_arpa_numbers_read_as_python_reads_them(number):
    Path("arpa").write_text(ARPA.replace("-2 b", f" {number}  b "))
    found = w2vrnn.load_lm("arpa").trie.log_probabilities[3] / math.log(10)
    assert found == pytest.approx(max(float(number), -99), rel=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2=2", "2=3", "promises 3 2-grams, but the file has 2"),
        ("\\end\\\n", "", "truncated"),
        ("-0.2 a b", "-0.2 a", "line 14: expected a log10 probability, 2 words"),
        ("-0.2 a b", "nan a b", "line 14"),
        ("-0.2 a b", "-0,2 a b", "line 14"),
        ("-0.2 a b", "-0.2 a b 1e", "line 14"),
        ("-0.2 a b", "-0.2 a c", "'c' is in a 2-gram"),
        ("-2 b", "-2 a", "listed twice"),
        ("\\data\\", "data", "neither a w2vrnn model nor an ARPA"),
    ],
)
def test_a_bad_arpa_file_is_explained(old, new, message):
    Path("arpa").write_text(ARPA.replace(old, new))
    with pytest.raises(W2vrnnError, match=message):
        w2vrnn.load_lm("arpa")


@numba.njit
def put_number(number, out):
    return arpa_rows._put_number(number, out, 0)


@given(st.floats(-1e9, 1e9, width=32) | st.sampled_from([0, -1, -99, -0.5, -9.99999999, 1e-20]))
def test_a_number_is_written_to_eight_digits(number):
    out = np.zeros(arpa_rows.LONGEST_NUMBER, np.uint8)
    text = out[: put_number(float(number), out)].tobytes().decode()
    assert re.fullmatch(r"0|-?(0|[1-9]\d*)\.\d*[1-9]|-?[1-9]\d*", text)
    assert float(text) == pytest.approx(number, rel=6e-8, abs=1e-15)


def test_arpa_rows_do_not_depend_on_how_they_are_cut(monkeypatch):
    model = w2vrnn.train_ngram(LINES[:100], order=4, threads=3)
    w2vrnn.export(model, "whole", "arpa")
    monkeypatch.setattr(arpa_rows, "BYTES_AT_ONCE", 900)
    w2vrnn.export(model, "pieces", "arpa")
    assert Path("pieces").read_bytes() == Path("whole").read_bytes()


def test_the_hash_index_finds_what_a_binary_search_does():
    wide = [[f"w{n}" for n in np.minimum(rng.zipf(1.2, 12), 900)] for _ in range(4000)]
    model = w2vrnn.train_ngram(wide[:3000], order=4)
    searched = list(w2vrnn.score(model, wide[2000:]))
    assert not len(model._index.table)
    model._index.expect(model.trie, 10**6)
    assert np.count_nonzero(model._index.table) > 2000
    assert list(w2vrnn.score(model, wide[2000:])) == searched


@pytest.mark.parametrize("tokenizer", ["word", "char", "space"])
@given(st.lists(st.sampled_from(["w1", "W2", " ", ".", "<eos>", "<unk>", "new", "한", "한", "\u200b", "\t"])))
def test_one_short_line_scores_as_it_does_in_a_batch(tokenizer, pieces):
    model, line = small_model(tokenizer), "".join(pieces)
    (alone,), (together, _) = w2vrnn.score(model, [line]), w2vrnn.score(model, [line, "w1"])
    assert alone == together._replace(log10_prob=pytest.approx(together.log10_prob))


@functools.cache
def small_model(tokenizer):
    return w2vrnn.train_ngram([" ".join(line) for line in LINES] + ["한 w1."], order=3, tokenizer=tokenizer)
