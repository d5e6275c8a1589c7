"""Results that a user would take on trust."""

import gzip
import io
import json
import math
import os
import subprocess
import sys
import threading
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn import progress
from w2vrnn.cli.main import main
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.text import tales

SAVED = Path(__file__).parents[1] / "saved/format-1"
TALES = tales.split("tales-en.toml", "train")[:600]
TINY = {"hidden": 8, "dim": 8, "max_steps": 3}
UNIGRAMS = ["-99 <s> -0.5", "-1 </s>", "-0.5 a -0.25", "-0.75 b"]


def arpa(unigrams, bigrams=("-0.25 <s> a",)):
    sections = [f"ngram 1={len(unigrams)}", f"ngram 2={len(bigrams)}", "", "\\1-grams:", *unigrams, "", "\\2-grams:"]
    return ["\\data\\", *sections, *bigrams, "", "\\end\\"]


def log10(model, line, **options):
    return next(w2vrnn.score(model, [line], **options)).log10_prob


@pytest.mark.parametrize(
    "line", ["score -m ngram", "score --max-perplexity 1e9 -m lm", "classify -m classifier", "translate -m seq2seq"]
)
def test_foreign_lines_get_answers_and_one_warning_in_any_order(cli, write, sentences, line):
    *command, kind = line.split()
    foreign, known = sentences(300, letters="가나다라마바사"), ["the king sings"] * 300
    results = [
        cli(*command, SAVED / f"{kind}.safetensors", write("c.txt", lines))
        for lines in (foreign + known, known + foreign)
    ]
    assert sorted(results[0].stdout.splitlines()) == sorted(results[1].stdout.splitlines())
    assert len(results[0].stdout.splitlines()) == 600
    assert [result.stderr.count("300 of 600 lines") for result in results] == [1, 1]


def test_the_unknown_penalty_is_for_an_unknown_that_was_trained(cli, write):
    plain = write("plain.arpa", arpa([*UNIGRAMS, "-3 <unk>"]))
    assert log10(plain, "a zzz") == pytest.approx(-0.25 - 0.25 - 3 - 1)
    assert cli("score", "-", "-m", plain, "--unknown-penalty", 2, input="a zzz").stdout == "-6.5000\n"
    trained = write("class.arpa", arpa([*UNIGRAMS, "-3 <unk>"], ["-0.25 <s> a", "-0.5 a <unk>"]))
    assert log10(trained, "a zzz") == pytest.approx(-0.25 - 0.5 - 1 - 7)
    for min_count, penalty in (1, 0), (2, 7):
        text = ["a b a b rare", "b a"]
        models = [w2vrnn.train_ngram(text, order=order, min_count=min_count) for order in (1, 2)]
        models += [w2vrnn.export(model, f"{n}.arpa", "arpa", overwrite=True)[0] for n, model in enumerate(models)]
        for model in *models, w2vrnn.train_lm(text, min_count=min_count, **TINY).model:
            assert log10(model, "a zzz") == pytest.approx(log10(model, "a <unk>") - penalty)
            assert log10(model, "a zzz", unknown_penalty=0) == pytest.approx(log10(model, "a <unk>"))


def test_an_arpa_file_without_unknown_says_so_and_gives_both_figures(cli, write):
    result = cli("perplexity", "-", "-m", write("m.arpa", arpa(UNIGRAMS)), "--json", input="a zzz b\n")
    figures = json.loads(result.stdout)
    assert "has no <unk>" in result.stderr
    assert figures["perplexity"] == pytest.approx(10 ** ((0.25 + 100.25 + 0.75 + 1) / 4), rel=1e-4)
    assert figures["perplexity_without_unknown"] == pytest.approx(10 ** ((0.25 + 0.75 + 1) / 3))


@pytest.mark.parametrize("kind", ["iARPA", "qARPA 2 256 256"])
def test_irstlms_own_formats_are_named_and_refused(cli, write, kind):
    assert kind[:5] in cli("predict", "-m", write("m.lm", [kind, "", *arpa(UNIGRAMS)]), code=1).stderr


def test_two_spellings_of_a_word_in_an_arpa_file_load_as_the_likelier(write):
    decomposed = unicodedata.normalize("NFD", "한")
    unigrams = [*UNIGRAMS, "-2 <UNK>", "-6 <unk>", "-1.5 한", f"-4 {decomposed}"]
    model = write("m.arpa", arpa(unigrams, ["-0.25 <s> a", f"-3 a {decomposed}", "-0.125 a 한"]))
    assert [log10(model, f"a {word}") for word in ("한", decomposed, "zzz")] == pytest.approx([-1.375, -1.375, -3.5])


@pytest.mark.parametrize("other", ["ngram", "lm"])
def test_a_mixture_sums_to_one_whatever_the_vocabularies(other):
    first = w2vrnn.train_lm([*TALES[:200], "zork " * 9], min_count=6, **TINY).model
    second = w2vrnn.train_ngram(TALES, order=3) if other == "ngram" else w2vrnn.train_lm(TALES, **TINY).model
    words = first.codec.vocabulary.words[1:]
    for context in "", "Once there was a", "The zork", "the":
        lines = [context, *(f"{context} {word}" for word in words)]
        scores = w2vrnn.score(first, lines, mix=second, per_token=True)
        assert sum(2 ** -line.surprisals[len(context.split())][1] for line in scores) == pytest.approx(1, abs=1e-4)


def test_the_suffix_of_an_export_decides_its_format(cli):
    vectors, ngram = (SAVED / f"{kind}.safetensors" for kind in ("embeddings", "ngram"))
    text = cli("export", "-m", vectors, "--format", "word2vec-text", "-o", "plain") and Path("plain").read_bytes()
    for name in "v.vec", "v.txt", "v.txt.gz", "v.bin":
        cli("export", "-m", vectors, "-o", name)
        np.testing.assert_array_equal(w2vrnn.load_vectors(name).vectors, w2vrnn.load_vectors(vectors).vectors)
    assert (
        Path("v.vec").read_bytes()
        == Path("v.txt").read_bytes()
        == gzip.decompress(Path("v.txt.gz").read_bytes())
        == text
    )
    assert Path("v.bin").read_bytes() != text
    cli("export", "-m", vectors, "-o", "given.txt", "--format", "word2vec-bin")
    assert Path("given.txt").read_bytes() == Path("v.bin").read_bytes()
    cli("export", "-m", ngram, "-o", "m.arpa.gz")
    assert b"\\data\\" in gzip.decompress(Path("m.arpa.gz").read_bytes())
    assert log10("m.arpa.gz", "the king") == pytest.approx(log10(ngram, "the king"))
    cli("build-vocab", "-", "-o", "words.txt.gz", input="a")
    assert gzip.decompress(Path("words.txt.gz").read_bytes()) == b"</s> 1\na 1\n"


def test_an_arpa_export_keeps_a_bpe_tokeniser():
    model = w2vrnn.train_ngram(TALES, tokenizer="bpe", max_vocab=100, order=2)
    w2vrnn.export(model, "m.arpa", "arpa")
    with pytest.raises(W2vrnnError, match="different tokens"):
        w2vrnn.perplexity("m.arpa", TALES[:9], mix=SAVED / "ngram.safetensors")
    assert log10("m.arpa", TALES[0]) == pytest.approx(log10(model, TALES[0]))


def test_a_lone_return_ends_no_line_in_a_file_of_line_feeds(cli, write):
    source, target = ([f"{word} {n} sings" for n in range(40)] for word in ("king", "queen"))
    source[4], target[29] = source[4].replace(" ", "\r", 1), target[29].replace(" ", "\r", 1)
    files = write("a.txt", source), write("b.txt", target)
    assert w2vrnn.train_seq2seq(files, **TINY).model.details["training"]["examples"] == 40
    for command, kind in (
        ("score", "ngram"),
        ("classify", "classifier"),
        ("translate", "seq2seq"),
        ("embed", "embeddings"),
    ):
        assert cli(command, "a.txt", "-m", SAVED / f"{kind}.safetensors").stdout.count("\n") == 40


@pytest.mark.parametrize("command", ["build-vocab", "train-embeddings", "train-ngram", "train-lm", "train-seq2seq"])
def test_piped_text_is_never_passed_over_for_the_bundled_data(cli, command):
    assert f"w2vrnn {command} -" in cli(command, "-o", "m", input="my own text\n", code=2).stderr
    assert not Path("m").exists()


@pytest.mark.parametrize("arrives", [False, True])
def test_an_idle_pipe_means_the_tales_and_a_slow_one_does_not(monkeypatch, arrives):
    def arrive(task, amount, **figures):
        if arrives and not sent:
            sent.append(os.write(writing, b"my own text\n"))
            for watcher in set(threading.enumerate()) - earlier:
                watcher.join()

    (reading, writing), sent, earlier = os.pipe(), [], set(threading.enumerate())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.FileIO(reading)))
    monkeypatch.setattr("w2vrnn.cli.standard_input.PATIENCE_SECONDS", 0)
    monkeypatch.setattr("w2vrnn.cli.standard_input._in_pipeline", lambda: False)
    monkeypatch.setattr(progress.Task, "advance", arrive)
    with pytest.raises(SystemExit) as end:
        main(["train-ngram", "-q", "-o", "m"])
    os.close(writing)
    assert (end.value.code, Path("m").exists()) == ((2, False) if arrives else (0, True))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's list of each process's output")
def test_a_pipeline_is_waited_for_however_slow(process):
    writer = subprocess.Popen([sys.executable, "-c", "print(input())"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    impatient = "from w2vrnn.cli import standard_input; standard_input.PATIENCE_SECONDS = 0"
    reader = process("train-ngram", "-o", "m", stdin=writer.stdout, before=impatient)
    assert "Waiting" in reader.stderr.readline()
    with writer:
        writer.stdin.write(b"my own text\n")
    assert "add -" in reader.stderr.read()
    assert not Path("m").exists()


def test_standard_input_may_be_the_test_text_of_the_tales(cli_json):
    assert cli_json("train-lm", "--test", "-", "--max-steps", 1, input="the king\n")["test_tokens"] == 3


@pytest.mark.parametrize("name", ["m.arpa", "m.safetensors.gz"])
def test_a_trainer_writes_no_file_under_another_formats_name(cli, name):
    assert "w2vrnn export" in cli("train-ngram", "-", "-o", name, input="a b", code=2).stderr


@pytest.mark.parametrize("item", [b"bytes", ("a text", 1)])
def test_neither_bytes_nor_an_example_is_a_list_of_tokens(item):
    with pytest.raises(W2vrnnError, match="A corpus holds"):
        w2vrnn.build_vocab([item])


def test_dictionaries_are_rows():
    rows = [{"id": n, "text": line, "label": n % 2} for n, line in enumerate(TALES)]
    expected = w2vrnn.build_vocab(TALES).vocabulary.words
    assert w2vrnn.build_vocab(iter(rows)).vocabulary.words == expected
    assert w2vrnn.build_vocab(rows, text_column="label").vocabulary.words[2:] == ["0", "1"]
    assert [line.text for line in w2vrnn.score(SAVED / "ngram.safetensors", rows)] == TALES
    assert w2vrnn.train_classifier(rows, arch="bow", max_steps=1).model.labels == ["0", "1"]


def test_printed_lists_are_named(write):
    printed = [str(line.split()) for line in TALES[:30]]
    cells = write("t.tsv", ["id\ttokens", *(f"{n}\t{line}" for n, line in enumerate(printed))])
    for corpus in (
        printed,
        write("c.txt", printed),
        write("c.jsonl", (json.dumps(line.split()) for line in TALES)),
        cells,
    ):
        with pytest.raises(W2vrnnError, match="printed lists"):
            w2vrnn.train_embeddings(corpus)


@pytest.mark.parametrize("label", ["NaN", "n/a", "#DIV/0!", "#N/A", "NULL", ""])
def test_a_missing_label_is_named_with_its_line(write, label):
    rows = ["text,label", '"two\nlines",good', *["fine,good", "poor,bad"] * 20, f"so so,{label}", "fine,good"]
    with pytest.raises(W2vrnnError, match=r"t\.csv, line 44: the label is missing"):
        w2vrnn.train_classifier(write("t.csv", rows), **TINY)


def test_labels_that_mean_the_same_are_one_class(write):
    rows = [json.dumps({"text": text, "label": label}) for text, label in [("up", 1), ("down", 0), ("up", 1.0)] * 9]
    result = w2vrnn.train_classifier(write("t.jsonl", rows), test=[("up", "1.0"), ("down", 0.0)], arch="bow")
    assert (result.model.labels, result.test.accuracy) == (["0", "1"], 1)
    pairs = [("a", "none"), ("b", "Hate"), ("c", "Hate"), ("d", "hate"), ("e", "none")]
    assert w2vrnn.train_classifier(pairs, **TINY).model.labels == ["Hate", "none"]


@pytest.mark.parametrize(
    "form", ["utt_{list}-{rank} {words}", "{list} ||| {words} ||| lm= -3 tm= -1.5 ||| -{rank}"], ids=["Kaldi", "Moses"]
)
def test_nbest_lists_of_other_tools(cli, write, form):
    model = SAVED / "ngram.safetensors"
    texts = ["sings king the", "the king sings", "king the"]
    lines = [form.format(list=n, rank=rank, words=words) for n in range(2) for rank, words in enumerate(texts, 1)]
    lists = list(w2vrnn.rescore(model, write("nbest", lines)))
    assert [[each.score.text for each in group] for group in lists] == [texts, texts]
    best = cli("score", "nbest", "--nbest", "--best", "-m", model).stdout.replace("utt_", "")
    assert best == "0 the king sings\n1 the king sings\n"
    if "|||" in form:
        assert [each.total for each in next(w2vrnn.rescore(model, "nbest", first_pass=True, lm_weight=0))] == [
            -1,
            -2,
            -3,
        ]


def test_rnnlms_identifiers_may_end_in_a_number():
    lists = w2vrnn.rescore(SAVED / "ngram.safetensors", ["a-1 the", "a-1 king", "a-2 the", "a-2 queen"])
    assert [[each.identifier for each in group] for group in lists] == [["a-1"] * 2, ["a-2"] * 2]


@pytest.mark.parametrize("name", ["char", "bpe"])
def test_a_model_that_starts_from_another_keeps_its_tokeniser(name):
    first = w2vrnn.train_lm(TALES, "lm", tokenizer=name, max_vocab=150, **TINY).model.codec.tokenizer
    pairs = [(line, n % 2) for n, line in enumerate(TALES)]
    later = [
        w2vrnn.train_embeddings(TALES, init_from="lm", epochs=1).tokenizer,
        w2vrnn.train_lm(TALES, embeddings="lm", **TINY).model.codec.tokenizer,
        w2vrnn.train_classifier(pairs, embeddings="lm", **TINY).model.reader.codec.tokenizer,
        w2vrnn.train_ngram(TALES, vocab="lm").codec.tokenizer,
    ]
    assert [tokenizer.tokens(TALES[0]) for tokenizer in later] == [first.tokens(TALES[0])] * 4


def test_an_open_model_follows_the_options_of_a_call_or_refuses_them():
    w2vrnn.train_lm(TALES, "lm", hidden=32, max_steps=60)
    exact, narrow = w2vrnn.load_lm("lm"), w2vrnn.load_lm("lm", precision="bfloat16")
    figure = w2vrnn.perplexity(exact, TALES[:50]).loss
    assert w2vrnn.perplexity(narrow, TALES[:50]).loss == figure
    assert w2vrnn.perplexity(exact, TALES[:50], precision="bfloat16").loss != figure
    assert log10(exact, TALES[0], precision="bfloat16") == log10(narrow, TALES[0]) != log10(exact, TALES[0])
    for use, model in [
        (w2vrnn.perplexity, exact),
        (w2vrnn.perplexity, w2vrnn.load_lm(SAVED / "ngram.safetensors")),
        (w2vrnn.classify, w2vrnn.load_classifier(SAVED / "classifier.safetensors")),
        (w2vrnn.translate, w2vrnn.load_seq2seq(SAVED / "seq2seq.safetensors")),
    ]:
        with pytest.raises(SettingsError, match="device"):
            use(model, ["the king"], device="cuda")


@pytest.mark.parametrize("form", ["item:{}", "Sku#{}x", "-{}.5", int])
def test_identifiers_stay_whole_and_get_no_subwords(form):
    baskets = (np.random.default_rng(0).zipf(1.15, (2000, 6)) % 100_000).tolist()
    corpus = baskets if form is int else [" ".join(map(form.format, basket)) for basket in baskets]
    vectors = w2vrnn.train_embeddings(corpus, epochs=1)
    spell = str if form is int else form.format
    assert spell(1) in vectors.words
    assert set(vectors.words) <= {spell(item) for basket in baskets for item in basket}
    assert vectors.subwords is None
    assert len(vectors.similar(1 if form is int else spell(1))) == 10


def test_identifiers_in_prose_stay_whole_but_not_for_an_older_model():
    text = "Note: buy item:270 at -1.5 (-2), not 5-3"
    words = w2vrnn.build_vocab([text]).vocabulary.words[2:]
    assert words == ["Note", ":", "buy", "item:270", "at", "-1.5", "(", "-2", ")", ",", "not", "5-3"]
    w2vrnn.load_lm(SAVED / "ngram.safetensors").save("again")
    w2vrnn.export("again", "again.arpa", "arpa")
    for model in SAVED / "ngram.safetensors", "again", "again.arpa":
        assert next(w2vrnn.score(model, ["item:270 -1.5"])).tokens == 6


def test_auto_judges_by_text_that_it_has_not_seen(sentences):
    texts = sentences(400, words=4, vocabulary=3000, letters="가나다라마바사아자차카타파하")
    pairs = [(text, "가" in text) for text in texts]
    result = w2vrnn.train_classifier(pairs[:250], test=pairs[250:], max_steps=300)
    assert result.test.accuracy > 0.9
    for corpus in texts[:250], texts[:250] * 12:
        assert math.isfinite(w2vrnn.perplexity(w2vrnn.train_ngram(corpus), texts[250:]).perplexity)
