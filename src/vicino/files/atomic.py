"""Atomic writes: a crash or a full disk leaves the previous file intact."""

import errno
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


class Permissions(NamedTuple):
    mode: int
    group_id: int | None  # None if the mode's group bits do not describe one known group


PRIVATE = Permissions(0o600, None)
_source_permissions: dict[str, list[Permissions]] = {}  # by the real path of a pending output


def read_permissions(file: str | os.PathLike[str] | int) -> Permissions:
    """Return who can read a path or a descriptor. A pipe, whose source is unknown, is private."""
    with suppress(OSError):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode):
            group_id = None if _has_access_control_list(file) else status.st_gid
            return Permissions(stat.S_IMODE(status.st_mode), group_id)
    return PRIVATE


def restrict_permissions(path: str | os.PathLike[str], sources: Iterable[Permissions]) -> None:
    """Make the next `write_atomically` output at `path` no more readable than any source."""
    _source_permissions[os.path.realpath(path)] = list(sources)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which becomes `path` if the block succeeds.

    A link is followed, and a replaced file's permissions are kept, subject to
    `restrict_permissions`. A device or a pipe has no earlier content to protect and must not be
    renamed over, so it is yielded as it is.
    """
    if Path(path).is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)
        return
    target_path = Path(os.path.realpath(path))
    if target_path.exists() and not os.access(target_path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    # Keep the extension, from which some writers select the format.
    temporary_path = target_path.with_name(f".part-{secrets.token_hex(6)}{target_path.suffix}")
    try:
        _create_temporary_file(temporary_path, target_path)
        yield temporary_path
        _flush_to_disk(temporary_path, os.O_RDWR)
        temporary_path.replace(target_path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory
        _flush_to_disk(target_path.parent, os.O_RDONLY)


def _create_temporary_file(temporary_path: Path, target_path: Path) -> None:
    """Create an empty file with the final mode, which no other user has been able to open."""
    temporary_path.touch(exist_ok=False)  # a probe for the umask and the directory's group
    mode, group_id = read_permissions(temporary_path)
    temporary_path.unlink()
    sources = _source_permissions.pop(str(target_path), [])
    if target_path.exists():
        sources.append(replaced := read_permissions(target_path))
        mode = replaced.mode
    for source in sources:
        mode &= _compute_mode_mask(source, group_id)
    temporary_path.touch(0o600, exist_ok=False)
    with suppress(PermissionError):  # FAT and some network file systems have no modes
        temporary_path.chmod(mode)


def _compute_mode_mask(source: Permissions, group_id: int | None) -> int:
    """Return the mode bits that a file of `group_id` may have if it holds data from `source`."""
    group_can_read, others_can_read = source.mode & stat.S_IRGRP, source.mode & stat.S_IROTH
    if group_id is None or group_id != source.group_id:  # a user can be in either class
        group_can_read = others_can_read = group_can_read and others_can_read
    return ~((0 if group_can_read else stat.S_IRWXG) | (0 if others_can_read else stat.S_IRWXO))


def _has_access_control_list(file: str | os.PathLike[str] | int) -> bool:
    with suppress(OSError, AttributeError):  # only Linux has `listxattr`
        return "system.posix_acl_access" in os.listxattr(file)
    return False


def _flush_to_disk(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
