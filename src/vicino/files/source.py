"""Open a path or standard input, then decompress and decode it."""

import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, TextIO

import chardet

from vicino.exceptions import ReadError, ReadWarning
from vicino.files import limits
from vicino.files.limits import check_limit

ENCODING_SAMPLE_BYTES = 2**23
# The encodings that spreadsheets write. Given all encodings, chardet picks rare ones.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1251", "cp949", "gb18030"),
)
_ASCII_RUN = re.compile(rb"[^A-Za-z\x80-\xff](?:[\x01-\x7f]*[^A-Za-z\x80-\xff])?")


@contextmanager
def open_bytes(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open `path` as a seekable file. Pipes and gzip are copied to a temporary file."""
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        if read_prefix(file, 2) == b"\x1f\x8b":
            limit = max(limits.MIN_GZIP_LIMIT_BYTES, limits.MAX_GZIP_RATIO * get_size(file))
            gzip_file = gzip.GzipFile(fileobj=file, mode="rb")
            file = stack.enter_context(tempfile.TemporaryFile())
            while chunk := gzip_file.read(2**20):
                file.write(chunk)
                check_limit(file.tell(), limit, "decompressed bytes", "decompress the file first")
            file.seek(0)
        yield file


def read_prefix(file: IO[Any], length: int) -> Any:
    """Return the first `length` bytes or characters, and rewind."""
    file.seek(0)
    prefix = file.read(length)
    file.seek(0)
    return prefix


def get_size(file: IO[bytes]) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def open_text(file: IO[bytes], encoding: str | None) -> TextIO:
    """Decode `file`, with universal newlines."""
    if not encoding:
        sample = _build_sample(read_prefix(file, ENCODING_SAMPLE_BYTES))
        encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
        if encoding in (None, "ascii"):  # an ASCII prefix does not constrain the remainder
            encoding = "utf-8"
        elif not str(encoding).lower().startswith("utf"):
            problem = f"read as {encoding}, which may be the wrong encoding"
            warnings.warn(ReadWarning(problem, parameter="encoding"), stacklevel=2)
    try:
        return io.TextIOWrapper(file, encoding)
    except LookupError:
        raise ReadError(
            f"there is no encoding {encoding!r}", parameter="encoding", choices=("utf-8", "cp1252")
        ) from None


def _build_sample(content: bytes) -> bytes:
    """Return the distinct non-ASCII words of `content`, for encoding detection.

    chardet models prose, so a table's numbers and repeated values mislead it. Its models do not
    score a vertical bar, so an isolated symbol favors no code page, and the tie goes to cp1252.
    """
    if b"\0" in content:  # chardet needs the offsets of UTF-16's NUL bytes
        return content
    words = (word for word in dict.fromkeys(_ASCII_RUN.split(content)) if not word.isascii())
    # Two pound signs, as in a price rating, are also a GB18030 character.
    return b"|".join(re.sub(rb"^\xa3+$", b"\xa3", word) for word in words)


def read_line(text: TextIO) -> str:
    line = text.readline(limits.MAX_LINE_LENGTH + 1)
    check_limit(len(line), limits.MAX_LINE_LENGTH, "characters in a line")
    return line.removeprefix("\ufeff")


def iterate_lines(text: TextIO) -> Iterator[str]:
    return iter(lambda: read_line(text), "")
