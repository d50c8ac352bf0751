"""Store compiled kernels on disk, one checksummed file per key. This module does not import Numba.

There is no index, so processes share no mutable file. A file that is missing, unreadable or
corrupt is a cache miss, and a failed write is ignored.
"""

import functools
import hashlib
import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

KERNEL_DIRECTORY = Path(__file__).parents[1] / "kernels"
CHECKSUM_BYTES = hashlib.sha256().digest_size
SUFFIX = ".kernel"


@functools.cache
def hash_sources(directory: Path) -> str:
    """Return a hash of all modules under `directory`, since kernels inline code from each other."""
    sources = b"\0".join(path.read_bytes() for path in sorted(directory.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:16]


def get_cache_directories(root: str | None) -> list[Path]:
    """Return the directory under `root` (NUMBA_CACHE_DIR) or in the package, then the fallback."""
    user_root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    roots = [Path(root or KERNEL_DIRECTORY / "__pycache__")]
    if os.path.isabs(user_root):  # False for a user without a home directory
        roots.append(Path(user_root, "vicino"))
    name = f"vicino-{hash_sources(KERNEL_DIRECTORY)}-{sys.implementation.cache_tag}"
    return [directory / name for directory in roots]


def has_entries(root: str | None) -> bool:
    """Return whether any kernel is stored for the current sources and Python version."""
    return any(any(directory.glob(f"*{SUFFIX}")) for directory in get_cache_directories(root))


def read_entry(root: str | None, key: str) -> bytes | None:
    """Return the payload stored under `key`, or None if no directory has an intact one."""
    for directory in get_cache_directories(root):
        with suppress(OSError):
            content = (directory / f"{key}{SUFFIX}").read_bytes()
            checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
            if checksum == _compute_checksum(key, payload):
                return payload
    return None


def write_entry(root: str | None, key: str, payload: bytes) -> None:
    """Store `payload` atomically in the first directory that accepts it, if any does."""
    for directory in get_cache_directories(root):
        temporary_path = directory / f"{secrets.token_hex(8)}.tmp"
        try:
            directory.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(_compute_checksum(key, payload) + payload)
            temporary_path.replace(directory / f"{key}{SUFFIX}")
        except OSError:
            with suppress(OSError):
                temporary_path.unlink()
        else:
            return


def _compute_checksum(key: str, payload: bytes) -> bytes:
    """Include `key`, so that an intact file under another key's name is rejected too."""
    return hashlib.sha256(key.encode() + payload).digest()
