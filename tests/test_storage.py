import errno
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import w2vrnn
from w2vrnn import progress
from w2vrnn.errors import W2vrnnError
from w2vrnn.storage import atomic, bits, model_file

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_a_strided_tensor_is_saved_by_value_and_mapped_back():
    model_file.save("m", "toy", {"note": "한"}, {"t": MATRIX.T})
    file = model_file.load("m", "toy")
    assert (file.metadata, file.tensor("t", (3, 2)).tolist()) == ({"note": "한"}, MATRIX.T.tolist())
    assert not file.tensors()["t"].flags.writeable
    Path("plain").touch()
    assert Path("m").stat().st_mode == Path("plain").stat().st_mode


def test_earlier_files_are_kept_as_numbered_backups():
    for text, overwrite in ("first", False), ("second", False), ("third", False), ("fourth", True):
        with atomic.replacing("m.txt", overwrite) as draft:
            draft.write_text(text)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {
        "m.1.txt": "first",
        "m.2.txt": "second",
        "m.txt": "fourth",
    }


def test_a_full_disk_leaves_the_earlier_model_intact(monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("m").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(W2vrnnError, match="No space left"):
        model_file.save("m", "toy", {}, {"t": MATRIX}, overwrite=True)
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


def test_an_unwritable_output_is_refused_before_the_corpus_is_read():
    Path("file").touch()
    for train in w2vrnn.train_lm, w2vrnn.train_embeddings, w2vrnn.build_vocab:
        with pytest.raises(W2vrnnError, match="Cannot write"):
            train("no such corpus", "file/model")


def test_each_kind_of_wrong_file_is_told_apart():
    model_file.save("other", "embeddings", {}, {"t": MATRIX})
    model_file.save("newer", "lm", {"format_version": 99}, {})
    model_file.save("hollow", "lm", {}, {})
    safetensors.numpy.save_file({"t": MATRIX}, "foreign")
    Path("cut").write_bytes(Path("other").read_bytes()[:-4])
    causes = {
        "other": "kind 'embeddings'",
        "newer": "Upgrade",
        "hollow": "damaged",
        "foreign": "not a w2vrnn",
        "cut": "truncated",
        "absent": "no model",
    }
    for name, cause in causes.items():
        with pytest.raises(W2vrnnError, match=cause):
            w2vrnn.load_lm(name)


@pytest.mark.parametrize("change", [{"hidden": 9}, {"layers": 2}, {"cell": "gru"}, {"dim": None}], ids=str)
def test_a_model_that_contradicts_its_config_never_reaches_a_kernel(change):
    w2vrnn.train_lm(["a b c"], "lm", hidden=8, max_steps=1)
    file = model_file.load("lm")
    model_file.save("bad", "lm", file.metadata | {"config": file.metadata["config"] | change}, file.tensors())
    with pytest.raises(W2vrnnError, match="damaged"):
        w2vrnn.load_lm("bad")


def test_only_an_abandoned_draft_of_the_same_file_is_removed():
    names = [".m.w2vrnn-draft-old", ".m.w2vrnn-draft-new", ".other.w2vrnn-draft-old"]
    for name in names:
        Path(name).mkdir()
        Path(name, "m").touch()
        for path in (name, f"{name}/m") if name.endswith("old") else ():
            os.utime(path, (0, 0))
    atomic.check_writable("m")
    assert sorted(path.name for path in Path().iterdir()) == names[1:]


def test_ctrl_c_waits_for_the_final_save(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(atomic, "_sync_folder", lambda folder: None)
    with pytest.raises(KeyboardInterrupt, match="saved as m"):
        w2vrnn.train_embeddings(["a b c"], "m")
    assert w2vrnn.load_vectors("m").words == ["a", "b", "c"]


def test_a_signal_after_another_ranks_request_is_no_second_ctrl_c():
    with pytest.raises(KeyboardInterrupt, match="written"), progress.deferred_stop("written") as stop:
        stop.signal_number = signal.SIGTERM
        signal.raise_signal(signal.SIGTERM)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's list of mapped files")
@pytest.mark.parametrize(("kind", "option"), [("lm", "init_from"), ("embeddings", "init_from")])
def test_a_model_is_no_longer_mapped_when_it_is_replaced(monkeypatch, kind, option):
    """Windows would refuse."""
    train, options = getattr(w2vrnn, f"train_{kind}"), {"epochs": 1, "dim": 4}
    train(["a b c"], "m", **options)
    mapped = []
    monkeypatch.setattr(
        os, "replace", lambda *_: mapped.append(f"{Path.cwd()}/m" in Path("/proc/self/maps").read_text())
    )
    train(["a b c"], "m", **options, **{option: "m"})
    assert mapped == [False]


@given(st.integers(1, 32), st.lists(st.integers(0, 2**32 - 1), max_size=40))
def test_numbers_are_packed_from_the_lowest_bit_up(width, numbers):
    numbers = [number % 2**width for number in numbers]
    packed = bits.pack(np.array(numbers, np.int64), width)
    assert len(packed) == bits.packed_size(len(numbers), width)
    assert int.from_bytes(packed, "little") == sum(number << (n * width) for n, number in enumerate(numbers))
    assert bits.unpack(packed, width, np.arange(len(numbers))).tolist() == numbers
