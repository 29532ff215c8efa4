"""Locks between processes that write to one directory. The operating system releases them if a process is killed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import ReportError
from .formatting import escape_unprintable

if TYPE_CHECKING:  # imported on first use, so that its import time overlaps the start of the drivers
    from filelock import BaseFileLock

type Shard = tuple[int, int]  # index (from 1) and count


class DirectoryInUseError(ReportError):
    """Another run is writing its results to the directory."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Wait for exclusive access to `directory`, for one short update of its files. The lock is reentrant."""
    from filelock import FileLock

    lock = FileLock(directory / ".nanproof-write.lock", is_singleton=True)
    lock.acquire()
    try:
        yield
    finally:
        release_lock(lock)


def acquire_run_lock(directory: Path, shard: Shard | None) -> BaseFileLock:
    """Reserve `directory` for a whole run. Only distinct shards with the same shard count may share it."""
    index, shard_count = shard or (1, 1)
    with lock_directory(directory):
        for path in directory.glob(".nanproof-run-*.lock"):
            if not path.name.endswith(f"-of-{shard_count}.lock"):
                release_lock(_acquire_or_raise(path))  # raises if a live run holds the lock
        return _acquire_or_raise(directory / f".nanproof-run-{index}-of-{shard_count}.lock")


def release_lock(lock: BaseFileLock) -> None:
    """Release `lock`, and delete its file so that it is not published with the results."""
    if lock.lock_counter == 1:
        with suppress(OSError):  # Windows cannot delete an open file; there, release() deletes it
            Path(lock.lock_file).unlink()
    lock.release()


def _acquire_or_raise(path: Path) -> BaseFileLock:
    from filelock import FileLock, Timeout

    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        message = f"{path.parent} is in use by another nanproof run, and was not changed. Give each run its own --out."
        raise DirectoryInUseError(escape_unprintable(message)) from None
    return lock
