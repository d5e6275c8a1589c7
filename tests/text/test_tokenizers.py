import unicodedata

import pytest

import w2vrnn
from w2vrnn.text import tales
from w2vrnn.text.tokenizers import Tokenizer, WordTokenizer


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("don't new_york 먹/VV <unk> well-known 3.14 1,000", None),
        ("हिन्दी 👨‍💻 ㅋㅋ " + "가" * 40, None),
        ("신발 안녕\u00a0a\u3000b", "신발 안녕 a b"),
        ("\u1112\u1161\u11ab", "한"),
        ('"Wait--no...yes," he said—(twice).', '" Wait -- no ... yes , " he said — ( twice ) .'),
        ("좋다.정말!!최고", "좋다 . 정말 !! 최고"),
    ],
)
def test_word_tokens(text, tokens):
    assert WordTokenizer().tokens(text) == (tokens or text).split(" ")


def test_space_changes_nothing_but_nfc():
    assert Tokenizer().tokens("Don't, ＡＢ\u3000e\u0301\nx") == ["Don't,", "ＡＢ", "é", "<eos>", "x"]


def test_word_samples_read_as_prose():
    text = '"Well, I don\'t know," she said (twice)--and left...\nIt cost $5; _that_ is 10%!'
    assert "".join(WordTokenizer().pieces(WordTokenizer().tokens(text))) == text


@pytest.mark.parametrize(("name", "module"), [("bpe", "sentencepiece"), ("kiwi", "kiwipiepy"), ("char", "sys")])
def test_a_saved_model_keeps_its_tokeniser(name, module):
    pytest.importorskip(module)
    lines, text = tales.split("tales-ko.toml", "valid")[:200], "어제 왕은 노래를 불렀다."
    trained = w2vrnn.train_lm(lines, "lm", tokenizer=name, max_vocab=500, max_steps=1, hidden=8).model
    tokenizer = w2vrnn.load_lm("lm").codec.tokenizer
    tokens = tokenizer.tokens(unicodedata.normalize("NFD", text))
    assert tokens == trained.codec.tokenizer.tokens(text)
    assert "".join(tokenizer.pieces(tokens)) == text
    assert w2vrnn.perplexity("lm", [text]).tokens == len(tokens) + 1
    assert name != "kiwi" or "부르/VV" in tokens
