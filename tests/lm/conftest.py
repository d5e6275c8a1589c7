import numpy as np
import pytest

import w2vrnn
from w2vrnn.compute.cpu.ops import CpuOps
from w2vrnn.lm.network import LanguageConfig, LanguageNetwork
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.text import tales
from w2vrnn.text.codec import Codec
from w2vrnn.text.tokenizers import Tokenizer
from w2vrnn.text.vocabulary import Vocabulary, with_reserved


@pytest.fixture
def unigram():
    """Makes a recurrent model that always gives these logits."""

    def make(eos=0, unk=0, **logits):
        words, ops, config = with_reserved(list(logits)), CpuOps(1), LanguageConfig(dim=2, hidden=2)
        network = LanguageNetwork(config, len(words))
        network.parameters.allocate(ops, trainable=False)
        network.softmax.bias.value[:] = eos, unk, *logits.values()
        codec = Codec(Tokenizer(), Vocabulary(words, np.ones(len(words), np.int64)))
        return RecurrentModel(codec, network, ops, {})

    return make


@pytest.fixture(scope="session")
def tales_lm(tmp_path_factory):
    path = tmp_path_factory.mktemp("tales") / "lm.safetensors"
    w2vrnn.train_lm(output=path, layers=2, hidden=48, dim=32, epochs=1)
    return path


@pytest.fixture(scope="session")
def held_out():
    return tales.split("tales-en.toml", "test")
