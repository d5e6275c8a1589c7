"""Any damage to a file is found; a file from a later version is refused by what it uses."""

import json
from pathlib import Path

import numpy as np
import pytest

import w2vrnn
from w2vrnn.errors import W2vrnnError
from w2vrnn.storage import model_file, tensor_file

SAVED = Path(__file__).parent / "saved/format-2"
every_kind = pytest.mark.parametrize("path", sorted(SAVED.glob("*.safetensors")), ids=lambda path: path.stem)


def flipped(path, at, bit=0):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 1 << bit
    name = Path(f"flipped-{at}")
    name.write_bytes(data)
    return name


def tensor_starts(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    del header["__metadata__"]
    return {name: start + entry["data_offsets"][0] for name, entry in header.items() if all(entry["shape"])}


@every_kind
def test_a_flipped_byte_in_a_tensor_is_found_and_named(path):
    for name, start in tensor_starts(path).items():
        for read in w2vrnn.load, w2vrnn.info:
            with pytest.raises(W2vrnnError, match=f"is damaged: its tensor '{name}' does not match its checksum"):
                read(flipped(path, start))


def test_a_flipped_byte_anywhere_in_the_header_is_found():
    path = SAVED / "lm.safetensors"
    for at in range(min(tensor_starts(path).values())):
        with pytest.raises(W2vrnnError, match=r"damaged|newer"):
            w2vrnn.load(flipped(path, at, at % 8))


def test_large_vectors_are_verified_when_they_are_first_read_whole(monkeypatch):
    monkeypatch.setattr("w2vrnn.embeddings.loading.VERIFIED_AT_ONCE", 0)
    path = SAVED / "embeddings.safetensors"
    damaged = flipped(path, tensor_starts(path)["vectors"])
    assert w2vrnn.load(damaged)["king"].shape == w2vrnn.load(path)["king"].shape
    uses = [
        lambda vectors: vectors.similar("king"),
        lambda vectors: vectors.vectors,
        lambda vectors: vectors.save("copy"),
        lambda vectors: w2vrnn.export(vectors, "copy.vec"),
        lambda vectors: w2vrnn.train_embeddings(["a b c"], init_from=damaged),
    ]
    for use in uses:
        with pytest.raises(W2vrnnError, match="'vectors' does not match"):
            use(w2vrnn.load(damaged))


def saved_with(config=None, settings=None, without=(), kind="lm", tensors=None):
    file = model_file.load(SAVED / "lm.safetensors")
    config = {name: value for name, value in file.metadata["config"].items() if name not in without} | (config or {})
    metadata = file.metadata | {"config": config, "settings": settings or {}}
    model_file.save("changed", kind, metadata, file.tensors() | (tensors or {}), overwrite=True)
    return "changed"


def test_missing_keys_take_defaults_and_the_record_of_options_does_not_matter():
    path = saved_with(settings={"a_later_option": 1, "hidden": "?"}, without=["independent_lines", "tie", "cell"])
    assert w2vrnn.predict(path).top() == w2vrnn.predict(SAVED / "lm.safetensors").top()


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"config": {"later_key": True}}, "later_key"),
        ({"config": {"cell": "later"}}, "later"),
        ({"kind": "later_kind"}, "later_kind"),
        ({"tensors": {"extra": np.zeros(2, np.uint16)}}, "U16"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_a_later_version_added_is_refused_by_name(change, name):
    with pytest.raises(W2vrnnError, match=f"{name}.*Upgrade w2vrnn"):
        w2vrnn.load(saved_with(**change))


def test_the_checksum_covers_dtype_and_shape():
    array = np.zeros((2, 3), np.float32)
    assert len({tensor_file.checksum(each) for each in (array, array.reshape(3, 2), array.view(np.int32))}) == 3
