from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.errors import W2vrnnError
from w2vrnn.text import tasks

rng = np.random.default_rng(0)
WORDS = list(dict.fromkeys("".join(rng.choice(list("abcde"), rng.integers(3, 7))) for _ in range(1500)))
PAIRS = [(word, word[::-1].upper()) for word in WORDS]


@pytest.mark.parametrize("options", [{}, {"attention": "additive", "reverse": True, "peeky": True}], ids=str)
def test_it_learns_to_reverse_whatever_the_batch_or_beam(device, options):
    result = w2vrnn.train_seq2seq(
        PAIRS[:-50], "model", test=PAIRS[-50:], hidden=32, epochs=20, batch_size=32, device=device, **options
    )
    assert result.test.exact_match >= 0.9
    texts = [*WORDS[-9:], ""]
    together = list(w2vrnn.translate("model", texts))
    assert (
        together
        == [result.model.translate([text])[0] for text in texts]
        == list(w2vrnn.translate(result.model, texts, beam=3))
    )
    assert together[-1] == ""
    source, target, weights = result.model.attention("abcde")
    assert (source[:-1], target[:-1]) == (list("abcde"), list("EDCBA"))
    assert weights.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert np.corrcoef((weights[1:5, :5] @ np.arange(5)) / weights[1:5, :5].sum(axis=1), range(4))[0, 1] < -0.7


def test_every_form_of_input_trains_the_same_model(cli):
    pairs = PAIRS[:30]
    forms = {
        ("a", "b"): ["".join(f"{pair[n]}\n" for pair in pairs) + "\n" * n for n in (0, 1)],
        ("t.csv",): ["Target,Source\n" + "".join(f"{b},{a}\n" for a, b in pairs)],
        ("t.txt", "--separator", "_"): ["".join(f"{a:8}_{b:8}\n" for a, b in pairs)],
    }
    weights = set()
    for arguments, texts in forms.items():
        for name, text in zip(arguments, texts):
            Path(name).write_text(text)
        cli("train-seq2seq", *arguments, "--max-steps", 2, "-o", "model")
        weights.add(w2vrnn.load_seq2seq("model").network.parameters.values.tobytes())
    assert len(weights) == 1


def test_unequal_files_and_long_lines_are_refused(cli):
    Path("a").write_text("1\n2\n3\n")
    Path("b").write_text("1\n2\n")
    assert "3 lines and the target 2" in cli("train-seq2seq", "a", "b", code=1).stderr
    with pytest.raises(W2vrnnError, match="the limit is 500"):
        w2vrnn.train_seq2seq([("a" * 600, "b")])


def test_bleu_and_exact_match_by_hand():
    pytest.importorskip("sacrebleu")
    result = w2vrnn.compare_translations(["a b c d e", "w x y z "], ["a b c d f", "w x  y z"])
    assert result.exact_match == 0.5
    assert result.bleu == pytest.approx(100 * (8 / 9 * 6 / 7 * 4 / 5 * 2 / 3) ** 0.25)


def test_generated_tasks_are_right_and_their_splits_disjoint():
    train, test = tasks.split("addition", "train"), tasks.split("addition", "test")
    assert all(sum(map(int, source.split("+"))) == int(target) for source, target in test)
    assert not dict(train).keys() & dict(test).keys()
    assert all(
        target[:4] in source and str(int(target[-2:])) in source for source, target in tasks.split("dates", "valid")
    )


@pytest.mark.parametrize("target", ["bird , small .", "print(a.b, x[0]) # c", "A bird, small."])
def test_targets_come_back_spaced_as_they_were(target):
    assert w2vrnn.train_seq2seq([("x y", target)] * 4, hidden=8, max_steps=60).model.translate(["x y"]) == [target]
