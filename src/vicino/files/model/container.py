"""The container: a safetensors file with a JSON document, a format version and a checksum."""

import json
import os
import zlib

from numpy import ndarray
from safetensors import SafetensorError, safe_open

from vicino.files.atomic import write_atomically
from vicino.files.model.migrations import CURRENT_VERSION

MAX_HEADER_BYTES = 100_000_000  # safetensors reads no more

StrPath = str | os.PathLike[str]
Tensors = dict[str, ndarray]  # C-ordered and little-endian


def write(path: StrPath, document: str, tensors: Tensors) -> None:
    """Write the file atomically.

    The safetensors writer would hide a full disk's OSError, and change the file's permissions.
    """
    metadata = {"format": "vicino", "version": str(CURRENT_VERSION)}
    metadata |= {"crc32": _compute_checksum(document, tensors), "document": document}
    entries: dict[str, object] = {"__metadata__": metadata}
    # The widest types come first, which keeps every tensor aligned.
    names, end = sorted(tensors, key=lambda name: -tensors[name].itemsize), 0
    for name in names:
        tensor, start, end = tensors[name], end, end + tensors[name].nbytes
        entries[name] = {
            "dtype": _get_dtype_name(tensor),
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MAX_HEADER_BYTES:
        raise ValueError("The model's parameters and notes exceed the header's limit of 100 MB.")
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in names:
            file.write(tensors[name].data)


def read(path: StrPath) -> tuple[str, Tensors]:
    """Return the document and the tensors."""
    file_name = os.fspath(path)
    format_error = ValueError(f"{file_name} is not a vicino model file.")
    with open(path, "rb") as raw_file:
        has_signature = b'"format":"vicino"' in raw_file.read(100)
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "vicino":
                raise format_error
            version = metadata.get("version", "")
            if version.isdecimal() and int(version[:9]) > CURRENT_VERSION:
                raise ValueError(
                    f"{file_name} is a model file of version {version}, but this vicino reads up "
                    f"to version {CURRENT_VERSION}. Upgrade vicino to open it."
                )
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, TypeError, AttributeError) as error:  # or a type that NumPy lacks
        if not has_signature:
            raise format_error from error
        raise ValueError(f"{file_name} is damaged: it was truncated or altered.") from error
    document = metadata.get("document", "")
    is_known_version = version in map(str, range(1, CURRENT_VERSION + 1))
    if not is_known_version or metadata.get("crc32") != _compute_checksum(document, tensors):
        raise ValueError(f"{file_name} is damaged: its content does not match its checksum.")
    return document, tensors


def _get_dtype_name(tensor: ndarray) -> str:
    """Return the name of the dtype in safetensors."""
    return "BOOL" if tensor.dtype == bool else f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}"


def _compute_checksum(document: str, tensors: Tensors) -> str:
    crc = zlib.crc32(document.encode())
    for name, tensor in sorted(tensors.items()):
        descriptor = " ".join([name, _get_dtype_name(tensor), *map(str, tensor.shape)])
        crc = zlib.crc32(tensor.data, zlib.crc32(descriptor.encode(), crc))
    return f"{crc:08x}"
