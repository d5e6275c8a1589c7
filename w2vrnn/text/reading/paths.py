"""From the paths that a user gives to files: patterns, folders and standard input."""

import glob
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from w2vrnn.errors import W2vrnnError
from w2vrnn.progress import log
from w2vrnn.storage import outputs
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading import formats, markup, sheets
from w2vrnn.text.reading.files import TextFile
from w2vrnn.text.settings import ReadSettings

STDIN = Path("-")


def files_of(given: Iterable[FilePath], reading: ReadSettings, report: bool = True) -> Iterator[FilePath]:
    """Each file to read, with "-" for standard input. None of them may be the command's output."""
    for path in [path for item in given for path in _matches(Path(item))]:
        found: list[FilePath] = ["-" if path == STDIN else path]
        if path != STDIN and path.is_dir():
            found = list(_text_files(path, reading, report))
        for file in found:
            outputs.require_not_output(file)
        yield from found


def _matches(path: Path) -> list[Path]:
    """Windows shells leave patterns such as *.txt to the program."""
    if path == STDIN or os.path.exists(path):
        return [path]
    if not (matches := sorted(glob.glob(str(path)))):
        hint = " In Python, text itself goes in a list." if " " in path.name else ""
        raise W2vrnnError(f"There is no file or folder {str(path)[:300]}.{hint}")
    return list(map(Path, matches))


def _text_files(folder: Path, reading: ReadSettings, report: bool) -> list[Path]:
    """A folder's text files and tables, sorted."""
    kept: list[Path] = []
    skipped: list[Path] = []
    visited = set()

    def visit(entry: Path) -> None:
        if entry.name.startswith(".") and ".w2vrnn-" in entry.name:  # our own lock, or a temporary
            return
        if entry.name.startswith((".", "~$")) or entry.name in ("__MACOSX", "desktop.ini"):
            skipped.append(entry)
        elif entry.is_dir() and entry.resolve() not in visited:
            visit_children(entry)
        elif entry.is_file() and _holds_text(entry, reading):
            kept.append(entry)
        else:
            skipped.append(entry)

    def visit_children(entry: Path) -> None:
        visited.add(entry.resolve())
        for child in sorted(entry.iterdir(), key=lambda path: unicodedata.normalize("NFC", path.name)):
            visit(child)

    visit_children(folder)
    if skipped and report:
        names = ", ".join(str(path.relative_to(folder)) for path in skipped[:8]) + (", ..." if skipped[8:] else "")
        log.warning("Skipped in %s, as hidden, models or not text (%d): %s", folder, len(skipped), names)
    if not kept:
        raise W2vrnnError(f"The folder {folder} holds no text files.")
    return kept


def _holds_text(path: Path, reading: ReadSettings) -> bool:
    if sheets.is_binary_table(path):
        return not reading.verbatim
    try:
        file = TextFile(path, reading.encoding)
    except formats.NotTextError:
        return False
    if markup.recognise(file):
        return True
    if what := formats.other_than_prose(file.start, file.head):
        return reading.verbatim and what in formats.PAGES
    is_data = formats.are_printed_lists(file.head) or formats.JSON_DOCUMENT.match(file.start[:1000])
    return reading.verbatim or not is_data
