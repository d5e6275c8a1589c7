import json
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.errors import Interrupted, W2vrnnError
from w2vrnn.text import tales
from w2vrnn.text.reading.columns import Chooser
from w2vrnn.text.reading.examples import read_labelled
from w2vrnn.text.settings import ReadSettings

LINES = tales.split("tales-en.toml", "train")[:900]
PAIRS = [(line, "speech" if '"' in line else "future" if " will " in line else "other") for line in LINES]
TINY = {"hidden": 16, "dim": 16}


@pytest.mark.parametrize("options", [{"arch": "bow"}, TINY, TINY | {"cell": "gru", "two_way": False}], ids=str)
def test_it_learns_and_a_line_does_not_depend_on_its_batch(device, options):
    result = w2vrnn.train_classifier(PAIRS[:700], "model", test=PAIRS[700:], device=device, **options)
    assert result.test.accuracy > 0.97
    texts = [*LINES[700:720], "", "a <eos> b", "two\nlines"]
    together = list(w2vrnn.classify("model", texts))
    assert [answer.probability for answer in together] == pytest.approx(
        result.model.probabilities(texts).max(axis=1), abs=1e-4
    )
    for text, answer in list(zip(texts, together))[-4:]:
        assert next(w2vrnn.classify(result.model, [text])) == (
            answer.label,
            pytest.approx(answer.probability, abs=1e-4),
        )


def test_the_report_by_hand_with_an_unseen_label(cli_json, cli):
    Path("train.txt").write_text("__label__yes good\nbad __label__no\n" * 20)
    Path("test.csv").write_text("Text,Label\ngood,yes\ngood,no\nbad,no\nbad,no\ngood,maybe\n")
    report = cli_json("train-classifier", "train.txt", "--test", "test.csv", "--arch", "bow")
    assert report["test_accuracy"] == 0.6
    assert report["test"]["confusion"] == [[2, 1, 0], [0, 1, 0], [0, 1, 0]]
    assert report["test"]["classes"]["no"] == {"precision": 1, "recall": pytest.approx(2 / 3), "f1": 0.8, "examples": 3}
    assert report["test"]["unseen_labels"] == ["maybe"]
    answers = cli("classify", "-", "--json", input="__label__no good\nbad\n").stdout
    assert [json.loads(row)["label"] for row in answers.splitlines()] == ["yes", "no"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'Survey;\n;\nLABEL;Review\n1;"one\ntwo"\n;\n 0 ;\n'),
        ("a.tsv", "id\tdocument\tlabel\n7\tone two\t1\n8\t\t0\n"),
        ("a.jsonl", '{"text": "one two", "label": 1}\n{"text": "", "label": 0}\n'),
        ("a.txt", "__label__1 one two\n\n__label__0\n"),
    ],
)
def test_every_form_gives_the_same_examples(name, text):
    Path(name).write_text(text)
    assert [
        (" ".join(a.split()), b.strip()) for a, b, *_ in read_labelled(name, ReadSettings(), Chooser(text=(), label=()))
    ] == [
        ("one two", "1"),
        ("", "0"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,label\na,1\nb,\n", "line 3: the label is missing"),
        ("words,kind\na,1\n", "label_column=NAME.*words, kind"),
        ("__label__a __label__b x\n", "line 1: expected one __label__, but found 2"),
        ("__label__a x\ny\n", "line 2"),
        ("text,label\na,1\nb,1\n", "1 different labels"),
    ],
)
def test_no_row_is_dropped_silently(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(W2vrnnError, match=message):
        w2vrnn.train_classifier("a.csv")


@pytest.mark.parametrize("option", ["embeddings", "init_from"])
def test_it_starts_from_a_pretrained_model_and_keeps_its_words(option):
    w2vrnn.train_lm(LINES, "lm", max_steps=5, **TINY)
    model = w2vrnn.train_classifier(PAIRS[:30], max_steps=1, lr=1e-9, **{option: "lm"}).model
    vectors, table = w2vrnn.load_vectors("lm"), model.network.embedding.table.value
    ours, theirs = (
        np.diff([find(word) for word in ("salmon", "king", "cheese")], axis=0).ravel()
        for find in (lambda word: table[model.reader.codec.vocabulary.index[word]], vectors.get)
    )
    assert np.corrcoef(ours, theirs)[0, 1] > 0.9999


def test_a_stopped_run_resumes_to_the_same_weights(stop_after):
    unbroken = w2vrnn.train_classifier(PAIRS, epochs=3, **TINY).model
    with pytest.raises(Interrupted), stop_after("Training", 5):
        w2vrnn.train_classifier(PAIRS, "model", epochs=3, **TINY)
    resumed = w2vrnn.train_classifier(PAIRS, "model", epochs=3, resume=True, **TINY).model
    np.testing.assert_array_equal(resumed.network.parameters.values, unbroken.network.parameters.values)


@pytest.mark.parametrize("classes", [True, False])
def test_numeric_sequences_are_learned_and_saved(device, classes):
    rng = np.random.default_rng(0)
    sequences = [1000 + 50 * rng.standard_normal((rng.integers(2, 9), 2)) for _ in range(700)]
    firsts = np.array([sequence[0, 1] for sequence in sequences])
    targets = firsts > 1000 if classes else firsts
    w2vrnn.train_sequence_model(sequences[:600], targets[:600], "model", classes=classes, device=device)
    found = w2vrnn.load_sequence_model("model").predict(sequences[600:])
    assert (found == targets[600:]).mean() > 0.9 if classes else np.abs(found - targets[600:]).mean() < 8
    with pytest.raises(W2vrnnError, match="Sequence 0 has shape"):
        w2vrnn.load_sequence_model("model").predict([np.zeros((3, 5))])


def test_a_row_of_totals_does_not_become_a_class():
    Path("t.csv").write_text("id,text,label\n1,good,1\n2,bad,0\n3,fine,1\nTotal,,2\n")
    with pytest.raises(w2vrnn.W2vrnnError, match="last example has no text and a label of its own"):
        w2vrnn.train_classifier("t.csv")
