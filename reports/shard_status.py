"""The status of each shard in an output directory that has failed or not finished.

Shards share the directory's pages, so the last one to finish must also report the failures of the others.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from .files import write_atomically
from .formatting import escape_unprintable
from .locks import Shard
from .redaction import redact_paths
from .shards import parse_shard

_STATUS_FILE_PREFIX = ".nanproof-failed-shard-"


class ShardStatus(msgspec.Struct, frozen=True):
    reasons: list[str]
    selection: str = ""  # as in Scope; empty if the shard has no reports


def write_shard_status(directory: Path, shard: Shard, reasons: Sequence[str], selection: str = "") -> None:
    """Write the status of `shard`, or delete it if `reasons` is empty: only a failure needs a record."""
    path = directory / "{}{}-of-{}".format(_STATUS_FILE_PREFIX, *shard)
    if reasons:
        status = ShardStatus([escape_unprintable(redact_paths(reason)) for reason in reasons], selection)
        write_atomically(path, msgspec.json.encode(status))
    else:
        path.unlink(missing_ok=True)


def read_shard_statuses(directory: Path) -> dict[Shard, ShardStatus]:
    statuses = {}
    for path in sorted(directory.glob(f"{_STATUS_FILE_PREFIX}*")):
        if shard := parse_shard(path.name.removeprefix(_STATUS_FILE_PREFIX).replace("-of-", "/")):
            try:
                statuses[shard] = msgspec.json.decode(path.read_bytes(), type=ShardStatus)
            except (OSError, msgspec.DecodeError, UnicodeDecodeError):
                statuses[shard] = ShardStatus([f"its status file {path.name} is unreadable."])
    return statuses
