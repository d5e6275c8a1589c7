"""The names of files."""

import itertools
import os
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]


def compression(path: FilePath) -> Any:
    suffix = Path(path).suffix[1:].lower()
    return suffix if suffix in ("gz", "bz2", "xz", "zst") else None


def uncompressed_name(path: FilePath) -> Path:
    return Path(path).with_suffix("") if compression(path) else Path(path)


def unused_name(path: Path) -> Path:
    """`path`, or if that is taken, NAME.1.SUFFIX, NAME.2.SUFFIX and so on."""
    numbered = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    return next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name))
