"""The catalogue of public data sets: finding, downloading and checking their files."""

import dataclasses
import hashlib
import os
import tomllib
import zipfile
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from w2vrnn import progress
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.progress import log
from w2vrnn.storage import atomic
from w2vrnn.text import tales, tasks
from w2vrnn.text.settings import ReadSettings, TextSettings

if TYPE_CHECKING:  # listing the data sets needs no NumPy
    from w2vrnn.text.reading.sources import Source

BUNDLED = "tales"
RETRIES = 2


@dataclass(frozen=True)
class DataFile:
    name: str
    url: str | None = None
    checksum: str | None = None
    """`algorithm:digest` of the download."""
    zipped: bool = False
    stand_in: str | None = None
    """Another file that serves, if it is there and this one is not."""


@dataclass(frozen=True)
class Dataset:
    name: str
    about: str
    credit: str
    terms: str
    files: dict[str, DataFile] = field(default_factory=dict)
    """By role: train, valid, test, or another."""
    settings: dict[str, Any] = field(default_factory=dict)
    valid_tail: float = 0
    """The share at the end of the training text that is customarily held out."""
    grammar: str | None = None
    task: str | None = None
    labels: bool = False

    @property
    def folder(self) -> Path:
        return Path(os.environ.get("W2VRNN_DATA") or platformdirs.user_data_dir("w2vrnn", appauthor=False), self.name)

    def local(self, role: str) -> Path | None:
        file = self.files[role]
        return next(
            (self.folder / name for name in (file.name, file.stand_in) if name and (self.folder / name).is_file()), None
        )

    def fetch(self, role: str) -> Path:
        """The path of one checked file, which is downloaded if it is missing. No existing file is replaced."""
        file, path = self.files[role], self.local(role)
        if path is None:
            return _download(file, self.folder / file.name)
        if path.name != file.name:
            log.info("Using %s in place of %s.", path, file.name)
        elif file.checksum and not file.zipped:
            algorithm, _, expected = file.checksum.partition(":")
            with open(path, "rb") as opened:
                if hashlib.file_digest(opened, algorithm).hexdigest() != expected:
                    raise W2vrnnError(
                        f"{path} differs from the published file. Move it away to download a fresh copy, "
                        "or name it as a corpus to use it as it is."
                    )
        return path


@cache
def catalogue() -> dict[str, Dataset]:
    entries = tomllib.loads(resources.files("w2vrnn.corpora").joinpath("catalogue.toml").read_text("utf-8"))
    for entry in entries.values():
        base = entry.pop("base_url", None)
        entry["files"] = {
            role: DataFile(**{"url": base and base + file.pop("remote", file["name"])} | file)
            for role, file in entry.get("files", {}).items()
        }
    return {name: Dataset(name, **entry) for name, entry in entries.items()}


def find(name: str) -> Dataset:
    if name not in catalogue():
        raise SettingsError(f"There is no data set {name!r}. The catalogue has: {', '.join(catalogue())}.")
    return catalogue()[name]


def download_dataset(name: str) -> dict[str, Path]:
    """Fetches every file of a catalogue entry, and returns their paths by role."""
    dataset = find(name)
    if dataset.grammar or dataset.task:
        paths = {role: dataset.folder / f"{role}.{'txt' if dataset.grammar else 'tsv'}" for role in tales.SPLITS}
        for role, path in paths.items():
            if not path.exists():
                pairs = [("source", "target"), *tasks.split(dataset.task, role)] if dataset.task else []
                lines = tales.split(dataset.grammar, role) if dataset.grammar else map("\t".join, pairs)
                with atomic.replacing(path) as temporary:
                    temporary.write_text("\n".join([*lines, ""]), "utf-8", newline="\n")
        return paths
    return {role: dataset.fetch(role) for role in dataset.files}


class _DownloadProgress:
    """What pooch expects of a progress bar."""

    def __init__(self, task: progress.Task) -> None:
        self.task, self.total, self.finished = task, 0, False

    def update(self, amount: int) -> None:
        if not self.finished:
            self.task.total = self.total
            self.task.advance(amount)

    def reset(self) -> None:
        self.finished = True

    close = reset


def _download(file: DataFile, path: Path) -> Path:
    import pooch

    if not file.url:
        raise W2vrnnError(f"{file.name} has no public download. Put a copy at {path}.")
    log.info("Downloading %s", file.url)
    pooch.get_logger().setLevel("WARNING")
    with atomic.replacing(path) as temporary, progress.task(file.name, None, "bytes") as task:
        try:
            downloader = pooch.HTTPDownloader(progressbar=_DownloadProgress(task), timeout=30, chunk_size=1 << 16)
            part = file.name + ".part"
            store = pooch.Pooch(temporary.parent, "", {part: file.checksum}, {part: file.url}, retry_if_failed=RETRIES)
            got = store.fetch(part, downloader=downloader)
            if file.zipped:
                with zipfile.ZipFile(got) as archive:
                    archive.extract(file.name, temporary.parent)
            else:
                os.replace(got, temporary)
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            cause = "its checksum is wrong" if type(error) is ValueError else str(error)[:200]
            raise W2vrnnError(
                f"Could not download {file.url}: {cause}. "
                f"Fetch it by hand{', unzip it,' if file.zipped else ''} and put it at {path}."
            ) from error
    return path


@dataclass(frozen=True)
class Splits:
    train: "Source"
    settings: TextSettings
    dataset: Dataset | None = None

    def other(self, role: str) -> "Source | None":
        """The data set's valid or test text, if it has one."""
        return split(self.dataset, role) if self.dataset else None


def split(dataset: Dataset, role: str) -> "Source | None":
    if dataset.grammar:
        return tales.split(dataset.grammar, role)
    return dataset.fetch(role) if role in dataset.files else None


def resolve(corpus: "Source | None", settings: TextSettings) -> Splits:
    """The text that a trainer was asked for: `corpus`, a data set with its own settings, or the bundled tales."""
    if corpus is not None:
        if settings.dataset:
            raise SettingsError("Give a corpus or `dataset`, not both.")
        return Splits(corpus, settings)
    if not settings.dataset:
        log.info("No corpus was given, so this uses the bundled synthetic tales.")
    dataset = find(settings.dataset or BUNDLED)
    if (train := split(dataset, "train")) is None:
        raise SettingsError(f"The data set {dataset.name} is not a corpus to train on: it is {dataset.about}.")
    return Splits(train, with_settings(dataset, settings), dataset)


def with_settings(dataset: Dataset, settings: TextSettings) -> TextSettings:
    """The data set's customary settings, where the user gave none."""
    defaults = TextSettings()
    changes = {
        name: value for name, value in dataset.settings.items() if getattr(settings, name) == getattr(defaults, name)
    }
    return dataclasses.replace(settings, **changes)


def test_split(name: str, settings: ReadSettings) -> tuple["Source", ReadSettings]:
    """A data set's test text, and how to read it."""
    dataset = find(name)
    if (text := split(dataset, "test")) is None:
        raise SettingsError(f"The data set {name} has no test text.")
    return text, dataclasses.replace(settings, text_column=settings.text_column or dataset.settings.get("text_column"))
