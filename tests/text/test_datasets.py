import functools
import hashlib
import http.server
import threading
import zipfile
from pathlib import Path

import pytest

from w2vrnn.text import datasets, tales
from w2vrnn.text.datasets import DataFile, Dataset

TEXT = b"a b a\n"


@pytest.fixture
def offer(monkeypatch, tmp_path):
    """Serves the test's folder on loopback, and puts a file of it into the catalogue as `toy`."""
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def add(remote, content=TEXT, **details):
            url, checksum = (
                f"http://127.0.0.1:{server.server_port}/{remote}",
                f"sha256:{hashlib.sha256(content).hexdigest()}",
            )
            toy = Dataset(
                "toy", "", "", "", {"train": DataFile("train.txt", url, checksum, **details)}, {"min_count": 2}
            )
            monkeypatch.setitem(datasets.catalogue(), "toy", toy)
            return toy.folder / "train.txt"

        yield add
        server.shutdown()


def test_a_data_set_is_downloaded_once_and_brings_its_settings(offer, cli_json):
    Path("served").write_bytes(TEXT)
    path = offer("served")
    assert cli_json("datasets", "toy") == {"train": str(path)}
    Path("served").unlink()
    assert cli_json("build-vocab", "--dataset", "toy")["vocabulary"] == 1
    assert cli_json("build-vocab", "--dataset", "toy", "--min-count", 1)["vocabulary"] == 2
    assert list(path.parent.iterdir()) == [path]


def test_a_zipped_download_is_unpacked(offer, cli):
    with zipfile.ZipFile("served.zip", "w") as archive:
        archive.writestr("train.txt", TEXT)
    path = offer("served.zip", Path("served.zip").read_bytes(), zipped=True)
    cli("datasets", "toy")
    assert path.read_bytes() == TEXT


@pytest.mark.parametrize(("remote", "cause"), [("missing", "404"), ("served", "checksum is wrong")])
def test_a_failed_download_says_where_to_put_the_file(offer, cli, remote, cause):
    Path("served").write_bytes(b"something else")
    path = offer(remote)
    message = cli("datasets", "toy", code=1).stderr
    assert cause in message
    assert f"by hand and put it at {path}" in message
    assert not list(path.parent.iterdir())


def test_a_download_that_fails_is_tried_again(offer, cli, monkeypatch):
    path = offer("served")
    monkeypatch.setattr("time.sleep", lambda seconds: Path("served").write_bytes(TEXT))
    cli("datasets", "toy")
    assert path.read_bytes() == TEXT


def test_every_download_has_a_checksum_and_names_a_fixed_version():
    files = [file for dataset in datasets.catalogue().values() for file in dataset.files.values() if file.url]
    assert [file.name for file in files if not file.checksum or "/master/" in file.url or "/main/" in file.url] == []
    assert "/dongjun-Lee/kor2vec/" in datasets.find("eval-ko").files["semantic"].url


def test_a_local_file_that_differs_is_never_replaced(offer, cli):
    Path("served").write_bytes(TEXT)
    path = offer("served")
    path.parent.mkdir(parents=True)
    path.write_text("my edits")
    assert "differs from the published file" in cli("datasets", "toy", code=1).stderr
    assert path.read_text() == "my edits"


def test_the_catalogue_lists_credits(cli_json):
    rows = {row["name"]: row for row in cli_json("datasets")}
    assert (rows["tales"]["present"], rows["ptb"]["present"]) == (True, False)
    assert "Marcus" in rows["ptb"]["credit"]


@pytest.mark.parametrize("grammar", ["tales-en.toml", "tales-ko.toml"])
def test_tales_are_repeatable_varied_and_fully_expanded(grammar):
    lines = tales.split(grammar, "valid")
    assert lines == tales.split(grammar, "valid") != tales.split(grammar, "test")
    assert len(set(lines)) > 0.7 * len(lines)
    assert not set("{}()|") & set("".join(lines))
    assert not any(wrong in line for line in lines for wrong in ("왕는", "소녀은"))
