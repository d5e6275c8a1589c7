import json
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.embeddings import evaluation
from w2vrnn.errors import W2vrnnError

ROWS = {
    "king": (1, 1, 0),
    "queen": (1, -1, 0),
    "man": (0, 1, 1),
    "woman": (0, -1, 1),
    "zero": (0, 0, 0),
    "한": (-1, 0, 0),
    "?": (-2, 0, 1),
}


@pytest.fixture(autouse=True)
def vectors(empty_folder):
    made = w2vrnn.WordVectors(list(ROWS), np.array(list(ROWS.values()), np.float32))
    made.save("models/embeddings.safetensors")
    return made


def test_the_query_commands(cli, cli_json):
    assert cli_json("analogy", "king", "man", "woman", "--top", 1) == [
        {"word": "queen", "similarity": pytest.approx(1)}
    ]
    assert cli_json("similar", "king", "woman", "-n", "man", "--method", "3CosMul")[0]["word"] == "queen"
    assert cli_json("similarity", "king", "man") == {"similarity": pytest.approx(0.5)}
    assert cli("odd-one-out", "king", "queen", "한").stdout == "한\n"
    assert cli_json("similar", "?")[0]["word"] == "한"
    assert cli("embed", "-", input="\u1112\u1161\u11ab unseen\n\nunseen\n").stdout == "-1 0 0\n0 0 0\n0 0 0\n"


def test_queries_on_standard_input_stay_in_step(cli):
    result = cli("similar", "-", "--json", "--top", 1, input="kinq\n\nking -man woman\n")
    assert [[hit["word"] for hit in json.loads(line)] for line in result.stdout.splitlines()] == [[], [], ["queen"]]
    assert "Nearest spellings: king" in result.stderr


def test_a_zero_vector_never_gives_nan(vectors):
    assert dict(vectors.similar("king"))["zero"] == 0
    assert [hit.similarity for hit in vectors.similar("zero")] == [0] * 6


def test_question_files_in_their_usual_forms(cli_json):
    Path("a").write_text(": royal\nMan Woman King Queen\nman woman king 한\n# other\nman woman king absent\n", "utf-8")
    Path("p").write_text(
        "\ufeffword 1,word 2,score\nking,man,9 \nking,queen,5\n# note\nking,한,1\nking,absent,3\n", "utf-8"
    )
    result = cli_json("eval-embeddings", "--analogies", "a", "--pairs", "p")
    assert result["analogies"].items() >= {"accuracy": 0.5, "answered": 2, "skipped": 1}.items()
    assert result["analogies"]["sections"]["other"]["accuracy"] is None
    assert result["pairs"] == {"spearman": pytest.approx(1), "answered": 3, "skipped": 1}
    with pytest.raises(W2vrnnError, match="line 1"):
        w2vrnn.eval_embeddings("models/embeddings.safetensors", "p")


def test_scores_and_rankings_agree_with_gensim(monkeypatch):
    models = pytest.importorskip("gensim.models")
    monkeypatch.setattr(evaluation, "CANDIDATES_AT_ONCE", 7)
    rng, words = np.random.default_rng(0), [f"{letter}{n}" for n in range(12) for letter in "wWx"]
    ours = w2vrnn.WordVectors(words, rng.standard_normal((36, 5), np.float32))
    w2vrnn.export(ours, "out")
    theirs = models.KeyedVectors.load_word2vec_format("out", binary=True)
    Path("a").write_text(
        ": all\n"
        + "".join(" ".join(rng.choice(words[1::3] + words[2::3], 4, replace=False)) + "\n" for _ in range(900))
    )
    Path("p").write_text(
        "".join(
            "{}\t{}\t{}\n".format(*rng.choice(words[1::3] + words[2::3], 2, replace=False), rng.integers(5))
            for _ in range(40)
        )
    )
    found, (_, sections) = (
        w2vrnn.eval_embeddings(ours, "a", "p", top_words=30),
        theirs.evaluate_word_analogies("a", restrict_vocab=30),
    )
    right, wrong = (len(sections[-1][key]) for key in ("correct", "incorrect"))
    assert (found.analogies.correct, found.analogies.answered) == (right, right + wrong)
    assert found.pairs.spearman == pytest.approx(theirs.evaluate_word_pairs("p")[1][0])
    for method, rank in ("3cosadd", theirs.most_similar), ("3cosmul", theirs.most_similar_cosmul):
        assert dict(ours.analogy("w1", "w2", "x3", method=method)) == pytest.approx(
            dict(rank(["w1", "x3"], ["w2"])), rel=1e-4
        )


def test_a_bad_first_pair_is_not_taken_for_a_second_header():
    Path("pairs").write_text("My similarity set\none,other,score\na,b,n/a\na,c,1\n")
    with pytest.raises(w2vrnn.W2vrnnError, match="line 3"):
        w2vrnn.eval_embeddings(w2vrnn.WordVectors(["a"], np.ones((1, 2), "f")), pairs="pairs")
