"""A safetensors file: named arrays, and a header of strings."""

import json
import math
import mmap
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from w2vrnn.errors import W2vrnnError
from w2vrnn.storage.atomic import replacing
from w2vrnn.storage.paths import FilePath

DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U8": "u1", "U32": "<u4", "U64": "<u8"}


def checksum(array: np.ndarray) -> str:
    """XXH3 of the dtype, the shape and the bytes of a contiguous array."""
    digest = xxhash.xxh3_64(f"{array.dtype.name} {list(array.shape)}".encode())
    digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def is_tensor_file(path: FilePath) -> bool:
    """Whether it starts with a 64-bit length and then JSON. A pipe is left unread."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(23)
    return start[4:9] == b"\0\0\0\0{" or start[9:] == b'"__metadata__"'  # one of the two may be damaged


def read_header(path: Path) -> dict[str, str]:
    """Also checks that the tensors fill the file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise W2vrnnError(f"{path} is truncated or damaged ({error}). Copy or train it again.") from error


def read_tensors(path: Path, mapped: bool) -> dict[str, np.ndarray]:
    """Read-only views, by the offsets that `read_header` checked. safetensors itself would copy them."""
    with open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else file.read()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] not in DTYPES:
            raise W2vrnnError(
                f"{path} has the tensor {name!r} of dtype {entry['dtype']}, which this w2vrnn cannot read. "
                "Upgrade w2vrnn; or, if the file is damaged, restore a copy."
            )
        size, offset = math.prod(entry["shape"]), start + entry["data_offsets"][0]
        tensors[name] = np.frombuffer(data, DTYPES[entry["dtype"]], size, offset).reshape(entry["shape"])
    return tensors


def contiguous(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.ascontiguousarray(array) for name, array in tensors.items()}


def size(header: dict[str, str], tensors: Mapping[str, np.ndarray]) -> int:
    return len(safetensors.numpy.save(contiguous(tensors), header))


def write(path: FilePath, header: dict[str, str], tensors: Mapping[str, np.ndarray], overwrite: bool) -> None:
    with replacing(path, overwrite) as temporary:
        try:
            # safetensors writes a strided array's memory as it lies, without a word.
            safetensors.numpy.save_file(contiguous(tensors), temporary, header)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
